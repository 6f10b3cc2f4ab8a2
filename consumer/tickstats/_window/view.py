"""Reads the store from one instant onwards: whole buckets, and the part of one at the edge."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries
from tickstats._window.bucket import Bucket
from tickstats._window.partial import Partial
from tickstats._window.series import Roster, SeriesRegistry
from tickstats._window.steps import SUMMARIES_PER_STEP, Steps
from tickstats._window.summaries import FULL_HEIGHT, TOTALS_HEIGHT


class View:
    """Valid until the next tick is added. Expiry and forgetting do not disturb work under way."""

    def __init__(self, buckets: Mapping[int, Bucket], series: SeriesRegistry, from_ms: int) -> None:
        edge_second, self._edge_millisecond = divmod(from_ms, 1_000)
        self._edge = buckets.get(edge_second) if self._edge_millisecond else None
        self._whole = [bucket for bucket in buckets.values() if bucket.start_ms >= from_ms]
        self._series = series

    def totals(self, instrument: str) -> Floats:
        series = np.array(self._series.series_of(instrument), np.int64)
        if not len(series):
            return summaries.total_of([])
        found = [bucket.by_series.get(series, TOTALS_HEIGHT) for bucket in self._whole]
        return summaries.total_of(
            found + [values for _, values in self._at_edge(series, TOTALS_HEIGHT)]
        )

    def market_by_source(self) -> Partial[str]:
        found = [summaries.empty(0, TOTALS_HEIGHT), *(b.market_totals() for b in self._whole)]
        if self._edge:
            found.append(self._edge.market_totals_from(self._edge_millisecond))
        count = max(totals.shape[1] for totals in found)
        merged = summaries.empty(count, TOTALS_HEIGHT)
        sources = np.concatenate([np.arange(totals.shape[1]) for totals in found])
        summaries.merge_filled(merged, sources, np.concatenate(found, axis=1))
        return Partial([""] * count, np.arange(count), merged)

    def of_instruments(self, instruments: Sequence[str]) -> Steps[Partial[str]]:
        series_of = {name: self._series.series_of(name) for name in instruments}
        names = [name for name, series in series_of.items() for _ in series]
        series = [one for series in series_of.values() for one in series]
        sources = self._series.sources_of(series)
        return Partial(names, sources, (yield from self.of_series(np.array(series, np.int64))))

    def of_series(self, series: Ints) -> Steps[Floats]:
        merged = self._merged_edge(series)
        if not len(series):
            return merged
        # Several buckets at a time: a merge for each would be slow, and one for all too long.
        batch = min(max(1, SUMMARIES_PER_STEP // len(series)), 256)
        for start in range(0, len(self._whole), batch):
            found = [b.by_series.get(series, FULL_HEIGHT) for b in self._whole[start:][:batch]]
            owners = np.tile(np.arange(len(series)), len(found))
            summaries.merge_filled(merged, owners, np.concatenate(found, axis=1))
            yield
        return merged

    def by_second(self, instrument: str) -> Partial[int]:
        """Labelled with the time at which each second starts."""
        series = self._series.series_of(instrument)
        wanted = np.array(series, np.int64)
        found = {b.start_ms: b.by_series.get(wanted, FULL_HEIGHT) for b in self._whole}
        if self._edge:
            found[self._edge.start_ms] = self._merged_edge(wanted)
        return Partial(
            [start_ms for start_ms in found for _ in series],
            np.tile(self._series.sources_of(series), len(found)),
            np.concatenate([summaries.empty(0), *found.values()], axis=1),
        )

    def roster(self) -> Roster:
        return self._series.roster()

    def of_all_series(self, count: int, parts: Sequence[summaries.Part]) -> Steps[Floats]:
        """The given parts of each series' summary, indexed by series."""
        merged = summaries.empty(count)
        for series, values in self._everything():
            for start in range(0, len(series), SUMMARIES_PER_STEP):
                rows = slice(start, start + SUMMARIES_PER_STEP)
                summaries.merge(merged, series[rows], values[:, rows], parts)
                yield
        return merged

    def _everything(self) -> Iterator[tuple[Ints, Floats]]:
        if self._edge:
            yield from self._edge.detail.of_all(self._edge_millisecond)
        for bucket in self._whole:
            yield bucket.by_series.items()

    def _at_edge(self, series: Ints, height: int) -> Iterator[tuple[Ints, Floats]]:
        if self._edge:
            yield from self._edge.detail.of_series(series, self._edge_millisecond, height)

    def _merged_edge(self, series: Ints) -> Floats:
        merged = summaries.empty(len(series))
        for owners, values in self._at_edge(series, FULL_HEIGHT):
            summaries.merge_filled(merged, owners, values)
        return merged
