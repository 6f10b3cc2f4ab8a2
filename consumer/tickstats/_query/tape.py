"""Takes ticks in any order into a temporary file, and plays them in order of time.

Only those that are out of order are in memory at once.
"""

import pickle
from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from tempfile import TemporaryFile, gettempdir
from typing import Any

import numpy as np

from tickstats._engine.batch import Batch
from tickstats._engine.gaps import FOREVER_MS
from tickstats._errors import TickstatsError

# Longer columns would not fit the processor's cache.
_PLAYED_AT_ONCE = 16_384


class Tape:
    def __init__(self) -> None:
        # The source fills in these two. `places` are the columns that say where ticks lie in it.
        self.names: Sequence[str] = ()  # by series; one name may have several
        self.places: dict[str, Callable[[Batch], Any]] = {}
        self._file = TemporaryFile()  # noqa: SIM115
        self._oldest_ms: list[int] = []  # of each batch

    def close(self) -> None:
        self._file.close()

    def clear(self) -> None:
        self._file.seek(0)
        self._oldest_ms.clear()

    def add(self, ticks: Batch) -> None:
        """Ticks of one timestamp are played in the order in which they were added."""
        if len(ticks):
            self._oldest_ms.append(int(ticks.timestamps_ms.min()))
            try:
                pickle.dump(ticks, self._file, pickle.HIGHEST_PROTOCOL)
                self._file.flush()
            except OSError as error:
                raise TickstatsError(
                    f"cannot keep the ticks in {gettempdir()}: {error.strerror}."
                    " Set TMPDIR to another folder"
                ) from None

    def play(self, from_ms: int, to_ms: int) -> Iterator[Batch]:
        self._file.seek(0)
        # From each batch on, no tick is older than this.
        floors_ms = [*accumulate(reversed(self._oldest_ms), min, initial=FOREVER_MS)][::-1]
        waiting: list[Batch] = []
        oldest_ms = FOREVER_MS
        for batch_ms, floor_ms in zip(self._oldest_ms, floors_ms[1:], strict=True):
            waiting.append(pickle.load(self._file).between(from_ms, to_ms))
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
