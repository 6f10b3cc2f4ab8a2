"""Types of flag values that several commands share."""

from collections.abc import Callable

import click

from tickstats._units import parse_bytes, parse_duration_ms


class _Quantity(click.ParamType[int]):
    def __init__(self, name: str, parse: Callable[[str], int]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> int:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)


DURATION_MS = _Quantity("duration", parse_duration_ms)
BYTES = _Quantity("size", parse_bytes)
PORT = click.IntRange(0, 65_535)


def positive_duration_ms(text: str) -> int:
    if not (duration_ms := parse_duration_ms(text)):
        raise ValueError("it must be more than 0")
    return duration_ms


def whole_seconds_ms(text: str) -> int:
    if (duration_ms := positive_duration_ms(text)) % 1_000:
        raise ValueError(f"{text} is not a whole number of seconds")
    return duration_ms


class _TextPerLine(click.types.StringParamType):
    """For a repeated flag whose values may hold spaces: its variable has one value a line."""

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line.strip()]


TEXT_PER_LINE = _TextPerLine()
