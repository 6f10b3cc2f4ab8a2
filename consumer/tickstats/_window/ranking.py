"""Lists and ranks instruments. Only the sort key is computed for all; full rows for one page."""

import heapq
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries
from tickstats._window.figures import FIGURES, InstrumentStatistics, rows_of, watchlist_of
from tickstats._window.partial import Partial, across_sources
from tickstats._window.series import Roster
from tickstats._window.steps import SUMMARIES_PER_STEP, Steps
from tickstats._window.view import View

SORT_FIELDS = ["instrument", *FIGURES]
_NAMES_PER_STEP = 4_096


@dataclass(frozen=True, slots=True)
class Ranking:
    prefix: str = ""
    sort: str = "instrument"  # a field, after "-" for descending; nulls last, ties by name
    limit: int = 100
    offset: int = 0

    def __post_init__(self) -> None:
        if self.field not in SORT_FIELDS:
            raise ValueError(
                f"sort must be one of {', '.join(SORT_FIELDS)}, with - before it for descending"
            )
        if self.limit < 0 or self.offset < 0:
            raise ValueError("limit and offset must not be negative")

    @property
    def field(self) -> str:
        return self.sort.removeprefix("-")

    @property
    def descending(self) -> bool:
        return self.sort.startswith("-")


class Page(NamedTuple):
    total: int
    instruments: list[InstrumentStatistics]


def rank_view(view: View, ranking: Ranking) -> Steps[Page]:
    roster = view.roster()
    parts = FIGURES[ranking.field].parts if ranking.field in FIGURES else ()
    values = yield from view.of_all_series(len(roster.names), parts)
    if ((roster.leaders >= 0) & (roster.leaders != np.arange(len(roster.names)))).any():
        values = yield from across_sources(
            values, roster.sources, roster.leaders, len(roster.names), parts
        )
    candidates = yield from _candidates(roster, values, ranking.prefix)
    chosen = yield from _choose(roster.names, values, candidates, ranking)
    (series,) = np.isin(roster.leaders, chosen, kind="table").nonzero()
    found = _partial(roster, series, (yield from view.of_series(series)))
    rows = yield from watchlist_of([roster.names[one] for one in chosen.tolist()], found)
    return Page(len(candidates), _in_order(rows, ranking))


def all_with_prefix(view: View, prefix: str) -> Steps[Partial[str]]:
    """What a member of a group gives towards a ranking."""
    roster = view.roster()
    values = yield from view.of_all_series(len(roster.names), summaries.EVERYTHING)
    series = yield from _candidates(roster, values, prefix)
    return _partial(roster, series, values.take(series, axis=1))


def rank_partial(found: Partial[str], ranking: Ranking) -> Steps[Page]:
    """Ranks what `all_with_prefix` gave."""
    columns, values = yield from found.merged()
    names = list(columns)
    chosen = yield from _choose(names, values, np.arange(len(names)), ranking)
    return Page(len(names), rows_of([names[one] for one in chosen.tolist()], values[:, chosen]))


def _partial(roster: Roster, series: Ints, values: Floats) -> Partial[str]:
    return Partial([roster.names[one] for one in series.tolist()], roster.sources[series], values)


def _candidates(roster: Roster, values: Floats, prefix: str) -> Steps[Ints]:
    wanted = (values[summaries.COUNT] > 0) & (roster.leaders >= 0)
    if prefix:
        for start in range(0, len(wanted), SUMMARIES_PER_STEP):
            rows = slice(start, start + SUMMARIES_PER_STEP)
            wanted[rows] &= [name.startswith(prefix) for name in roster.names[rows]]
            yield
    candidates: Ints = wanted.nonzero()[0]
    return candidates


def _choose(
    names: Sequence[str], values: Floats, candidates: Ints, ranking: Ranking
) -> Steps[Ints]:
    """Those of `candidates` that make up the page, in its order."""
    end = min(ranking.offset + ranking.limit, len(candidates))
    if end <= ranking.offset:
        return candidates[:0]
    keys = yield from _ascending_keys(values, ranking)
    keys = keys.take(candidates)
    # Only those at or before the page's last key need their names compared.
    near = keys <= np.partition(keys, end - 1)[end - 1]
    candidates, keys = candidates[near], keys[near]
    backwards = ranking.sort == "-instrument"
    runs = []
    for start in range(0, len(candidates), _NAMES_PER_STEP):
        rows = slice(start, start + _NAMES_PER_STEP)
        some = candidates[rows].tolist()
        entries = zip(keys[rows].tolist(), [names[one] for one in some], some, strict=True)
        runs.append(sorted(entries, reverse=backwards)[:end])
        yield
    ordered = heapq.merge(*runs, reverse=backwards)
    chosen: list[int] = []
    while len(chosen) < end:
        chosen += [one for _, _, one in islice(ordered, min(_NAMES_PER_STEP, end - len(chosen)))]
        yield
    return np.array(chosen[ranking.offset :], np.int64)


def _ascending_keys(values: Floats, ranking: Ranking) -> Steps[Floats]:
    keys = np.zeros(values.shape[1])
    if figure := FIGURES.get(ranking.field):
        for start in range(0, len(keys), SUMMARIES_PER_STEP):
            rows = slice(start, start + SUMMARIES_PER_STEP)
            figures = figure.of(values[:, rows])
            keys[rows] = np.where(
                np.isnan(figures), np.inf, -figures if ranking.descending else figures
            )
            yield
    return keys


def _in_order(rows: list[InstrumentStatistics], ranking: Ranking) -> list[InstrumentStatistics]:
    """The rows were added up in another order than the keys, and may differ in the last digit."""
    if ranking.field not in FIGURES:
        return rows
    sign = -1 if ranking.descending else 1

    def key(row: InstrumentStatistics) -> tuple[Any, str]:
        figure = getattr(row, ranking.field)
        return (np.inf if figure is None else sign * figure), row.instrument

    return sorted(rows, key=key)
