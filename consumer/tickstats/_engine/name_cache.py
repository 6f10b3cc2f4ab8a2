"""Finds the series of many names at once, without touching a Python object for each.

A dictionary of 100,000 names does not fit the processor's cache, and each look-up then waits for
memory three times in a row. In arrays those waits overlap.

    key       24 bytes of the name, padded with zeros | source      four 64-bit words
    guesses   hash of a key -> the series that it last led to
    keys      series -> its key                                     a guess counts only if equal
"""

from collections.abc import Callable

import numpy as np

from tickstats._ticks import Ints

_NAME_BYTES = 24
_KEY_WORDS = 4
_SLOTS_PER_SERIES = 8
_MULTIPLIERS = np.random.default_rng(0).integers(2**62, size=_KEY_WORDS) * 2 + 1
# For each length of a name, ones over its bytes. A longer name gets none, and is never cached.
_MASKS = np.tril(np.full((_NAME_BYTES + 2, 8 * _KEY_WORDS), 0xFF, np.uint8), -1).view(np.int64)
_MASKS[-1] = 0


class NameCache:
    def __init__(self, capacity: int = 0) -> None:
        """Holds the series below `capacity`, a power of two."""
        self.capacity = capacity
        self._keys = np.zeros((capacity, _KEY_WORDS), np.int64)
        self._guesses = np.zeros(capacity * _SLOTS_PER_SERIES, np.int32)

    @property
    def nbytes(self) -> int:
        return self._keys.nbytes + self._guesses.nbytes

    def number(self, source: int, names: list[str], look_up: Callable[[list[str]], Ints]) -> Ints:
        """What `look_up` would give, which is asked only about the names that are not cached."""
        keys = _keys_of(source, names)
        if keys is None:
            return look_up(names)
        slot_bits = len(self._guesses).bit_length() - 1
        slots = (keys @ _MULTIPLIERS) >> (64 - slot_bits) & (len(self._guesses) - 1)
        series = self._guesses.take(slots).astype(np.int64)
        differences = np.bitwise_or.reduce([*(self._keys.take(series, axis=0) ^ keys).T])
        (missed,) = ((differences != 0) | (keys[:, 0] == 0)).nonzero()
        series[missed] = look_up([names[row] for row in missed.tolist()])
        learnt = missed[series.take(missed) < self.capacity]
        self._guesses[slots.take(learnt)] = series.take(learnt)
        self._keys[series.take(learnt)] = keys.take(learnt, axis=0)
        return series

    def forget(self, series: int) -> None:
        if series < self.capacity:
            self._keys[series] = 0


def _keys_of(source: int, names: list[str]) -> Ints | None:
    """None if a name holds a zero byte, which would pass for padding."""
    key_bytes = 8 * _KEY_WORDS
    text = ("\0".join(names) + "\0" * key_bytes).encode(errors="surrogatepass")
    (zeros,) = (np.frombuffer(text, np.uint8) == 0).nonzero()
    if len(zeros) != len(names) - 1 + key_bytes:
        return None
    ends = zeros[: len(names)]
    starts = np.concatenate([[0], ends[:-1] + 1])
    from_each_byte = np.ndarray(len(text) - key_bytes + 1, f"V{key_bytes}", text, strides=(1,))
    keys: Ints = from_each_byte[starts].view(np.int64).reshape(-1, _KEY_WORDS)
    keys &= _MASKS.take(ends - starts, axis=0, mode="clip")
    keys[:, -1] = source
    return keys
