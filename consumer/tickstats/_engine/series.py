"""Numbers the series. A series is one instrument on one source, and a source is one partition.

Keeping sources apart lets one be forgotten, and lets an instrument arrive on several.
"""

import heapq
import sys
from collections import defaultdict
from contextlib import suppress
from functools import partial
from operator import itemgetter

import numpy as np

from tickstats import _compiled
from tickstats._engine.name_cache import NameCache
from tickstats._ticks import Ints, ints

# A series' dictionary entries, number and places in the columns here, besides its name.
_BYTES_PER_SERIES = 150
# Below either of these the dictionaries alone are faster than with the cache in front.
_MANY_SERIES = 16_384
_MANY_NAMES = 128
_NEVER = np.iinfo(np.int64).min
_FREE = np.iinfo(np.int64).max


class SeriesRegistry:
    def __init__(self) -> None:
        # These three are by series. One that is not in use has "" and -1.
        self.names: list[str] = []
        self.sources = np.empty(0, np.int64)
        self.leaders = np.empty(0, np.int64)  # the series that stands for the whole instrument
        self._newest_ms = np.empty(0, np.int64)
        self._numbers: defaultdict[int, dict[str, int]] = defaultdict(dict)  # by source
        self._leader_of: dict[str, int] = {}
        self._followers_of: dict[str, list[int]] = {}  # only of names on several sources
        self._cache = NameCache()
        self._packed_cache: _compiled.extension.NameCache | None = None
        self._free: list[int] = []  # a heap: low numbers keep the buckets' indexes short
        self._released_since_compaction = 0
        self._series_bytes = 0

    @property
    def nbytes(self) -> int:
        packed_bytes = self._packed_cache.nbytes if self._packed_cache else 0
        return self._series_bytes + self._cache.nbytes + packed_bytes

    @property
    def instrument_count(self) -> int:
        return len(self._leader_of)

    @property
    def is_shared(self) -> bool:
        """Whether some instrument is on several sources."""
        return bool(self._followers_of)

    def number(self, source: int, names: list[str]) -> Ints:
        """A series stays in use until the next release, or for as long as `touch` says."""
        if _compiled.IS_USABLE and isinstance(names, _compiled.extension.Texts):
            if not self._packed_cache or len(self.names) > self._packed_cache.capacity:
                capacity = 1 << len(self.names).bit_length()
                self._packed_cache = _compiled.extension.NameCache(capacity)
            return self._packed_cache.number(source, names, partial(self._look_up, source))
        if len(self.names) < _MANY_SERIES or len(names) < _MANY_NAMES:
            return self._look_up(source, names)
        if len(self.names) > self._cache.capacity:
            self._cache = NameCache(1 << len(self.names).bit_length())
        return self._cache.number(source, names, partial(self._look_up, source))

    def series_of(self, name: str) -> list[int]:
        leader = self._leader_of.get(name)
        return [] if leader is None else [leader, *self._followers_of.get(name, ())]

    def names_on(self, source: int) -> list[str]:
        return list(self._numbers.get(source, ()))

    def touch(self, series: Ints, timestamps_ms: Ints | int) -> None:
        np.maximum.at(self._newest_ms, series, timestamps_ms)

    def forget(self, source: int) -> bool:
        """Its numbers stay taken until `free_forgotten`. False if it had none."""
        numbers = self._numbers.pop(source, {})
        for series in numbers.values():
            self._unname(series)
        return bool(numbers)

    def free_forgotten(self) -> None:
        """Call it once no bucket mentions them."""
        self._newest_ms[(self.sources < 0) & (self._newest_ms != _FREE)] = _NEVER

    def release_idle(self, oldest_ms: int, limit: int) -> bool:
        """Frees up to `limit` series with no tick since then. True if that was all of them."""
        (idle,) = (self._newest_ms < oldest_ms).nonzero()
        for series in idle[:limit].tolist():
            if name := self.names[series]:
                del self._numbers[self.sources.item(series)][name]
                self._unname(series)
            heapq.heappush(self._free, series)
        self._newest_ms[idle[:limit]] = _FREE
        self._released_since_compaction += min(len(idle), limit)
        if len(idle) > limit:
            return False
        if self._released_since_compaction > 3 * (len(self.names) - len(self._free)):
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
        leader = self._leader_of.setdefault(name, series)
        if leader == series:
            self._series_bytes += sys.getsizeof(name)
        else:
            name = self.names[leader]  # One copy serves all its series.
            self._followers_of.setdefault(name, []).append(series)
        self._numbers[source][name] = series
        self.names[series], self.sources[series], self.leaders[series] = name, source, leader
        self._newest_ms[series] = _NEVER
        self._series_bytes += _BYTES_PER_SERIES
        return series

    def _extend(self) -> int:
        series = len(self.names)
        self.names.append("")
        if series == len(self.sources):
            unused = np.full(series // 2 + 64, -1)
            self.sources = np.append(self.sources, unused)
            self.leaders = np.append(self.leaders, unused)
            self._newest_ms = np.append(self._newest_ms, np.full(len(unused), _FREE))
        return series

    def _unname(self, series: int) -> None:
        name, self.names[series] = self.names[series], ""
        self.sources[series] = self.leaders[series] = -1
        self._cache.forget(series)
        if self._packed_cache:
            self._packed_cache.forget(series)
        self._series_bytes -= _BYTES_PER_SERIES
        followers = self._followers_of.get(name)
        if followers is None:
            del self._leader_of[name]
            self._series_bytes -= sys.getsizeof(name)
            return
        if self._leader_of[name] == series:
            self.leaders[followers] = self._leader_of[name] = followers[-1]
            followers.pop()
        else:
            followers.remove(series)
        if not followers:
            del self._followers_of[name]

    def _compact(self) -> None:
        """Gives back what a burst of names left behind; dictionaries never shrink by themselves."""
        (taken,) = (self._newest_ms != _FREE).nonzero()
        end = int(taken[-1]) + 1 if len(taken) else 0
        del self.names[end:]
        self.sources, self.leaders = self.sources[:end].copy(), self.leaders[:end].copy()
        self._newest_ms = self._newest_ms[:end].copy()
        self._free = (self._newest_ms == _FREE).nonzero()[0].tolist()
        for source, numbers in self._numbers.items():
            self._numbers[source] = dict(numbers.items())
        self._leader_of = dict(self._leader_of.items())
        self._cache, self._packed_cache = NameCache(), None
        self._released_since_compaction = 0
