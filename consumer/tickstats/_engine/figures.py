"""The figures that users see, and how each follows from a summary."""

from collections.abc import Callable, Sequence
from decimal import Context, Decimal
from fractions import Fraction
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tickstats._engine import summaries as s
from tickstats._ticks import Floats

MAX_DECIMALS = 12
# A double holds 15 decimal digits for certain. The rest is noise, which could tip a tie.
_CERTAIN_DIGITS = Context(prec=15)


class Result(msgspec.Struct, frozen=True):
    def to_dict(self) -> dict[str, Any]:
        """Its fields by name, so that a list of results makes a DataFrame."""
        return msgspec.structs.asdict(self)


class Statistics(Result, frozen=True):
    """The prices in the window. All zero when it is empty."""

    sum: float
    avg: float
    max: float
    min: float
    count: int


class RoundedStatistics(msgspec.Struct, frozen=True):
    """The prices in the window, as text with a fixed number of decimals."""

    sum: str
    avg: str
    max: str
    min: str
    count: int


class InstrumentStatistics(Result, frozen=True):
    """One instrument's ticks in the window. What is undefined is null."""

    instrument: str
    count: int
    sum: float
    avg: float | None
    min: float | None
    max: float | None
    stddev: float | None
    open: float | None
    last: float | None
    change: float | None
    change_pct: float | None
    volume: float
    vwap: float | None
    first_timestamp: int | None
    last_timestamp: int | None
    previous: float | None = None
    previous_timestamp: int | None = None
    net_change: float | None = None
    net_change_pct: float | None = None
    notional: float = 0.0
    buy_volume: float = 0.0
    sell_volume: float = 0.0


class Snapshot(Result, frozen=True, omit_defaults=True):
    """Instruments at one instant. `total` counts those on all pages."""

    as_of: int
    window_ms: int
    lag_ms: int
    complete: bool
    total: int
    instruments: list[InstrumentStatistics]
    offsets: str | None = None  # for `tickstats query --offsets`

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"instruments": [row.to_dict() for row in self.instruments]}


class Bar(Result, frozen=True):
    """One instrument's ticks in the interval that starts at `timestamp`."""

    timestamp: int
    open: float
    high: float
    low: float
    close: float
    count: int
    volume: float
    vwap: float | None
    buy_volume: float = 0.0
    sell_volume: float = 0.0
    closed: bool = False


class Figure(NamedTuple):
    parts: Sequence[s.Part]  # what a ranking by this figure has to merge
    formula: Callable[[Floats], Floats]
    whole: bool = False
    looks_back: bool = False  # It needs the last tick before the window.

    def of(self, values: Floats) -> Floats:
        """NaN where it is undefined."""
        return _evaluate([self], values)[0]  # type: ignore[no-any-return]


def _evaluate(figures: Sequence[Figure], values: Floats) -> Floats:
    with np.errstate(all="ignore"):
        results = np.array([figure.formula(values) for figure in figures])
    return np.where(np.isfinite(results), results + 0.0, np.nan)  # Adding 0 mends a -0.


def _listed(figures: Sequence[Figure], values: Floats) -> list[list[Any]]:
    """A list for each figure, with None where it is undefined."""
    results = _evaluate(figures, values)
    is_undefined = np.isnan(results)
    results[is_undefined] = 0
    listed = results.astype(object)
    whole = [row for row, figure in enumerate(figures) if figure.whole]
    listed[whole] = results[whole].astype(np.int64)
    listed[is_undefined] = None
    lists: list[list[Any]] = listed.tolist()
    return lists


def _if_any(values: Floats, figure: Floats) -> Floats:
    return np.where(values[s.COUNT] > 0, figure, np.nan)


def _among_prices(values: Floats, mean: Floats) -> Floats:
    """Rounding must not carry a mean outside the prices that it is the mean of."""
    clamped: Floats = np.minimum(np.maximum(mean, values[s.MIN]), values[s.MAX])
    return clamped


def _avg(values: Floats) -> Floats:
    count = values[s.COUNT]
    return _among_prices(values, values[s.SCALED] / (count * s.SCALE) + values[s.RESIDUAL] / count)


def _stddev(values: Floats) -> Floats:
    count = values[s.COUNT]
    variance = values[s.SQUARES] / count - (values[s.DEVIATION] / count) ** 2
    stddev: Floats = np.sqrt(np.maximum(variance, 0))
    return stddev


def _previous(values: Floats) -> Floats:
    return np.where(values[s.PREVIOUS_MS] > -np.inf, values[s.PREVIOUS], np.nan)


def _change(values: Floats, since: Floats) -> Floats:
    # As on paper where both have up to four decimals: from 12.1 to 12.3 is 0.2.
    (opened, closed), residuals = s.split_decimal(np.array([since, values[s.LAST]]))
    on_paper = ~residuals.any(axis=0) & (np.maximum(abs(opened), abs(closed)) < 2**52)
    return _if_any(values, np.where(on_paper, (closed - opened) / s.SCALE, values[s.LAST] - since))


def _change_pct(values: Floats, since: Floats) -> Floats:
    return np.where(since > 0, 100 * _change(values, since) / since, np.nan)


def _tidy(total: Floats) -> Floats:
    # Sizes rarely have over eight decimals, so a sum that is nearly such a number is that number.
    if not total.any():
        return total
    rounded = total.round(8)
    cleaned: Floats = np.where(abs(rounded - total) <= 1e-13 * abs(total), rounded, total)
    return cleaned


# In the order of InstrumentStatistics.
FIGURES = {
    "count": Figure((), lambda v: v[s.COUNT], whole=True),
    "sum": Figure((s.sums,), lambda v: v[s.SCALED] / s.SCALE + v[s.RESIDUAL]),
    "avg": Figure(s.TOTALS, _avg),
    "min": Figure((s.extremes,), lambda v: v[s.MIN]),
    "max": Figure((s.extremes,), lambda v: v[s.MAX]),
    "stddev": Figure((s.deviations,), _stddev),
    "open": Figure((s.opens,), lambda v: _if_any(v, v[s.OPEN])),
    "last": Figure((s.lasts,), lambda v: _if_any(v, v[s.LAST])),
    "change": Figure((s.opens, s.lasts), lambda v: _change(v, v[s.OPEN])),
    "change_pct": Figure((s.opens, s.lasts), lambda v: _change_pct(v, v[s.OPEN])),
    "volume": Figure((s.volumes,), lambda v: _tidy(v[s.VOLUME])),
    "vwap": Figure(
        (s.volumes, s.extremes), lambda v: _among_prices(v, v[s.NOTIONAL] / v[s.VOLUME])
    ),
    "first_timestamp": Figure((s.opens,), lambda v: v[s.FIRST_MS], whole=True),
    "last_timestamp": Figure((s.lasts,), lambda v: v[s.LAST_MS], whole=True),
    "previous": Figure((), _previous, looks_back=True),
    "previous_timestamp": Figure((), lambda v: v[s.PREVIOUS_MS], whole=True, looks_back=True),
    "net_change": Figure((s.lasts,), lambda v: _change(v, _previous(v)), looks_back=True),
    "net_change_pct": Figure((s.lasts,), lambda v: _change_pct(v, _previous(v)), looks_back=True),
    "notional": Figure((s.volumes,), lambda v: _tidy(v[s.NOTIONAL])),
    "buy_volume": Figure((s.volumes,), lambda v: _tidy(v[s.BUY_VOLUME])),
    "sell_volume": Figure((s.volumes,), lambda v: _tidy(v[s.SELL_VOLUME])),
}
# Those between a bar's `timestamp` and `closed`.
BAR_FIGURES = {
    name: FIGURES[{"high": "max", "low": "min", "close": "last"}.get(name, name)]
    for name in Bar.__struct_fields__[1:-1]
}


def statistics_of(totals: Floats) -> Statistics:
    """The same formulas in plain Python: for one summary NumPy would take ten times as long."""
    (count,), (scaled,), (residual,), (low,), (high,) = totals.tolist()
    if not count:
        return Statistics(0.0, 0.0, 0.0, 0.0, 0)
    avg = min(max(scaled / (count * s.SCALE) + residual / count, low), high)
    return Statistics(
        scaled / s.SCALE + residual + 0.0, avg + 0.0, high + 0.0, low + 0.0, int(count)
    )


def rounded_statistics_of(totals: Floats, decimals: int) -> RoundedStatistics:
    count, scaled, residual, low, high = totals[:, 0].tolist()
    if not count:
        zero = _half_up(Fraction(0), decimals)
        return RoundedStatistics(zero, zero, zero, zero, 0)
    total = Fraction(scaled) / s.SCALE
    if residual or abs(scaled) > 2**53:
        total += Fraction(residual)
        total = Fraction(_CERTAIN_DIGITS.divide(total.numerator, total.denominator))
    lowest, highest = Fraction(repr(low)), Fraction(repr(high))
    avg = min(max(total / int(count), lowest), highest)
    return RoundedStatistics(
        sum=_half_up(total, decimals),
        avg=_half_up(avg, decimals),
        max=_half_up(highest, decimals),
        min=_half_up(lowest, decimals),
        count=int(count),
    )


def _half_up(value: Fraction, decimals: int) -> str:
    units = int(abs(value) * 10**decimals + Fraction(1, 2))
    return f"{Decimal(f'{-units if value < 0 else units}e-{decimals}'):f}"


def rows_of(names: Sequence[str], values: Floats) -> list[InstrumentStatistics]:
    return list(map(InstrumentStatistics, names, *_listed(list(FIGURES.values()), values)))


def bars_of(starts_ms: Sequence[int], values: Floats, last_closed_ms: int) -> list[Bar]:
    columns = _listed(list(BAR_FIGURES.values()), values)
    return list(map(Bar, starts_ms, *columns, [start <= last_closed_ms for start in starts_ms]))
