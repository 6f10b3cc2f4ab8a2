"""This checkout's Python lane beside the last release, on the same backlog."""

import contextlib
import json
import subprocess
import sys
from functools import partial

from benchmarks.backlog import Backlog, Market, instrument_name
from benchmarks.bench import Bench
from benchmarks.formats import ARRAYS, PLAIN
from benchmarks.latency import in_turn_us
from benchmarks.probe import Connection, check_service, drain
from benchmarks.released import released_command, released_paths
from benchmarks.report import Row, ratios
from tests.support.service import Service
from tests.support.tools import ROOT

NAME = instrument_name(0)
PATHS = ["/statistics", f"/statistics/{NAME}", f"/instruments/{NAME}", f"/bars/{NAME}"]
PATHS += ["/instruments?sort=-change_pct&limit=20"]
_LIBRARY = """
import sys; sys.path[:0] = {paths!r}
from benchmarks.bench import Bench
from benchmarks.measurements.queries import library
rows = library(Bench(None, {scale}, 1))
print([row.median for row in rows[1::3]])
"""


def compare(bench: Bench) -> list[Row]:
    rows = []
    for what, format in [("one tick per message", PLAIN), ("arrays of 100", ARRAYS)]:
        backlog = bench.backlog(Market(bench.ticks, format=format))
        runs = {
            "released": partial(_ingest, backlog, True),
            "now": partial(_ingest, backlog, False),
        }
        rates = bench.alternate(runs)
        rows.append(
            Row(
                f"Ingest ÷ the release's, {what}",
                ratios(rates["now"], rates["released"]),
                at_least=1,
            )
        )
    with contextlib.ExitStack() as running:
        connections = []
        for is_released in (True, False):
            service = running.enter_context(_serve(backlog, is_released))
            drain(service, backlog.ticks)
            connections.append(running.enter_context(Connection(service.wait_ready())))
        for path in PATHS:
            repeats = 50 if "sort" in path else 1_000
            released, now = in_turn_us(bench, [partial(c.get, path) for c in connections], repeats)
            rows.append(
                Row(
                    f"Time of `{path.replace(NAME, '{name}')}` ÷ the release's",
                    ratios(now, released),
                    at_most=1,
                )
            )
    rounds = [
        [_library_us(bench, paths) for paths in (released_paths(), [])] for _ in range(bench.rounds)
    ]
    for at, what in enumerate(
        ["`statistics()`", "`statistics(name)`", "`add()`, then `statistics()`"]
    ):
        factors = [now[at] / released[at] for released, now in rounds]
        rows.append(Row(f"Time of the library's {what} ÷ the release's", factors, at_most=1))
    return rows


def _serve(backlog: Backlog, is_released: bool) -> Service:
    if is_released:
        return Service(*backlog.serve_flags(), program=released_command())
    return Service(*backlog.serve_flags(), env={"TICKSTATS_COMPILED": "0"})


def _ingest(backlog: Backlog, is_released: bool) -> float:
    with _serve(backlog, is_released) as service:
        rate = drain(service, backlog.ticks)
        check_service(service, backlog)
    return rate


def _library_us(bench: Bench, paths: list[str]) -> list[float]:
    """The slowest size of each of the library's queries, in a process that imports from `paths`."""
    program = _LIBRARY.format(paths=paths, scale=bench.scale / 5)
    output = subprocess.run(
        [sys.executable, "-c", program], cwd=ROOT, capture_output=True, check=True
    )
    return json.loads(output.stdout)
