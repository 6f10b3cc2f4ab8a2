"""Ticks as the engine takes them, and the stretches of a partition that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickstats._ticks import Floats, Ints, Mask

# A tick's position is its record's offset, then its place in the record, as one number.
PLACE_BITS = 20
# Reading this many unwanted records is quicker than moving a reader past them.
_NEARBY_RECORDS = 1_024
_MAX_RANGES_PER_SOURCE = 64


@dataclass(slots=True, eq=False)
class Batch:
    """Columns of one length, in order of arrival. Nobody changes them once they are here."""

    series: Ints
    timestamps_ms: Ints
    prices: Floats
    sizes: Floats | None = None  # None when no tick has one, and so below
    sides: NDArray[np.int8] | None = None
    positions: Ints | None = None

    def __len__(self) -> int:
        return len(self.series)

    def __getitem__(self, rows: Ints | Mask | slice) -> "Batch":
        return Batch(
            self.series[rows],
            self.timestamps_ms[rows],
            self.prices[rows],
            None if self.sizes is None else self.sizes[rows],
            None if self.sides is None else self.sides[rows],
            None if self.positions is None else self.positions[rows],
        )

    def between(self, from_ms: int, to_ms: int) -> "Batch":
        (rows,) = ((self.timestamps_ms >= from_ms) & (self.timestamps_ms <= to_ms)).nonzero()
        return self if len(rows) == len(self) else self[rows]

    @staticmethod
    def join(batches: Sequence["Batch"]) -> "Batch":
        if len(batches) == 1:
            return batches[0]
        return Batch(
            np.concatenate([batch.series for batch in batches]),
            np.concatenate([batch.timestamps_ms for batch in batches]),
            np.concatenate([batch.prices for batch in batches]),
            join_optional([batch.sizes for batch in batches], batches),
            join_optional([batch.sides for batch in batches], batches),
            join_optional([batch.positions for batch in batches], batches),
        )


NO_TICKS = Batch(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))


def join_optional(columns: Sequence[NDArray[Any] | None], owners: Sequence[Any]) -> Any:
    """Joins columns, with zeros for the length of each owner that lacks one."""
    present = [column for column in columns if column is not None]
    if len(present) in (0, len(columns)):
        return np.concatenate(present) if present else None
    return np.concatenate(
        [
            np.zeros(len(owner), present[0].dtype) if column is None else column
            for column, owner in zip(columns, owners, strict=True)
        ]
    )


class OffsetRanges:
    """Where a bucket's ticks lie in the log, so that they can be read again.

    A range is a column: one of its series, its first offset and its last. The series names the
    source, and lets the range be forgotten along with it.
    """

    def __init__(self) -> None:
        self._ranges = np.empty((3, 0), np.int64)
        self._merged_count = 0

    @property
    def nbytes(self) -> int:
        return self._ranges.nbytes

    def note(self, ticks: Batch, source_of: Ints) -> None:
        if ticks.positions is None:
            return
        sources = source_of.take(ticks.series)
        is_next_source = sources[1:] != sources[:-1]
        first, last = ticks.positions.min() >> PLACE_BITS, ticks.positions.max() >> PLACE_BITS
        if last - first < len(ticks) + _NEARBY_RECORDS and not is_next_source.any():
            self._extend(np.array([[ticks.series[0]], [first], [last]]), source_of)
            return
        offsets = ticks.positions >> PLACE_BITS
        jumps = is_next_source | (abs(offsets[1:] - offsets[:-1]) > _NEARBY_RECORDS)
        starts = np.concatenate([[0], jumps.nonzero()[0] + 1])
        firsts, lasts = np.minimum.reduceat(offsets, starts), np.maximum.reduceat(offsets, starts)
        self._extend(np.array([ticks.series.take(starts), firsts, lasts]), source_of)

    def absorb(self, other: "OffsetRanges", source_of: Ints) -> None:
        self._extend(other._ranges, source_of)

    def keep(self, is_kept: Mask) -> None:
        """`is_kept` is by series."""
        self._ranges = self._ranges[:, is_kept.take(self._ranges[0])]

    def sources(self, source_of: Ints) -> set[int]:
        return set(source_of.take(self._ranges[0]).tolist()) - {-1}

    def of_source(self, source: int, source_of: Ints) -> list[range]:
        ours = self._ranges[:, source_of.take(self._ranges[0]) == source]
        return [range(first, last + 1) for first, last in ours[1:].T.tolist()]

    def _extend(self, ranges: Ints, source_of: Ints) -> None:
        self._ranges = np.concatenate([self._ranges, ranges], axis=1)
        if self._ranges.shape[1] > 2 * self._merged_count + 32:
            self._merge_nearby(source_of)
            self._merged_count = self._ranges.shape[1]

    def _merge_nearby(self, source_of: Ints) -> None:
        """A late tick keeps a range of its own. Of too many ranges, the closest are joined."""
        sources = source_of.take(self._ranges[0])
        order = np.lexsort((self._ranges[1], sources))
        (series, firsts, lasts), sources = self._ranges[:, order], sources[order]
        is_next_source = sources[1:] != sources[:-1]
        # Laid end to end with room between them, the sources' offsets can be swept in one pass.
        shifts = np.concatenate([[0], is_next_source.cumsum()]) << (63 - PLACE_BITS)
        gaps = (firsts + shifts)[1:] - np.maximum.accumulate(lasts + shifts)[:-1]
        allowed = _MAX_RANGES_PER_SOURCE * (int(is_next_source.sum()) + 1)
        nearby = _NEARBY_RECORDS
        if len(gaps) >= allowed:
            nearby = max(nearby, np.sort(gaps)[-allowed])
        starts = np.concatenate([[0], (is_next_source | (gaps > nearby)).nonzero()[0] + 1])
        self._ranges = np.array(
            [series[starts], firsts[starts], np.maximum.reduceat(lasts, starts)]
        )


def merge_ranges(ranges: Sequence[range]) -> list[range]:
    """In order, with those that overlap or nearly touch as one."""
    merged: list[range] = []
    for one in sorted(ranges, key=lambda one: one.start):
        if merged and one.start <= merged[-1].stop + _NEARBY_RECORDS:
            merged[-1] = range(merged[-1].start, max(merged[-1].stop, one.stop))
        else:
            merged.append(one)
    return merged
