"""A recording's rolling table: many sliding windows at once, with no subtraction.

Each instrument's time is cut into segments one window long. A row's window then covers the start
of its own segment and the end of the one before:

    segments    |  a  b  c  d  |  e  f  g  h  |
    g's window        [  c  d     e  f  g ]
                       suffix      prefix

One scan forwards and one backwards through each segment give every prefix and suffix, so a row
costs the same for any window, and only rows inside a window ever touch its result.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import polars as pl
from numpy.typing import NDArray

from tickstats._errors import TickstatsError
from tickstats._files.numbers import without_noise
from tickstats._files.recording import Recording
from tickstats._rolling import Closed
from tickstats._ticks import Floats, Ints, Mask

COLUMNS = ("Instrument", "Time", "Value", "N_O", "Roll_Sum", "Min_Value", "Max_Value")
MAX_WINDOW_MS = 36_500 * 86_400_000


def rolled(
    recording: Recording, window_ms: int, closed: Closed, sort: bool
) -> Iterator[pl.DataFrame]:
    roller = _Roller(recording, window_ms * 10**6, closed)
    waiting: list[pl.DataFrame] = []
    failure = None
    try:
        for events in recording.trades(sort, is_live=True):
            if events is not None:
                waiting.append(events)
            # Held rows are scanned again with each batch. Waiting for as many new ones keeps the
            # cost of a row constant, but a quiet pipe is answered at once.
            if waiting and (events is None or sum(map(len, waiting)) >= roller.held_rows):
                events, waiting = pl.concat(waiting), []
                yield from roller.roll(events)
    except TickstatsError as error:
        failure = error
    if waiting:
        yield from roller.roll(pl.concat(waiting))
    if failure:
        raise failure


class _Roller:
    def __init__(self, recording: Recording, window_ns: int, closed: Closed) -> None:
        self._recording, self._window_ns, self._closed = recording, window_ns, closed
        # Each instrument's latest window.
        self._held = Series(np.empty(0, np.uint32), np.empty(0, np.int64), np.empty(0))

    @property
    def held_rows(self) -> int:
        return len(self._held.codes)

    def roll(self, events: pl.DataFrame) -> Iterator[pl.DataFrame]:
        """Yields the rows up to the first whose time goes backwards, and then raises."""
        new = (events["instrument"].to_physical(), events["time_ns"], events["value"])
        joined = [np.concatenate([a, b.to_numpy()]) for a, b in zip(self._held, new, strict=True)]
        # NumPy sorts 16 bits by radix, several times faster.
        order = np.argsort(joined[0].astype(np.min_scalar_type(joined[0].max())), kind="stable")
        rows = Series(*(column[order] for column in joined))
        continues = rows.codes[1:] == rows.codes[:-1]
        goes_back = continues & (rows.times_ns[1:] < rows.times_ns[:-1])
        if goes_back.any():
            first = int(order[1:][goes_back].min()) - self.held_rows
            if first:
                yield from self.roll(events.head(first))
            raise self._backwards(events[first])

        starts = window_starts(rows, self._window_ns, self._closed == "both")
        indexes = np.arange(len(order))
        results = (indexes - starts + 1, *window_statistics(rows, starts, self._window_ns))
        places = np.empty_like(order)
        places[order] = indexes
        of_new = places[self.held_rows :]
        lasts = np.flatnonzero(np.append(~continues, True))
        is_held = indexes >= np.repeat(starts[lasts], np.diff(lasts, prepend=-1))
        self._held = Series(rows.codes[is_held], rows.times_ns[is_held], rows.values[is_held])
        given = (events["instrument"], events["time"], events["value"])
        computed = (result[of_new] for result in results)
        yield pl.DataFrame(dict(zip(COLUMNS, (*given, *computed), strict=True)))

    def _backwards(self, event: pl.DataFrame) -> TickstatsError:
        recording, row = self._recording, event.row(0, named=True)
        whose = f" for {row['instrument']!r}" if recording.has_instruments else ""
        return TickstatsError(
            f"{recording.name}: {recording.place(row['line'])}: time goes backwards{whose},"
            f" to {row['time']}. --sort puts the rows in order first"
        )


class Series(NamedTuple):
    """Rows in order of instrument, then of time."""

    codes: NDArray[np.uint32]
    times_ns: Ints
    values: Floats


def window_starts(rows: Series, window_ns: int, includes_edge: bool) -> Ints:
    """The index of the first row in each row's window."""
    reach_ns = window_ns if includes_edge else window_ns - 1
    edges_ns = np.maximum(rows.times_ns, np.iinfo(np.int64).min + reach_ns) - reach_ns
    edges = pl.DataFrame({"code": rows.codes, "time": edges_ns})
    indexed = pl.DataFrame({"code": rows.codes, "time": rows.times_ns}).with_row_index()
    found = edges.join_asof(
        indexed, on="time", by="code", strategy="forward", check_sortedness=False
    )
    return found["index"].to_numpy().astype(np.int64)


def window_statistics(rows: Series, starts: Ints, window_ns: int) -> tuple[Floats, Floats, Floats]:
    """The sum, min and max of the rows from each start to the row itself."""
    segments = rows.times_ns // window_ns
    opens = np.ones(len(segments), np.bool_)
    opens[1:] = (segments[1:] != segments[:-1]) | (rows.codes[1:] != rows.codes[:-1])
    firsts = np.flatnonzero(opens)
    lengths = np.diff(firsts, append=len(opens))
    has_suffix: Mask = starts < np.repeat(firsts, lengths)
    prefix = _scan(rows.values, firsts, lengths, 1)
    suffix = _scan(rows.values, firsts + lengths - 1, lengths, -1).take(starts, axis=1)
    suffix[:, ~has_suffix] = _EMPTY
    sums = prefix[_SUM] + suffix[_SUM]
    sums += _lost(prefix[_SUM], suffix[_SUM], sums) + prefix[_LOST] + suffix[_LOST]
    sums = without_noise(sums, prefix[_MAGNITUDE] + suffix[_MAGNITUDE])
    lowest = np.minimum(prefix[_MIN], suffix[_MIN])
    highest = np.maximum(prefix[_MAX], suffix[_MAX])
    return np.where(starts == np.arange(len(starts)), rows.values, sums), lowest, highest


_SUM, _LOST, _MAGNITUDE, _MIN, _MAX = range(5)
_EMPTY = np.array([[0], [0], [0], [np.inf], [-np.inf]])


def _scan(values: Floats, origins: Ints, lengths: Ints, step: int) -> Floats:
    """For each row, the statistics from its segment's origin up to it, going by `step`."""
    scanned = np.empty((len(_EMPTY), len(values) + 1))
    # Segments of like length are scanned together, as the rows of a matrix.
    classes = np.frexp(lengths)[1]
    for size_class in np.unique(classes):
        chosen = classes == size_class
        steps = np.arange(lengths[chosen].max())
        indexes = origins[chosen, None] + step * steps
        indexes[steps >= lengths[chosen, None]] = len(values)  # padding goes to a spare column
        matrix = values.take(indexes, mode="clip")
        sums = matrix.cumsum(axis=1)
        lost = np.zeros_like(matrix)
        lost[:, 1:] = _lost(sums[:, :-1], matrix[:, 1:], sums[:, 1:])
        scanned[_SUM][indexes] = sums
        scanned[_LOST][indexes] = lost.cumsum(axis=1)
        scanned[_MAGNITUDE][indexes] = np.abs(matrix).cumsum(axis=1)
        scanned[_MIN][indexes] = np.minimum.accumulate(matrix, axis=1)
        scanned[_MAX][indexes] = np.maximum.accumulate(matrix, axis=1)
    return scanned[:, :-1]


def _lost(one: Floats, other: Floats, sums: Floats) -> Floats:
    """Exactly what rounding dropped from `one + other` (Knuth's two-sum)."""
    from_other = sums - one
    return (one - (sums - from_other)) + (other - from_other)
