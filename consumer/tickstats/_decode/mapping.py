"""Where the trades and their fields are in a message, and the exchange feeds that we know."""

from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Any

from tickstats._decode.times import TimeUnit

# The fields as our own records and --field name them, and the attribute of Mapping for each.
_ATTRIBUTES = {
    "instrument": "instrument",
    "amount": "price",
    "timestamp": "timestamp",
    "size": "size",
    "trade_id": "trade_id",
}
FIELD_NAMES = tuple(_ATTRIBUTES)
RECORD_KEY = "@key"
RECORD_TIME = "@timestamp"
OWN_FORMAT = "tickstats"


@dataclass(frozen=True, slots=True)
class Condition:
    """Holds when the value at `path` is one of `values`, or when negated, none of them."""

    path: str
    values: tuple[str, ...]
    negated: bool = False


@dataclass(frozen=True, slots=True)
class Correction:
    """How to tell a correction, and its paths. What is None is where a trade has it."""

    when: Condition
    trade_id: str | None = None
    price: str | None = None
    size: str | None = None
    new_trade_id: str | None = None  # None: the trade keeps its id


@dataclass(frozen=True, slots=True)
class Mapping:
    """Paths are as the user wrote them. A field whose path is None is as in our own format."""

    each: str | None = None
    where: tuple[Condition, ...] = ()
    instrument: str | None = None
    price: str | None = None
    timestamp: str | None = None
    size: str | None = None
    trade_id: str | None = None
    time_unit: TimeUnit | None = None
    price_scale: Decimal | None = None
    buy_when: Condition | None = None
    signed_size: bool = False
    cancel_when: tuple[Condition, ...] = ()  # any one will do

    # Only presets set the rest.
    sell_when: Condition | None = None  # None: where the path of `buy_when` has another value
    correction: Correction | None = None
    exact_size: str | None = None  # wins over `size` in a trade that has it
    id_scope: tuple[str, ...] = ()  # what trade ids are unique within, such as the exchange
    sorts_by_id: bool = False  # for a feed that lists a message's trades out of order

    @property
    def side_tests(self) -> tuple[Condition, ...]:
        """What holds for a buy, and what for a sell. Empty for a feed without sides."""
        if not (buy := self.buy_when):
            return ()
        return buy, self.sell_when or Condition(buy.path, (*buy.values, "null", ""), negated=True)

    @property
    def fields(self) -> dict[str, str]:
        """The path of each field that has been given one."""
        paths = {name: getattr(self, attribute) for name, attribute in _ATTRIBUTES.items()}
        return {name: path for name, path in paths.items() if path is not None}

    def with_fields(self, paths: dict[str, Any]) -> "Mapping":
        return replace(self, **{_ATTRIBUTES[name]: path for name, path in paths.items()})


def _is(path: str, *values: str) -> Condition:
    return Condition(path, values)


def _is_not(path: str, *values: str) -> Condition:
    return Condition(path, values, negated=True)


def _sides(path: str, buy: str, sell: str) -> dict[str, Any]:
    return {"buy_when": _is(path, buy), "sell_when": _is(path, sell)}


def _binance(each: str | None, event: str, trade_id: str) -> Mapping:
    # The futures stream mixes in placeholders, and transfers that never met the order book.
    on_the_book = (_is_not("X", "NA", "INSURANCE_FUND", "ADL"), _is_not("p", "0"))
    return Mapping(
        each=each,
        where=(_is("e", event), *on_the_book),
        instrument="s",
        price="p",
        size="q",
        timestamp="T",
        trade_id=trade_id,
        **_sides("m", buy="false", sell="true"),  # whether the buyer was the maker
    )


_COINBASE = Mapping(
    instrument="product_id", price="price", size="size", timestamp="time", trade_id="trade_id"
)
_CONSOLIDATED = Mapping(price="p", size="s", timestamp="t", trade_id="i", id_scope=("x",))

# To add a feed, add an entry here and a row to docs/formats.md.
PRESETS: dict[str, tuple[Mapping, ...]] = {
    OWN_FORMAT: (
        Mapping(
            cancel_when=(_is("action", "cancel"),),
            correction=Correction(_is("action", "correct")),
            **_sides("side", buy="buy", sell="sell"),
        ),
    ),
    "binance": (
        _binance("data", "aggTrade", trade_id="a"),
        _binance("data", "trade", trade_id="t"),
        _binance(None, "aggTrade", trade_id="a"),
        _binance(None, "trade", trade_id="t"),
    ),
    # Both of Coinbase's feeds give the maker's side.
    "coinbase": (
        replace(
            _COINBASE,
            where=(_is("type", "match", "last_match"),),
            **_sides("side", buy="sell", sell="buy"),
        ),
        replace(
            _COINBASE,
            each="events.trades",
            where=(_is("$.channel", "market_trades"),),
            sorts_by_id=True,
            **_sides("side", buy="SELL", sell="BUY"),
        ),
    ),
    "kraken": (
        Mapping(
            each="data",
            where=(_is("$.channel", "trade"),),
            instrument="symbol",
            price="price",
            size="qty",
            timestamp="timestamp",
            trade_id="trade_id",
            **_sides("side", buy="buy", sell="sell"),
        ),
    ),
    "finnhub": (
        Mapping(
            each="data",
            where=(_is("$.type", "trade"),),
            instrument="s",
            price="p",
            size="v",
            timestamp="t",
        ),
    ),
    "polygon": (
        replace(
            _CONSOLIDATED,
            # The official close and open, the corrected close, and options' notices of cancels.
            where=(_is("ev", "T"), _is_not("c", "15", "16", "38", "201", "203", "205", "207")),
            instrument="sym",
            exact_size="ds",
            id_scope=("x", "trfi"),
        ),
        replace(
            _CONSOLIDATED,
            where=(_is("ev", "XT"),),
            instrument="pair",
            **_sides("c", buy="2", sell="1"),
        ),
    ),
    "alpaca": (
        replace(
            _CONSOLIDATED,
            # The official close and open, and the corrected close.
            where=(_is("T", "t", "x", "c"), _is_not("c", "M", "Q", "9")),
            instrument="S",
            cancel_when=(_is("T", "x"),),
            correction=Correction(_is("T", "c"), "oi", price="cp", size="cs", new_trade_id="ci"),
            **_sides("tks", buy="B", sell="S"),
        ),
    ),
}


def resolve(preset: str, flags: Mapping) -> tuple[Mapping, ...]:
    """The preset's mappings, with whatever the flags set in place of their own."""
    mappings = PRESETS[preset]
    given: dict[str, Any] = {
        name: value
        for name in ("each", *_ATTRIBUTES.values(), "time_unit", "price_scale")
        if (value := getattr(flags, name)) is not None
    }
    if flags.size is not None:
        given["exact_size"] = None
    replaced = {each.path for each in flags.where if _is_never_taken(each, mappings)}
    # Another kind of message may mean something else by a side, as Coinbase's tickers do.
    is_other_kind = any(
        each.path in replaced and not each.negated for one in mappings for each in one.where
    )
    if flags.buy_when or flags.signed_size or is_other_kind:
        given |= {"buy_when": flags.buy_when, "sell_when": None, "signed_size": flags.signed_size}
    return tuple(
        replace(
            mapping,
            where=tuple(
                _letting_through(flags.cancel_when, each)
                for each in (*(c for c in mapping.where if c.path not in replaced), *flags.where)
            ),
            cancel_when=mapping.cancel_when + flags.cancel_when,
            **given,
        )
        for mapping in mappings
    )


def _is_never_taken(wanted: Condition, mappings: tuple[Mapping, ...]) -> bool:
    """Such a condition would leave nothing, so it replaces the preset's condition on its path."""
    rivals = [each for mapping in mappings for each in mapping.where if each.path == wanted.path]
    return not wanted.negated and all(
        (wanted.values[0] in each.values) == each.negated for each in rivals
    )


def _letting_through(cancels: tuple[Condition, ...], condition: Condition) -> Condition:
    """`--where type=trade` must not hide the messages of `--cancel-when type=cancel`."""
    path = condition.path.removeprefix("$.")
    named = [v for each in cancels if each.path.removeprefix("$.") == path for v in each.values]
    if condition.negated:
        return replace(condition, values=tuple(v for v in condition.values if v not in named))
    return replace(condition, values=(*condition.values, *named))
