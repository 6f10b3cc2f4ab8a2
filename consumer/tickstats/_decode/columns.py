"""Checks raw columns: all at once while every value is good, and one by one when not."""

from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, TypeVar
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from tickstats._decode.protocol import (
    Reason,
)
from tickstats._decode.times import TimeUnit, read_time_ns, read_uniform_times_ns
from tickstats._decode.values import (
    MAX_TRADE_ID_CHARS,
    BadField,
    is_unicode,
    read_instrument,
    read_instrument_or_id,
    read_key,
    read_price,
    read_size,
    read_trade_id,
    scale_prices,
)
from tickstats._ticks import (
    MAX_INSTRUMENT_CHARS,
    MAX_MAGNITUDE,
    Floats,
    Ints,
    floats,
)

Instrument = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_INSTRUMENT_CHARS)]
Price = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Size = Annotated[float, msgspec.Meta(ge=0, le=MAX_MAGNITUDE)]
TradeId = (
    Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[str, msgspec.Meta(max_length=MAX_TRADE_ID_CHARS)]
    | None
)
_INSTRUMENTS, _PRICES, _SIZES = list[Instrument], list[Price], list[Size]
_TRADE_IDS = list[TradeId]

T = TypeVar("T")
Faults = dict[int, tuple[Reason, str]]


class ColumnChecker:
    """Converts the columns of some trades, and keeps the first fault of each in `faults`.

    A faulty row gets a filler, so that the columns stay aligned. A label starts a fault's text.
    """

    def __init__(self) -> None:
        self.faults: Faults = {}

    def instruments(self, column: list[Any], label: str, *, allow_ids: bool) -> list[str]:
        if _convert(column, _INSTRUMENTS) is not None and is_unicode("".join(column)):
            return column
        read = read_instrument_or_id if allow_ids else read_instrument
        return self._one_by_one(column, label, read, "")

    def keys(self, column: list[Any], label: str) -> list[Any]:
        """Turns the bytes in a column into text."""
        try:
            if b"\0" not in b"".join(column):
                return list(map(bytes.decode, column))
        except (TypeError, UnicodeDecodeError):
            pass
        return self._one_by_one(column, label, read_key, None, required=False)

    def prices(self, column: list[Any], label: str, scale: Decimal | None) -> Floats:
        numbers = _convert(column, _PRICES, strict=False)
        prices = floats(numbers or self._one_by_one(column, label, read_price, 0.0))
        if scale is None:
            return prices
        prices = scale_prices(prices, scale)
        for row in np.flatnonzero(np.abs(prices) > MAX_MAGNITUDE).tolist():
            self.faults.setdefault(row, (Reason.BAD_FIELD, f"{label}: beyond ±1e100 once scaled"))
        return prices

    def sizes(self, column: list[Any], label: str) -> Floats:
        numbers = _convert(column, _SIZES, strict=False)
        if numbers is None and column.count(None) == len(column):
            return np.zeros(len(column))
        return floats(numbers or self._one_by_one(column, label, read_size, 0.0, required=False))

    def times_ns(
        self, column: list[Any], label: str, unit: TimeUnit | None, zone: ZoneInfo | None
    ) -> Ints:
        times_ns = read_uniform_times_ns(column, unit, zone)
        if times_ns is not None:
            return times_ns
        read = partial(read_time_ns, unit=unit, zone=zone)
        return np.array(self._one_by_one(column, label, read, 0), np.int64)

    def trade_ids(self, column: list[Any], label: str) -> list[Any]:
        if _convert(column, _TRADE_IDS) is not None:
            return column
        return self._one_by_one(column, label, read_trade_id, None, required=False)

    def _one_by_one(
        self,
        column: list[Any],
        label: str,
        read: Callable[[Any], T],
        filler: T,
        *,
        required: bool = True,
    ) -> list[T]:
        faults = self.faults
        converted = [filler] * len(column)
        if len(faults) == len(column):
            return converted
        missing = (Reason.MISSING_FIELD, f"{label}: missing")
        last_bad, last_fault = None, missing
        for row, value in enumerate(column):
            if row in faults:
                continue
            if value is None:
                if required:
                    faults[row] = missing
            elif value is last_bad:  # as every NaN and true of a flood is
                faults[row] = last_fault
            else:
                try:
                    converted[row] = read(value)
                except BadField as error:
                    last_bad, last_fault = value, (error.reason, f"{label}: {error}")
                    faults[row] = last_fault
        return converted


def _convert(column: list[Any], kind: Any, *, strict: bool = True) -> list[Any] | None:
    try:
        converted: list[Any] = msgspec.convert(column, kind, strict=strict)
    except (msgspec.ValidationError, ValueError, OverflowError):
        return None
    return converted
