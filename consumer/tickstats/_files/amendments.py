"""A recording's cancels and corrections: as the service knows them, and applied to its trades."""

import math
import pickle
from collections import defaultdict
from collections.abc import Generator, Hashable, Iterable, Iterator
from dataclasses import dataclass
from tempfile import TemporaryFile

import polars as pl

from tickstats._decode.times import NS_PER_MS
from tickstats._errors import TickstatsError
from tickstats._ticks import Amendment

MAX_AMENDMENTS = 1_000_000

# As a decoder gives them: the line, how many trades precede it, and the amendment.
Placed = tuple[int, int, Amendment]


def split(events: pl.DataFrame) -> tuple[pl.DataFrame, list[Placed]]:
    """A batch's trades, and the amendments among them."""
    if "action" not in events:
        return events, []
    placed: list[Placed] = []
    for row in events.with_row_index().drop_nulls("action").iter_rows(named=True):
        price, size = (
            None if math.isnan(n) else n for n in (row["value"], row.get("size", math.nan))
        )
        named = (row["instrument"], row["time_ns"] // NS_PER_MS, row.get("trade_id"))
        amendment = (
            Amendment(*named, None if named[2] else price)
            if row["action"] == "cancel"
            else Amendment(*named, None, price, size, row.get("new_trade_id"))
        )
        placed.append((row["line"], row["index"] - len(placed), amendment))
    return events.filter(pl.col("action").is_null()), placed


@dataclass(slots=True)
class _Trade:
    number: int
    time_ms: int
    price: float | None  # None once it is cancelled
    new_size: float | None = None


def amended(
    batches: Iterable[pl.DataFrame | None],
) -> Generator[pl.DataFrame | None, None, list[int]]:
    """The trades that stand, as corrected. Returns the lines that matched no trade.

    The last line may cancel the first, so the trades wait in a temporary file.
    """
    amendments: list[Placed] = []
    kinds, count = [], 0
    with TemporaryFile() as spool:
        for events in batches:
            if events is not None:
                trades, placed = split(events)
                amendments += [(line, count + before, each) for line, before, each in placed]
                if len(amendments) > MAX_AMENDMENTS:
                    raise TickstatsError(f"has over {MAX_AMENDMENTS:,} cancels and corrections")
                kinds.append(trades.schema["instrument"])
                trades = trades.with_row_index("number", count).cast({"instrument": pl.String})
                pickle.dump(trades, spool)
                count += len(trades)
            yield None

        def spooled() -> Iterator[pl.DataFrame]:
            spool.seek(0)
            return (pickle.load(spool) for _ in kinds)

        changed, unmatched = _changed(spooled() if amendments else (), amendments)
        changes = pl.DataFrame(
            [(trade.number, trade.price, trade.new_size) for trade in changed],
            {"number": pl.UInt32, "price": pl.Float64, "new_size": pl.Float64},
            orient="row",
        ).with_columns(is_changed=True)
        for trades, kind in zip(spooled(), kinds, strict=True):
            trades = trades.join(changes, "number", "left", maintain_order="left")
            value = pl.when("is_changed").then("price").otherwise("value")
            trades = trades.with_columns(pl.col("instrument").cast(kind), value=value)
            if "size" in trades:
                trades = trades.with_columns(size=pl.coalesce("new_size", "size"))
            if len(trades := trades.drop_nulls("value")):
                yield trades.drop("number", "price", "new_size", "is_changed")
    return unmatched


def _changed(
    batches: Iterable[pl.DataFrame], amendments: list[Placed]
) -> tuple[list[_Trade], list[int]]:
    """The trades that were amended, and the lines that matched no trade."""
    ids = pl.Series([each.trade_id for *_, each in amendments], dtype=pl.String).implode()
    times_ms = pl.Series([each.timestamp_ms for *_, each in amendments], dtype=pl.Int64).implode()
    known: dict[Hashable, list[_Trade]] = defaultdict(list)
    for trades in batches:
        trade_id = pl.col("trade_id") if "trade_id" in trades else pl.lit(None, pl.String)
        time_ms = pl.col("time_ns") // NS_PER_MS
        trades = trades.filter(trade_id.is_in(ids) | time_ms.is_in(times_ms))
        for number, name, its_id, its_ms, price in trades.select(
            "number", "instrument", trade_id, time_ms, "value"
        ).rows():
            known[name, its_id].append(trade := _Trade(number, its_ms, price))
            known[name, its_ms, price].append(trade)
    changed: dict[int, _Trade] = {}
    unmatched = []
    for line, before, each in amendments:
        name, its_ms = each.instrument, each.timestamp_ms
        key = (name, each.trade_id) if each.trade_id else (name, its_ms, each.price)
        found = [trade for trade in known[key] if trade.number < before and trade.time_ms <= its_ms]
        if not found:
            unmatched.append(line)
        # Ids recur from day to day, so it is the latest. Without an id it is one tick.
        latest_ms = max((trade.time_ms for trade in found), default=None)
        for trade in found if each.trade_id else found[:1]:
            if trade.time_ms == latest_ms and trade.price is not None:
                changed[trade.number], trade.price = trade, each.new_price
                trade.new_size = trade.new_size if each.new_size is None else each.new_size
                if each.new_trade_id not in (None, each.trade_id):
                    known[name, each.new_trade_id].append(trade)
    return list(changed.values()), unmatched
