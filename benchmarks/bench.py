"""What every measurement is given: a broker, the size of the run, and backlogs to share."""

import contextlib
import sys
import traceback
from collections.abc import Callable, Iterator, Mapping

from benchmarks.backlog import PARTITIONS, Backlog, Market, Writer, make_ticks, now_ms
from benchmarks.probe import check_service, drain
from benchmarks.report import figure
from tests.support.kafka import Kafka
from tests.support.service import Service

FULL_TICKS = 5_000_000
# With its margin, an older backlog would not fit the longest window, of 15 minutes.
MAX_BACKLOG_AGE_MS = 13 * 60_000


class Bench:
    def __init__(self, kafka: Kafka, scale: float, rounds: int) -> None:
        self.kafka = kafka
        self.rounds = rounds
        self.scale = scale
        self.ticks = self.scaled(FULL_TICKS)
        self.failed: list[str] = []
        self._backlogs: dict[Market, Backlog] = {}

    def scaled(self, full_size: float) -> int:
        return max(1, round(full_size * self.scale))

    @contextlib.contextmanager
    def isolated(self, name: str) -> Iterator[None]:
        """Report a failure and go on: one must not cost a long run everything else."""
        try:
            yield
        except Exception:
            traceback.print_exc()
            self.failed.append(name)

    def alternate(self, runs: Mapping[str, Callable[[], float]]) -> dict[str, list[float]]:
        """Each run's result in every round. They take turns, so drift touches all alike."""
        results: dict[str, list[float]] = {name: [] for name in runs}
        for number in range(1, self.rounds + 1):
            for name, run in runs.items():
                results[name].append(run())
                print(f"  round {number}: {name}: {figure(results[name][-1])}", file=sys.stderr)
        return results

    def repeat(self, name: str, run: Callable[[], float]) -> list[float]:
        return self.alternate({name: run})[name]

    def empty_topic(self) -> str:
        return self.kafka.create_topic(PARTITIONS)

    def new_backlog(self, market: Market) -> Backlog:
        """A backlog that ends now."""
        topic, table = self.empty_topic(), make_ticks(market, now_ms())
        Writer(self.kafka.address, topic).write(table, market.format)
        return Backlog(market, self.kafka.address, topic, table)

    def backlog(self, market: Market) -> Backlog:
        """A backlog that other measurements may have read, and which still fits a window."""
        if market not in self._backlogs or self._backlogs[market].age_ms() > MAX_BACKLOG_AGE_MS:
            self._backlogs[market] = self.new_backlog(market)
        return self._backlogs[market]

    def serve(self, topic: str, *flags: str, **options: object) -> Service:
        return Service("--brokers", self.kafka.address, "--topic", topic, *flags, **options)


@contextlib.contextmanager
def loaded_service(backlog: Backlog) -> Iterator[Service]:
    """A ready service that has counted the whole backlog."""
    with Service(*backlog.serve_flags()) as service:
        drain(service, backlog.ticks)
        check_service(service, backlog)
        yield service
