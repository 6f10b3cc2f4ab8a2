"""Everything that is kept about one second, minute or hour. Expiry drops it whole.

    by_series   series -> summary          answers for an instrument
    offsets     where its ticks are in the log

An exact bucket, which is always a second, can also be cut by a window's edge:

    market      millisecond -> totals      answers for the whole market, however many instruments
                                           and partitions there are
    detail      see detail.py
"""

import numpy as np

from tickstats._engine import summaries
from tickstats._engine.batch import Batch, OffsetRanges
from tickstats._engine.detail import Detail
from tickstats._engine.summaries import TOTALS_HEIGHT
from tickstats._engine.table import SummaryTable
from tickstats._ticks import Floats, Ints, Mask

# The Python objects of a bucket, and of an exact one's unsorted chunks at their most.
_OVERHEAD_BYTES, _EXACT_OVERHEAD_BYTES = 3_000, 20_000


class Bucket:
    def __init__(self, start_ms: int, *, exact: bool, tight: bool, expected_series: int) -> None:
        self.start_ms = start_ms
        # No tick lies outside these two, so an edge that does not fall between them cuts nothing.
        self.oldest_ms, self.newest_ms = 2**62, -(2**62)
        self.counted_bytes = 0  # `nbytes` when its tier last looked; sorting for a read changes it
        self.by_series = SummaryTable(expected_keys=expected_series, tight=tight)
        self.offsets = OffsetRanges()
        self.detail = Detail(start_ms) if exact else None
        self._market = SummaryTable(TOTALS_HEIGHT)
        self._totals: Floats | None = None

    @property
    def nbytes(self) -> int:
        shared = self.by_series.nbytes + self.offsets.nbytes
        if self.detail is None:
            return _OVERHEAD_BYTES + shared
        return _EXACT_OVERHEAD_BYTES + shared + self._market.nbytes + self.detail.nbytes

    def fold(self, ticks: Batch) -> None:
        values = summaries.to_merge(ticks)
        places = self.by_series.merge(ticks.series, values)
        if self.detail is not None:
            milliseconds = ticks.timestamps_ms - self.start_ms
            self.detail.add(ticks, milliseconds, values, self.by_series.counts(places))
            self._market.merge(milliseconds, values)
        self._widen(int(ticks.timestamps_ms.min()), int(ticks.timestamps_ms.max()))

    def put(self, series: Ints, values: Floats) -> None:
        """Only for a bucket that is not exact."""
        self.by_series.merge(series, values)
        self._widen(int(values[summaries.FIRST_MS].min()), int(values[summaries.LAST_MS].max()))

    def absorb(self, other: "Bucket") -> None:
        """Takes in a shorter bucket, or an equal one with other series. Offsets stay behind."""
        if other.by_series.places.count:
            self.by_series.merge(*other.by_series.items())
            if self.detail is not None and other.detail is not None:
                self.detail.absorb(other.detail)
                self._market.merge(*other._market.items())
            self._widen(other.oldest_ms, other.newest_ms)

    def keep(self, is_kept: Mask) -> None:
        """Drops the other series. Nothing is subtracted: the market is added up afresh."""
        kept_here = is_kept.take(self.by_series.places.keys)
        if kept_here.all():
            return
        self.by_series.keep(kept_here)
        self._totals = None
        if self.detail is not None:
            self.detail.keep(is_kept)
            self._market = SummaryTable(TOTALS_HEIGHT)
            for _, values in self.detail.of_all(self.start_ms, self.start_ms + 999):
                milliseconds: Ints = values[summaries.LAST_MS].astype(np.int64) - self.start_ms
                self._market.merge(milliseconds, values)

    def totals(self) -> Floats:
        if self._totals is None:
            table = self.by_series if self.detail is None else self._market
            self._totals = summaries.total(table.items()[1]).copy()
        return self._totals

    def totals_by_millisecond(self, from_ms: int, to_ms: int) -> Floats:
        cells = np.arange(max(from_ms - self.start_ms, 0), min(to_ms - self.start_ms + 1, 1_000))
        return self._market.get(cells, TOTALS_HEIGHT)

    def _widen(self, oldest_ms: int, newest_ms: int) -> None:
        self.oldest_ms = min(self.oldest_ms, oldest_ms)
        self.newest_ms = max(self.newest_ms, newest_ms)
        self._totals = None
