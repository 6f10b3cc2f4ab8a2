"""What a second keeps of each series below its summary. It is read only at a window's edges.

raw ticks   run | run | run | unsorted chunks      oldest first; a run is sorted by series and
                                                   keeps the order of arrival within each
hot cells   [hot series x millisecond] -> summary  in place of further raw ticks, once a series
                                                   has more than HOT_TICKS in the second
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickstats._engine import summaries
from tickstats._engine.batch import Batch, join_optional
from tickstats._engine.table import Places, SummaryTable
from tickstats._ticks import Floats, Ints, Mask

# The ceiling on one series' memory, and on the time to query it.
HOT_TICKS = 4_096
# The longest run that merging builds, and so the longest pause for a sort.
RUN_TICKS = 32_768
# Shorter runs are merged at once, and so are this many chunks: each has a fixed overhead.
_SHORT_RUN_TICKS = 2_048
_MAX_CHUNKS = 32


@dataclass(slots=True)
class _RawTicks:
    """A batch in a third of the bytes."""

    series: NDArray[np.uint32]
    milliseconds: NDArray[np.uint16]
    prices: Floats
    sizes: Floats | None
    sides: NDArray[np.int8] | None

    def __len__(self) -> int:
        return len(self.series)

    @property
    def nbytes(self) -> int:
        columns = (self.series, self.milliseconds, self.prices, self.sizes, self.sides)
        return sum(column.nbytes for column in columns if column is not None)

    def take(self, rows: Ints) -> "_RawTicks":
        return _RawTicks(
            self.series.take(rows),
            self.milliseconds.take(rows),
            self.prices.take(rows),
            None if self.sizes is None else self.sizes.take(rows),
            None if self.sides is None else self.sides.take(rows),
        )


def _sorted_run(chunks: list[_RawTicks]) -> _RawTicks:
    joined = _RawTicks(
        np.concatenate([chunk.series for chunk in chunks]),
        np.concatenate([chunk.milliseconds for chunk in chunks]),
        np.concatenate([chunk.prices for chunk in chunks]),
        join_optional([chunk.sizes for chunk in chunks], chunks),
        join_optional([chunk.sides for chunk in chunks], chunks),
    )
    # Sorting series and position as one number is stable, and several times faster than argsort.
    shift = len(joined).bit_length()
    is_small = int(joined.series.max(initial=0)) << shift < 2**32
    packed: NDArray[Any] = joined.series.astype(np.uint32 if is_small else np.uint64)
    packed <<= shift
    packed |= np.arange(len(joined), dtype=packed.dtype)
    packed.sort()
    return joined.take((packed & (1 << shift) - 1).astype(np.int64))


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

    def add(self, ticks: Batch, milliseconds: Ints, values: Floats | Batch, counts: Floats) -> None:
        """`values` are the ticks' summaries; `counts` are what their series have in this second."""
        is_hot = counts > HOT_TICKS
        if is_hot.any():
            (hot,) = is_hot.nonzero()
            values = values[hot] if isinstance(values, Batch) else values.take(hot, axis=1)
            self._add_hot(ticks.series[hot], milliseconds[hot], values)
            (cool,) = (~is_hot).nonzero()
            if not len(cool):
                return
            ticks, milliseconds = ticks[cool], milliseconds[cool]
        if self._unsorted_ticks + len(ticks) > RUN_TICKS or len(self._chunks) >= _MAX_CHUNKS:
            self._sort()
        # Copies, as a view would keep the whole of a longer batch alive.
        chunk = _RawTicks(
            ticks.series.astype(np.uint32),
            milliseconds.astype(np.uint16),
            ticks.prices.copy(),
            None if ticks.sizes is None else ticks.sizes.copy(),
            None if ticks.sides is None else ticks.sides.copy(),
        )
        self._chunks.append(chunk)
        self._unsorted_ticks += len(chunk)
        self._raw_bytes += chunk.nbytes

    def absorb(self, other: "Detail") -> None:
        """`other` holds none of our series."""
        other._sort()
        self._sort()
        self._runs += other._runs
        self._raw_bytes += other._raw_bytes
        cells, values = other._hot_cells.items()
        if len(cells):
            self._add_hot(other._hot_series.keys.take(cells // 1_000), cells % 1_000, values)

    def keep(self, is_kept: Mask) -> None:
        """`is_kept` is by series."""
        self._sort()
        runs = [run.take(is_kept.take(run.series).nonzero()[0]) for run in self._runs]
        self._runs = [run for run in runs if len(run)]
        self._raw_bytes = sum(run.nbytes for run in self._runs)
        if self._hot_series.count:
            cells = self._hot_cells.places.keys
            self._hot_cells.keep(is_kept.take(self._hot_series.keys.take(cells // 1_000)))

    def raw_ticks(self, series: Ints, from_ms: int, to_ms: int) -> Iterator[tuple[Ints, Batch]]:
        """Yields ticks in order of arrival, with the place in `series` that each belongs to."""
        self._sort()
        wanted = series.astype(np.uint32)  # Searching for another type would convert the whole run.
        for run in self._runs:
            starts = run.series.searchsorted(wanted)
            lengths = run.series.searchsorted(wanted, side="right") - starts
            owners = np.arange(len(series)).repeat(lengths)
            if len(owners):
                rows = np.arange(len(owners)) + (starts + lengths - lengths.cumsum()).take(owners)
                kept = self._between(run.milliseconds.take(rows), from_ms, to_ms)
                yield owners.take(kept), self._unpack(run.take(rows.take(kept)))

    def of_series(
        self, series: Ints, from_ms: int, to_ms: int, height: int
    ) -> Iterator[tuple[Ints, Floats]]:
        """As `raw_ticks`, but summaries, and of the hot cells too."""
        for owners, ticks in self.raw_ticks(series, from_ms, to_ms):
            yield owners, summaries.of_ticks(ticks, height)
        if self._hot_series.count:
            places = self._hot_series.find(series).astype(np.int64)
            (owners,) = places.nonzero()
            milliseconds = self._between(np.arange(1_000), from_ms, to_ms)
            cells = (places.take(owners)[:, None] - 1) * 1_000 + milliseconds
            yield owners.repeat(len(milliseconds)), self._hot_cells.get(cells.ravel(), height)

    def of_all(self, from_ms: int, to_ms: int) -> Iterator[tuple[Ints, Floats]]:
        """Yields summaries in order of arrival, with their series."""
        self._sort()
        for run in self._runs:
            ticks = self._unpack(run.take(self._between(run.milliseconds, from_ms, to_ms)))
            yield ticks.series, summaries.of_ticks(ticks)
        cells, values = self._hot_cells.items()
        kept = self._between(cells % 1_000, from_ms, to_ms)
        yield self._hot_series.keys.take(cells.take(kept) // 1_000), values.take(kept, axis=1)

    def _between(self, milliseconds: NDArray[np.integer], from_ms: int, to_ms: int) -> Ints:
        first, last = from_ms - self._start_ms, to_ms - self._start_ms
        is_in = milliseconds >= first
        return (is_in if last >= 999 else is_in & (milliseconds <= last)).nonzero()[0]

    def _unpack(self, raw: _RawTicks) -> Batch:
        timestamps_ms = raw.milliseconds.astype(np.int64) + self._start_ms
        return Batch(raw.series.astype(np.int64), timestamps_ms, raw.prices, raw.sizes, raw.sides)

    def _add_hot(self, series: Ints, milliseconds: Ints, values: Floats | Batch) -> None:
        self._hot_cells.merge((self._hot_series.assign(series) - 1) * 1_000 + milliseconds, values)

    def _sort(self) -> None:
        if not self._chunks:
            return
        chunks, length = self._chunks, self._unsorted_ticks
        # Merging runs of like length keeps them few, without sorting a long one for each late tick.
        while self._runs:
            previous = len(self._runs[-1])
            if previous + length > RUN_TICKS or previous > max(2 * length, _SHORT_RUN_TICKS):
                break
            chunks.insert(0, self._runs.pop())
            length += previous
        self._runs.append(_sorted_run(chunks))
        self._chunks, self._unsorted_ticks = [], 0
        self._raw_bytes = sum(run.nbytes for run in self._runs)
