"""What a query asks, and the rows that answer it, by the engine's summaries and figures.

Time is cut into panes wherever a window or a bar has an edge. Each pane's ticks are merged once,
into a cell for each instrument. A bar is one cell, and a window is a run of panes:

    panes   |  |    |  |    |  |    |
    step 1     [------------]
    step 2             [------------]
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from tickstats._engine import summaries
from tickstats._engine.figures import BAR_FIGURES, FIGURES, Figure
from tickstats._engine.gaps import FOREVER_MS
from tickstats._engine.span import Session
from tickstats._query.tape import Tape
from tickstats._ticks import Floats, Ints

# Making a frame and printing it costs as much for one row as for thousands.
_ROWS_AT_ONCE = 8_192
_NO_INTS = np.empty(0, np.int64)


class Cover(NamedTuple):
    from_ms: int
    to_ms: int
    previous_ms: int  # how far back to look for the last tick before them
    origin_ms: int = 0  # of bars
    closed_ms: int = FOREVER_MS  # Bars that end by then are closed.


@dataclass(frozen=True)
class Question:
    kind: Literal["figures", "every", "bars", "ticks"] = "figures"
    step_ms: int = 0  # between steps, or a bar's length
    instruments: tuple[str, ...] = ()  # none: all that have ticks
    window: int | Session | None = None  # None: all time
    as_of_ms: int | None = None
    from_ms: int | None = None  # the first step, or else the old edge in place of a window's
    history_ms: int | None = None

    @property
    def looks_back(self) -> bool:
        return self.kind in ("figures", "every")

    def cover(self, as_of_ms: int) -> Cover:
        from_ms, origin_ms, first_ms = -FOREVER_MS, 0, as_of_ms
        if self.kind == "every":
            if self.from_ms is not None and isinstance(self.window, int):
                from_ms, first_ms = self.from_ms - self.window, self.from_ms
        elif self.from_ms is not None:
            from_ms = self.from_ms
        elif isinstance(self.window, Session):
            from_ms = origin_ms = self.window.start_ms(as_of_ms)
        elif self.window is not None:
            from_ms = as_of_ms - self.window
        kept_ms = -FOREVER_MS if self.history_ms is None else first_ms - self.history_ms
        previous_ms = min(kept_ms, from_ms) if self.looks_back else from_ms
        return Cover(from_ms, as_of_ms, previous_ms, origin_ms)


class _Cells(NamedTuple):
    """Summaries in order of their label, and then of instrument."""

    labels: Ints  # a pane's number, or a row's time
    instruments: Ints
    values: Floats

    def part(self, start: int | None, stop: int | None) -> "_Cells":
        rows = slice(start, stop)
        return _Cells(self.labels[rows], self.instruments[rows], self.values[:, rows])

    @staticmethod
    def join(parts: Iterable["_Cells"]) -> "_Cells":
        return _Cells(*(np.concatenate(each, -1) for each in zip(*parts, strict=True)))


_NO_CELLS = _Cells(_NO_INTS, _NO_INTS, summaries.empty(0))


class Rows:
    def __init__(self, tape: Tape, question: Question, cover: Cover) -> None:
        self._tape, self._question, self._cover = tape, question, cover
        names = list(dict.fromkeys(question.instruments)) or sorted(set(tape.names))
        numbers = {name: number for number, name in enumerate(names)}
        self._names = pl.Series(names, dtype=pl.String)
        self._number_of = np.array([numbers.get(name, -1) for name in tape.names], np.int64)

    @property
    def columns(self) -> list[str]:
        return {
            "figures": ["instrument", *FIGURES],
            "every": ["as_of", "instrument", *FIGURES],
            "bars": ["instrument", "timestamp", *BAR_FIGURES, "closed"],
            "ticks": ["instrument", "timestamp", "price", "size", "side", *self._tape.places],
        }[self._question.kind]

    def frames(self) -> Iterator[pl.DataFrame]:
        match self._question.kind:
            case "ticks":
                return self._tick_frames()
            case "bars":
                return self._bar_frames()
            case _:
                return (self._frame(rows, "as_of", FIGURES) for rows in _in_bulk(self._windows()))

    def _tick_frames(self) -> Iterator[pl.DataFrame]:
        for ticks in self._tape.play(self._cover.from_ms, self._cover.to_ms):
            sizes, sides = (
                pl.Series(np.zeros(len(ticks), kind) if column is None else column)
                for column, kind in [(ticks.sizes, np.float64), (ticks.sides, np.int8)]
            )
            columns = {
                "instrument": self._names.gather(self._number_of.take(ticks.series)),
                "timestamp": ticks.timestamps_ms,
                "price": ticks.prices,
                "size": sizes.set(sizes == 0, None),
                "side": pl.Series(["sell", None, "buy"]).gather(sides + 1),
            }
            yield pl.DataFrame(columns | {n: of(ticks) for n, of in self._tape.places.items()})

    def _bar_frames(self) -> Iterator[pl.DataFrame]:
        length_ms, origin_ms = self._question.step_ms, self._cover.origin_ms
        for cells in _in_bulk(self._panes(lambda time_ms: (time_ms - origin_ms) // length_ms)):
            starts_ms = origin_ms + cells.labels * length_ms
            frame = self._frame(cells._replace(labels=starts_ms), "timestamp", BAR_FIGURES)
            yield frame.with_columns(closed=starts_ms + length_ms <= self._cover.closed_ms)

    def _frame(self, rows: _Cells, label: str, figures: Mapping[str, Figure]) -> pl.DataFrame:
        columns = {label: rows.labels, "instrument": self._names.gather(rows.instruments)}
        for name, figure in figures.items():
            column = pl.Series(figure.of(rows.values), nan_to_null=True)
            columns[name] = column.cast(pl.Int64) if figure.whole else column
        return pl.DataFrame(columns)

    def _panes(self, pane_of: Callable[[Any], Any]) -> Iterator[_Cells]:
        """Some whole panes at a time. `pane_of` must never fall as time goes on."""
        unfinished, count = _NO_CELLS, len(self._names)
        for ticks in self._tape.play(self._cover.previous_ms, self._cover.to_ms):
            labels = np.concatenate([unfinished.labels, pane_of(ticks.timestamps_ms)])
            owners = np.concatenate([unfinished.instruments, self._number_of.take(ticks.series)])
            panes = np.diff(labels, prepend=labels[0]).astype(bool).cumsum()
            keys, targets = np.unique(panes * count + owners, return_inverse=True)
            cells = _Cells(np.empty(len(keys), np.int64), keys % count, summaries.empty(len(keys)))
            cells.labels[targets] = labels
            old, new = np.split(targets, [len(unfinished.labels)])
            cells.values[:, old] = unfinished.values
            summaries.merge(cells.values, new, summaries.of_ticks(ticks))
            cut = int(cells.labels.searchsorted(labels[-1]))
            if cut:
                yield cells.part(None, cut)
            unfinished = cells.part(cut, None)
        if len(unfinished.labels):
            yield unfinished

    def _windows(self) -> Iterator[_Cells]:
        """Each step's rows."""
        question, cover = self._question, self._cover
        if question.kind == "figures":
            window = _Window(len(self._names), bool(question.instruments))
            for cells in self._panes(lambda time_ms: (time_ms >= cover.from_ms).astype(np.int64)):
                window.take(cells)
            yield window.rows(cover.to_ms, 1, 1)
            return

        step_ms = question.step_ms
        length_ms = question.window if isinstance(question.window, int) else None

        def step_of(time_ms: Any) -> Any:
            return -(-time_ms // step_ms)

        def pane_of(time_ms: Any) -> Any:
            """The sum of the first and the last step whose windows hold that time."""
            return step_of(time_ms) + (0 if length_ms is None else (time_ms + length_ms) // step_ms)

        window = _Window(len(self._names), bool(question.instruments))
        step = None if question.from_ms is None else step_of(question.from_ms)
        last = cover.to_ms // step_ms
        for cells in chain(self._panes(pane_of), [_NO_CELLS]):
            window.take(cells)
            if len(cells.labels):
                newest_ms = int(cells.values[summaries.LAST_MS].max())
                until = min(last, step_of(newest_ms) - 1)
                step = step_of(window.oldest_ms) if step is None else step
            elif question.as_of_ms is not None:
                until = last
            elif window.newest_ms > -FOREVER_MS:
                until = min(last, step_of(window.newest_ms))
            else:
                return
            while step is not None and step <= until:
                at_ms = step * step_ms
                first = None if length_ms is None else pane_of(at_ms - length_ms)
                yield (rows := window.rows(at_ms, first, pane_of(at_ms)))
                step += 1
                if not len(rows.labels):  # Nothing would be printed before the next tick.
                    step = max(step, step_of(window.oldest_ms) if window.has_panes else until + 1)


class _Window:
    """The panes that later steps need, and one summary of each instrument's earlier ones."""

    def __init__(self, instruments: int, with_quiet: bool) -> None:
        self.newest_ms = -FOREVER_MS
        self._with_quiet = with_quiet
        self._panes = _NO_CELLS
        self._earlier = summaries.empty(instruments)

    @property
    def has_panes(self) -> bool:
        return bool(len(self._panes.labels))

    @property
    def oldest_ms(self) -> int:
        return int(self._panes.values[summaries.FIRST_MS].min())

    def take(self, cells: _Cells) -> None:
        self._panes = _Cells.join([self._panes, cells])
        self.newest_ms = int(cells.values[summaries.LAST_MS].max(initial=self.newest_ms))

    def rows(self, at_ms: int, first: int | None, last: int) -> _Cells:
        """Of the panes from `first` to `last`. Neither may be lower than in the call before."""
        stop = int(self._panes.labels.searchsorted(last, "right"))
        start = stop if first is None else int(self._panes.labels.searchsorted(first))
        passed, inside = self._panes.part(None, start), self._panes.part(start, stop)
        self._panes = self._panes.part(start, None)
        summaries.merge_filled(self._earlier, passed.instruments, passed.values)
        values = summaries.empty(self._earlier.shape[1], summaries.ANSWER_HEIGHT)
        if first is None:
            values[: summaries.FULL_HEIGHT] = self._earlier
        else:
            summaries.merge_filled(values, inside.instruments, inside.values)
            values[summaries.PREVIOUS_MS :] = self._earlier[[summaries.LAST_MS, summaries.LAST]]
        (shown,) = (values[summaries.COUNT] + self._with_quiet).nonzero()
        return _Cells(np.full(len(shown), at_ms), shown, values[:, shown])


def _in_bulk(parts: Iterable[_Cells]) -> Iterator[_Cells]:
    held, count = [], 0
    for cells in parts:
        held.append(cells)
        if (count := count + len(cells.labels)) >= _ROWS_AT_ONCE:
            yield _Cells.join(held)
            held, count = [], 0
    if count:
        yield _Cells.join(held)
