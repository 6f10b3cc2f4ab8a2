"""Every kind of query. Each says what it reads from one engine, and how that becomes an answer.

The two halves are apart because a group reads on every member, and answers from what they all gave.
"""

from collections.abc import Callable, Sequence
from typing import ClassVar, NamedTuple

import msgspec
import numpy as np

from tickstats._engine import figures, summaries
from tickstats._engine.figures import FIGURES, Bar, InstrumentStatistics
from tickstats._engine.partial import Partial, Steps, across_sources, slices
from tickstats._engine.ranking import Filter, Order, Term, name_test
from tickstats._engine.series import SeriesRegistry
from tickstats._engine.span import MINUTE_MS, SECOND_MS, BadQueryError, Edges
from tickstats._engine.tier import Stretch
from tickstats._engine.view import View
from tickstats._ticks import Floats, Ints
from tickstats._units import format_duration

MAX_BARS = 5_000
_ALL_SOURCES = np.full(1, -1)


class Reading(NamedTuple):
    """What the engine hands a query to read."""

    series: SeriesRegistry
    edges: Edges
    stretches: list[Stretch]
    earlier: Callable[[Edges], tuple[int, list[Stretch]]]  # how far back is known, and where
    is_alone: bool  # No other engine's summaries will be merged with these.

    def of_series(self, series: Ints, view: View) -> Steps[Partial]:
        values = yield from view.of_series(series)
        return (yield from self.partial(series, values))

    def partial(self, series: Ints, values: Floats) -> Steps[Partial]:
        """Adds each series' last tick before the window to its summary."""
        from_ms, stretches = self.earlier(self.edges)
        if stretches:
            previous = yield from View(stretches).last_ticks(series)
            previous[0, previous[0] < from_ms] = -np.inf
            values[summaries.PREVIOUS_MS :] = previous
        names = [self.series.names[one] for one in series.tolist()]
        return Partial(names, self.series.sources.take(series), values, from_ms)

    def series_of(self, names: Sequence[str]) -> Ints:
        found = [one for name in dict.fromkeys(names) for one in self.series.series_of(name)]
        return np.array(found, np.int64)


class Page(NamedTuple):
    total: int
    instruments: list[InstrumentStatistics]


class _Subject(msgspec.Struct, frozen=True, tag=True):
    may_read_hours: ClassVar[bool] = True
    may_be_long: ClassVar[bool] = False  # even within the time that is retained
    looks_back: ClassVar[bool] = False  # for the last tick before the window

    def instruments(self) -> Sequence[str] | None:
        """None: it may read any."""
        return None

    def filters(self) -> Sequence[Term]:
        """The figures that decide which rows it gives, and in what order."""
        return ()

    def check(self, edges: Edges) -> None:
        """Raises BadQueryError."""


class Totals(_Subject, frozen=True):
    """Count, sum, minimum and maximum of one instrument, or of the whole market."""

    instrument: str | None = None

    def instruments(self) -> Sequence[str] | None:
        return None if self.instrument is None else [self.instrument]

    def read(self, reading: Reading) -> Steps[Partial]:
        yield from ()
        if self.instrument is not None:
            totals = View(reading.stretches).totals(reading.series_of([self.instrument]))
        else:
            found = [tier.totals(from_ms, to_ms) for tier, from_ms, to_ms in reading.stretches]
            totals = found[0] if len(found) == 1 else summaries.total_of(found)
        return Partial([""], _ALL_SOURCES, totals)

    def answer(self, found: Partial, settled_ms: int) -> Steps[Floats]:
        yield from ()
        return summaries.total(found.values)


class Watchlist(_Subject, frozen=True):
    """Every figure of the named instruments, in their order, quiet ones too."""

    may_be_long: ClassVar[bool] = True
    looks_back: ClassVar[bool] = True
    names: tuple[str, ...]
    where: tuple[Filter, ...] = ()

    def instruments(self) -> Sequence[str]:
        return self.names

    def filters(self) -> Sequence[Term]:
        return [condition.term for condition in self.where]

    def read(self, reading: Reading) -> Steps[Partial]:
        return reading.of_series(reading.series_of(self.names), View(reading.stretches))

    def answer(self, found: Partial, settled_ms: int) -> Steps[Page]:
        columns, values = yield from found.merged()
        names = self.names
        with_quiet = np.concatenate([values, summaries.empty(1, len(values))], axis=1)
        values = with_quiet[:, [columns.get(name, -1) for name in names]]
        for condition in self.where:
            (passing,) = condition.holds(values).nonzero()
            names, values = tuple(names[one] for one in passing.tolist()), values[:, passing]
        return Page(len(names), figures.rows_of(names, values))


class Ranking(_Subject, frozen=True):
    """A page of the instruments that have ticks in the window."""

    may_be_long: ClassVar[bool] = True
    looks_back: ClassVar[bool] = True
    prefix: str = ""
    sort: Order = Order()
    limit: int = 100
    offset: int = 0
    where: tuple[Filter, ...] = ()
    search: str = ""

    def __post_init__(self) -> None:
        if self.limit < 0 or self.offset < 0:
            raise ValueError("limit and offset must not be negative")

    def filters(self) -> Sequence[Term]:
        return [self.sort.term, *(condition.term for condition in self.where)]

    def read(self, reading: Reading) -> Steps[Partial]:
        view, registry = View(reading.stretches), reading.series
        if reading.is_alone:
            return (yield from self._read_page(reading, view))
        # An instrument may be on several members, so none can tell alone whether it is on the page.
        values = yield from view.of_all_series(len(registry.names), summaries.EVERYTHING)
        series = yield from self._named(registry.names, (registry.sources >= 0).nonzero()[0])
        if not reading.earlier(reading.edges)[1]:
            series = series[values[summaries.COUNT].take(series) > 0]
        return (yield from reading.partial(series, values.take(series, axis=1)))

    def answer(self, found: Partial, settled_ms: int) -> Steps[Page]:
        columns, values = yield from found.merged()
        names, total, chosen = list(columns), found.total, np.arange(len(columns))
        if total is None:
            (candidates,) = values[summaries.COUNT].nonzero()
            total, chosen = yield from self._choose(names, values, candidates)
        rows = figures.rows_of([names[one] for one in chosen.tolist()], values[:, chosen])
        return Page(total, self.sort.sort_rows(rows))

    def _read_page(self, reading: Reading, view: View) -> Steps[Partial]:
        """Only what decides the page is computed for all instruments."""
        registry, count = reading.series, len(reading.series.names)
        used = [FIGURES[term.field] for term in self.filters() if term.field in FIGURES]
        parts = [part for part in summaries.EVERYTHING if any(part in one.parts for one in used)]
        values = yield from view.of_all_series(count, parts)
        if any(figure.looks_back for figure in used):
            yield from reading.partial(np.arange(count), values)
        leaders = registry.leaders[:count]
        if registry.is_shared:
            values = yield from across_sources(values, registry.sources, leaders, count, parts)
        candidates = yield from self._named(registry.names, values[summaries.COUNT].nonzero()[0])
        total, chosen = yield from self._choose(registry.names, values, candidates)
        is_chosen = np.zeros(count + 1, bool)  # The last is for the series that are not in use.
        is_chosen[chosen] = True
        (series,) = is_chosen.take(leaders).nonzero()
        found = yield from reading.of_series(series, view)
        found.total = total
        return found

    def _named(self, names: Sequence[str], candidates: Ints) -> Steps[Ints]:
        if not (self.prefix or self.search):
            return candidates
        test, wanted = name_test(self.prefix, self.search), np.empty(len(candidates), bool)
        for rows in slices(len(candidates)):
            wanted[rows] = [test(names[one]) for one in candidates[rows].tolist()]
            yield
        return candidates[wanted]

    def _choose(
        self, names: Sequence[str], values: Floats, candidates: Ints
    ) -> Steps[tuple[int, Ints]]:
        for condition in self.where:
            candidates = candidates[condition.holds(values).take(candidates)]
            yield
        page = yield from self.sort.first(self.offset + self.limit, names, values, candidates)
        return len(candidates), page[self.offset :]


class BarsOf(_Subject, frozen=True):
    """One bar for each interval in which an instrument has ticks, oldest first."""

    may_read_hours: ClassVar[bool] = False
    instrument: str
    interval_ms: int = SECOND_MS

    def instruments(self) -> Sequence[str]:
        return [self.instrument]

    def check_interval(self) -> None:
        if not 0 < self.interval_ms < 2**53 or self.interval_ms % SECOND_MS:
            raise BadQueryError("interval", "the interval must be a whole number of seconds")

    def check(self, edges: Edges) -> None:
        self.check_interval()
        if self.interval_ms % MINUTE_MS and edges.from_ms < edges.retained_from_ms:
            cause = "beyond --retain the interval must be a whole number of minutes, such as 1m"
            raise BadQueryError("interval", cause)
        if edges.window_ms > MAX_BARS * self.interval_ms:
            shortest = format_duration(-(-edges.window_ms // MAX_BARS // MINUTE_MS) * MINUTE_MS)
            cause = f"an answer has at most {MAX_BARS:,} bars: try an interval of {shortest}"
            raise BadQueryError("interval", cause)

    def read(self, reading: Reading) -> Steps[Partial]:
        series, origin_ms = reading.series_of([self.instrument]), reading.edges.bar_origin_ms
        times_ms, owners, values = yield from View(reading.stretches).by_time(series)
        # One summary for each bar and series, so that no more than that is sent to a peer.
        cells = (times_ms - origin_ms) // self.interval_ms * len(series) + owners
        if (cells[1:] <= cells[:-1]).any():
            cells, targets = np.unique(cells, return_inverse=True)
            values, unmerged = summaries.empty(len(cells)), values
            summaries.merge_filled(values, targets, unmerged)
        bars, owners = np.divmod(cells, max(len(series), 1))
        starts_ms = (origin_ms + bars * self.interval_ms).tolist()
        return Partial(starts_ms, reading.series.sources.take(series.take(owners)), values)

    def answer(self, found: Partial, settled_ms: int) -> Steps[list[Bar]]:
        """A bar that ends by `settled_ms` is closed."""
        columns, values = yield from found.merged()
        counts = values[summaries.COUNT].tolist()
        starts_ms = sorted([start for start, at in columns.items() if counts[at]])
        values = values.take([columns[start] for start in starts_ms], axis=1)
        return figures.bars_of(starts_ms, values, settled_ms - self.interval_ms)


Subject = Totals | Watchlist | Ranking | BarsOf


class Query(msgspec.Struct, gc=False):
    subject: Subject
    edges: Edges
    with_offsets: bool = False  # The answer must be that of a prefix of the log, and say of which.
