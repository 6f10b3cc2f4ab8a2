"""What the user has said about a file."""

from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Literal

from tickstats._decode.format import Format
from tickstats._engine.gaps import FOREVER_MS

DecimalMark = Literal[".", ","]
Style = Literal["table", "csv", "json"]

# As the PATH of --field: the file has no such column, whatever its names suggest.
NO_COLUMN = "@none"


class Needs(Enum):
    ANY_VALUES = auto()  # a missing or infinite value is an event too
    FINITE_VALUES = auto()
    TICKS = auto()  # finite values, and sizes if there are any


@dataclass(frozen=True, slots=True)
class ReadOptions:
    format: Format = field(default_factory=Format)
    timezone: str = "UTC"
    time_format: str | None = None
    decimal_mark: DecimalMark | None = None
    encoding: str | None = None
    skip_bad: bool = False
    retain_ms: int = FOREVER_MS  # how long before its own time an amendment's trade may lie
