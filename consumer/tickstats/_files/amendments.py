"""A recording's cancels and corrections: as the service knows them, and applied to its trades."""

import math
import sys
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass

import numpy as np
import polars as pl

from tickstats._decode.protocol import Decoded
from tickstats._decode.times import NS_PER_MS
from tickstats._errors import TickstatsError
from tickstats._files.spool import Spool
from tickstats._service.amendments import Edits, Search, Sought
from tickstats._ticks import Amendment, Ticks

MAX_AMENDMENTS = 1_000_000
_CHANGES = pl.Schema({"number": pl.UInt32, "is_cancelled": bool, "price": float, "new_size": float})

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


@dataclass
class _Line(Sought):
    line: int


def amended(
    batches: Iterable[pl.DataFrame | None], retain_ms: int
) -> Generator[pl.DataFrame | None, None, list[int]]:
    """The trades that stand, as corrected. Returns the lines that matched no trade.

    The last line may cancel the first, so the trades wait in a temporary file.
    """
    sought: list[_Line] = []
    count = 0
    with closing(Spool[pl.DataFrame]()) as spool:
        for events in batches:
            if events is not None:
                trades, placed = split(events)
                for line, before, each in placed:
                    to_ms = each.timestamp_ms
                    sought.append(_Line(count + before, each, to_ms - retain_ms, to_ms, line))
                if len(sought) > MAX_AMENDMENTS:
                    raise TickstatsError(f"has over {MAX_AMENDMENTS:,} cancels and corrections")
                kind = trades.schema["instrument"]
                spool.add(trades.with_row_index("number", count).cast({"instrument": pl.String}))
                count += len(trades)
            yield None
        changes, unmatched = _search(spool if sought else (), sought)
        for trades in spool:
            trades = trades.join(changes, "number", "left", maintain_order="left")
            trades = trades.filter(pl.col("is_cancelled").ne_missing(True)).with_columns(
                pl.col("instrument").cast(kind), value=pl.coalesce("price", "value")
            )
            if "size" in trades:
                trades = trades.with_columns(size=pl.coalesce("new_size", "size"))
            if len(trades):
                yield trades.drop(changes.columns)
    return unmatched


def _search(batches: Iterable[pl.DataFrame], sought: list[_Line]) -> tuple[pl.DataFrame, list[int]]:
    """By the service's own rules: what becomes of which trades, and the lines that match none."""
    ids = pl.Series([one.amendment.trade_id for one in sought], dtype=pl.String).implode()
    times_ms = pl.Series([one.to_ms for one in sought], dtype=pl.Int64).implode()
    search = Search(sought, Edits(), dedupes=False, limit=sys.maxsize)
    for trades in batches:
        trade_id = pl.col("trade_id") if "trade_id" in trades else pl.lit(None, pl.String)
        time_ms = pl.col("time_ns") // NS_PER_MS
        named = trades.filter(trade_id.is_in(ids) | time_ms.is_in(times_ms))
        names, prices, stamps_ms, trade_ids, numbers = named.select(
            "instrument", "value", time_ms, trade_id, "number"
        )
        ticks = Ticks(
            names.to_list(), prices.to_numpy(), stamps_ms.to_numpy(), np.zeros(len(named))
        )
        search.consider(Decoded(ticks, trade_ids=trade_ids.to_list()), numbers.to_numpy())
    edits, unmatched = search.decide(one.from_ms for one in sought)
    rows = [(trade.position, one.is_cancelled, one.price, one.size) for trade, one in edits.items()]
    return pl.DataFrame(rows, _CHANGES, orient="row"), [one.line for one in unmatched]
