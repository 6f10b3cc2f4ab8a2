"""Valid events as columns, with ids as small integer codes.

The store is a list of runs in stream order. Whenever it has doubled, the runs are joined and
shrunk, so it stays within about twice the size of what it has to remember:

    deduplicating       code | timestamp | value                       20 bytes a distinct pair
    keeping duplicates  code | count | earliest | latest | average     one row for each id

Values stay apart until the end because a later part learns which of its events were duplicates
only when it is merged, and they must then leave no trace in the average.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tickstats._ticks import Floats, Ints, Mask

Codes = NDArray[np.uint32]
Timestamps = NDArray[Any]  # int64 or float64, or else objects that can be ordered and hashed
_Run = tuple[NDArray[Any], ...]

MIN_ROWS_TO_SHRINK = 1 << 16
_TIME_MIXER, _CODE_MIXER = np.uint64(0x9E3779B97F4A7C15), np.uint64(0xC2B2AE3D27D4EB4F)


class Totals(NamedTuple):
    codes: Codes
    counts: Ints
    earliest: Timestamps
    latest: Timestamps
    averages: Floats
    magnitudes: Floats  # the average of the absolute values, which bounds the rounding error


def is_valid(value: Any, allow_negative: bool) -> Any:
    """For one float or an array of them. NaN fails every comparison."""
    return (value < np.inf) & (value > -np.inf if allow_negative else value >= 0)


class EventStore:
    def __init__(self, keep_duplicates: bool) -> None:
        self._keep_duplicates = keep_duplicates
        self._runs: list[_Run] = []
        self._rows = 0
        self._shrunk_rows = 0

    def add(self, codes: Codes, timestamps: Timestamps, values: Floats) -> None:
        if len(codes):
            events = (codes, timestamps, values)
            self._append(_totals_of(*events) if self._keep_duplicates else events)

    def extend(self, later: "EventStore", our_codes: Codes) -> None:
        """`our_codes` gives, for each code of the later store, the same id's code here."""
        for codes, *columns in list(later._runs):
            self._append((our_codes[codes], *columns))

    def totals(self) -> Totals:
        """One row for each code that has an event, in the order of the codes."""
        if not self._runs:
            return Totals(*(np.empty(0, kind) for kind in "Iqqqdd"))
        self._shrink()
        return Totals(*self._runs[0]) if self._keep_duplicates else _totals_of(*self._runs[0])

    def _append(self, run: _Run) -> None:
        self._runs.append(run)
        self._rows += len(run[0])
        if self._rows > max(MIN_ROWS_TO_SHRINK, 2 * self._shrunk_rows):
            self._shrink()

    def _shrink(self) -> None:
        run = tuple(map(_join, zip(*self._runs, strict=True)))
        self._runs = [run]  # frees the pieces
        if self._keep_duplicates:
            run = _fold(Totals(*run))
        elif not (is_first := _is_first(run[0], run[1])).all():
            run = tuple(column[is_first] for column in run)
        self._runs = [run]
        self._rows = self._shrunk_rows = len(run[0])


def _join(pieces: Sequence[NDArray[Any]]) -> NDArray[Any]:
    # NumPy would turn large integers into doubles, and so make different timestamps equal.
    is_mixed = len({piece.dtype for piece in pieces}) > 1
    return np.concatenate(pieces, dtype=object if is_mixed else None)


def _is_first(codes: Codes, timestamps: Timestamps) -> Mask:
    """Whether each row is the first with its code and timestamp."""
    rows = _rows_sharing_a_hash(codes, timestamps)
    rows = rows[np.lexsort((timestamps[rows], codes[rows]))]  # stable: the first stays first
    codes_of_rows, times_of_rows = codes[rows], timestamps[rows]
    repeats = (codes_of_rows[1:] == codes_of_rows[:-1]) & (times_of_rows[1:] == times_of_rows[:-1])
    is_first = np.ones(len(codes), np.bool_)
    is_first[rows[1:][repeats]] = False
    return is_first


def _rows_sharing_a_hash(codes: Codes, timestamps: Timestamps) -> Ints:
    """Narrows the search with one plain sort, which is many times faster than a stable one."""
    if timestamps.dtype == object:
        timestamps = np.fromiter(map(hash, timestamps), np.int64)
    keys = (timestamps + 0).view(np.uint64)  # a copy, in which -0.0 is 0.0
    keys ^= keys >> np.uint64(32)
    keys += codes * _CODE_MIXER
    keys *= _TIME_MIXER
    # A key is the hash's high bits, then the row's number.
    row_bits = np.uint64((1 << len(keys).bit_length()) - 1)
    keys &= ~row_bits
    keys |= np.arange(len(keys), dtype=np.uint64)
    keys.sort()
    like_next = np.flatnonzero((keys[1:] ^ keys[:-1]) <= row_bits)
    is_sharing = np.zeros(len(keys), np.bool_)
    is_sharing[keys[like_next] & row_bits] = is_sharing[keys[like_next + 1] & row_bits] = True
    return np.flatnonzero(is_sharing)


def _totals_of(codes: Codes, timestamps: Timestamps, values: Floats) -> Totals:
    ones = np.broadcast_to(np.int64(1), len(codes))
    return _fold(Totals(codes, ones, timestamps, timestamps, values, np.abs(values)))


def _fold(rows: Totals) -> Totals:
    """Combines the rows of each code."""
    codes = rows.codes.astype(np.intp)
    counts = np.bincount(codes, rows.counts)
    earliest = np.zeros(len(counts), rows.earliest.dtype)
    earliest[codes] = rows.earliest
    latest = earliest.copy()
    np.minimum.at(earliest, codes, rows.earliest)
    np.maximum.at(latest, codes, rows.latest)
    # Dividing first cannot overflow. The second pass takes back the first one's rounding.
    shares = rows.counts / counts[codes]
    averages = np.bincount(codes, rows.averages * shares)
    averages += 2 * np.bincount(codes, (rows.averages / 2 - (averages / 2)[codes]) * shares)
    magnitudes = np.bincount(codes, rows.magnitudes * shares)
    seen = np.flatnonzero(counts).astype(np.uint32)
    columns: _Run = (counts.astype(np.int64), earliest, latest, averages, magnitudes)
    return Totals(seen, *(column[seen] for column in columns))
