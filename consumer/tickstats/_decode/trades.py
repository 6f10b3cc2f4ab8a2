"""Reads a mapping's fields from the trades that it found."""

from collections.abc import Callable, Hashable
from decimal import Decimal
from functools import partial
from itertools import compress
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from tickstats._decode.mapping import FIELD_NAMES, RECORD_KEY, Mapping
from tickstats._decode.paths import Marker, Origin, Path, Route, Rows, Selection, is_index
from tickstats._decode.protocol import Decoded, Identity, Reason, Refusal, by_time, by_trade_id
from tickstats._decode.times import NS_PER_MS, TimeUnit, read_time_ns, read_uniform_times_ns
from tickstats._decode.values import (
    MAX_TRADE_ID_CHARS,
    BadField,
    read_amount,
    read_instrument,
    read_instrument_or_id,
    read_key,
    read_size,
    read_trade_id,
    show,
)
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE, Floats, Ints, Ticks, floats

Instrument = Annotated[str, msgspec.Meta(min_length=1, max_length=MAX_INSTRUMENT_CHARS)]
Amount = Annotated[float, msgspec.Meta(ge=-MAX_MAGNITUDE, le=MAX_MAGNITUDE)]
Size = Annotated[float, msgspec.Meta(ge=0, le=MAX_MAGNITUDE)]
TradeId = (
    Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]
    | Annotated[str, msgspec.Meta(max_length=MAX_TRADE_ID_CHARS)]
    | None
)
_INSTRUMENTS, _AMOUNTS, _SIZES = list[Instrument], list[Amount], list[Size]
_TRADE_IDS = list[TradeId]

T = TypeVar("T")


class ColumnChecker:
    """Converts the columns of some trades, and keeps the first fault of each in `faults`.

    A faulty row gets a filler, so that the columns stay aligned. A label starts a fault's text.
    """

    def __init__(self) -> None:
        self.faults: dict[int, tuple[Reason, str]] = {}

    def instruments(self, column: list[Any], label: str, *, allow_ids: bool) -> list[str]:
        if _convert(column, _INSTRUMENTS) is not None and _is_unicode("".join(column)):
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
        numbers = _convert(column, _AMOUNTS, strict=False)
        prices = floats(numbers or self._one_by_one(column, label, read_amount, 0.0))
        if scale is None:
            return prices
        # Dividing by 100 gives the double nearest to 12.34, where multiplying by 0.01 may not.
        numerator, denominator = scale.as_integer_ratio()
        prices = prices * float(numerator) / float(denominator)
        for row in np.flatnonzero(np.abs(prices) > MAX_MAGNITUDE).tolist():
            self.faults.setdefault(row, (Reason.BAD_FIELD, f"{label}: beyond ±1e100 once scaled"))
        return prices

    def sizes(self, column: list[Any], label: str) -> Floats:
        numbers = _convert(column, _SIZES, strict=False)
        if numbers is None and column.count(None) == len(column):
            return np.zeros(len(column))
        return floats(numbers or self._one_by_one(column, label, read_size, 0.0, required=False))

    def times_ns(self, column: list[Any], label: str, unit: TimeUnit | None) -> Ints:
        times_ns = read_uniform_times_ns(column, unit)
        if times_ns is not None:
            return times_ns
        read = partial(read_time_ns, unit=unit)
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


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


AMBIGUOUS = "amount and price together are ambiguous, as many feeds mean the quantity by amount"
_KEY = Path.parse(RECORD_KEY)
_PRICE = Path.parse("price")


class TradeReader:
    """One mapping, compiled."""

    def __init__(self, mapping: Mapping, identity: Identity | None) -> None:
        self.selection = Selection(mapping)
        self._mapping = mapping
        self._identity = identity
        paths = {name: mapping.fields.get(name, name) for name in FIELD_NAMES}
        self._paths = {name: Path.parse(text) for name, text in paths.items()}
        self._venue = Path.parse(mapping.venue) if mapping.venue else None
        self._labels = {
            name: name if text == name else f"{name} ({text})" for name, text in paths.items()
        }
        by_position = any(is_index(path.steps[0]) for path in self._paths.values() if path.steps)
        self._containers = (msgspec.Struct, list) if by_position else (msgspec.Struct,)

    def routes(self) -> list[Route]:
        paths = [*self._paths.values(), *([_PRICE] if self._mapping.amount is None else [])]
        paths += [self._venue] if self._venue else []
        time_route = (*self.selection.route_to(self._paths["timestamp"]), Marker.DIGITS)
        return [*self.selection.routes(), *map(self.selection.route_to, paths), time_route]

    def read(self, trades: Rows) -> Decoded:
        check, labels, mapping = ColumnChecker(), self._labels, self._mapping
        instruments = check.instruments(
            self._instruments(trades, check),
            labels["instrument"],
            allow_ids=mapping.instrument is not None,
        )
        prices = check.prices(*self._prices(trades, check), mapping.price_scale)
        unit = "ms" if self._paths["timestamp"].origin is Origin.RECORD_TIME else mapping.time_unit
        times_ns = check.times_ns(
            self._column("timestamp", trades, check), labels["timestamp"], unit
        )
        sizes = check.sizes(self._column("size", trades, check), labels["size"])
        identities: list[Hashable | None] | None = None
        if self._identity == "timestamp":
            identities = by_time(instruments, times_ns)
        elif self._identity == "trade_id":
            identities = by_trade_id(instruments, self._trade_ids(trades, check))
        ticks = Ticks(instruments, prices, times_ns // NS_PER_MS, sizes)
        if not check.faults:
            return Decoded(ticks, trades.places, identities=identities)
        good = np.ones(len(trades), np.bool_)
        good[list(check.faults)] = False
        return Decoded(
            ticks.where(good),
            trades.places[good],
            self._refusals(trades, check.faults),
            identities=identities and list(compress(identities, good.tolist())),
        )

    def _column(self, name: str, trades: Rows, check: ColumnChecker) -> list[Any]:
        path = self._paths[name]
        column = trades.column(path)
        return check.keys(column, self._labels[name]) if path == _KEY else column

    def _instruments(self, trades: Rows, check: ColumnChecker) -> list[Any]:
        names = self._column("instrument", trades, check)
        if self._mapping.instrument is not None or all(names):
            return names
        keys = trades.column(_KEY)
        names = [key if name is None else name for name, key in zip(names, keys, strict=True)]
        return check.keys(names, "instrument")

    def _prices(self, trades: Rows, check: ColumnChecker) -> tuple[list[Any], str]:
        amounts = self._column("amount", trades, check)
        if self._mapping.amount is not None:
            return amounts, self._labels["amount"]
        prices = trades.column(_PRICE)
        if prices.count(None) == len(prices):
            return amounts, "amount"
        if amounts.count(None) == len(amounts):
            return prices, "price"
        ambiguous = (Reason.BAD_FIELD, f"{AMBIGUOUS}; choose with --field amount=price")
        for row, price in enumerate(prices):
            if amounts[row] is None:
                amounts[row] = price
            elif price is not None:
                check.faults.setdefault(row, ambiguous)
        return amounts, "amount"

    def _trade_ids(self, trades: Rows, check: ColumnChecker) -> list[Any]:
        ids = check.trade_ids(self._column("trade_id", trades, check), self._labels["trade_id"])
        if self._venue is None:
            return ids
        venues = check.trade_ids(trades.column(self._venue), f"exchange ({self._venue.text})")
        return [
            trade_id if venue is None or trade_id in (None, "") else f"{venue}:{trade_id}"
            for venue, trade_id in zip(venues, ids, strict=True)
        ]

    def _refusals(self, trades: Rows, faults: dict[int, tuple[Reason, str]]) -> list[Refusal]:
        places, nodes = trades.places.tolist(), trades.nodes
        return [
            Refusal(places[row], *faults[row])
            if isinstance(nodes[row], self._containers)
            else Refusal(places[row], Reason.MALFORMED, f"{show(nodes[row])} is not a trade")
            for row in sorted(faults)
        ]
