"""The brute-force answer: keeps every tick, and recomputes everything for each question."""

import math
import statistics
from typing import NamedTuple

import pytest


class Trade(NamedTuple):
    instrument: str
    amount: float
    timestamp: int
    size: float | None = None
    partition: int = 0


class Near:
    """Equal to any number within `tolerance`."""

    def __init__(self, value, tolerance):
        self.value, self.tolerance = value, tolerance

    def __eq__(self, other):
        return other is not None and abs(other - self.value) <= self.tolerance

    def __repr__(self):
        return f"{self.value!r} ± {self.tolerance:.1e}"


class Oracle:
    """`trades` are in order of arrival; those from `start_ms` on count."""

    def __init__(self, trades, start_ms=-math.inf):
        live = [trade for trade in trades if trade.timestamp >= start_ms]
        self.trades = sorted(live, key=lambda trade: (trade.timestamp, trade.partition))

    def names(self):
        return sorted({trade.instrument for trade in self.trades})

    def statistics(self, instrument=None):
        figures = _figures(self._of(instrument))
        return {name: figures[name] or 0 for name in ("sum", "avg", "max", "min", "count")}

    def instrument(self, instrument):
        return {"instrument": instrument} | _figures(self._of(instrument))

    def bars(self, instrument):
        seconds = {}
        for trade in self._of(instrument):
            seconds.setdefault(trade.timestamp // 1000 * 1000, []).append(trade)
        renamed = {"open": "open", "high": "max", "low": "min", "close": "last"}
        names = renamed | {name: name for name in ("count", "volume", "vwap")}
        return [
            {"timestamp": start} | {name: figures[source] for name, source in names.items()}
            for start, figures in ((start, _figures(trades)) for start, trades in seconds.items())
        ]

    def check_ranking(self, rows, sort="instrument", prefix=""):
        """`rows` must be all the instruments with the prefix, each right, in the right order."""
        names = [name for name in self.names() if name.startswith(prefix)]
        assert sorted(row["instrument"] for row in rows) == names
        assert rows == [self.instrument(row["instrument"]) for row in rows]
        field = sort.removeprefix("-")
        by_name = sorted(rows, key=lambda row: row["instrument"])
        defined = [row for row in by_name if row[field] is not None]
        defined.sort(key=lambda row: row[field], reverse=sort.startswith("-"))
        assert rows == defined + [row for row in by_name if row[field] is None]

    def _of(self, instrument):
        return [trade for trade in self.trades if instrument in (None, trade.instrument)]


def _figures(trades):
    undefined = "avg min max stddev open last change change_pct vwap first_timestamp last_timestamp"
    if not trades:
        return {"count": 0, "sum": 0, "volume": 0} | dict.fromkeys(undefined.split())
    prices = [trade.amount for trade in trades]
    slack = 1e-12 * math.fsum(map(abs, prices))
    sized = [trade for trade in trades if trade.size]
    volume = math.fsum(trade.size for trade in sized)
    notionals = [trade.amount * trade.size for trade in sized]
    first, last = prices[0], prices[-1]
    change_slack = 1e-15 * (abs(first) + abs(last))
    return {
        "count": len(prices),
        "sum": Near(math.fsum(prices), slack),
        "avg": Near(math.fsum(prices) / len(prices), slack / len(prices)),
        "min": min(prices),
        "max": max(prices),
        "stddev": pytest.approx(statistics.pstdev(prices), rel=1e-8, abs=0),
        "open": first,
        "last": last,
        "change": Near(last - first, change_slack),
        "change_pct": (
            Near(100 * (last - first) / first, 200 * change_slack / first) if first > 0 else None
        ),
        "volume": Near(volume, 1e-12 * volume),
        "vwap": (
            Near(math.fsum(notionals) / volume, 1e-11 * math.fsum(map(abs, notionals)) / volume)
            if volume
            else None
        ),
        "first_timestamp": trades[0].timestamp,
        "last_timestamp": trades[-1].timestamp,
    }
