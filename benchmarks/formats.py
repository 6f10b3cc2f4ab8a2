"""How the benchmarks' ticks are written as messages."""

from dataclasses import dataclass

import polars as pl

_INSTRUMENT, _AMOUNT, _TIMESTAMP = pl.col("instrument"), pl.col("amount"), pl.col("timestamp")
_SERIAL = pl.int_range(pl.len()) + 16_000_000
_TRADE_ID = _TIMESTAMP % 10**6 * 10**4 + _SERIAL % 10**4  # _SERIAL starts again in each chunk


@dataclass(frozen=True, eq=False)
class Format:
    tick: pl.Expr
    flags: tuple[str, ...] = ()
    ticks_per_message: int = 1
    outcome: str = "counted"

    def records(self, ticks: pl.DataFrame) -> pl.DataFrame:
        """The value, key, partition and timestamp of each record."""
        single = ticks.select(self.tick.alias("value"), "instrument", "partition", "timestamp")
        if self.ticks_per_message == 1:
            return single
        message = pl.int_range(pl.len()).over("partition") // self.ticks_per_message
        return (
            single.group_by("partition", message.alias("message"), maintain_order=True)
            .agg(pl.col("value").str.join(","), _INSTRUMENT.first(), _TIMESTAMP.last())
            .select(pl.format("[{}]", "value"), "instrument", "partition", "timestamp")
        )


def _json(**fields: object) -> pl.Expr:
    return _object(**fields).struct.json_encode()


def _object(**fields: object) -> pl.Expr:
    columns = {
        name: value if isinstance(value, pl.Expr) else pl.lit(value)
        for name, value in fields.items()
    }
    return pl.struct(**columns)


_TICK = _json(instrument=_INSTRUMENT, amount=_AMOUNT, timestamp=_TIMESTAMP)
PLAIN = Format(_TICK)
ARRAYS = Format(_TICK, ticks_per_message=100)
DEDUPED = Format(
    _json(instrument=_INSTRUMENT, amount=_AMOUNT, timestamp=_TIMESTAMP, trade_id=_TRADE_ID),
    flags=("--dedupe", "trade_id"),
)

# These have every field of the exchanges' real messages, since skipping a field takes time too.
BINANCE = Format(
    _json(
        stream=_INSTRUMENT.str.to_lowercase() + "@aggTrade",
        data=_object(
            e="aggTrade",
            E=_TIMESTAMP + 150,
            a=_SERIAL,
            s=_INSTRUMENT,
            p=_AMOUNT.cast(pl.String),
            q="12.500",
            f=_SERIAL,
            l=_SERIAL,
            T=_TIMESTAMP,
            m=False,
        ),
    ),
    flags=("--format", "binance"),
)
COINBASE = Format(
    _json(
        type="match",
        trade_id=_SERIAL,
        maker_order_id="0a1b2c3d-4e5f-4a6b-8c7d-9e0f1a2b3c4d",
        taker_order_id="5e6f7a8b-9c0d-4e1f-a2b3-c4d5e6f7a8b9",
        side="sell",
        size="0.04",
        price=_AMOUNT.cast(pl.String),
        product_id=_INSTRUMENT,
        sequence=_SERIAL * 20,
        time=pl.from_epoch(_TIMESTAMP, "ms").dt.strftime("%Y-%m-%dT%H:%M:%S%.6fZ"),
    ),
    flags=("--format", "coinbase"),
)

_FAULTS = (
    _TICK.str.head(-5),
    pl.format("{} traded at {}", _INSTRUMENT, _AMOUNT),
    _json(instrument=_INSTRUMENT, amount="NaN", timestamp=_TIMESTAMP),
    _json(instrument=_INSTRUMENT, amount=True, timestamp=_TIMESTAMP),
    _json(instrument=_INSTRUMENT, amount=_AMOUNT, timestamp="yesterday"),
    _json(symbol=_INSTRUMENT, px=_AMOUNT, time=_TIMESTAMP),
)
BAD = Format(
    pl.coalesce(
        pl.when(_SERIAL % len(_FAULTS) == kind).then(fault) for kind, fault in enumerate(_FAULTS)
    ),
    outcome="refused",
)
