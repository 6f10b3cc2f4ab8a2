"""Rolling count, sum, min and max, a row at a time.

The command's arithmetic, in `_files/rolling`, cannot serve here. It needs a block of rows to be
quick, where a caller may be waiting on a live feed, and it takes neither datetimes nor decimals.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from decimal import Context, Decimal
from typing import Any, Literal, NamedTuple

Closed = Literal["both", "right"]

# Values are added as the decimals that they print as, so 0.1 and 0.2 make 0.3.
_add = Context(prec=60).add


class RollingRow(NamedTuple):
    time: Any
    value: float
    count: int  # type: ignore[assignment]  # hides tuple.count
    sum: float
    min: float
    max: float

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


_Summary = tuple[Decimal, float, float]  # sum, min, max
_NOTHING: _Summary = (Decimal(0), math.inf, -math.inf)


def _combine(one: _Summary, other: _Summary) -> _Summary:
    return _add(one[0], other[0]), min(one[1], other[1]), max(one[2], other[2])


class _Queue:
    """A queue of values as two stacks, so that its summary never needs a subtraction."""

    def __init__(self) -> None:
        self._newer: list[_Summary] = []
        self._newer_total = _NOTHING
        # Each entry covers one value and those beneath it. The oldest value is on top.
        self._older = [_NOTHING]

    def push(self, value: float) -> None:
        single = (Decimal(repr(value)), value, value)
        self._newer.append(single)
        self._newer_total = _combine(self._newer_total, single)

    def drop_oldest(self) -> None:
        if len(self._older) == 1:
            while self._newer:
                self._older.append(_combine(self._older[-1], self._newer.pop()))
            self._newer_total = _NOTHING
        self._older.pop()

    def summary(self) -> _Summary:
        return _combine(self._older[-1], self._newer_total)


def rolling(
    rows: Iterable[tuple[Any, float]], window: Any = 60, *, closed: Closed = "both"
) -> Iterator[RollingRow]:
    """For each (time, value), statistics of the rows so far that are at most `window` older.

    `window` is in the unit of the times: a number, or a timedelta for datetimes. With
    `closed="right"` an age of exactly `window` is left out. Rows are read as results are asked for.
    A time that goes backwards, or a value that is not finite, raises ValueError.
    """
    if closed not in ("both", "right"):
        raise ValueError(f"closed must be 'both' or 'right', not {closed!r}")
    if not window > type(window)(0):
        raise ValueError(f"window must be positive, not {window!r}")
    return _roll(rows, _exact(window), closed)


def _roll(rows: Iterable[tuple[Any, float]], window: Any, closed: Closed) -> Iterator[RollingRow]:
    times: deque[Any] = deque()
    values = _Queue()
    for number, (time, value) in enumerate(rows, 1):
        if value is None or not math.isfinite(value):
            raise ValueError(f"row {number}: the value must be a finite number, not {value!r}")
        now = _exact(time)
        if now is None or now != now:
            raise ValueError(f"row {number}: the time is missing")
        if times and now < times[-1]:
            raise ValueError(f"row {number}: time goes back from {times[-1]} to {time}; sort first")
        times.append(now)
        values.push(float(value))
        while (age := now - times[0]) > window or (closed == "right" and age == window):
            times.popleft()
            values.drop_oldest()
        total, lowest, highest = values.summary()
        yield RollingRow(time, value, len(times), float(total), lowest, highest)


def _exact(time: Any) -> Any:
    """As doubles, 1060.4 is more than 60 after 1000.4. As they were written, it is not."""
    if isinstance(time, float):
        return Decimal(str(time))
    return time.__index__() if hasattr(time, "__index__") else time
