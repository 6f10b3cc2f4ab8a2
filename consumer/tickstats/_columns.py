"""Checks what callers of the library pass as ticks, and makes columns of it."""

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any, SupportsFloat, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tickstats._decode.values import (
    SIDE_SIGNS,
    BadField,
    is_unicode,
    read_instrument,
    read_price,
    read_size,
    read_trade_id,
)
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE, Floats, Ints, Sides, Ticks

Number = float | Decimal | str
T = TypeVar("T")

# Doubles hold every millisecond up to here. Further out a tick is in no window anyway.
_FARTHEST_MS = 2**53


def _refusal(rule: str, value: object) -> ValueError:
    return ValueError(f"{rule}, not {value!r:.40}")


def check_instrument(instrument: object) -> str:
    try:
        return str(read_instrument(instrument))
    except BadField:
        rule = f"instrument must be text of 1 to {MAX_INSTRUMENT_CHARS} characters"
        raise _refusal(rule, instrument) from None


def check_amount(amount: object) -> float:
    try:
        return read_price(_plain(amount))
    except BadField:
        raise _refusal("amount must be a number from -1e100 to 1e100", amount) from None


def check_size(size: object) -> float:
    try:
        return 0.0 if size is None else read_size(_plain(size))
    except BadField:
        raise _refusal("size must be a number from 0 to 1e100", size) from None


def check_timestamp(timestamp_ms: object) -> int:
    try:
        number = read_price(_plain(timestamp_ms))
    except BadField:
        raise _refusal("timestamp must be epoch milliseconds", timestamp_ms) from None
    return max(-_FARTHEST_MS, min(math.floor(number), _FARTHEST_MS))


def check_side(side: object) -> int:
    """+1 for "buy", -1 for "sell" and 0 for None."""
    if side is None:
        return 0
    if not isinstance(side, str) or side not in SIDE_SIGNS:
        raise _refusal('side must be "buy", "sell" or None', side)
    return SIDE_SIGNS[side]


def check_trade_id(trade_id: object) -> str | None:
    """As text, so that 7 and "7" are one trade."""
    plain = trade_id.item() if isinstance(trade_id, np.generic) else trade_id
    try:
        return None if plain is None else read_trade_id(plain) or None
    except BadField as error:
        raise ValueError(f"trade_id {error}") from None


def checked_trade_ids(column: Any, length: int) -> list[str | None]:
    if len(trade_ids := _each(column, check_trade_id)) != length:
        raise ValueError(f"there are {length} ticks, but {len(trade_ids)} trade ids")
    return trade_ids


def checked_ticks(
    instruments: Sequence[str] | ArrayLike,
    amounts: Sequence[Number] | ArrayLike,
    timestamps_ms: ArrayLike,
    sizes: Sequence[Number | None] | ArrayLike | None,
    sides: Sequence[str | None] | ArrayLike | None = None,
) -> Ticks:
    names = _instruments(instruments)
    ticks = Ticks(
        names,
        _floats(amounts, -MAX_MAGNITUDE, check_amount),
        _timestamps(timestamps_ms),
        np.zeros(len(names)) if sizes is None else _floats(sizes, 0, check_size),
        None if sides is None else _sides(sides),
    )
    columns = (names, ticks.prices, ticks.timestamps_ms, None if sizes is None else ticks.sizes)
    lengths = [len(column) for column in (*columns, ticks.sides) if column is not None]
    if len(set(lengths)) > 1:
        given = ", ".join(map(str, lengths))
        raise ValueError(f"the columns must have one length, but have {given}")
    return ticks


def _plain(value: object) -> object:
    """Callers have kinds of number that no message has, such as NumPy's and fractions."""
    if type(value) in (float, int):  # the test for SupportsFloat is slow
        return value
    if isinstance(value, str | bool | np.bool_) or not isinstance(value, SupportsFloat):
        return value
    try:
        return float(value)
    except (TypeError, ValueError, OverflowError):
        return None


def _each(column: Any, check: Callable[[object], T]) -> list[T]:
    """The slow way, which converts odd types and finds the position of a bad value."""
    checked: list[T] = []
    for value in column:
        try:
            checked.append(check(value))
        except ValueError as error:
            raise ValueError(f"tick {len(checked)}: {error}") from None
    return checked


def _instruments(column: Any) -> list[str]:
    if isinstance(column, str):
        raise ValueError("instruments must be a sequence with a name for each tick, not one name")
    names: list[Any] = column.tolist() if isinstance(column, np.ndarray) else list(column)
    if set(map(type, names)) == {str}:
        lengths = set(map(len, names))
        if min(lengths) > 0 and max(lengths) <= MAX_INSTRUMENT_CHARS and is_unicode("".join(names)):
            return names
    return _each(names, check_instrument)


def _sides(column: Any) -> Sides:
    if isinstance(column, str):
        raise ValueError("sides must be a sequence with a side for each tick, not one side")
    return np.array(_each(column, check_side), np.int8)


def _numeric(column: Any) -> NDArray[Any] | None:
    # NumPy would read True among numbers as 1.
    if isinstance(column, list | tuple) and not set(map(type, column)) <= {int, float}:
        return None
    array = np.asarray(column)
    return array if array.ndim == 1 and array.dtype.kind in "iufM" else None


def _floats(column: Any, lowest: float, check: Callable[[object], float]) -> Floats:
    array = _numeric(column)
    if array is not None and array.dtype.kind != "M":
        floats = array.astype(np.float64, copy=False)
        if ((floats >= lowest) & (floats <= MAX_MAGNITUDE)).all():
            return floats
    return np.array(_each(column, check), np.float64)


def _timestamps(column: Any) -> Ints:
    array = _numeric(column)
    if array is not None and array.dtype.kind == "M":
        if not np.isnat(array).any():
            return array.astype("datetime64[ms]").astype(np.int64)
        raise ValueError(f"tick {np.isnat(array).argmax()}: timestamp must be a time, not NaT")
    if array is not None and np.isfinite(array).all():
        floats = np.floor(array.astype(np.float64))
        whole: Ints = floats.clip(-_FARTHEST_MS, _FARTHEST_MS).astype(np.int64)
        return whole
    return np.array(_each(column, check_timestamp), np.int64)
