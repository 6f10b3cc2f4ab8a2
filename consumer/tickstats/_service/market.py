"""Answers from this process's own engine."""

import contextlib
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple, Protocol, TypeVar

import msgspec

from tickstats._engine.gaps import Cause
from tickstats._engine.partial import Partial, Steps, finish
from tickstats._engine.queries import Query, Ranking, Subject, Totals
from tickstats._engine.span import MINUTE_MS, Edges, Window
from tickstats._service.completeness import Judge
from tickstats._service.consumer import Consumer
from tickstats._service.log import Partition
from tickstats._service.offsets import Prefix, digest
from tickstats._service.outcomes import LatestRejects
from tickstats._service.progress import Completeness, PartitionReport
from tickstats._service.recalls import TooBusyError, UnavailableError
from tickstats._service.scheduler import Scheduler

T = TypeVar("T")

# How long a query waits for a minute to be read from Kafka. The reading goes on without it.
RECALL_WAIT_S = 5.0
MAX_WAITING_QUERIES = 256
# How long a query with offsets waits for a moment at which no cancel is half applied.
SETTLE_WAIT_S = 1.5
# When a live window's edge is this near to the next minute, that is read too.
_READ_AHEAD_MS = 20_000
_UNSETTLED = "cancels, corrections or late ticks are being applied, so no offsets fit the answer"


class Read(NamedTuple):
    query: Query
    found: Partial
    completeness: Completeness
    prefix: Prefix | None = None  # if offsets were asked for, and nothing is missing

    @property
    def previous_from_ms(self) -> int:
        """The oldest timestamp that bears on the answer."""
        from_ms = self.query.edges.from_ms
        looks_back = self.query.subject.looks_back
        return min(self.found.previous_from_ms, from_ms) if looks_back else from_ms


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

    def query(self, subject: Subject, window: Window, with_offsets: bool = False) -> Query:
        """Raises BadQueryError."""
        edges = self._settings.span.edges(window, self._consumer.now().wall_ms)
        subject.check(edges)
        return Query(subject, edges, with_offsets)

    def begin_read(self, query: Query, *, is_alone: bool = True) -> Steps[Read]:
        """As things stand. While a minute that it needs is being read, the answer is incomplete."""
        oldest_ms = query.edges.previous_from_ms  # which the judge may move on
        completeness = self._judge.completeness(query, self._consumer.now())
        if query.edges.from_ms < self._engine.seconds_from_ms and not completeness.fault:
            self._recall(completeness, query)
        read = Read(query, (yield from self._engine.read(query, is_alone=is_alone)), completeness)
        if not completeness.fault:
            self._judge.check_previous(completeness, query, read.found, oldest_ms)
        if query.with_offsets and not completeness.fault:
            if self._is_settled(read):
                ids = {name: digest(one.identity) for name, one in self._consumer.topics.items()}
                return read._replace(prefix=Prefix(self._consumer.offsets(), ids))
            completeness.fault = _UNSETTLED
        return read

    async def read(self, make_query: Callable[[], Query]) -> Read:
        query = make_query()
        if not query.with_offsets and self._engine.reads_at_once(query):
            return finish(self.begin_read(query))
        return await self.read_then(make_query, lambda read: read, is_alone=True)

    async def read_then(
        self, make_query: Callable[[], Query], then: Callable[[Read], T], *, is_alone: bool
    ) -> T:
        """`then` is called before the consumer takes another step."""

        def begin() -> "Steps[tuple[Read, T]]":  # Unquoted, it would be built at each call.
            read = yield from self.begin_read(make_query(), is_alone=is_alone)
            return read, then(read)

        query, scheduler = make_query(), self._scheduler
        if query.edges.from_ms < self._engine.seconds_from_ms:
            await self._await_recall(make_query)
        is_long = isinstance(query.subject, Ranking)
        take_turn = scheduler.long_read if is_long else scheduler.brief_read
        read, result = await take_turn(begin)
        stopwatch_s = self._consumer.clock.stopwatch_s
        deadline_s = stopwatch_s() + SETTLE_WAIT_S
        while read.completeness.fault == _UNSETTLED and stopwatch_s() < deadline_s:
            await scheduler.until(partial(self._is_settled, read), deadline_s - stopwatch_s())
            read, result = await take_turn(begin)
        return result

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

    def _is_settled(self, read: Read) -> bool:
        return self._judge.is_settled(read.previous_from_ms, read.query.edges.to_ms)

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

    def _recall(self, verdict: Completeness, query: Query) -> None:
        """Asks for the minutes that the edges cut, and says why one of them is not here."""
        edges, minutes = query.edges, self._engine.minutes_to_recall(query)
        try:
            if not self._recalls.want(minutes):
                raise UnavailableError(min(minutes), "is still being read from Kafka")
        except (UnavailableError, TooBusyError) as error:
            cause = str(error) + _advice(edges, minutes)
            if isinstance(error, TooBusyError):
                raise TooBusyError(cause) from None
            verdict.fault, verdict.is_lost = cause, error.is_lost
            return
        is_near_next = edges.from_ms % MINUTE_MS >= MINUTE_MS - _READ_AHEAD_MS
        if is_near_next and edges.is_live:
            later = msgspec.structs.replace(edges, from_ms=edges.from_ms + MINUTE_MS)
            with contextlib.suppress(UnavailableError, TooBusyError):
                self._recalls.want(self._engine.minutes_to_recall(Query(query.subject, later)))


def _advice(edges: Edges, minutes: Mapping[int, object]) -> str:
    is_old_edge_only = all(start_ms + MINUTE_MS - 1 <= edges.to_ms for start_ms in minutes)
    if is_old_edge_only and edges.window_ms >= MINUTE_MS:
        return "; ?resolution=1m would not need it"
    return ""
