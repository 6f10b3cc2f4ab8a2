"""Holds the ticks of all sources in one-second buckets. One thread owns it."""

import sys

import numpy as np

from tickstats._ticks import Floats, Ints, Ticks
from tickstats._window.bucket import Bucket
from tickstats._window.market_memo import MarketMemo
from tickstats._window.series import SeriesRegistry
from tickstats._window.stage import Stage
from tickstats._window.view import View

# Freeing a series takes about a microsecond, so this bounds the pause after a burst of names.
_RELEASES_PER_TURN = 2_000


class Store:
    def __init__(self, resolution_ms: int = 1, max_bytes: int = sys.maxsize) -> None:
        self._resolution_ms = resolution_ms
        # The last fold before the limit is noticed must fit too.
        self._shed_above_bytes = max_bytes - max(max_bytes // 16, 8_000_000)
        self._stage = Stage()
        self._series = SeriesRegistry()
        self._buckets: dict[int, Bucket] = {}
        self._memo = MarketMemo()
        self._bucket_bytes = 0
        self._tidy_before_second: int | None = None
        self.reserved_bytes = 0  # the part of the limit that is in use outside the store
        self.folded_ticks = 0
        self.shed_ticks = 0
        # For each source, the newest timestamp among its shed ticks.
        self.shed_until_ms: dict[int, int] = {}
        # Changes whenever an answer may.
        self.version = 0

    @property
    def nbytes(self) -> int:
        return self._bucket_bytes + self._series.nbytes

    @property
    def instrument_count(self) -> int:
        return self._series.instrument_count

    def add(self, source: int, ticks: Ticks) -> None:
        """Takes ticks whose age has been checked. Past the memory limit it sheds them."""
        self.version += 1
        start = 0
        while start < len(ticks):
            if self.is_full():
                self._shed(source, ticks.timestamps_ms[start:])
                return
            rows = slice(start, start + self._stage.room)
            series = self._series.number(source, ticks.instruments[rows])
            self._stage.append(
                series, source, ticks.timestamps_ms[rows], ticks.prices[rows], ticks.sizes[rows]
            )
            if not self._stage.room:
                self._fold(keep_stragglers=True)
            start = rows.stop

    def is_full(self) -> bool:
        return self.nbytes + self.reserved_bytes > self._shed_above_bytes

    def settle(self) -> None:
        """Folds what is staged, so that the buckets and the counters hold everything."""
        if self._stage.length:
            self._fold(keep_stragglers=False)

    def view(self, from_ms: int) -> View:
        self.settle()
        return View(self._buckets, self._series, from_ms)

    def totals(self, instrument: str | None, from_ms: int) -> Floats:
        if instrument is not None:
            return self.view(from_ms).totals(instrument)
        self.settle()
        return self._memo.totals(self._buckets, from_ms)

    def is_tidy(self, from_ms: int) -> bool:
        return from_ms // 1_000 == self._tidy_before_second

    def expire(self, from_ms: int) -> None:
        """Frees what is older, or a part of it: call again until the store is tidy."""
        first_live_second = from_ms // 1_000
        self.settle()
        self._drop([second for second in self._buckets if second < first_live_second])
        if self._series.release_idle(first_live_second, _RELEASES_PER_TURN):
            self._tidy_before_second = first_live_second

    def forget(self, source: int) -> None:
        self.settle()
        self.version += 1
        self.shed_until_ms.pop(source, None)
        for bucket in self._buckets.values():
            bucket.forget(source)
        self._drop([second for second, bucket in self._buckets.items() if bucket.is_empty()])
        if self._buckets:
            self._series.forget(source)
        else:
            self._series = SeriesRegistry()

    def _drop(self, seconds: list[int]) -> None:
        self._memo.clear()
        for second in seconds:
            del self._buckets[second]
        self._bucket_bytes = sum(bucket.nbytes for bucket in self._buckets.values())

    def _fold(self, *, keep_stragglers: bool) -> None:
        for second, ticks in self._stage.drain(keep_stragglers=keep_stragglers):
            if self.is_full():
                for source in np.unique(ticks.sources).tolist():
                    self._shed(source, ticks.timestamps_ms[ticks.sources == source])
                continue
            bucket = self._buckets.get(second)
            if bucket is None:
                bucket = self._buckets[second] = self._new_bucket(second)
            else:
                self._bucket_bytes -= bucket.nbytes
            bucket.fold(*ticks)
            self._memo.note_change(second)
            self._bucket_bytes += bucket.nbytes
            self._series.touch(ticks.series, second)
            self.folded_ticks += len(ticks.series)

    def _new_bucket(self, second: int) -> Bucket:
        """Sized like the seconds before it, as growing a table costs more than filling it."""
        # The latest of them may be unfinished.
        before = [self._buckets.get(second - age) for age in (1, 2, 3)]
        most = max((bucket.by_series.places.count for bucket in before if bucket), default=0)
        return Bucket(second * 1_000, self._resolution_ms, most + most // 16)

    def _shed(self, source: int, timestamps_ms: Ints) -> None:
        newest_ms = int(timestamps_ms.max())
        self.shed_until_ms[source] = max(newest_ms, self.shed_until_ms.get(source, newest_ms))
        self.shed_ticks += len(timestamps_ms)
