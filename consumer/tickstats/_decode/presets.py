"""Exchange feeds as mappings. To add a feed, add an entry here and a row to docs/formats.md."""

from dataclasses import fields, replace

from tickstats._decode.mapping import Condition, Mapping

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
