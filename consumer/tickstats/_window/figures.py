"""The figures that users see, and how each follows from a summary."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tickstats._ticks import Floats
from tickstats._window import summaries as s
from tickstats._window.partial import Partial
from tickstats._window.steps import Steps


class Statistics(msgspec.Struct, frozen=True):
    """The prices in the window. All zero when it is empty."""

    sum: float
    avg: float
    max: float
    min: float
    count: int


class InstrumentStatistics(msgspec.Struct, frozen=True):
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


class Bar(msgspec.Struct, frozen=True):
    """One instrument's ticks in the second that starts at `timestamp`."""

    timestamp: int
    open: float
    high: float
    low: float
    close: float
    count: int
    volume: float
    vwap: float | None


class Figure(NamedTuple):
    parts: Sequence[s.Part]  # what a ranking by this figure has to merge
    formula: Callable[[Floats], Floats]
    whole: bool = False

    def of(self, values: Floats) -> Floats:
        """NaN where it is undefined."""
        with np.errstate(all="ignore"):
            result = self.formula(values)
        return np.where(np.isfinite(result), result + 0.0, np.nan)  # Adding 0 mends a -0.

    def listed(self, values: Floats) -> list[Any]:
        figure = self.of(values)
        (undefined,) = np.isnan(figure).nonzero()
        figure[undefined] = 0
        listed: list[Any] = (figure.astype(np.int64) if self.whole else figure).tolist()
        for place in undefined.tolist():
            listed[place] = None
        return listed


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


def _change(values: Floats) -> Floats:
    # As on paper where both have up to four decimals: from 12.1 to 12.3 is 0.2.
    (opened, closed), residuals = s.split_decimal(values[[s.OPEN, s.LAST]])
    on_paper = ~residuals.any(axis=0) & (np.maximum(abs(opened), abs(closed)) < 2**52)
    change = np.where(on_paper, (closed - opened) / s.SCALE, values[s.LAST] - values[s.OPEN])
    return _if_any(values, change)


def _change_pct(values: Floats) -> Floats:
    return np.where(values[s.OPEN] > 0, 100 * _change(values) / values[s.OPEN], np.nan)


def _volume(values: Floats) -> Floats:
    # Sizes rarely have over eight decimals, so a sum that is nearly such a number is that number.
    volume, rounded = values[s.VOLUME], values[s.VOLUME].round(8)
    cleaned: Floats = np.where(abs(rounded - volume) <= 1e-13 * volume, rounded, volume)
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
    "change": Figure((s.opens, s.lasts), _change),
    "change_pct": Figure((s.opens, s.lasts), _change_pct),
    "volume": Figure((s.volumes,), _volume),
    "vwap": Figure(
        (s.volumes, s.extremes), lambda v: _among_prices(v, v[s.NOTIONAL] / v[s.VOLUME])
    ),
    "first_timestamp": Figure((s.opens,), lambda v: v[s.FIRST_MS], whole=True),
    "last_timestamp": Figure((s.lasts,), lambda v: v[s.LAST_MS], whole=True),
}
_BAR_FIGURES = ["open", "max", "min", "last", "count", "volume", "vwap"]


def statistics_of(totals: Floats) -> Statistics:
    """The same formulas in plain Python: for one summary NumPy would take ten times as long."""
    count, scaled, residual, low, high = totals.tolist()
    if not count:
        return Statistics(0.0, 0.0, 0.0, 0.0, 0)
    avg = min(max(scaled / (count * s.SCALE) + residual / count, low), high)
    return Statistics(
        scaled / s.SCALE + residual + 0.0, avg + 0.0, high + 0.0, low + 0.0, int(count)
    )


def rows_of(names: Sequence[str], values: Floats) -> list[InstrumentStatistics]:
    columns = [figure.listed(values) for figure in FIGURES.values()]
    return list(map(InstrumentStatistics, names, *columns))


def watchlist_of(names: Sequence[str], found: Partial[str]) -> Steps[list[InstrumentStatistics]]:
    """A row for each name, in that order, quiet ones too."""
    columns, values = yield from found.merged()
    with_quiet = np.concatenate([values, s.empty(1)], axis=1)
    return rows_of(names, with_quiet[:, [columns.get(name, -1) for name in names]])


def bars_of(found: Partial[int]) -> Steps[list[Bar]]:
    columns, values = yield from found.merged()
    starts_ms = sorted(start for start, column in columns.items() if values[s.COUNT, column])
    values = values[:, [columns[start] for start in starts_ms]]
    return list(map(Bar, starts_ms, *(FIGURES[name].listed(values) for name in _BAR_FIGURES)))
