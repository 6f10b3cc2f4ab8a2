"""Numbers the series: a series is one instrument on one source (one partition of one topic).

Keeping sources apart lets one be forgotten, and lets an instrument arrive on several.
"""

import heapq
import sys
from array import array
from contextlib import suppress
from functools import partial
from operator import itemgetter
from typing import NamedTuple

import numpy as np

from tickstats._ticks import Ints, ints
from tickstats._window.name_cache import NameCache

# A series' dictionary entry, number and places in the columns here, besides its name.
_BYTES_PER_SERIES = 130
# Below either of these the dictionaries alone are faster than with the cache in front.
_MANY_SERIES = 16_384
_MANY_NAMES = 128
_NEVER = np.iinfo(np.int64).min
_FREE = np.iinfo(np.int64).max


class Roster(NamedTuple):
    """A copy of who is who, indexed by series."""

    names: list[str]  # empty for a series that is not in use
    sources: Ints
    leaders: Ints  # the series that stands for the instrument; -1 for one that is not in use


class SeriesRegistry:
    def __init__(self) -> None:
        self._numbers: dict[int, dict[str, int]] = {}  # in order of source
        self._names: list[str] = []
        self._sources = array("q")
        self._leaders = array("q")
        self._last_seconds = np.empty(0, np.int64)
        self._cache = NameCache()
        self._free: list[int] = []  # a heap: low numbers keep the buckets' indexes short
        self._released_since_compaction = 0
        self.instrument_count = 0
        self._series_bytes = 0

    @property
    def nbytes(self) -> int:
        return self._series_bytes + self._cache.nbytes

    def number(self, source: int, names: list[str]) -> Ints:
        if source not in self._numbers:
            self._numbers = dict(sorted([*self._numbers.items(), (source, {})]))
        if len(self._names) < _MANY_SERIES or len(names) < _MANY_NAMES:
            return self._look_up(source, names)
        if len(self._names) > self._cache.capacity:
            self._cache = NameCache(1 << len(self._names).bit_length())
        return self._cache.number(source, names, partial(self._look_up, source))

    def series_of(self, name: str) -> list[int]:
        """In order of source."""
        return [numbers[name] for numbers in self._numbers.values() if name in numbers]

    def sources_of(self, series: list[int]) -> Ints:
        return np.array([self._sources[one] for one in series], np.int64)

    def roster(self) -> Roster:
        return Roster(self._names.copy(), np.array(self._sources), np.array(self._leaders))

    def touch(self, series: Ints, second: int) -> None:
        self._last_seconds[series] = np.maximum(self._last_seconds.take(series), second)

    def forget(self, source: int) -> None:
        """Its numbers stay taken until the buckets that use them have expired."""
        for series in self._numbers.pop(source, {}).values():
            self._unname(series)

    def release_idle(self, first_live_second: int, limit: int) -> bool:
        """Frees up to `limit` series that no bucket mentions. True if that was all of them."""
        (idle,) = (self._last_seconds < first_live_second).nonzero()
        for series in idle[:limit].tolist():
            if name := self._names[series]:
                del self._numbers[self._sources[series]][name]
                self._unname(series)
            heapq.heappush(self._free, series)
        self._last_seconds[idle[:limit]] = _FREE
        self._released_since_compaction += min(len(idle), limit)
        if len(idle) > limit:
            return False
        if self._released_since_compaction > 3 * (len(self._names) - len(self._free)):
            self._compact()
        return True

    def _look_up(self, source: int, names: list[str]) -> Ints:
        numbers = self._numbers[source]
        if len(names) > 1:
            with suppress(KeyError):
                return ints(itemgetter(*names)(numbers))
        return ints([numbers[n] if n in numbers else self._register(source, n) for n in names])

    def _register(self, source: int, name: str) -> int:
        series = heapq.heappop(self._free) if self._free else self._extend()
        siblings = self.series_of(name)
        self._numbers[source][name] = series
        self._names[series] = name
        self._sources[series] = source
        self._leaders[series] = self._leaders[siblings[0]] if siblings else series
        self._last_seconds[series] = _NEVER
        self.instrument_count += not siblings
        self._series_bytes += _BYTES_PER_SERIES + sys.getsizeof(name)
        return series

    def _extend(self) -> int:
        series = len(self._names)
        self._names.append("")
        self._sources.append(0)
        self._leaders.append(-1)
        if series == len(self._last_seconds):
            self._last_seconds = np.append(self._last_seconds, np.full(series // 2 + 64, _FREE))
        return series

    def _unname(self, series: int) -> None:
        name, self._names[series] = self._names[series], ""
        self._leaders[series] = -1
        self._cache.forget(series)
        siblings = self.series_of(name)
        for sibling in siblings:
            self._leaders[sibling] = siblings[0]
        self.instrument_count -= not siblings
        self._series_bytes -= _BYTES_PER_SERIES + sys.getsizeof(name)

    def _compact(self) -> None:
        """Gives back what a burst of names left behind; dictionaries never shrink by themselves."""
        (taken,) = (self._last_seconds != _FREE).nonzero()
        end = int(taken[-1]) + 1 if len(taken) else 0
        del self._names[end:], self._sources[end:], self._leaders[end:]
        self._last_seconds = self._last_seconds[:end].copy()
        self._free = (self._last_seconds == _FREE).nonzero()[0].tolist()
        self._numbers = {source: dict(numbers.items()) for source, numbers in self._numbers.items()}
        self._cache = NameCache()
        self._released_since_compaction = 0
