"""A log and a clock that stand still, for the consumer to read as they were at one instant."""

import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager

from tickstats._clock import Clock
from tickstats._decode.protocol import Record
from tickstats._kafka.lookup import find_topics
from tickstats._service.log import (
    Bounds,
    End,
    Fetched,
    Log,
    LogError,
    Lookup,
    Partition,
    Prepare,
    Reader,
    Survey,
)
from tickstats._service.offsets import Offsets, digest

PATIENCE_S = 20.0  # with no record and no answer from Kafka


class StoppedClock(Clock):
    def __init__(self, instant_ms: int) -> None:
        self._instant_ms = instant_ms
        self.step_began_s = 0.0

    def stopwatch_s(self) -> float:
        """No request waits for a step, so each seems to take no time, and batches grow."""
        return self.step_began_s

    def wall_ms(self) -> int:
        return self._instant_ms


class StoppedLog:
    """A log that ends at logged offsets, or else where it ended when it was first seen."""

    def __init__(
        self, log: Log, topics: Collection[str], logged: Offsets | None, clock: StoppedClock
    ) -> None:
        self.clock = clock
        self.records, self.heard_s, self.problem = 0, time.monotonic(), ""
        self._log = log
        self._readers = ExitStack()
        found = find_topics(log, PATIENCE_S / 2)
        self._layouts = {topic: found[topic] for topic in topics}
        layouts = self._layouts.items()
        everything = [Partition(t, n) for t, one in layouts for n in range(one.partition_count)]
        bounds = self._bounds(everything, 0)
        self.ends = {partition: one.end for partition, one in bounds.items()}
        if logged:
            self.ends, identities = logged.prefix
            for topic, layout in layouts:
                if digest(layout.identity) != identities[topic]:
                    raise LogError(
                        f"topic {topic!r} is not the one that these offsets are of: it was created"
                        " anew, or this is another cluster"
                    )
                count = sum(partition.topic == topic for partition in self.ends)
                self._layouts[topic] = layout._replace(partition_count=count)
            for partition, end in self.ends.items():
                if partition not in bounds or end > bounds[partition].end:
                    raise LogError(f"{partition} does not reach offset {end:,}")
                if end < bounds[partition].first:
                    raise LogError(f"Kafka no longer has the records of {partition} before {end:,}")

    def close(self) -> None:
        """Its readers so far."""
        self._readers.close()
        self.heard_s = time.monotonic()

    def records_before(self, time_ms: int) -> int:
        bounds = self._bounds(self.ends, max(time_ms, 0)).values()
        return sum(one.at_time - one.first for one in bounds)

    def survey(self) -> Survey:
        now = self.clock.now()
        survey = Survey(now, self._layouts, ends={p: End(at, now) for p, at in self.ends.items()})
        if news := self._log.survey():
            self.problem = news.problem
            renewed = [n for n, one in news.topics.items() if one[0] != self._layouts[n].identity]
            if news.truncated or news.missing or renewed:
                raise LogError("the topic was deleted or truncated while it was being read")
        return survey

    @contextmanager
    def lookup(self) -> Iterator[Lookup]:
        with self._log.lookup() as lookup:
            yield _Lookup(lookup, self.ends)

    def reader(self, background: bool = False, prepare: Prepare | None = None) -> Reader:
        reader = self._readers.enter_context(closing(self._log.reader(background, prepare)))
        return _Reader(reader, self.ends, self._hear)

    def _hear(self, records: int) -> None:
        self.records, self.heard_s = self.records + records, time.monotonic()

    def _bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        with self._log.lookup() as lookup:
            bounds = lookup.bounds(partitions, time_ms)
        if unknown := set(partitions) - bounds.keys():
            raise LogError(f"Kafka does not say where {min(unknown)} ends")
        return bounds


class _Lookup:
    def __init__(self, lookup: Lookup, ends: Mapping[Partition, int]) -> None:
        self._lookup, self._ends = lookup, ends

    def bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        return {
            partition: Bounds(*(min(offset, self._ends[partition]) for offset in found))
            for partition, found in self._lookup.bounds(partitions, time_ms).items()
        }

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        return self._lookup.read(ranges)


class _Reader:
    def __init__(
        self, reader: Reader, ends: Mapping[Partition, int], hear: Callable[[int], None]
    ) -> None:
        self._reader, self._ends, self._hear = reader, ends, hear
        self._ended: set[Partition] = set()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._ended -= offsets.keys()
        self._reader.assign(offsets)

    def unassign(self, partitions: Collection[Partition]) -> None:
        self._ended.difference_update(partitions)
        self._reader.unassign(partitions)

    def take(self, limit: int) -> Fetched:
        return self._cut(self._reader.take(limit))

    def wait(self, limit: int, timeout_s: float) -> Fetched:
        return self._cut(self._reader.wait(limit, timeout_s))

    def positions(self, of: Collection[Partition] | None = None) -> dict[Partition, int]:
        positions = self._reader.positions(of) | {p: self._ends[p] for p in self._ended}
        return {partition: min(at, self._ends[partition]) for partition, at in positions.items()}

    def close(self) -> None:
        self._reader.close()

    def _cut(self, fetched: Fetched) -> Fetched:
        runs = []
        for run in fetched.runs:
            self._hear(len(run))
            partition = Partition(run[0].topic(), run[0].partition())
            if run[-1].offset() >= (end := self._ends[partition]):
                run = run[: bisect_left(run, end, key=lambda record: record.offset())]
                self._ended.add(partition)
                self._reader.unassign([partition])
            if run:
                runs.append(run)
        return fetched._replace(runs=runs)
