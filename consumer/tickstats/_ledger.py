"""Cancels and corrections for the library, which has no log to read a second from again.

So it keeps the ticks of each instrument's second in which one has a trade id, or was cancelled.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tickstats._engine import revision
from tickstats._engine.batch import Batch
from tickstats._engine.engine import Engine
from tickstats._engine.span import SECOND_MS
from tickstats._engine.tier import Stretch
from tickstats._ticks import Amendment, Ticks


@dataclass(slots=True)
class _Entry:
    timestamp_ms: int
    price: float
    size: float
    side: int
    trade_id: str | None = None
    is_cancelled: bool = False


def _entries(ticks: Ticks | Batch) -> list[_Entry]:
    zeros = np.zeros(len(ticks), np.int8)
    sizes, sides = (zeros if one is None else one for one in (ticks.sizes, ticks.sides))
    columns = (ticks.timestamps_ms, ticks.prices, sizes, sides)
    return list(map(_Entry, *(column.tolist() for column in columns)))


class Ledger:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        # By a second's start, then by instrument: its latest ticks, in order of arrival.
        self._seconds: defaultdict[int, dict[str, list[_Entry]]] = defaultdict(dict)

    def note(
        self, ticks: Ticks, trade_ids: Sequence[str | None] | None, oldest_ms: int, newest_ms: int
    ) -> None:
        if trade_ids is None and not self._seconds:
            return
        ids = trade_ids or [None] * len(ticks)
        for name, entry, trade_id in zip(ticks.instruments, _entries(ticks), ids, strict=True):
            entry.trade_id = trade_id
            start_ms = entry.timestamp_ms - entry.timestamp_ms % SECOND_MS
            is_followed = name in self._seconds.get(start_ms, ())
            if (entry.trade_id or is_followed) and oldest_ms <= entry.timestamp_ms <= newest_ms:
                self._seconds[start_ms].setdefault(name, []).append(entry)

    def expire(self) -> None:
        for start_ms in [one for one in self._seconds if one < self._engine.seconds_from_ms]:
            del self._seconds[start_ms]

    def amend(self, amendment: Amendment, oldest_ms: int) -> bool:
        name, time_ms = amendment.instrument, amendment.timestamp_ms
        if amendment.trade_id is not None:
            from_ms = max(oldest_ms, time_ms - self._engine.span.retain_ms)
            found = self._latest(name, amendment.trade_id, from_ms, time_ms)
            if found is None:
                return False
            time_ms = found
        if time_ms < oldest_ms or not self._engine.series.series_of(name):
            return False
        start_ms = time_ms - time_ms % SECOND_MS
        entries = self._whole_second(name, start_ms)
        meant = [entry for entry in entries if entry.timestamp_ms == time_ms]
        if amendment.trade_id is None:
            # Always the first, cancelled or not, so that a second such cancel changes nothing.
            meant = [entry for entry in meant if entry.price == amendment.price][:1]
        else:
            meant = [entry for entry in meant if entry.trade_id == amendment.trade_id]
        for entry in meant:
            entry.is_cancelled |= amendment.new_price is None
            entry.price = entry.price if amendment.new_price is None else amendment.new_price
            entry.size = entry.size if amendment.new_size is None else amendment.new_size
        if meant:
            self._seconds[start_ms][name] = entries
            self._refold(name, start_ms, [entry for entry in entries if not entry.is_cancelled])
        return bool(meant)

    def _latest(self, name: str, trade_id: str, from_ms: int, to_ms: int) -> int | None:
        starts_ms = [one for one in self._seconds if from_ms - SECOND_MS < one <= to_ms]
        for start_ms in sorted(starts_ms, reverse=True):
            entries = self._seconds[start_ms].get(name, ())
            times_ms = [entry.timestamp_ms for entry in entries if entry.trade_id == trade_id]
            if timely := [time_ms for time_ms in times_ms if from_ms <= time_ms <= to_ms]:
                return max(timely)
        return None

    def _whole_second(self, name: str, start_ms: int) -> list[_Entry]:
        """Ours, after those that came before we began to keep them."""
        latest = self._seconds.get(start_ms, {}).get(name, [])
        series = np.array(self._engine.series.series_of(name))
        count, first = revision.raw_ticks(self._engine, series, start_ms)
        earlier = count - sum(not entry.is_cancelled for entry in latest)
        if earlier > len(first):
            raise ValueError(
                f"only summaries are left of {name!r} in that second, so its ticks cannot be "
                "amended: give every tick a trade_id"
            )
        return _entries(first[:earlier]) + latest

    def _refold(self, name: str, start_ms: int, entries: list[_Entry]) -> None:
        series, again = self._engine.series.series_of(name), self._engine.new_seconds()
        again.add(
            Batch(
                np.repeat(series, len(entries)),
                np.array([entry.timestamp_ms for entry in entries], np.int64),
                np.array([entry.price for entry in entries], float),
                np.array([entry.size for entry in entries], float),
                np.array([entry.side for entry in entries], np.int8),
            )
        )
        revision.replace(self._engine, Stretch(again, start_ms, start_ms + SECOND_MS - 1), series)
