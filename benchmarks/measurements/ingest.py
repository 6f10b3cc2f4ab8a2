"""Ticks a second out of a backlog: the service on several feeds, and its rivals on the plain one.

All the programs that the chosen comparisons need take turns in the same rounds.
"""

import contextlib
import statistics
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from benchmarks import formats
from benchmarks.backlog import INSTRUMENTS, Backlog, Market
from benchmarks.bench import Bench
from benchmarks.formats import Format
from benchmarks.probe import check_service, drain
from benchmarks.report import Row, ratios
from benchmarks.rivals import runners
from tests.support.service import Service

CEILING, OURS, BUCKETS, EXACT = (
    "Keeps nothing",
    "tickstats: exact window",
    "One-second buckets",
    "Exact window",
)


@contextlib.contextmanager
def _tickstats() -> Iterator[runners.Drain]:
    def run(backlog: Backlog) -> float:
        outcome = backlog.market.format.outcome
        with Service(*backlog.serve_flags()) as service:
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
BINANCE = Contender("tickstats, `binance` preset", format=formats.BINANCE, market_share=0.4)
COINBASE = Contender("tickstats, `coinbase` preset", format=formats.COINBASE, market_share=0.4)
FLOOD = Contender("tickstats, bad messages only", format=formats.BAD, market_share=0.4)

_streams, _flink = partial(runners.jvm, "StreamsRival"), partial(runners.jvm, "FlinkRival")
STREAMS = Contender("Kafka Streams, buckets", partial(_streams, "buckets"), BUCKETS, warm_up=True)
FLINK = Contender("Flink, buckets", partial(_flink, "buckets"), BUCKETS, warm_up=True)
PATHWAY = Contender("Pathway, buckets", runners.pathway, BUCKETS)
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
    "ingest": [Comparison("One tick per message ÷ the bare loop", PLAIN, (BARE,), 0.5)],
    "arrays": [Comparison("100 ticks per message ÷ the bare loop", ARRAYS, (BARE,), 1)],
    "instruments": [Comparison("100,000 instruments ÷ 1,000", WIDE, (PLAIN,), 0.6)],
    "presets": [
        Comparison("`binance` ÷ the default format", BINANCE, (PLAIN,), 0.5),
        Comparison("`coinbase` ÷ the default format", COINBASE, (PLAIN,), 0.5),
    ],
    "flood": [Comparison("Bad messages ÷ good ones", FLOOD, (PLAIN,), 0.25)],
    "streams": [Comparison("tickstats ÷ Kafka Streams' buckets", PLAIN, (STREAMS,), 1)],
    "flink": [Comparison("tickstats ÷ Flink's buckets", PLAIN, (FLINK,))],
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


def _rates(contenders: list[Contender], bench: Bench) -> dict[str, list[float]]:
    """The rates of those that finished every round."""

    def run(contender: Contender, drain: runners.Drain) -> float:
        if contender.name not in bench.failed:
            with bench.isolated(contender.name):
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
                    drain(backlog)
        rates = bench.alternate(runs)
    return {name: samples for name, samples in rates.items() if name not in bench.failed}
