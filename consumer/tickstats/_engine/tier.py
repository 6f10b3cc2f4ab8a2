"""Buckets of one length, and the loose ticks that are not in one yet.

Folding costs much the same for one tick as for a thousand, and that for each bucket that it
touches. So ticks wait until their bucket has enough of them, and queries read them as they are.
"""

from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tickstats._engine import summaries
from tickstats._engine.batch import NO_TICKS, Batch, OffsetRanges, merge_ranges
from tickstats._engine.bucket import Bucket
from tickstats._engine.series import SeriesRegistry
from tickstats._engine.span import SECOND_MS
from tickstats._ticks import Floats, Ints, Mask

FOLD_EVERY_TICKS = 8_192
_MAX_UNJOINED_BATCHES = 256
# One round folds the fullest few buckets' ticks, and those of further buckets that have enough.
_FEW_BUCKETS, _MAX_BUCKETS, _ENOUGH_TICKS = 4, 16, 64
# Past this many loose ticks, any number is enough.
_MAX_LOOSE_TICKS = 65_536
# What a loose tick takes, and may take once it is folded.
_BYTES_PER_LOOSE_TICK = 170
# Each window length that is being asked for has an edge of its own, which takes 40 kB.
_MAX_REMEMBERED_EDGES = 8


class Stretch(NamedTuple):
    """What a tier holds between two instants, both included."""

    tier: "Tier"
    from_ms: int
    to_ms: int


class Tier:
    def __init__(self, length_ms: int, series: SeriesRegistry, *, exact: bool = False) -> None:
        self.length_ms = length_ms
        self.buckets: dict[int, Bucket] = {}  # by start
        self._exact = exact
        self._series = series
        self._bucket_bytes = 0
        self._most_series = 0  # that a bucket has had
        self._loose: list[Batch] = []
        self._loose_ticks = 0
        self._ticks_since_fold = 0
        self._is_settled = True
        self.has_enough_to_fold = False
        # A market query is the edge bucket's tail, and all the buckets after it. The tails hold
        # while the edge moves through its second, and the rest until the next fold.
        self._tails: dict[int, Floats] = {}
        self._middles: dict[tuple[int, int], Floats] = {}
        self._newest_ms = -(2**62)

    @property
    def nbytes(self) -> int:
        return self._bucket_bytes + _BYTES_PER_LOOSE_TICK * self._loose_ticks

    @property
    def loose(self) -> Batch:
        if len(self._loose) > 1:
            self._loose = [Batch.join(self._loose)]
        return self._loose[0] if self._loose else NO_TICKS

    def add(self, ticks: Batch) -> None:
        if not len(ticks):
            return
        if len(ticks) > 2 * FOLD_EVERY_TICKS:  # Longer columns would not fit the processor's cache.
            for start in range(0, len(ticks), FOLD_EVERY_TICKS):
                self.add(ticks[start : start + FOLD_EVERY_TICKS])
            self._set_loose(self.loose[np.arange(self._loose_ticks)])  # a copy, to free the rest
            return
        self._loose.append(ticks)
        self._loose_ticks += len(ticks)
        self._ticks_since_fold += len(ticks)
        self._is_settled = False
        # Folding is left to the next `expire` if one comes soon, so that batches take an even time.
        self.has_enough_to_fold |= self._ticks_since_fold >= FOLD_EVERY_TICKS
        is_overdue = self._ticks_since_fold >= 2 * FOLD_EVERY_TICKS
        if is_overdue or len(self._loose) > _MAX_UNJOINED_BATCHES:
            self.fold_some()

    def settle(self) -> None:
        """Before a read. Until the next tick it changes nothing more, so reads may overlap."""
        # Sorting a heap of scattered ticks for each query would cost more than reading it.
        if not self._is_settled and self._loose_ticks <= 2 * FOLD_EVERY_TICKS:
            self.fold_some()
        self._is_settled = True

    def fold_some(self) -> None:
        ticks, self._ticks_since_fold, self.has_enough_to_fold = self.loose, 0, False
        if not len(ticks):
            return
        keys = ticks.timestamps_ms // self.length_ms
        (changes,) = (keys[1:] != keys[:-1]).nonzero()
        if len(changes) < _FEW_BUCKETS:  # In order of time, as they usually come.
            self._set_loose(NO_TICKS)
            for start, end in pairwise([0, *(changes + 1).tolist(), len(keys)]):
                self._fold(keys.item(start) * self.length_ms, ticks[start:end])
            return
        first, last = int(keys.min()), int(keys.max())
        # NumPy sorts small integers by radix.
        order = (keys - first).astype(np.min_scalar_type(last - first)).argsort(kind="stable")
        starts = np.concatenate([[0], np.diff(keys.take(order)).nonzero()[0] + 1, [len(order)]])
        counts = np.diff(starts)
        enough = int((counts >= (_ENOUGH_TICKS if len(ticks) <= _MAX_LOOSE_TICKS else 1)).sum())
        fullest = (-counts).argsort()[: min(max(enough, _FEW_BUCKETS), _MAX_BUCKETS)]
        stays = np.ones(len(ticks), bool)
        for group in sorted(fullest.tolist()):
            rows = order[starts[group] : starts[group + 1]]
            self._fold(int(keys[rows[0]]) * self.length_ms, ticks[rows])
            stays[rows] = False
        self._set_loose(ticks[stays.nonzero()[0]])
        self.has_enough_to_fold = enough > _MAX_BUCKETS
        if self._loose_ticks > 2 * _MAX_LOOSE_TICKS:
            self.fold_some()

    def absorb(self, other: Bucket, *, with_offsets: bool) -> None:
        """Merges in a bucket that is no longer than ours."""
        bucket = self._open(other.start_ms, other.by_series.places.count)
        bucket.absorb(other)
        if with_offsets:
            bucket.offsets.absorb(other.offsets, self._series.sources)
        self._close(bucket)

    def put(self, time_ms: int, series: Ints, values: Floats) -> None:
        """Merges summaries into the bucket of that time."""
        (filled,) = values[summaries.COUNT].nonzero()
        if len(filled):
            bucket = self._open(time_ms, len(filled))
            bucket.put(series.take(filled), values.take(filled, axis=1))
            self._close(bucket)
            self._series.touch(series, bucket.newest_ms)

    def note_offsets(self, ticks: Batch) -> None:
        """Notes where ticks lie without counting them."""
        starts_ms = ticks.timestamps_ms // self.length_ms * self.length_ms
        distinct: list[int] = np.unique(starts_ms).tolist()
        for start_ms in distinct:
            bucket = self._open(start_ms, 0)
            bucket.offsets.note(ticks[starts_ms == start_ms], self._series.sources)
            self._close(bucket)
        self._series.touch(ticks.series, distinct[-1] + self.length_ms - 1)

    def offsets(self, source: int, from_ms: int, to_ms: int) -> list[range]:
        """Ranges that hold all the source's ticks of that time, and perhaps other records."""
        loose, sources = OffsetRanges(), self._series.sources
        if len(ticks := self.loose.between(from_ms, to_ms)):
            loose.note(ticks, sources)
        noted = [loose, *(bucket.offsets for bucket in self.overlapping(from_ms, to_ms))]
        return merge_ranges([one for each in noted for one in each.of_source(source, sources)])

    def sources(self, start_ms: int) -> set[int]:
        """Those with ticks in the time of one bucket."""
        sources, ticks = self._series.sources, self.loose
        ticks = ticks.between(start_ms, start_ms + self.length_ms - 1)
        found = set(sources.take(ticks.series).tolist()) - {-1}
        bucket = self.buckets.get(start_ms)
        return found | bucket.offsets.sources(sources) if bucket else found

    def overlapping(self, from_ms: int, to_ms: int) -> list[Bucket]:
        first_ms, buckets = from_ms - from_ms % self.length_ms, self.buckets
        if to_ms - first_ms < len(buckets) * self.length_ms:
            starts_ms: Iterable[int] = range(first_ms, to_ms + 1, self.length_ms)
            return [buckets[start_ms] for start_ms in starts_ms if start_ms in buckets]
        return [bucket for start_ms, bucket in buckets.items() if first_ms <= start_ms <= to_ms]

    def totals(self, from_ms: int, to_ms: int) -> Floats:
        """Of the whole market. Only an exact tier's buckets may be cut."""
        length_ms, last_ms = self.length_ms, min(to_ms, self._newest_ms)
        first_ms, final_ms = from_ms - from_ms % length_ms, last_ms - last_ms % length_ms
        first, final = self.buckets.get(first_ms), self.buckets.get(final_ms)
        cuts_first = first is not None and first.oldest_ms < from_ms
        cuts_final = final is not None and final.newest_ms > to_ms
        totals = self._middle(first_ms + length_ms * cuts_first, final_ms - length_ms * cuts_final)
        if final and cuts_final and self._exact:
            cut = summaries.total(final.totals_by_millisecond(from_ms, to_ms))
            totals = summaries.total_of_two(totals, cut)
        if first and cuts_first and self._exact and not (first is final and cuts_final):
            totals = summaries.total_of_two(totals, self._tail(first, from_ms))
        if self._loose_ticks:
            loose = summaries.of_ticks(self.loose.between(from_ms, to_ms), summaries.TOTALS_HEIGHT)
            totals = summaries.total_of_two(totals, summaries.total(loose))
        return totals

    def take_before(self, start_ms: int, limit: int) -> tuple[list[Bucket], Batch, int]:
        """Removes up to `limit` of the oldest buckets before then, with the loose ticks of their
        time. The last result is where that time ends."""
        starts_ms = sorted(one for one in self.buckets if one < start_ms)
        until_ms = starts_ms[limit] if len(starts_ms) > limit else start_ms
        taken = [self.buckets.pop(one) for one in starts_ms[:limit]]
        self._bucket_bytes -= sum(bucket.counted_bytes for bucket in taken)
        self._forget_totals()
        ticks = self.loose
        is_old = ticks.timestamps_ms < until_ms
        if is_old.any():
            self._set_loose(ticks[~is_old])
        return taken, ticks[is_old], until_ms

    def keep(self, is_kept: Mask, bucket: Bucket, *, with_offsets: bool) -> None:
        """Drops the other series from a bucket, if we still have it. `is_kept` is by series."""
        if self.buckets.get(bucket.start_ms) is bucket:
            bucket.keep(is_kept)
            if with_offsets:
                bucket.offsets.keep(is_kept)
            self._close(bucket)
            if not (bucket.by_series.places.count or bucket.offsets.nbytes):
                self._bucket_bytes -= self.buckets.pop(bucket.start_ms).counted_bytes

    def drop(self, is_dropped: Mask, from_ms: int, to_ms: int) -> None:
        """Drops series from whole buckets, but remembers where their ticks were."""
        ticks = self.loose
        times_ms = ticks.timestamps_ms
        goes = is_dropped.take(ticks.series) & (times_ms >= from_ms) & (times_ms <= to_ms)
        if goes.any():
            self._set_loose(ticks[~goes])
            self.note_offsets(ticks[goes])
        for bucket in self.overlapping(from_ms, to_ms):
            self.keep(~is_dropped, bucket, with_offsets=False)

    def touch_loose(self) -> None:
        """Keeps the loose ticks' series in use."""
        if self._loose_ticks:
            self._series.touch(self.loose.series, self.loose.timestamps_ms)

    def keep_loose(self, is_kept: Mask) -> None:
        self._set_loose(self.loose[is_kept.take(self.loose.series)])

    def _set_loose(self, ticks: Batch) -> None:
        self._loose, self._loose_ticks = [ticks] * bool(len(ticks)), len(ticks)

    def _fold(self, start_ms: int, ticks: Batch) -> None:
        bucket = self._open(start_ms, len(ticks))
        # In a replay one partition may be many seconds ahead, and the others' series come later.
        bucket.by_series.likely_keys = self._most_series + self._most_series // 16
        bucket.fold(ticks)
        self._most_series = max(self._most_series, bucket.by_series.places.count)
        bucket.offsets.note(ticks, self._series.sources)
        self._close(bucket)
        self._series.touch(ticks.series, bucket.newest_ms)

    def _open(self, time_ms: int, newcomers: int) -> Bucket:
        """The bucket of that time, to be changed and then closed."""
        start_ms = time_ms - time_ms % self.length_ms
        if bucket := self.buckets.get(start_ms):
            return bucket
        # Sized like those before it, as growing a table costs more than filling it. The latest of
        # them may be unfinished.
        before = [self.buckets.get(start_ms - age * self.length_ms) for age in range(1, 9)]
        most = max((one.by_series.places.count for one in before if one), default=0)
        tight = self.length_ms > SECOND_MS
        expected = min(most, newcomers) if tight else min(most + most // 16, 128 * newcomers)
        bucket = Bucket(start_ms, exact=self._exact, tight=tight, expected_series=expected)
        self.buckets[start_ms] = bucket
        return bucket

    def _close(self, bucket: Bucket) -> None:
        self._bucket_bytes -= bucket.counted_bytes
        bucket.counted_bytes = bucket.nbytes
        self._bucket_bytes += bucket.counted_bytes
        self._newest_ms = max(self._newest_ms, bucket.newest_ms)
        self._tails.pop(bucket.start_ms, None)
        self._middles.clear()

    def _forget_totals(self) -> None:
        self._tails.clear()
        self._middles.clear()

    def _middle(self, first_ms: int, final_ms: int) -> Floats:
        totals = self._middles.get((first_ms, final_ms))
        if totals is None:
            if len(self._middles) >= _MAX_REMEMBERED_EDGES:
                self._middles.clear()
            whole = [bucket.totals() for bucket in self.overlapping(first_ms, final_ms)]
            totals = self._middles[first_ms, final_ms] = summaries.total_of(whole)
        return totals

    def _tail(self, bucket: Bucket, from_ms: int) -> Floats:
        start_ms = bucket.start_ms
        if start_ms not in self._tails:
            if len(self._tails) >= _MAX_REMEMBERED_EDGES:
                self._tails.clear()
            cells = bucket.totals_by_millisecond(start_ms, start_ms + 999)
            self._tails[start_ms] = summaries.tails(cells)
        return self._tails[start_ms][:, from_ms - start_ms, None]
