"""Timestamps in all their spellings, as epoch nanoseconds: one at a time, or a column at once."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta, tzinfo
from decimal import ROUND_FLOOR, Context, Decimal, InvalidOperation
from typing import Any, Literal

import numpy as np

from tickstats._decode.values import DECIMAL_TEXT, BadField, FarFuture, show
from tickstats._ticks import Ints, ints

TimeUnit = Literal["s", "ms", "us", "ns"]
NS_PER_UNIT: dict[TimeUnit, int] = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
NS_PER_MS = NS_PER_UNIT["ms"]
# The years 1678 to 2262: what 64 bits hold.
MAX_NS = 2**63 - 1
# Unless its unit is given, an epoch number is in the first unit whose limit it is below.
UNIT_LIMITS: dict[TimeUnit, int] = {"s": 10**11, "ms": 10**14, "us": 10**17, "ns": MAX_NS}

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_LOCAL_EPOCH = _EPOCH.replace(tzinfo=None)
_ROUNDING_DOWN = Context(prec=30, rounding=ROUND_FLOOR)
_RFC_3339 = re.compile(
    r"(\d{4}-\d\d-\d\d)[Tt ]([01]\d|2[0-3]):([0-5]\d):([0-5]\d|60)(?:\.(\d+))?"
    r"([Zz]|[+-](?:[01]\d|2[0-3])(?::?[0-5]\d)?)?",
    re.ASCII,
)
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"0" * 9)
_LOCAL_TIME_LAYOUTS = frozenset(
    (b"0000-00-00%b00:00:00.000000000" % between)[:length]
    for between in (b"T", b" ")
    for length in (19, *range(21, 30))
)


class Nanoseconds(int):
    """An epoch time whose schema states its unit, so that neither flag nor magnitude applies."""


def unit_of(magnitude: int | Decimal) -> TimeUnit:
    for unit, limit in UNIT_LIMITS.items():
        if magnitude < limit:
            return unit
    return "ns"


def read_time_ns(value: object, unit: TimeUnit | None = None, zone: tzinfo | None = None) -> int:
    """Without a unit, magnitude tells an epoch number's. Without a zone, a time needs an offset."""
    time_ns = _unbounded_ns(value, unit, zone)
    if time_ns > MAX_NS:
        raise FarFuture(f"{show(value)} is centuries ahead")
    if time_ns < -MAX_NS:
        raise BadField(f"{show(value)} is centuries ago")
    return time_ns


def read_uniform_times_ns(
    column: list[Any], unit: TimeUnit | None, zone: tzinfo | None = None
) -> Ints | None:
    """Reads a column that is all in one common spelling. None: go value by value."""
    kinds = set(map(type, column))
    try:
        if kinds == {int}:
            return uniform_epochs_ns(ints(column), unit)
        if kinds == {str}:
            if ":" in column[0]:
                return _uniform_rfc_3339(column, zone)
            return _uniform_digits(column, unit)
    except (ValueError, OverflowError):
        pass
    return None


def _unbounded_ns(value: object, unit: TimeUnit | None, zone: tzinfo | None) -> int:
    if type(value) is int:
        return value * _ns_per(unit, abs(value))
    if isinstance(value, str):
        if parts := _RFC_3339.fullmatch(value):
            return _rfc_3339_ns(parts, zone)
        if DECIMAL_TEXT.fullmatch(value):
            with suppress(InvalidOperation):  # an exponent of twenty digits
                return _decimal_ns(Decimal(value), unit)
    elif isinstance(value, float | Decimal):
        # By way of its digits: the double nearest to 1478192204.123 lies just below it.
        if (number := Decimal(str(value))).is_finite():
            return _decimal_ns(number, unit)
    elif isinstance(value, Nanoseconds):
        return int(value)
    elif isinstance(value, datetime):
        if value.tzinfo is None:
            return _unbounded_ns(value.isoformat(), unit, zone)
        return (value - _EPOCH) // timedelta(microseconds=1) * 1_000
    raise BadField(f"must be an epoch number or RFC 3339 text, not {show(value)}")


def _ns_per(unit: TimeUnit | None, magnitude: int | Decimal) -> int:
    return NS_PER_UNIT[unit or unit_of(magnitude)]


def _decimal_ns(number: Decimal, unit: TimeUnit | None) -> int:
    magnitude = number.copy_abs()
    if magnitude > MAX_NS:  # 1e999999 is short to write and slow to turn into an integer
        return MAX_NS + 1 if number > 0 else -MAX_NS - 1
    time_ns = _ROUNDING_DOWN.multiply(number, _ns_per(unit, magnitude))
    return int(time_ns.to_integral_value(ROUND_FLOOR))


def _rfc_3339_ns(parts: re.Match[str], zone: tzinfo | None) -> int:
    day, hour, minute, second, fraction, offset = parts.groups()
    try:
        days = date.fromisoformat(day).toordinal() - _EPOCH.toordinal()
    except ValueError:
        raise BadField(f"{show(parts[0])} names a day that does not exist") from None
    minute_s = days * 86_400 + int(hour) * 3_600 + int(minute) * 60
    if offset:
        offset_s = read_offset_s(offset)
    elif zone:
        offset_s = _zone_s(minute_s, zone)
    else:
        raise BadField(f"{show(parts[0])} needs an offset, such as Z or +01:00, or --timezone")
    seconds = minute_s + int(second) - offset_s
    return seconds * 10**9 + (int(fraction[:9].ljust(9, "0")) if fraction else 0)


def read_offset_s(offset: str) -> int:
    if len(offset) == 1:
        return 0
    seconds = int(offset[1:3]) * 3_600 + int(offset[3:].lstrip(":") or 0) * 60
    return -seconds if offset[0] == "-" else seconds


def _zone_s(local_s: int, zone: tzinfo) -> int:
    """The zone's offset when its clocks showed this."""
    local = _LOCAL_EPOCH + timedelta(seconds=local_s)
    offset = zone.utcoffset(local)
    if offset is None or offset != zone.utcoffset(local.replace(fold=1)):
        raise BadField(f"clocks in {zone} skipped or repeated {local}, so it needs an offset")
    return offset // timedelta(seconds=1)


def _uniform_digits(column: list[str], unit: TimeUnit | None) -> Ints | None:
    if _are_digits(column):
        return uniform_epochs_ns(np.array(list(map(int, column)), np.int64), unit)
    wholes, _, fractions = zip(*[text.partition(".") for text in column], strict=True)
    if not _are_digits(wholes + fractions):
        return None
    billionths = np.array([int(digits[:9].ljust(9, "0")) for digits in fractions], np.int64)
    return uniform_epochs_ns(np.array(list(map(int, wholes)), np.int64), unit, billionths)


def _are_digits(texts: Sequence[str]) -> bool:
    return "".join(texts).encode("ascii").isdigit()


def uniform_epochs_ns(
    epochs: Ints, unit: TimeUnit | None, billionths: Ints | int = 0
) -> Ints | None:
    lowest, highest = int(epochs.min()), int(epochs.max())
    factor = _ns_per(unit, highest)
    if lowest < 0 or _ns_per(unit, lowest) != factor or (highest + 1) * factor > MAX_NS:
        return None
    return epochs * factor + billionths * factor // 10**9


def _uniform_rfc_3339(column: list[str], zone: tzinfo | None) -> Ints | None:
    """NumPy parses quickly but takes any date-like text and wraps around, so we check first."""
    first = _RFC_3339.fullmatch(column[0])
    if not first or not (first[6] or zone):
        return None
    ending = f"{first[6] or ''}\n".encode()
    lines = ("\n".join(column) + "\n").encode("ascii").replace(ending, b"\t")
    local_times = lines.split(b"\t")
    if local_times.pop() or len(local_times) != len(column) or "\t" in "".join(column):
        return None
    if not _LOCAL_TIME_LAYOUTS.issuperset(lines.translate(_DIGITS_TO_ZERO).split(b"\t")[:-1]):
        return None
    if lines.startswith(b"20") + lines.count(b"\t20") != len(column):
        return None
    local_ns = np.array(local_times, "datetime64[ns]").view(np.int64)
    if first[6] or not zone:
        return local_ns - read_offset_s(first[6]) * 10**9
    # No zone changes its clocks twice in a day.
    earliest_s, latest_s = int(local_ns.min()) // 10**9, int(local_ns.max()) // 10**9
    offset_s = _zone_s(earliest_s, zone)
    if latest_s - earliest_s > 86_400 or _zone_s(latest_s, zone) != offset_s:
        return None
    return local_ns - offset_s * 10**9
