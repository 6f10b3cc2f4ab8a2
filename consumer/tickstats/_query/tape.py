"""Takes ticks in any order into a temporary file, and plays them in order of time.

Only those that are out of order are in memory at once.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np

from tickstats._engine.batch import Batch
from tickstats._engine.gaps import FOREVER_MS
from tickstats._files.spool import Spool

# Longer columns would not fit the processor's cache.
_PLAYED_AT_ONCE = 16_384


class Tape:
    def __init__(self) -> None:
        # The source fills in these two. `places` are the columns that say where ticks lie in it.
        self.names: Sequence[str] = ()  # by series; one name may have several
        self.places: dict[str, Callable[[Batch], Any]] = {}
        self._spool = Spool[Batch]()
        self._oldest_ms: list[int] = []  # of each batch

    def close(self) -> None:
        self._spool.close()

    def clear(self) -> None:
        self._spool.clear()
        self._oldest_ms.clear()

    def add(self, ticks: Batch) -> None:
        """Ticks of one timestamp are played in the order in which they were added."""
        if len(ticks):
            self._oldest_ms.append(int(ticks.timestamps_ms.min()))
            self._spool.add(ticks)

    def play(self, from_ms: int, to_ms: int) -> Iterator[Batch]:
        # From each batch on, no tick is older than this.
        floors_ms = [*accumulate(reversed(self._oldest_ms), min, initial=FOREVER_MS)][::-1]
        waiting: list[Batch] = []
        oldest_ms = FOREVER_MS
        for batch, batch_ms, floor_ms in zip(
            self._spool, self._oldest_ms, floors_ms[1:], strict=True
        ):
            waiting.append(batch.between(from_ms, to_ms))
            if (oldest_ms := min(oldest_ms, batch_ms)) > floor_ms:
                continue
            ticks = Batch.join(waiting)
            if (np.diff(ticks.timestamps_ms) < 0).any():
                ticks = ticks[ticks.timestamps_ms.argsort(kind="stable")]
            due = int(ticks.timestamps_ms.searchsorted(floor_ms, "right"))
            for start in range(0, due, _PLAYED_AT_ONCE):
                yield ticks[start : min(start + _PLAYED_AT_ONCE, due)]
            waiting = [ticks[due:]]
            oldest_ms = int(waiting[0].timestamps_ms.min(initial=FOREVER_MS))
