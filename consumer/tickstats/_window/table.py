"""Summaries by whole-number key, with a column only for the keys that have occurred.

key     0  1  2  3  4  (past the end)
place   0  2  0  1  0  0                 place 0 is an empty summary that is never written,
                                         so that a look-up needs no test for absence
"""

import numpy as np
from numpy.typing import NDArray

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries


def _with_room(count: int) -> int:
    return count + count // 4 + 1


class Places:
    """Gives keys the places 1, 2, 3... as they first occur."""

    def __init__(self) -> None:
        self._place_of = np.zeros(1, np.int32)
        self._keys = np.zeros(1, np.int64)
        self.count = 0

    @property
    def keys(self) -> Ints:
        return self._keys[1 : self.count + 1]

    @property
    def nbytes(self) -> int:
        return self._place_of.nbytes + self._keys.nbytes

    def find(self, keys: Ints) -> NDArray[np.int32]:
        return self._place_of.take(keys, mode="clip")

    def assign(self, keys: Ints) -> Ints:
        newcomers = keys[self.find(keys) == 0]
        if len(newcomers):
            self._admit(newcomers)
        return self._place_of.take(keys).astype(np.int64)

    def remove(self, first_key: int, end_key: int) -> None:
        self._place_of[first_key:end_key] = 0

    def is_empty(self) -> bool:
        return not self._place_of.any()

    def _admit(self, newcomers: Ints) -> None:
        needed = int(newcomers.max()) + 2  # The last entry stays 0, for keys past the end.
        if needed > len(self._place_of):
            grown = np.zeros(_with_room(needed), np.int32)
            grown[: len(self._place_of)] = self._place_of
            self._place_of = grown
        # Of a repeated key, only one occurrence reads back the number that it wrote.
        numbers = np.arange(len(newcomers), dtype=np.int32)
        self._place_of[newcomers] = numbers
        distinct = newcomers[self._place_of.take(newcomers) == numbers]
        first, end = self.count + 1, self.count + 1 + len(distinct)
        if end > len(self._keys):
            self._keys = np.resize(self._keys, _with_room(end))
        self._keys[first:end] = distinct
        self._place_of[distinct] = np.arange(first, end)
        self.count += len(distinct)


class SummaryTable:
    def __init__(self, height: int = summaries.FULL_HEIGHT, expected_keys: int = 0) -> None:
        self.places = Places()
        self._values = summaries.empty(1 + expected_keys, height)

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self._values.nbytes

    def merge(self, keys: Ints, incoming: Floats) -> Floats:
        """Returns the count that each key has reached."""
        places = self.places.assign(keys)
        height, capacity = self._values.shape
        if self.places.count >= capacity:
            grown = summaries.empty(_with_room(self.places.count), height)
            grown[:, :capacity] = self._values
            self._values = grown
        summaries.merge(self._values, places, incoming)
        counts: Floats = self._values[summaries.COUNT].take(places)
        return counts

    def get(self, keys: Ints, height: int) -> Floats:
        return self._values[:height].take(self.places.find(keys), axis=1)

    def items(self) -> tuple[Ints, Floats]:
        return self.places.keys, self._values[:, 1 : self.places.count + 1]
