"""Summaries by whole-number key, with a column only for the keys that have occurred.

key     0  1  2  3  4  (past the end)
place   0  2  0  1  0  0                 place 0 is an empty summary that is never written,
                                         so that a look-up needs no test for absence
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tickstats import _compiled
from tickstats._engine import summaries
from tickstats._engine.batch import Batch
from tickstats._ticks import Floats, Ints, Mask

# An index that would be this many times longer than its keys are many is not kept. They are
# searched instead, so that a quiet second does not pay for every series that there is.
_SPARSE = 8
_ALWAYS_INDEXED = 2_048


def _with_room(count: int) -> int:
    return count + count // 4 + 1


class Places:
    """Gives keys the places 1, 2, 3... as they first occur."""

    def __init__(self, expected_keys: int = 0) -> None:
        self._keys = np.full(1 + expected_keys, -1, np.int64)
        self.count = 0
        self.place_of: NDArray[np.int32] | None = np.zeros(1, np.int32)
        self._by_key = np.zeros(0, np.int32)  # without an index: the places in order of key

    @property
    def keys(self) -> Ints:
        return self._keys[1 : self.count + 1]

    @property
    def nbytes(self) -> int:
        index = self._by_key if self.place_of is None else self.place_of
        return self._keys.nbytes + index.nbytes

    def find(self, keys: Ints) -> NDArray[Any]:
        if self.place_of is not None:
            return self.place_of.take(keys, mode="clip")
        known = self._keys.take(self._by_key)
        places = self._by_key.take(known.searchsorted(keys), mode="clip")
        found: NDArray[Any] = places * (self._keys.take(places) == keys)
        return found

    def assign(self, keys: Ints) -> Ints:
        if self.place_of is None or not _compiled.IS_USABLE:
            places = self.find(keys)
            if places.all():
                return places.astype(np.int64)
        place_of = self._index_up_to(int(keys.max(initial=0)))
        assign = _compiled.extension.assign_places if _compiled.IS_USABLE else _assign_places
        places, newcomers = assign(place_of, self.count, keys)
        first, end = self.count + 1, self.count + 1 + len(newcomers)
        if end > len(self._keys):
            room = np.empty(_with_room(end) - len(self._keys), np.int64)
            self._keys = np.concatenate([self._keys, room])
        self._keys[first:end] = newcomers
        self.count += len(newcomers)
        self.place_of = place_of
        if len(place_of) > max(_ALWAYS_INDEXED, _SPARSE * len(self._keys)):
            self.place_of, self._by_key = None, (self.keys.argsort() + 1).astype(np.int32)
        return places

    def _index_up_to(self, key: int) -> NDArray[np.int32]:
        needed = key + 2  # The last entry stays 0, for keys past the end.
        if self.place_of is not None and needed <= len(self.place_of):
            return self.place_of
        place_of = np.zeros(_with_room(max(needed, int(self.keys.max(initial=0)) + 2)), np.int32)
        place_of[self.keys] = np.arange(1, self.count + 1)
        self._by_key = self._by_key[:0].copy()
        return place_of


def _assign_places(place_of: NDArray[np.int32], count: int, keys: Ints) -> tuple[Ints, Ints]:
    newcomers = keys[place_of.take(keys) == 0]
    # Of a repeated key, only one occurrence reads back the number that it wrote.
    numbers = np.arange(len(newcomers), dtype=np.int32)
    place_of[newcomers] = numbers
    distinct = newcomers[place_of.take(newcomers) == numbers]
    place_of[distinct] = np.arange(count + 1, count + 1 + len(distinct))
    return place_of.take(keys).astype(np.int64), distinct


class SummaryTable:
    def __init__(
        self, height: int = summaries.FULL_HEIGHT, expected_keys: int = 0, *, tight: bool = False
    ) -> None:
        """A `tight` one grows by no more than it needs, which suits those that are kept long."""
        self.places = Places(expected_keys)
        self.likely_keys = 0  # If it outgrows what was expected, it may well reach this many.
        self._tight = tight
        self._values = summaries.empty(1 + expected_keys, height)

    @property
    def nbytes(self) -> int:
        return self.places.nbytes + self._values.nbytes

    def merge(self, keys: Ints, incoming: Floats | Batch) -> Ints:
        """Takes summaries, or what `to_merge` gives. Returns each key's place, for `counts`."""
        places = self.places.assign(keys)
        height, capacity = self._values.shape
        if self.places.count >= capacity:
            count = self.places.count
            roomy = max(_with_room(count), min(self.likely_keys, 4 * count))
            grown = summaries.empty(count + 1 if self._tight else roomy, height)
            grown[:, :capacity] = self._values
            self._values = grown
        if isinstance(incoming, Batch):
            _compiled.extension.merge_ticks(self._values, places, incoming)
        else:
            summaries.merge(self._values, places, incoming)
        return places

    def counts(self, places: Ints) -> Floats:
        counts: Floats = self._values[summaries.COUNT].take(places)
        return counts

    def keep(self, is_kept: Mask) -> None:
        """`is_kept` is in the order of `items`."""
        keys = self.places.keys[is_kept]
        self._values = self._values.take(np.append(0, is_kept.nonzero()[0] + 1), axis=1)
        self.places = Places()
        self.places.assign(keys)

    def get(self, keys: Ints, height: int) -> Floats:
        return self._values[:height].take(self.places.find(keys), axis=1)

    def get_one(self, key: int, height: int) -> Floats:
        """The same for one key, as a view, which is several times quicker."""
        place_of = self.places.place_of
        if place_of is None or key >= len(place_of):
            return self.get(np.array([key]), height)
        return self._values[:height, place_of.item(key), None]

    def items(self) -> tuple[Ints, Floats]:
        return self.places.keys, self._values[:, 1 : self.places.count + 1]
