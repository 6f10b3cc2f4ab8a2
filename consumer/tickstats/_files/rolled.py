"""A recording's rolling table, a batch at a time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from tickstats._errors import TickstatsError
from tickstats._files.recording import Recording
from tickstats._files.windows import Series, window_starts, window_statistics
from tickstats._rolling import Closed

COLUMNS = ("Instrument", "Time", "Value", "N_O", "Roll_Sum", "Min_Value", "Max_Value")
MAX_WINDOW_MS = 36_500 * 86_400_000


def rolled(
    recording: Recording, window_ms: int, closed: Closed, sort: bool
) -> Iterator[pl.DataFrame]:
    roller = _Roller(recording, window_ms * 10**6, closed)
    waiting: list[pl.DataFrame] = []
    failure = None
    try:
        for events in recording.batches(sort):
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
