"""Ticks a second out of a backlog: the service on several feeds, and its rivals on the plain one.

All the programs that the chosen comparisons need take turns in the same rounds.
"""

import contextlib
import statistics
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks import formats
from benchmarks.backlog import INSTRUMENTS, Backlog, Market
from benchmarks.bench import Bench
from benchmarks.formats import Format
from benchmarks.probe import check_service, drain
from benchmarks.released import COMMIT, released_command
from benchmarks.report import Row, figure, ratios
from benchmarks.rivals import runners
from tests.support.service import Service

# A JVM is warm once a pass is no longer this much faster than the best before it.
_WARMING_FACTOR, _MIN_WARM_UPS, _MAX_WARM_UPS = 1.05, 3, 6

CEILING, OURS, BUCKETS, EXACT = (
    "Keeps nothing",
    "tickstats: exact window",
    "One-second buckets",
    "Exact window",
)


@contextlib.contextmanager
def _tickstats(compiled: str = "1", is_released: bool = False) -> Iterator[runners.Drain]:
    def run(backlog: Backlog) -> float:
        outcome = backlog.market.format.outcome
        how = {"program": released_command()} if is_released else {}
        with Service(
            *backlog.serve_flags(), env={"TICKSTATS_COMPILED": compiled}, **how
        ) as service:
            rate = drain(service, backlog.ticks, outcome)
            if outcome == "counted":
                check_service(service, backlog)
            return rate

    yield run


@dataclass(frozen=True)
class Contender:
    name: str
    start: Callable[[], contextlib.AbstractContextManager[runners.Drain]] = _tickstats
    series: str | None = None
    format: Format = formats.PLAIN
    instruments: int = INSTRUMENTS
    # Slow feeds get a smaller market, to keep the run short.
    market_share: float = 1
    # Slow rivals read only the topic's start. That flatters them, since their cost for a tick
    # grows as their window fills.
    read_share: float = 1
    warm_up: bool = False

    def backlog(self, bench: Bench) -> Backlog:
        market = Market(round(bench.ticks * self.market_share), self.instruments, self.format)
        return bench.backlog(market).head(self.read_share)


BARE = Contender("Bare `consume()` loop", runners.bare_loop, CEILING)
PLAIN = Contender("tickstats, one tick per message", series=OURS)
ARRAYS = Contender("tickstats, 100 ticks per message", series=OURS, format=formats.ARRAYS)
WIDE = Contender("tickstats, 100,000 instruments", instruments=100_000)
BINANCE = Contender("tickstats, `binance` preset", format=formats.BINANCE)
COINBASE = Contender("tickstats, `coinbase` preset", format=formats.COINBASE)
DEDUPED = Contender("tickstats, `--dedupe trade_id`", format=formats.DEDUPED)
PYTHON = Contender("tickstats, Python lane", partial(_tickstats, "0"), OURS)
RELEASED = Contender(f"tickstats as released ({COMMIT})", partial(_tickstats, "0", True))
FLOOD = Contender("tickstats, bad messages only", format=formats.BAD, market_share=0.4)

_streams, _flink = partial(runners.jvm, "StreamsRival"), partial(runners.jvm, "FlinkRival")
STREAMS = Contender("Kafka Streams, buckets", partial(_streams, "buckets"), BUCKETS, warm_up=True)
FLINK = Contender("Flink, buckets", partial(_flink, "buckets"), BUCKETS, warm_up=True)
PATHWAY = Contender("Pathway, buckets", runners.pathway, BUCKETS)
DEEPHAVEN = Contender("Deephaven", runners.deephaven, EXACT, warm_up=True)
CSP = Contender("csp", runners.csp, EXACT)
STREAMS_EXACT = Contender(
    "Kafka Streams `SlidingWindows`, first 0.5% of the topic",
    partial(_streams, "exact"),
    EXACT,
    read_share=0.005,
)
FLINK_EXACT = Contender(
    "Flink SQL `OVER RANGE`, first 5% of the topic",
    partial(_flink, "exact"),
    EXACT,
    read_share=0.05,
)


@dataclass(frozen=True)
class Comparison:
    """One contender's rate over that of the fastest of `others`."""

    measure: str
    contender: Contender
    others: tuple[Contender, ...]
    at_least: float | None = None


COMPARISONS = {
    "ingest": [Comparison("One tick per message ÷ the bare loop", PLAIN, (BARE,), 1)],
    "arrays": [Comparison("100 ticks per message ÷ the bare loop", ARRAYS, (BARE,), 3)],
    "instruments": [Comparison("100,000 instruments ÷ 1,000", WIDE, (PLAIN,), 0.6)],
    "presets": [
        Comparison("`binance` ÷ the default format", BINANCE, (PLAIN,), 0.7),
        Comparison("`coinbase` ÷ the default format", COINBASE, (PLAIN,), 0.7),
    ],
    "dedupe": [Comparison("`--dedupe trade_id` ÷ the default", DEDUPED, (PLAIN,), 0.6)],
    "python": [Comparison("The Python lane ÷ the release", PYTHON, (RELEASED,), 0.95)],
    # The Python decoder words every refusal, on either lane.
    "flood": [Comparison("Bad messages ÷ good ones on the Python lane", FLOOD, (PYTHON,), 0.25)],
    "streams": [Comparison("tickstats ÷ Kafka Streams' buckets", PLAIN, (STREAMS,), 1)],
    "flink": [Comparison("tickstats ÷ Flink's buckets", PLAIN, (FLINK,), 1)],
    "peers": [
        Comparison("tickstats ÷ the faster of Deephaven and csp", PLAIN, (DEEPHAVEN, CSP), 3)
    ],
    "pathway": [Comparison("tickstats ÷ Pathway's buckets", PLAIN, (PATHWAY,))],
    "exact": [
        Comparison(
            "tickstats ÷ the faster of those two exact windows",
            PLAIN,
            (FLINK_EXACT, STREAMS_EXACT),
            20,
        )
    ],
}


def race(names: list[str], bench: Bench) -> list[Row]:
    comparisons = [comparison for name in names for comparison in COMPARISONS[name]]
    contenders = {
        contender.name: contender
        for comparison in comparisons
        for contender in (*comparison.others, comparison.contender)
    }
    rates = _rates(list(contenders.values()), bench)
    rows = [Row(name, rates[name], "ticks/s", series=contenders[name].series) for name in rates]
    for comparison in comparisons:
        ours, *others = (rates.get(c.name) for c in (comparison.contender, *comparison.others))
        if ours and all(others):
            samples = ratios(ours, max(others, key=statistics.median))
            rows.append(Row(comparison.measure, samples, at_least=comparison.at_least))
    return rows


def _warm_up(one_pass: Callable[[], float]) -> None:
    rates = [one_pass() for _ in range(_MIN_WARM_UPS)]
    while len(rates) < _MAX_WARM_UPS and rates[-1] > _WARMING_FACTOR * max(rates[:-1]):
        rates.append(one_pass())
    print(f"  warming up: {', '.join(map(figure, rates))}", file=sys.stderr)


def _rates(contenders: list[Contender], bench: Bench) -> dict[str, list[float]]:
    """The rates of those that finished every round."""

    def run(contender: Contender, drain: runners.Drain) -> float:
        if contender.name not in bench.failed:
            with bench.isolated(contender.name):
                # Some machines page out whatever has lain idle for a minute, topic or program.
                drain(contender.backlog(bench))
                return drain(contender.backlog(bench))
        return 0

    runs = {}
    with contextlib.ExitStack() as running:
        for contender in contenders:
            with bench.isolated(contender.name):
                drain = running.enter_context(contender.start())
                runs[contender.name] = partial(run, contender, drain)
                backlog = contender.backlog(bench)
                if contender.warm_up:
                    _warm_up(partial(drain, backlog))
        rates = bench.alternate(runs)
    return {name: samples for name, samples in rates.items() if name not in bench.failed}
