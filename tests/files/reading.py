"""The reader's events, for tests that care about what was read rather than what is computed."""

import polars as pl

from tickstats._decode.format import Format
from tickstats._decode.mapping import FIELD_NAMES, Mapping
from tickstats._files.options import Needs, ReadOptions
from tickstats._files.recording import Listener, Recording

SILENT = Listener(lambda text: None, lambda rows, fraction: None)


def options(flags=None, **others):
    flags = dict(flags or {})
    paths = {name: flags.pop(name) for name in FIELD_NAMES if name in flags}
    return ReadOptions(Format(flags=Mapping(**flags).with_fields(paths)), **others)


def read(path, *columns, flags=None, needs=Needs.FINITE_VALUES, **others):
    with Recording(path, options(flags, **others), needs, SILENT) as recording:
        events = pl.concat(recording.batches())
    return events.select(columns or ("instrument", "time_ns", "value")).rows()
