"""Answers from this process's own engine."""

import contextlib
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from tickstats._engine.gaps import Cause
from tickstats._engine.partial import Partial, Steps
from tickstats._engine.queries import Query, Ranking, Subject, Totals
from tickstats._engine.span import MINUTE_MS, Edges, Window
from tickstats._service.completeness import Judge
from tickstats._service.consumer import Consumer
from tickstats._service.log import Partition
from tickstats._service.outcomes import LatestRejects
from tickstats._service.progress import Completeness, PartitionReport
from tickstats._service.recalls import TooBusyError, UnavailableError
from tickstats._service.scheduler import Scheduler

T = TypeVar("T")

# How long a query waits for a minute to be read from Kafka. The reading goes on without it.
RECALL_WAIT_S = 5.0
MAX_WAITING_QUERIES = 256
# When a live window's edge is this near to the next minute, that is read too.
_READ_AHEAD_MS = 20_000


class Read(NamedTuple):
    query: Query
    found: Partial
    completeness: Completeness


class Status(NamedTuple):
    completeness: Completeness
    warnings: list[str]
    partitions: list[PartitionReport]
    history_from_ms: int


class Market(Protocol):
    """This process's partitions, or those of a whole group."""

    async def read(self, make_query: Callable[[], Query]) -> Read:
        """The query is made again if it has had to wait, so that a live one ends at the present."""
        ...

    async def status(self) -> Status: ...

    async def rejects(self) -> LatestRejects: ...

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        """Waits until the records at `offsets` are applied. False if a tick of then was shed."""
        ...


class LocalMarket:
    def __init__(self, consumer: Consumer, scheduler: Scheduler) -> None:
        self._consumer = consumer
        self._engine = consumer.engine
        self._recalls = consumer.rereads.recalls
        self._settings = consumer.settings
        self._scheduler = scheduler
        self._judge = Judge(consumer)
        self._waiting = 0

    def query(self, subject: Subject, window: Window) -> Query:
        """Raises BadQueryError."""
        edges = self._settings.span.edges(window, self._consumer.now().wall_ms)
        subject.check(edges)
        return Query(subject, edges)

    def begin_read(self, query: Query, *, is_alone: bool = True) -> Steps[Read]:
        """As things stand. While a minute that it needs is being read, the answer is incomplete."""
        completeness = self._judge.completeness(query, self._consumer.now())
        if query.edges.from_ms < self._engine.seconds_from_ms and not completeness.fault:
            completeness.fault = self._recall(query)
        return Read(query, (yield from self._engine.read(query, is_alone=is_alone)), completeness)

    async def read(self, make_query: Callable[[], Query]) -> Read:
        return await self.read_then(make_query, lambda read: read, is_alone=True)

    async def read_then(
        self, make_query: Callable[[], Query], then: Callable[[Read], T], *, is_alone: bool
    ) -> T:
        """`then` is called before the consumer takes another step."""

        def begin() -> Steps[T]:
            return then((yield from self.begin_read(make_query(), is_alone=is_alone)))

        query, scheduler = make_query(), self._scheduler
        if query.edges.from_ms < self._engine.seconds_from_ms:
            await self._await_recall(make_query)
        is_long = isinstance(query.subject, Ranking)
        return await (scheduler.long_read if is_long else scheduler.brief_read)(begin)

    async def status(self) -> Status:
        query, now, judge = self.query(Totals(), Window()), self._consumer.now(), self._judge
        return Status(
            judge.completeness(query, now),
            judge.warnings(now),
            judge.partitions(query.edges, now),
            judge.history_from_ms(query.edges, now),
        )

    def completeness(self) -> Completeness:
        return self._judge.completeness(self.query(Totals(), Window()), self._consumer.now())

    def partitions(self) -> list[PartitionReport]:
        return self._judge.partitions(self.query(Totals(), Window()).edges, self._consumer.now())

    async def rejects(self) -> LatestRejects:
        return self._consumer.outcomes.latest()

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        def is_applied() -> bool:
            for partition, offset in offsets.items():
                progress = self._consumer.partitions.get(partition)
                if progress is None or progress.position is None or progress.position <= offset:
                    return False
            return timestamp_ms is None or self._judge.is_settled(timestamp_ms, timestamp_ms)

        if not await self._scheduler.until(is_applied, timeout_s):
            return False
        if timestamp_ms is None:
            return True
        sources = set(map(self._settings.source_of, offsets))
        gaps = self._engine.gaps.within(timestamp_ms, timestamp_ms)
        return not any(gap.cause is not Cause.REMOVED and gap.source in sources for gap in gaps)

    async def _await_recall(self, make_query: Callable[[], Query]) -> None:
        def has_ended() -> bool:
            query = make_query()
            completeness = self._judge.completeness(query, self._consumer.now())
            if completeness.fault or self._consumer.log_problem:
                return True
            with contextlib.suppress(UnavailableError, TooBusyError):
                return self._recalls.want(self._engine.minutes_to_recall(query))
            return True

        if has_ended():
            return
        if self._waiting >= MAX_WAITING_QUERIES:
            raise TooBusyError(f"{MAX_WAITING_QUERIES} queries are already waiting for Kafka")
        self._waiting += 1
        stopwatch_s = self._consumer.clock.stopwatch_s
        deadline_s = stopwatch_s() + RECALL_WAIT_S
        try:
            while stopwatch_s() < deadline_s and not has_ended():
                version = self._recalls.version
                await self._scheduler.until(
                    lambda: self._recalls.version != version,  # noqa: B023
                    min(deadline_s - stopwatch_s(), 0.5),
                )
        finally:
            self._waiting -= 1

    def _recall(self, query: Query) -> str:
        """Asks for the minutes that the edges cut, and says why one of them is not here."""
        edges, minutes = query.edges, self._engine.minutes_to_recall(query)
        try:
            if not self._recalls.want(minutes):
                raise UnavailableError(min(minutes), "is still being read from Kafka")
        except (UnavailableError, TooBusyError) as error:
            cause = str(error) + _advice(edges, minutes)
            if isinstance(error, TooBusyError):
                raise TooBusyError(cause) from None
            return cause
        is_near_next = edges.from_ms % MINUTE_MS >= MINUTE_MS - _READ_AHEAD_MS
        if is_near_next and edges.is_live:
            later = msgspec.structs.replace(edges, from_ms=edges.from_ms + MINUTE_MS)
            with contextlib.suppress(UnavailableError, TooBusyError):
                self._recalls.want(self._engine.minutes_to_recall(Query(query.subject, later)))
        return ""


def _advice(edges: Edges, minutes: Mapping[int, object]) -> str:
    is_old_edge_only = all(start_ms + MINUTE_MS - 1 <= edges.to_ms for start_ms in minutes)
    if is_old_edge_only and edges.window_ms >= MINUTE_MS:
        return "; ?resolution=1m would not need it"
    return ""
