"""Query parameters: how each is read, and how it is described."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl

import msgspec

from tickstats._interface import (
    FILTER_PATTERN,
    MAX_BARS,
    MAX_DECIMALS,
    SORTS,
    Filter,
    Order,
    Ranking,
)
from tickstats._ticks import MAX_INSTRUMENT_CHARS
from tickstats._units import (
    DURATION_PATTERN,
    INSTANT_PATTERN,
    format_duration,
    parse_duration_ms,
    parse_instant_ms,
)
from tickstats_api.problems import BAD_PARAMETER, ProblemError

MAX_NAMES = 1_000
_MAX_FILTERS = 16
DEFAULT_LIMIT = Ranking().limit
_MAX_OFFSET = 2**31 - 1
_MIN_INTERVAL_MS, _MAX_INTERVAL_MS = 100, 60_000


@dataclass(frozen=True, slots=True)
class Query:
    """A request's parameters. Durations are in milliseconds."""

    window: int | Literal["session"] | None = None
    as_of: int | None = None
    resolution: int | None = None
    max_lag: int | None = None
    allow_stale: bool = False
    offsets: bool = False
    decimals: int | None = None
    prefix: str | None = None
    search: str | None = None
    where: tuple[Filter, ...] = ()
    sort: Order | None = None
    limit: int | None = None
    offset: int | None = None
    instrument: tuple[str, ...] = ()
    interval: int | None = None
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


def _window(text: str) -> int | str:
    return text if text == "session" else parse_duration_ms(text)


def _resolution_ms(text: str) -> int:
    if (resolution_ms := parse_duration_ms(text)) not in (1, 1_000, 60_000):
        raise ValueError("must be 1ms, 1s or 1m")
    return resolution_ms


def _search(text: str) -> str:
    return text and instrument_name(text)


_INTERVALS = f"{format_duration(_MIN_INTERVAL_MS)} to {format_duration(_MAX_INTERVAL_MS)}"
_DURATION = {"type": "string", "pattern": f"^{DURATION_PATTERN}$", "examples": ["10s"]}
NAME_SCHEMA = {"type": "string", "minLength": 1, "maxLength": MAX_INSTRUMENT_CHARS}

WINDOWED = (
    Parameter(
        "window",
        "The window's length, up to `--history` or else `--retain`; or `session`.",
        _DURATION | {"pattern": f"^({DURATION_PATTERN}|session)$"},
        _window,
    ),
    Parameter(
        "as_of",
        "A past instant at which the window ends: epoch milliseconds, or RFC 3339.",
        {"type": "string", "pattern": f"^({INSTANT_PATTERN})$"},
        parse_instant_ms,
    ),
    Parameter(
        "resolution",
        "`1m` moves the old edge forward to a whole minute, which never waits for Kafka.",
        {"type": "string", "enum": ["1ms", "1s", "1m"]},
        _resolution_ms,
    ),
    Parameter("max_lag", "A tighter limit than `--max-lag`.", _DURATION, parse_duration_ms),
    _flag("allow_stale", "Give an incomplete answer rather than a 503."),
    _flag("offsets", "Add `Tickstats-Offsets`, with which `tickstats query` gives this answer."),
)
DECIMALS = _whole_number("decimals", "Give the amounts as text, rounded half up.", MAX_DECIMALS)
LISTING = (
    Parameter("prefix", "Only names that start with this. Case counts.", {"type": "string"}, str),
    Parameter(
        "search",
        "Only names that contain this, whatever the letter case and punctuation.",
        {"type": "string", "maxLength": MAX_INSTRUMENT_CHARS},
        _search,
    ),
    Parameter(
        "sort",
        "A field or its `abs()`, after `-` for descending. Nulls come last, and ties go by name.",
        {"type": "string", "enum": SORTS},
        Order.parse,
    ),
    _whole_number("limit", f"The page's length; {DEFAULT_LIMIT} if not given.", MAX_NAMES),
    _whole_number("offset", "How many instruments come before the page.", _MAX_OFFSET),
    Parameter(
        "instrument",
        "A watchlist, which comes back whole and in this order. Not with the five above.",
        {"type": "array", "items": NAME_SCHEMA, "maxItems": MAX_NAMES},
        instrument_name,
        most=MAX_NAMES,
    ),
    Parameter(
        "where",
        "Such as `count>=100` or `abs(change_pct)>2`. All must hold, and null matches nothing.",
        {
            "type": "array",
            "items": {"type": "string", "pattern": f"^{FILTER_PATTERN}$", "maxLength": 200},
            "maxItems": _MAX_FILTERS,
            "examples": [["count>=100"]],
        },
        Filter.parse,
        most=_MAX_FILTERS,
    ),
)
BAR_INTERVAL = Parameter(
    "interval",
    f"Whole seconds (1s), or minutes (1m) beyond `--retain`. At most {MAX_BARS:,} bars.",
    _DURATION,
    parse_duration_ms,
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
