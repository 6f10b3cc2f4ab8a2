"""Everything that is kept about one second. Expiry drops it whole.

    by_series   series -> summary                     answers for an instrument
    market      [source x millisecond] -> totals      answers for the whole market, however many
                                                      instruments there are
    detail      see detail.py

At a resolution of one second there is no detail, and the market has one cell for each source.
"""

import numpy as np

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries
from tickstats._window.detail import Detail
from tickstats._window.table import SummaryTable

# The Python objects of a bucket, and of its unsorted chunks at their most.
_OVERHEAD_BYTES = 20_000


class Bucket:
    def __init__(self, start_ms: int, resolution_ms: int, expected_series: int) -> None:
        self.start_ms = start_ms
        self.by_series = SummaryTable(expected_keys=expected_series)
        self.detail = Detail(start_ms)
        self._resolution_ms = resolution_ms
        self._cells_per_source = 1_000 // resolution_ms
        self._market = SummaryTable(summaries.TOTALS_HEIGHT)
        self._source_count = 0
        self._whole_second: Floats | None = None

    @property
    def nbytes(self) -> int:
        return _OVERHEAD_BYTES + self.by_series.nbytes + self._market.nbytes + self.detail.nbytes

    def fold(
        self, series: Ints, sources: Ints, timestamps_ms: Ints, prices: Floats, sizes: Floats
    ) -> None:
        ticks = summaries.of_ticks(prices, timestamps_ms, sizes)
        counts = self.by_series.merge(series, ticks)
        cells = sources * self._cells_per_source
        if self._resolution_ms == 1:
            milliseconds = timestamps_ms - self.start_ms
            cells += milliseconds
            self.detail.add(series, milliseconds, ticks, counts)
        self._market.merge(cells, ticks)
        self._source_count = max(self._source_count, int(sources.max()) + 1)
        self._whole_second = None

    def forget(self, source: int) -> None:
        """Removes the source from the market. Its series are forgotten by losing their names."""
        first_cell = source * self._cells_per_source
        self._market.places.remove(first_cell, first_cell + self._cells_per_source)
        self._whole_second = None

    def is_empty(self) -> bool:
        return self._market.places.is_empty()

    def market_totals(self) -> Floats:
        """The totals of each source."""
        if self._whole_second is None:
            self._whole_second = self.market_totals_from(0)
        return self._whole_second

    def market_totals_from(self, millisecond: int) -> Floats:
        return summaries.total(self._market_cells(millisecond))

    def market_tails(self) -> Floats:
        """The totals of all sources from each millisecond on."""
        return summaries.tails(summaries.total(self._market_cells(0).swapaxes(1, 2)))

    def _market_cells(self, from_millisecond: int) -> Floats:
        cells = np.arange(self._source_count * self._cells_per_source)
        wanted = cells.reshape(self._source_count, -1)[:, from_millisecond:]
        return self._market.get(wanted, summaries.TOTALS_HEIGHT)
