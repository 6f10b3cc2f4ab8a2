"""Where the trades and their fields are in a message, and the exchange feeds that we know."""

from dataclasses import dataclass, fields, replace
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


OWN_FORMAT = "tickstats"


def _is(path: str, *values: str) -> tuple[Condition]:
    return (Condition(path, values),)


_BINANCE = Mapping(instrument="s", amount="p", size="q", timestamp="T")
_COINBASE = Mapping(
    instrument="product_id", amount="price", size="size", timestamp="time", trade_id="trade_id"
)
_CONSOLIDATED = Mapping(amount="p", size="s", timestamp="t", trade_id="i", venue="x")

PRESETS: dict[str, tuple[Mapping, ...]] = {
    OWN_FORMAT: (Mapping(),),
    "binance": (
        replace(_BINANCE, each="data", where=_is("e", "aggTrade"), trade_id="a"),
        replace(_BINANCE, each="data", where=_is("e", "trade"), trade_id="t"),
        replace(_BINANCE, where=_is("e", "aggTrade"), trade_id="a"),
        replace(_BINANCE, where=_is("e", "trade"), trade_id="t"),
    ),
    "coinbase": (
        replace(_COINBASE, where=_is("type", "match", "last_match")),
        replace(_COINBASE, each="events.trades", where=_is("$.channel", "market_trades")),
    ),
    "kraken": (
        Mapping(
            each="data",
            where=_is("$.channel", "trade"),
            instrument="symbol",
            amount="price",
            size="qty",
            timestamp="timestamp",
            trade_id="trade_id",
        ),
    ),
    "finnhub": (
        Mapping(
            each="data",
            where=_is("$.type", "trade"),
            instrument="s",
            amount="p",
            size="v",
            timestamp="t",
        ),
    ),
    "polygon": (
        replace(_CONSOLIDATED, where=_is("ev", "T"), instrument="sym"),
        replace(_CONSOLIDATED, where=_is("ev", "XT"), instrument="pair"),
    ),
    "alpaca": (replace(_CONSOLIDATED, where=_is("T", "t"), instrument="S"),),
}


def resolve(preset: str, flags: Mapping) -> tuple[Mapping, ...]:
    """The preset's mappings, with whatever the flags set in place of their own."""
    mappings = PRESETS[preset]
    given = {
        field.name: value
        for field in fields(Mapping)
        if field.name != "where" and (value := getattr(flags, field.name)) is not None
    }
    # A condition narrows the preset, unless it asks for a kind of message that the preset never
    # takes. Then it would leave nothing, so it replaces the preset's condition on that path.
    taken = {(c.path, value) for mapping in mappings for c in mapping.where for value in c.values}
    replaced = {c.path for c in flags.where if not c.negated and (c.path, c.values[0]) not in taken}
    return tuple(
        replace(
            mapping,
            where=(*(c for c in mapping.where if c.path not in replaced), *flags.where),
            **given,
        )
        for mapping in mappings
    )
