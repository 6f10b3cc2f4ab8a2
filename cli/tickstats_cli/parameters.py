"""Types of flag values, and ways with flags, that several commands share."""

from collections.abc import Callable
from typing import Any

import click
from click.core import ParameterSource

from tickstats._units import parse_bytes, parse_duration_ms

MAX_RETAIN_MS = 900_000

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*options: Decorator) -> Decorator:
    """As if they were written one above another."""

    def decorate(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def is_typed(name: str) -> bool:
    """As against a default, a variable or a key of --config."""
    return click.get_current_context().get_parameter_source(name) is ParameterSource.COMMANDLINE


class Parsed(click.ParamType[Any]):
    """A value that --help calls `name`. It may hold spaces, so a variable has one on each line."""

    def __init__(self, name: str, parse: Callable[[str], Any] = str) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(value)
        except ValueError as error:
            self.fail(str(error), param, ctx)

    def split_envvar_value(self, rv: str) -> list[str]:
        return [line for line in rv.splitlines() if line.strip()]


def _positive_ms(text: str) -> int:
    if not (duration_ms := parse_duration_ms(text)):
        raise ValueError("it must be more than 0")
    return duration_ms


def _whole_seconds_ms(text: str) -> int:
    if (duration_ms := _positive_ms(text)) % 1_000:
        raise ValueError(f"{text} is not a whole number of seconds")
    return duration_ms


DURATION_MS = Parsed("DURATION", parse_duration_ms)
POSITIVE_MS = Parsed("DURATION", _positive_ms)
WHOLE_SECONDS_MS = Parsed("DURATION", _whole_seconds_ms)
BYTES = Parsed("SIZE", parse_bytes)
PORT = click.IntRange(0, 65_535)
