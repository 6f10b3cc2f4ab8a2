"""What a second keeps of each series below its summary. It is read only at the window's edge.

raw ticks   run | run | run | unsorted chunks      oldest first; a run is sorted by series and
                                                   keeps the order of arrival within each
hot cells   [hot series x millisecond] -> summary  in place of further raw ticks, once a series
                                                   has more than HOT_TICKS in the second
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries
from tickstats._window.table import Places, SummaryTable

# The ceiling on one series' memory, and on the time to query it.
HOT_TICKS = 4_096
# The longest run that merging builds, and so the longest pause for a sort.
RUN_TICKS = 65_536
# Shorter runs are merged at once, and so are this many chunks: each has a fixed overhead.
_SHORT_RUN_TICKS = 2_048
_MAX_CHUNKS = 32


class _RawTicks(NamedTuple):
    series: NDArray[np.uint32]
    milliseconds: NDArray[np.uint16]
    prices: Floats
    sizes: Floats | None  # None when no tick has one

    @property
    def nbytes(self) -> int:
        return sum(column.nbytes for column in self if column is not None)

    def take_sizes(self, rows: Ints) -> Floats:
        return np.zeros(len(rows)) if self.sizes is None else self.sizes.take(rows)


def _sorted_run(chunks: list[_RawTicks]) -> _RawTicks:
    series = np.concatenate([chunk.series for chunk in chunks])
    # Sorting series and position as one number is stable, and several times faster than argsort.
    packed = series.astype(np.int64) << 32 | np.arange(len(series))
    packed.sort()
    order = packed & 0xFFFF_FFFF
    sizes = None
    if any(chunk.sizes is not None for chunk in chunks):
        sizes = np.concatenate(
            [
                np.zeros(len(chunk.prices)) if chunk.sizes is None else chunk.sizes
                for chunk in chunks
            ]
        ).take(order)
    return _RawTicks(
        series.take(order),
        np.concatenate([chunk.milliseconds for chunk in chunks]).take(order),
        np.concatenate([chunk.prices for chunk in chunks]).take(order),
        sizes,
    )


class Detail:
    def __init__(self, start_ms: int) -> None:
        self._start_ms = start_ms
        self._runs: list[_RawTicks] = []
        self._chunks: list[_RawTicks] = []
        self._unsorted_ticks = 0
        self._raw_bytes = 0
        self._hot_series = Places()
        self._hot_cells = SummaryTable()

    @property
    def nbytes(self) -> int:
        return self._raw_bytes + self._hot_series.nbytes + self._hot_cells.nbytes

    def add(self, series: Ints, milliseconds: Ints, ticks: Floats, counts: Floats) -> None:
        """`ticks` are summaries of one; `counts` are what their series have in this second."""
        prices, sizes = ticks[summaries.LAST], ticks[summaries.VOLUME]
        is_hot = counts > HOT_TICKS
        if is_hot.any():
            (hot,) = is_hot.nonzero()
            cells = (self._hot_series.assign(series[hot]) - 1) * 1_000 + milliseconds[hot]
            self._hot_cells.merge(cells, ticks.take(hot, axis=1))
            (cool,) = (~is_hot).nonzero()
            if not len(cool):
                return
            series, milliseconds = series[cool], milliseconds[cool]
            prices, sizes = prices[cool], sizes[cool]
        if self._unsorted_ticks + len(series) > RUN_TICKS or len(self._chunks) >= _MAX_CHUNKS:
            self._sort()
        chunk = _RawTicks(
            series.astype(np.uint32),
            milliseconds.astype(np.uint16),
            prices.copy(),
            sizes.copy() if sizes.any() else None,
        )
        self._chunks.append(chunk)
        self._unsorted_ticks += len(series)
        self._raw_bytes += chunk.nbytes

    def of_series(
        self, series: Ints, from_millisecond: int, height: int
    ) -> Iterator[tuple[Ints, Floats]]:
        """Yields summaries in order of arrival, with the place in `series` that each belongs to."""
        self._sort()
        wanted = series.astype(np.uint32)  # Searching for another type would convert the whole run.
        for run in self._runs:
            starts = run.series.searchsorted(wanted)
            lengths = run.series.searchsorted(wanted, side="right") - starts
            owners = np.arange(len(series)).repeat(lengths)
            if len(owners):
                rows = np.arange(len(owners)) + (starts + lengths - lengths.cumsum()).take(owners)
                (kept,) = (run.milliseconds.take(rows) >= from_millisecond).nonzero()
                yield owners.take(kept), self._summarise(run, rows.take(kept), height)
        if self._hot_series.count:
            places = self._hot_series.find(series).astype(np.int64)
            (owners,) = places.nonzero()
            milliseconds = np.arange(from_millisecond, 1_000)
            cells = (places.take(owners)[:, None] - 1) * 1_000 + milliseconds
            yield owners.repeat(len(milliseconds)), self._hot_cells.get(cells.ravel(), height)

    def of_all(self, from_millisecond: int) -> Iterator[tuple[Ints, Floats]]:
        """Yields summaries in order of arrival, with their series."""
        self._sort()
        for run in self._runs:
            (rows,) = (run.milliseconds >= from_millisecond).nonzero()
            series = run.series.take(rows).astype(np.int64)
            yield series, self._summarise(run, rows, summaries.FULL_HEIGHT)
        cells, values = self._hot_cells.items()
        (kept,) = (cells % 1_000 >= from_millisecond).nonzero()
        yield self._hot_series.keys.take(cells.take(kept) // 1_000), values.take(kept, axis=1)

    def _summarise(self, run: _RawTicks, rows: Ints, height: int) -> Floats:
        timestamps_ms = run.milliseconds.take(rows).astype(np.int64) + self._start_ms
        return summaries.of_ticks(
            run.prices.take(rows), timestamps_ms, run.take_sizes(rows), height
        )

    def _sort(self) -> None:
        if not self._chunks:
            return
        chunks, length = self._chunks, self._unsorted_ticks
        # Merging runs of like length keeps them few, without sorting a long one for each late tick.
        while self._runs:
            previous = len(self._runs[-1].prices)
            if previous + length > RUN_TICKS or previous > max(2 * length, _SHORT_RUN_TICKS):
                break
            chunks.insert(0, self._runs.pop())
            length += previous
        self._runs.append(_sorted_run(chunks))
        self._chunks, self._unsorted_ticks = [], 0
        self._raw_bytes = sum(run.nbytes for run in self._runs)
