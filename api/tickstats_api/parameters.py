"""Query parameters: how each is read, and how it is described."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from tickstats._ticks import MAX_INSTRUMENT_CHARS
from tickstats._units import DURATION_PATTERN, format_duration, parse_duration_ms
from tickstats._window.ranking import SORT_FIELDS, Ranking
from tickstats._window.rounding import MAX_DECIMALS
from tickstats_api.problems import BAD_PARAMETER, ProblemError

MAX_NAMES = 1_000
DEFAULT_LIMIT = Ranking().limit
_MAX_OFFSET = 2**31 - 1
_MIN_INTERVAL_MS, _MAX_INTERVAL_MS = 100, 60_000


@dataclass(frozen=True, slots=True)
class Query:
    """A request's parameters. Durations are in milliseconds."""

    window: int | None = None
    max_lag: int | None = None
    allow_stale: bool = False
    decimals: int | None = None
    prefix: str | None = None
    sort: str | None = None
    limit: int | None = None
    offset: int | None = None
    instrument: tuple[str, ...] = ()
    interval: int = 1_000
    serving: bool = False


class Parameter(NamedTuple):
    name: str
    description: str
    schema: Mapping[str, Any]
    parse: Callable[[str], object]
    most: int = 1  # how often it may be given
    required: bool = False


def instrument_name(text: str) -> str:
    if not 0 < len(text) <= MAX_INSTRUMENT_CHARS:
        raise ValueError(f"must have 1 to {MAX_INSTRUMENT_CHARS} characters")
    return text


def _flag(name: str, description: str) -> Parameter:
    def parse(text: str) -> bool:
        try:
            return msgspec.convert(text, bool, strict=False)
        except msgspec.ValidationError:
            raise ValueError("must be true or false") from None

    return Parameter(name, description, {"type": "boolean", "default": False}, parse)


def _whole_number(name: str, description: str, highest: int) -> Parameter:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[0-9]{1,10}", text) or int(text) > highest:
            raise ValueError(f"must be a whole number from 0 to {highest}")
        return int(text)

    return Parameter(
        name, description, {"type": "integer", "minimum": 0, "maximum": highest}, parse
    )


def _interval_ms(text: str) -> int:
    interval_ms = parse_duration_ms(text)
    if not _MIN_INTERVAL_MS <= interval_ms <= _MAX_INTERVAL_MS:
        raise ValueError(f"must be from {_INTERVALS}")
    return interval_ms


_INTERVALS = f"{format_duration(_MIN_INTERVAL_MS)} to {format_duration(_MAX_INTERVAL_MS)}"
_DURATION = {"type": "string", "pattern": f"^{DURATION_PATTERN}$", "examples": ["10s"]}
NAME_SCHEMA = {"type": "string", "minLength": 1, "maxLength": MAX_INSTRUMENT_CHARS}

WINDOWED = (
    Parameter(
        "window",
        "The window's length, from `--resolution` to `--retain`.",
        _DURATION,
        parse_duration_ms,
    ),
    Parameter("max_lag", "A tighter limit than `--max-lag`.", _DURATION, parse_duration_ms),
    _flag("allow_stale", "Give an incomplete answer rather than a 503."),
)
DECIMALS = _whole_number("decimals", "Give the amounts as text, rounded half up.", MAX_DECIMALS)
LISTING = (
    Parameter("prefix", "Only names that start with this. Case counts.", {"type": "string"}, str),
    Parameter(
        "sort",
        "A field, after `-` for descending. Nulls come last, and ties go by name.",
        {"type": "string", "enum": [sign + field for field in SORT_FIELDS for sign in ("", "-")]},
        lambda text: Ranking(sort=text).sort,
    ),
    _whole_number("limit", f"The page's length; {DEFAULT_LIMIT} if not given.", MAX_NAMES),
    _whole_number("offset", "How many instruments come before the page.", _MAX_OFFSET),
    Parameter(
        "instrument",
        "A watchlist, which comes back whole and in this order. Not with the four above.",
        {"type": "array", "items": NAME_SCHEMA, "maxItems": MAX_NAMES},
        instrument_name,
        most=MAX_NAMES,
    ),
)
ONE_INSTRUMENT = Parameter(
    "instrument", "Its name.", NAME_SCHEMA, lambda text: (instrument_name(text),), required=True
)
INTERVAL = Parameter(
    "interval", f"Time between events, {_INTERVALS}; 1s if not given.", _DURATION, _interval_ms
)
SERVING = _flag("serving", "Answer 200 from the end of the first replay on, complete or not.")

_NO_PARAMETERS = Query()


def parse_query(query_string: bytes, parameters: Sequence[Parameter]) -> Query:
    if not query_string and ONE_INSTRUMENT not in parameters:
        return _NO_PARAMETERS
    given = _split(query_string)
    values: dict[str, Any] = {}
    for parameter in parameters:
        texts = given.pop(parameter.name, [])
        try:
            if len(texts) > parameter.most:
                times = "once" if parameter.most == 1 else f"{parameter.most:,} times"
                raise ValueError(f"may be given at most {times}")
            if parsed := tuple(map(parameter.parse, texts)):
                values[parameter.name] = parsed[0] if parameter.most == 1 else parsed
            elif parameter.required:
                raise ValueError("is required")
        except ValueError as error:
            cause = str(error).removeprefix(f"{parameter.name} ")
            raise ProblemError(BAD_PARAMETER, f"{parameter.name}: {cause}") from None
    # Ignoring a misspelt parameter would answer another question. Cache busters are spelt `_`.
    if unknown := [name for name in given if not name.startswith("_")]:
        known = ", ".join(parameter.name for parameter in parameters) or "none"
        detail = f"{unknown[0][:40]!r} is not a parameter of this route, which takes {known}"
        raise ProblemError(BAD_PARAMETER, detail)
    return Query(**values)


def _split(query_string: bytes) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    try:
        for name, text in parse_qsl(query_string.decode(), keep_blank_values=True, errors="strict"):
            given.setdefault(name, []).append(text)
    except UnicodeDecodeError:
        raise ProblemError(BAD_PARAMETER, "the query is not UTF-8") from None
    return given
