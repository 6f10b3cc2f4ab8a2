"""Where the trades are in a message, which to keep, and where their fields are. Only data."""

from dataclasses import dataclass
from decimal import Decimal

from tickstats._decode.times import TimeUnit

FIELD_NAMES = ("instrument", "amount", "timestamp", "size", "trade_id")
RECORD_KEY = "@key"
RECORD_TIME = "@timestamp"


@dataclass(frozen=True, slots=True)
class Condition:
    """Holds when the value at `path` is one of `values`, or when negated, none of them."""

    path: str
    values: tuple[str, ...]
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Mapping:
    """Paths are as the user wrote them. What is None is as in our own format."""

    each: str | None = None
    where: tuple[Condition, ...] = ()
    instrument: str | None = None
    amount: str | None = None
    timestamp: str | None = None
    size: str | None = None
    trade_id: str | None = None
    venue: str | None = None  # for feeds whose trade ids are unique only within an exchange
    time_unit: TimeUnit | None = None
    price_scale: Decimal | None = None

    @property
    def fields(self) -> dict[str, str]:
        """The path of each field that has been given one."""
        return {name: path for name in FIELD_NAMES if (path := getattr(self, name)) is not None}
