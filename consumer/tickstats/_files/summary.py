"""One row for each id of a recording."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl

from tickstats._aggregate_store import Codes, EventStore, is_valid
from tickstats._files.numbers import without_noise
from tickstats._files.recording import Recording
from tickstats._ticks import Ints

MIN_ENDS_TO_NARROW = 1 << 18

_SCHEMA = {
    "id": pl.String,
    "count": pl.Int64,
    "min_timestamp": pl.String,
    "max_timestamp": pl.String,
    "average": pl.Float64,
    "duplicates": pl.Int64,
    "invalid": pl.Int64,
}


def summarize(
    recording: Recording, keep_duplicates: bool, allow_negative: bool
) -> tuple[pl.DataFrame, int]:
    """The table, sorted by id, and the number of invalid events, absent ids' included."""
    store = EventStore(keep_duplicates)
    valid_counts = invalid_counts = np.zeros(0, np.int64)  # by code
    ends: list[pl.DataFrame] = []  # rows that may turn out to have an id's first or last time
    counts = partial(is_valid, allow_negative=allow_negative)
    for events in recording.trades(is_valid=counts):
        if events is None:
            continue
        is_kept = counts(events["value"].to_numpy())
        invalid_counts = _tally(invalid_counts, _codes(events)[~is_kept])
        events = events.select("instrument", "time", "time_ns", "value").filter(is_kept)
        if events.is_empty():
            continue
        valid_counts = _tally(valid_counts, _codes(events))
        store.add(_codes(events), events["time_ns"].to_numpy(), events["value"].to_numpy())
        ends += _ends_of(events)
        if sum(map(len, ends)) > max(MIN_ENDS_TO_NARROW, 4 * len(ends[0])):
            ends = [*_ends_of(pl.concat(ends))]
    if not ends:
        return pl.DataFrame(schema=_SCHEMA), int(invalid_counts.sum())
    earliest, latest = _ends_of(pl.concat(ends))
    totals = store.totals()
    columns = (
        earliest["instrument"].cast(pl.String),
        totals.counts,
        earliest["time"],
        latest["time"],
        without_noise(totals.averages, totals.magnitudes),
        valid_counts[totals.codes] - totals.counts,
        np.pad(invalid_counts, (0, len(valid_counts)))[totals.codes],
    )
    table = pl.DataFrame(dict(zip(_SCHEMA, columns, strict=True)), _SCHEMA)
    if recording.repeats:
        repeats = pl.col("id").replace_strict(recording.repeats, default=0, return_dtype=pl.Int64)
        table = table.with_columns(pl.col("duplicates") + repeats)
    return table.sort("id"), int(invalid_counts.sum())


def _codes(events: pl.DataFrame) -> Codes:
    return events["instrument"].to_physical().to_numpy()


def _tally(counts: Ints, codes: Codes) -> Ints:
    tallied = np.bincount(codes, minlength=len(counts))
    tallied[: len(counts)] += counts
    return tallied


def _ends_of(events: pl.DataFrame) -> Iterator[pl.DataFrame]:
    """Each id's earliest row, in the order of the codes, and then each one's latest."""
    codes, times_ns = _codes(events).astype(np.intp), events["time_ns"].to_numpy()
    for extreme in (np.minimum, np.maximum):
        ends_ns = np.zeros(codes.max() + 1, np.int64)
        ends_ns[codes] = times_ns
        extreme.at(ends_ns, codes, times_ns)
        rows = np.flatnonzero(times_ns == ends_ns[codes])
        rows = rows[np.unique(codes[rows], return_index=True)[1]]
        # A picked text would keep its whole batch in memory. Adding to it makes a copy.
        yield events[rows].with_columns(events["time"].gather(rows) + "")
