"""Remembers, for each source, the ticks that have counted, for as long as they do."""

import sys
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from tickstats._ticks import Ints, Mask

# A key's entries in the set and in its second's list, besides the key itself.
_BYTES_PER_KEY = 64
_KEYS_EXPIRED_PER_TURN = 10_000


class _Seen:
    def __init__(self) -> None:
        self.keys: set[str] = set()
        self.by_second: defaultdict[int, list[str]] = defaultdict(list)
        self.nbytes = 0


class Deduplicator:
    def __init__(self) -> None:
        self._seen: defaultdict[int, _Seen] = defaultdict(_Seen)
        self._tidy_before_second: int | None = None

    @property
    def nbytes(self) -> int:
        return sum(seen.nbytes for seen in self._seen.values())

    def firsts(
        self, source: int, identities: Sequence[Hashable | None], timestamps_ms: Ints
    ) -> Mask:
        """Which ticks are the first of their identity. One without an identity always is."""
        seen = self._seen[source]
        is_first = np.ones(len(identities), bool)
        seconds = (timestamps_ms // 1_000).tolist()
        for place, identity in enumerate(identities):
            if identity is None:
                continue
            # One text takes half the memory of a tuple and its members.
            key = repr(identity)
            if key in seen.keys:
                is_first[place] = False
            else:
                seen.keys.add(key)
                seen.by_second[seconds[place]].append(key)
                seen.nbytes += _BYTES_PER_KEY + sys.getsizeof(key)
        return is_first

    def forget(self, source: int) -> None:
        self._seen.pop(source, None)

    def is_tidy(self, from_ms: int) -> bool:
        return from_ms // 1_000 == self._tidy_before_second

    def expire(self, from_ms: int) -> None:
        """Frees what is older, or a part of it: call again until it is tidy."""
        budget = _KEYS_EXPIRED_PER_TURN
        for source, seen in list(self._seen.items()):
            for second in [second for second in seen.by_second if second < from_ms // 1_000]:
                keys = seen.by_second[second]
                expired = keys[-budget:]
                del keys[-budget:]
                for key in expired:
                    seen.keys.remove(key)
                seen.nbytes -= _BYTES_PER_KEY * len(expired) + sum(map(sys.getsizeof, expired))
                budget -= len(expired)
                if not keys:
                    del seen.by_second[second]
                if not budget:
                    return
            if not seen.keys:
                del self._seen[source]
        self._tidy_before_second = from_ms // 1_000
