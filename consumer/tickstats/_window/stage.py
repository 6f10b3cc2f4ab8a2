"""Collects small batches, because a fold costs much the same for one tick as for a thousand."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tickstats._ticks import Floats, Ints

CAPACITY = 8_192
# A second with fewer ticks than this may wait for more.
_STRAGGLERS = 64


class Columns(NamedTuple):
    series: Ints
    sources: Ints
    timestamps_ms: Ints
    prices: Floats
    sizes: Floats

    def pick(self, rows: Ints | slice) -> "Columns":
        return Columns._make(column[rows] for column in self)


class Stage:
    def __init__(self) -> None:
        whole, real = np.empty((3, CAPACITY), np.int64), np.empty((2, CAPACITY))
        self._columns = Columns(*whole, *real)
        self.length = 0

    @property
    def room(self) -> int:
        return CAPACITY - self.length

    def append(
        self, series: Ints, sources: Ints | int, timestamps_ms: Ints, prices: Floats, sizes: Floats
    ) -> None:
        rows = slice(self.length, self.length + len(series))
        staged = self._columns
        staged.series[rows] = series
        staged.sources[rows] = sources
        staged.timestamps_ms[rows] = timestamps_ms
        staged.prices[rows] = prices
        staged.sizes[rows] = sizes
        self.length = rows.stop

    def drain(self, *, keep_stragglers: bool) -> Iterator[tuple[int, Columns]]:
        """Yields the ticks of each second, in order of arrival.

        A few late ticks in each of many seconds would cost a fold each, so they may stay behind.
        """
        staged = self._columns.pick(slice(self.length))
        self.length = 0
        seconds = staged.timestamps_ms // 1_000
        first, last = int(seconds.min()), int(seconds.max())
        if first == last:
            yield first, staged
            return
        # NumPy sorts small integers by radix.
        order = (seconds - first).astype(np.min_scalar_type(last - first)).argsort(kind="stable")
        starts = np.diff(seconds.take(order)).nonzero()[0] + 1
        stragglers: list[Ints] = []
        room = CAPACITY // 2 if keep_stragglers else 0
        for rows in np.split(order, starts):
            if len(rows) < min(_STRAGGLERS, room):
                stragglers.append(rows)
                room -= len(rows)
            else:
                yield int(seconds[rows[0]]), staged.pick(rows)
        if stragglers:
            self.append(*staged.pick(np.concatenate(stragglers)))
