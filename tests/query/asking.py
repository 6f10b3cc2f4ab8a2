"""`tickstats query` in this process, and how its rows are compared."""

import json
from contextlib import closing

import pytest
from click.testing import CliRunner

from tests.support.memory_log import MemoryClient, MemoryReader
from tickstats._files.recording import Listener
from tickstats._interface import Offsets, Settings
from tickstats._query.rows import Question, Rows
from tickstats._query.tape import Tape
from tickstats._query.topic import read_topics
from tickstats_cli.query import query


def command(*flags):
    flags = [*map(str, flags), "--output", "json"]
    return CliRunner().invoke(query, flags, catch_exceptions=False)


def command_rows(*flags):
    result = command(*flags)
    assert result.exit_code == 0, result.stderr
    return json.loads(result.stdout)


def alike(rows):
    """Sums of doubles depend on their order in the last digits."""
    return [
        {k: pytest.approx(v, rel=1e-11, abs=1e-11) if type(v) is float else v for k, v in items}
        for items in map(dict.items, rows)
    ]


class CountingClient(MemoryClient):
    def __init__(self, log):
        super().__init__(log)
        self.readers.append(MemoryReader(log, False))  # Its surveys want one.
        self.lowest_offset = float("inf")

    def reader(self, background=False, prepare=None):
        reader = super().reader(background)
        assign = reader.assign

        def noting(offsets):
            self.lowest_offset = min(self.lowest_offset, *offsets.values(), float("inf"))
            assign(offsets)

        reader.assign = noting
        return reader


def log_rows(log, offsets=None, settings=None, client=None, notes=None, **asked):
    """The rows from a MemoryLog."""
    logged = offsets and Offsets.parse(offsets)
    if logged:
        asked = {"as_of_ms": logged.terms.as_of_ms, "window": logged.terms.window_ms} | asked
    question = Question(**asked)
    listener = Listener(([] if notes is None else notes).append, lambda rows, fraction: None)
    source = client or CountingClient(log), settings or Settings()
    with closing(Tape()) as tape:
        cover = read_topics(*source, question, logged, tape, listener, log.clock)
        rows = Rows(tape, question, cover)
        return [row for frame in rows.frames() for row in frame.select(rows.columns).to_dicts()]
