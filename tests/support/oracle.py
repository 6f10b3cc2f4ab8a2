"""The brute-force answer: keeps every tick, and recomputes everything for each question."""

import math
import statistics
from typing import NamedTuple
from unittest.mock import ANY

import pytest


class Trade(NamedTuple):
    instrument: str
    amount: float
    timestamp: int
    size: float | None = None
    partition: int = 0
    side: str | None = None
    trade_id: int | None = None


class Amend(NamedTuple):
    """With a trade id, `amount` makes it a correction. Without one it names the tick."""

    instrument: str
    timestamp: int
    trade_id: int | None = None
    amount: float | None = None
    size: float | None = None
    partition: int = 0

    @property
    def action(self):
        return "cancel" if None in (self.trade_id, self.amount) else "correct"


def amended(events, retain_ms=60_000, dedupe=False):
    """The trades that are left of trades and amendments, given in order of arrival."""
    trades, cancelled, seen = [], set(), set()
    for event in events:
        if isinstance(event, Trade):
            identity = event.partition, event.instrument, event.trade_id
            if not (dedupe and event.trade_id is not None and identity in seen):
                trades.append(event)
            seen.add(identity)
            continue
        where = event.partition, event.instrument
        ours = [(at, t) for at, t in enumerate(trades) if (t.partition, t.instrument) == where]
        if event.trade_id is None:
            meant = [at for at, t in ours if (t.timestamp, t.amount) == (event[1], event.amount)][
                :1
            ]
        else:
            ours = [(at, t) for at, t in ours if t.trade_id == event.trade_id]
            times = [
                t.timestamp for _, t in ours if 0 <= event.timestamp - t.timestamp <= retain_ms
            ]
            meant = [at for at, t in ours if t.timestamp == max(times, default=None)]
        for at in meant:
            if event.action == "cancel":
                cancelled.add(at)
            else:
                size = trades[at].size if event.size is None else event.size
                trades[at] = trades[at]._replace(amount=event.amount, size=size)
    return [trade for at, trade in enumerate(trades) if at not in cancelled]


class Near:
    """Equal to any number within `tolerance`."""

    def __init__(self, value, tolerance):
        self.value, self.tolerance = value, tolerance

    def __eq__(self, other):
        return other is not None and abs(other - self.value) <= self.tolerance

    def __repr__(self):
        return f"{self.value!r} ± {self.tolerance:.1e}"


class Oracle:
    """`trades` are in order of arrival; those from `start_ms` to `end_ms` count.

    The previous price is sought as far back as `kept_ms`, if that is given.
    """

    def __init__(self, trades, start_ms=-math.inf, end_ms=math.inf, kept_ms=math.inf):
        ordered = sorted(trades, key=lambda trade: (trade.timestamp, trade.partition))
        self.trades = [trade for trade in ordered if start_ms <= trade.timestamp <= end_ms]
        self._previous = {t.instrument: t for t in ordered if kept_ms <= t.timestamp < start_ms}

    def names(self):
        return sorted({trade.instrument for trade in self.trades})

    def statistics(self, instrument=None):
        figures = _figures(self._of(instrument))
        return {name: figures[name] or 0 for name in ("sum", "avg", "max", "min", "count")}

    def instrument(self, instrument):
        figures = _figures(self._of(instrument), self._previous.get(instrument))
        return {"instrument": instrument} | figures

    def bars(self, instrument, interval_ms=1000, origin_ms=0, settled_ms=None):
        """Whether a bar is closed is checked only with `settled_ms`."""
        intervals = {}
        for trade in self._of(instrument):
            start = trade.timestamp - (trade.timestamp - origin_ms) % interval_ms
            intervals.setdefault(start, []).append(trade)
        renamed = {"open": "open", "high": "max", "low": "min", "close": "last"}
        same = ("count", "volume", "vwap", "buy_volume", "sell_volume")
        names = renamed | {name: name for name in same}
        return [
            {"timestamp": start}
            | {name: figures[source] for name, source in names.items()}
            | {"closed": ANY if settled_ms is None else start + interval_ms <= settled_ms}
            for start, figures in ((start, _figures(some)) for start, some in intervals.items())
        ]

    def check_ranking(self, rows, sort="instrument", prefix=""):
        """`rows` must be all the instruments with the prefix, each right, in the right order."""
        names = [name for name in self.names() if name.startswith(prefix)]
        assert sorted(row["instrument"] for row in rows) == names
        assert rows == [self.instrument(row["instrument"]) for row in rows]
        field = sort.removeprefix("-").removeprefix("abs(").removesuffix(")")
        key = abs if "abs(" in sort else lambda figure: figure
        by_name = sorted(rows, key=lambda row: row["instrument"])
        defined = [row for row in by_name if row[field] is not None]
        defined.sort(key=lambda row: key(row[field]), reverse=sort.startswith("-"))
        assert rows == defined + [row for row in by_name if row[field] is None]

    def _of(self, instrument):
        return [trade for trade in self.trades if instrument in (None, trade.instrument)]


def _changes(since, last):
    slack = 1e-15 * (abs(since) + abs(last))
    percent = Near(100 * (last - since) / since, 200 * slack / since) if since > 0 else None
    return Near(last - since, slack), percent


def _volume(trades):
    volume = math.fsum(trade.size or 0 for trade in trades)
    return Near(volume, 1e-12 * volume)


def _figures(trades, previous=None):
    net = _changes(previous.amount, trades[-1].amount) if previous and trades else (None, None)
    notionals = [trade.amount * (trade.size or 0) for trade in trades]
    return _price_figures(trades) | {
        "previous": previous and previous.amount,
        "previous_timestamp": previous and previous.timestamp,
        "net_change": net[0],
        "net_change_pct": net[1],
        "notional": Near(math.fsum(notionals), 1e-12 * math.fsum(map(abs, notionals))),
        "buy_volume": _volume(trade for trade in trades if trade.side == "buy"),
        "sell_volume": _volume(trade for trade in trades if trade.side == "sell"),
    }


def _price_figures(trades):
    undefined = "avg min max stddev open last change change_pct vwap first_timestamp last_timestamp"
    if not trades:
        return {"count": 0, "sum": 0, "volume": 0} | dict.fromkeys(undefined.split())
    prices = [trade.amount for trade in trades]
    slack = 1e-12 * math.fsum(map(abs, prices))
    sized = [trade for trade in trades if trade.size]
    volume = math.fsum(trade.size for trade in sized)
    notionals = [trade.amount * trade.size for trade in sized]
    first, last = prices[0], prices[-1]
    change, change_pct = _changes(first, last)
    return {
        "count": len(prices),
        "sum": Near(math.fsum(prices), slack),
        "avg": Near(math.fsum(prices) / len(prices), slack / len(prices)),
        "min": min(prices),
        "max": max(prices),
        "stddev": pytest.approx(statistics.pstdev(prices), rel=1e-8, abs=0),
        "open": first,
        "last": last,
        "change": change,
        "change_pct": change_pct,
        "volume": _volume(sized),
        "vwap": (
            Near(math.fsum(notionals) / volume, 1e-11 * math.fsum(map(abs, notionals)) / volume)
            if volume
            else None
        ),
        "first_timestamp": trades[0].timestamp,
        "last_timestamp": trades[-1].timestamp,
    }
