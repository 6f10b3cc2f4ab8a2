"""Reads stretches of time: whole buckets, those that an edge cuts, and loose ticks.

Ticks of one timestamp are in one bucket or else loose, and the loose ones came later. So merging
in this order settles open and last by arrival.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from tickstats._engine import summaries
from tickstats._engine.batch import Batch
from tickstats._engine.bucket import Bucket
from tickstats._engine.detail import Detail
from tickstats._engine.partial import SUMMARIES_PER_STEP, Steps, slices
from tickstats._engine.summaries import ANSWER_HEIGHT, FULL_HEIGHT, TOTALS_HEIGHT
from tickstats._engine.tier import Stretch
from tickstats._ticks import Floats, Ints

_MAX_BUCKETS_PER_STEP = 256


class View:
    """Valid until the engine is next changed."""

    def __init__(self, stretches: Sequence[Stretch]) -> None:
        self._whole: list[Bucket] = []
        self._cut: list[tuple[Detail, int, int, int]] = []  # with its start, and both edges
        self._loose: list[Batch] = []
        for tier, from_ms, to_ms in stretches:
            for bucket in tier.overlapping(from_ms, to_ms):
                if from_ms <= bucket.oldest_ms and bucket.newest_ms <= to_ms:
                    self._whole.append(bucket)
                elif bucket.detail and from_ms <= bucket.newest_ms and bucket.oldest_ms <= to_ms:
                    self._cut.append((bucket.detail, bucket.start_ms, from_ms, to_ms))
            if len(tier.loose) and len(loose := tier.loose.between(from_ms, to_ms)):
                self._loose.append(loose)

    def totals(self, series: Ints) -> Floats:
        found = _summaries_in(self._whole, series, TOTALS_HEIGHT)
        found += [values for _, _, values in self._at_edges(series, TOTALS_HEIGHT)]
        found += [summaries.of_ticks(ticks, TOTALS_HEIGHT) for _, ticks in self._loose_of(series)]
        return summaries.total_of(found)

    def of_series(self, series: Ints) -> Steps[Floats]:
        merged = summaries.empty(len(series), ANSWER_HEIGHT)
        if not len(series):
            return merged
        for _, owners, values in self._at_edges(series, FULL_HEIGHT):
            summaries.merge_filled(merged, owners, values)
        # Several buckets at a time: a merge for each would be slow, and one for all too long.
        step = min(max(1, SUMMARIES_PER_STEP // len(series)), _MAX_BUCKETS_PER_STEP)
        for start in range(0, len(self._whole), step):
            summaries.merge_filled(merged, *_gather(self._whole[start : start + step], series))
            yield
        for owners, ticks in self._loose_of(series):
            summaries.merge_filled(merged, owners, summaries.of_ticks(ticks))
        return merged

    def of_all_series(self, count: int, parts: Sequence[summaries.Part]) -> Steps[Floats]:
        """The given parts of each series' summary, indexed by series."""
        merged = summaries.empty(count, ANSWER_HEIGHT)
        for series, values in self._everything():
            for rows in slices(len(series)):
                summaries.merge(merged, series[rows], values[:, rows], parts)
                yield
        return merged

    def by_time(self, series: Ints) -> Steps[tuple[Ints, Ints, Floats]]:
        """Unmerged summaries, each with a time within its bucket and its place in `series`."""
        none = np.empty(0, np.int64)
        found = [(none, none, summaries.empty(0))]
        for start_ms, owners, values in self._at_edges(series, FULL_HEIGHT):
            found.append((np.full(len(owners), start_ms), owners, values))
        for start in range(0, len(self._whole), _MAX_BUCKETS_PER_STEP):
            buckets = self._whole[start : start + _MAX_BUCKETS_PER_STEP]
            starts_ms = np.repeat([bucket.start_ms for bucket in buckets], len(series))
            owners, values = _gather(buckets, series)
            (filled,) = values[summaries.COUNT].nonzero()
            found.append((starts_ms[filled], owners[filled], values[:, filled]))
            yield
        for owners, ticks in self._loose_of(series):
            found.append((ticks.timestamps_ms, owners, summaries.of_ticks(ticks)))
        times_ms, owners, values = (np.concatenate(each, -1) for each in zip(*found, strict=True))
        return times_ms, owners, values

    def last_ticks(self, series: Ints) -> Steps[Floats]:
        """The time and the price of each series' last tick. It stops once all have one."""
        merged, parts = summaries.empty(len(series)), [summaries.lasts]
        for _, owners, values in self._at_edges(series, FULL_HEIGHT):
            summaries.merge_filled(merged, owners, values, parts)
        buckets, step = sorted(self._whole, key=lambda bucket: -bucket.start_ms), 1
        while buckets:
            # Buckets overlap only where their series differ.
            (sought,) = (merged[summaries.LAST_MS] < buckets[0].start_ms).nonzero()
            if not len(sought):
                break
            owners, values = _gather(buckets[:step], series.take(sought))
            summaries.merge_filled(merged, sought.take(owners), values, parts)
            del buckets[:step]
            step = min(4 * step, max(1, SUMMARIES_PER_STEP // len(sought)), _MAX_BUCKETS_PER_STEP)
            yield
        for owners, ticks in self._loose_of(series):
            summaries.merge_filled(merged, owners, summaries.of_ticks(ticks), parts)
        return merged[summaries.LAST_MS : summaries.LAST + 1]

    def _everything(self) -> Iterator[tuple[Ints, Floats]]:
        for detail, _, from_ms, to_ms in self._cut:
            yield from detail.of_all(from_ms, to_ms)
        for bucket in self._whole:
            yield bucket.by_series.items()
        for ticks in self._loose:
            for rows in slices(len(ticks)):
                yield ticks.series[rows], summaries.of_ticks(ticks[rows])

    def _at_edges(self, series: Ints, height: int) -> Iterator[tuple[int, Ints, Floats]]:
        for detail, start_ms, from_ms, to_ms in self._cut:
            for owners, values in detail.of_series(series, from_ms, to_ms, height):
                yield start_ms, owners, values

    def _loose_of(self, series: Ints) -> Iterator[tuple[Ints, Batch]]:
        if self._loose and len(series):
            owner_of = np.full(int(series.max()) + 2, -1, np.int32)
            owner_of[series] = np.arange(len(series))
            for ticks in self._loose:
                owners = owner_of.take(ticks.series, mode="clip")
                (rows,) = (owners >= 0).nonzero()
                yield owners.take(rows).astype(np.int64), ticks[rows]


def _gather(buckets: Sequence[Bucket], series: Ints) -> tuple[Ints, Floats]:
    values = np.concatenate(_summaries_in(buckets, series, FULL_HEIGHT), axis=1)
    return np.arange(values.shape[1]) % max(len(series), 1), values


def _summaries_in(buckets: Sequence[Bucket], series: Ints, height: int) -> list[Floats]:
    if len(series) == 1:
        only = series.item(0)
        return [bucket.by_series.get_one(only, height) for bucket in buckets]
    return [bucket.by_series.get(series, height) for bucket in buckets]
