"""Remembers the ticks of one source that have counted, to tell their duplicates."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence

import numpy as np

from tickstats import _compiled
from tickstats._ticks import Ints, Mask

# A key's entries in the dictionary and in its second's list, besides the key itself.
_BYTES_PER_KEY = 64

Identities = Sequence[Hashable | None]


class SeenTicks:
    def __init__(self) -> None:
        self.from_ms = -(2**62)  # Whether an older tick has been seen is no longer known.
        self.progress_ms = -(2**62)  # how far the ticks' own times have come
        self._keys = _compiled.extension.Keys() if _compiled.IS_USABLE else Keys()

    @property
    def nbytes(self) -> int:
        return self._keys.nbytes

    def firsts(self, identities: Identities, timestamps_ms: Ints) -> tuple[Mask, list[int]]:
        """Which ticks are the first of their identity; one without an identity always is.

        Also the rows of those whose twin lies in another second, where a re-read would miss it.
        """
        seconds = timestamps_ms // 1_000
        if len(seconds):
            self.progress_ms = max(self.progress_ms, seconds.item(len(seconds) // 2) * 1_000)
        return self._keys.add(identities, seconds)

    def firsts_by_second(self, identities: Iterable[Hashable | None], timestamps_ms: Ints) -> Mask:
        """Takes ticks in different seconds for different ones."""
        timed = zip(identities, (timestamps_ms // 1_000).tolist(), strict=True)
        return self.firsts([None if one[0] is None else one for one in timed], timestamps_ms)[0]

    def expire(self, from_ms: int, budget: int) -> int:
        """Forgets up to `budget` older ticks, and returns what is left of the budget."""
        self.from_ms = max(self.from_ms, from_ms - from_ms % 1_000)
        return self._keys.expire(self.from_ms // 1_000, budget)


class Keys:
    """Identities, each with the second in which it was first seen."""

    def __init__(self) -> None:
        self.nbytes = 0
        self._by_second: defaultdict[int, list[str]] = defaultdict(list)
        self._peers_of: dict[str, list[str]] = {}  # each key's list in the above

    def add(self, identities: Identities, seconds: Ints) -> tuple[Mask, list[int]]:
        is_first, apart, second_of = np.ones(len(identities), bool), [], seconds.tolist()
        for row, identity in enumerate(identities):
            if identity is None:
                continue
            # One text takes half the memory of a tuple and its members.
            key, peers = repr(identity), self._by_second[second_of[row]]
            twins_peers = self._peers_of.get(key)
            if twins_peers is None:
                self._peers_of[key] = peers
                peers.append(key)
                self.nbytes += _BYTES_PER_KEY + sys.getsizeof(key)
            else:
                is_first[row] = False
                if twins_peers is not peers:
                    apart.append(row)
        return is_first, apart

    def expire(self, before: int, budget: int) -> int:
        for second in [second for second in self._by_second if second < before]:
            if not budget:
                break
            keys = self._by_second[second]
            expired = keys[-budget:]
            del keys[-budget:]
            for key in expired:
                del self._peers_of[key]
            self.nbytes -= _BYTES_PER_KEY * len(expired) + sum(map(sys.getsizeof, expired))
            budget -= len(expired)
            if not keys:
                del self._by_second[second]
        if not self._peers_of:
            self._peers_of = {}  # Dictionaries never shrink by themselves.
        return budget
