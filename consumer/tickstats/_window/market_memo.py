"""Remembers what successive queries of the whole market have in common.

    an answer  =  the edge second's tail, from some millisecond on  +  all later seconds

The tails hold while the edge moves through that second, and the rest until the next tick.
"""

from collections.abc import Mapping

from tickstats._ticks import Floats
from tickstats._window import summaries
from tickstats._window.bucket import Bucket

# Each window length that is being asked for has an edge of its own, which takes 40 kB.
_MAX_EDGES = 8


class MarketMemo:
    def __init__(self) -> None:
        self._tails: dict[int, Floats] = {}  # by the edge's second
        self._later: dict[int, Floats] = {}

    def note_change(self, second: int) -> None:
        self._tails.pop(second, None)
        self._later.clear()

    def clear(self) -> None:
        self._tails.clear()
        self._later.clear()

    def totals(self, buckets: Mapping[int, Bucket], from_ms: int) -> Floats:
        second, millisecond = divmod(from_ms, 1_000)
        if max(len(self._tails), len(self._later)) > _MAX_EDGES:
            self.clear()
        if second not in self._later:
            later = [bucket.market_totals() for one, bucket in buckets.items() if one > second]
            self._later[second] = summaries.total_of(later)
        if second not in buckets:
            return self._later[second]
        if second not in self._tails:
            self._tails[second] = buckets[second].market_tails()
        return summaries.total_of_two(self._later[second], self._tails[second][:, millisecond])
