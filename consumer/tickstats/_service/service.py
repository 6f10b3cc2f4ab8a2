"""The service as the API and the commands see it. They reach nothing behind it."""

import asyncio
import logging
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any, NamedTuple

from tickstats._clock import Clock
from tickstats._decode.posted import parse_posted
from tickstats._engine.partial import finish
from tickstats._engine.queries import Subject, Totals
from tickstats._engine.span import Edges, Window
from tickstats._service.consumer import Consumer
from tickstats._service.group import UNDER_WAY_MS, Group, GroupMarket
from tickstats._service.log import Log, Membership, Partition
from tickstats._service.market import LocalMarket, Market, Status
from tickstats._service.offsets import Offsets
from tickstats._service.outcomes import LatestRejects
from tickstats._service.progress import Completeness, PartitionReport
from tickstats._service.scheduler import Scheduler
from tickstats._service.settings import Settings
from tickstats._service.writes import Sink, Writes

_LEAVE_TIMEOUT_S = 2.0
_CHECK_EVERY_S = 0.5
# Reasons and warnings hold changing numbers, so their text cannot tell what is news.
_REPEAT_REASON_CHECKS, _REPEAT_WARNING_CHECKS = 10, 600
_MAX_REMEMBERED = 256

logger = logging.getLogger("tickstats")


class Answer(NamedTuple):
    value: Any  # as the subject's `answer` gives it
    edges: Edges
    completeness: Completeness
    is_closed: bool  # as a bar that ends with the window would be
    offsets: str | None


class Gauges(NamedTuple):
    """Of this process alone, also in a group."""

    instruments: int
    window_bytes: int
    history_bytes: int
    partitions: list[PartitionReport]
    outcomes: Mapping[Any, int]
    refusals: Mapping[Any, int]


class Service:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        clock: Clock,
        sink: Sink | str,
        group: tuple[Group, Membership] | None = None,
    ) -> None:
        """In place of a sink, text says why there are no writes."""
        if group:
            settings = replace(settings, linger_ms=settings.span.max_skew_ms + UNDER_WAY_MS)
        self.settings = settings
        self.why_no_writes = sink if isinstance(sink, str) else None
        self.has_replayed = False
        self._consumer = Consumer(settings, log, clock, ThreadPoolExecutor(1, "lookup"))
        self._scheduler = Scheduler(self._consumer)
        self._local = LocalMarket(self._consumer, self._scheduler)
        self._group = GroupMarket(self._consumer, self._local, group[0]) if group else None
        self._membership = group[1] if group else None
        self._market: Market = self._group or self._local
        if not isinstance(sink, str):
            self._writes = Writes(sink, self._consumer, self._market)
            self._consumer.on_survey = sink.follow
        # The same totals within one millisecond, with no step between, are the same answer.
        self._remembered: dict[tuple[str | None, Window], Answer] = {}
        self._remembered_at = (0, 0)

    @property
    def is_turning(self) -> bool:
        return self._scheduler.is_turning

    @property
    def is_in_group(self) -> bool:
        return self._group is not None

    async def run(self) -> None:
        """Ends only by being cancelled, or with an error that the process should not survive."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._scheduler.run())
            tasks.create_task(self._log_readiness())
            if self._group and self._membership:
                tasks.create_task(self._group.keep_membership(self._membership))

    async def leave(self) -> None:
        """Hands our partitions to the rest of the group."""
        if self._membership:
            await asyncio.to_thread(self._membership.leave, _LEAVE_TIMEOUT_S)

    def edges(self, subject: Subject, window: Window) -> Edges:
        """Those that `ask` would use now. Raises BadQueryError."""
        return self._local.query(subject, window).edges

    async def ask(self, subject: Subject, window: Window, with_offsets: bool = False) -> Answer:
        """Raises BadQueryError or TooBusyError."""
        if self._group or with_offsets or not isinstance(subject, Totals):
            return await self._answer(subject, window, with_offsets)
        moment = self._consumer.clock.wall_ms(), self._consumer.steps
        if moment != self._remembered_at or len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered, self._remembered_at = {}, moment
        remembered = self._remembered  # Another moment's, if the answer has had to wait.
        if (answer := remembered.get(key := (subject.instrument, window))) is None:
            answer = remembered[key] = await self._answer(subject, window)
        return answer

    async def status(self) -> Status:
        status = await self._market.status()
        if status.completeness.phase != "following":
            return status._replace(history_from_ms=self._consumer.now().wall_ms)
        self.has_replayed = True
        return status

    async def rejects(self) -> LatestRejects:
        return await self._market.rejects()

    def gauges(self) -> Gauges:
        engine, outcomes = self._consumer.engine, self._consumer.outcomes
        return Gauges(
            engine.series.instrument_count,
            engine.nbytes + self._consumer.rereads.recalls.nbytes,
            engine.history.nbytes,
            self._local.partitions(),
            dict(outcomes.counts),
            dict(outcomes.refusals),
        )

    def offsets(self) -> dict[Partition, int]:
        return self._consumer.offsets()

    async def add(self, body: bytes, default_instrument: str | None) -> bool:
        """Writes a tick or an amendment. True if it has been applied too."""
        format = self.settings.format_of(self.settings.topics[0])
        posted = parse_posted(body, default_instrument, format.dedupe, format.timezone)
        return await self._writes.add(posted)

    async def reset(self) -> None:
        await self._writes.reset()

    async def answer_peer(self, body: bytes, signature: str) -> tuple[bytes, str]:
        """Gives the reply and its signature, or raises UntrustedError."""
        assert self._group
        return await self._group.member.answer_signed(body, signature)

    async def _answer(self, subject: Subject, window: Window, with_offsets: bool = False) -> Answer:
        read = await self._market.read(lambda: self._local.query(subject, window, with_offsets))
        edges, completeness, offsets = read.query.edges, read.completeness, None
        # The edges were made at the present, and the lag counts from then or later.
        settled_ms = edges.now_ms - completeness.lag_ms - self.settings.grace_ms
        if read.prefix:
            times_ms = read.previous_from_ms, settled_ms
            offsets = Offsets.of_answer(read.prefix, self.settings, edges, *times_ms).text()
        steps = subject.answer(read.found, settled_ms)
        is_quick = isinstance(subject, Totals)
        value = finish(steps) if is_quick else await self._scheduler.in_slices(steps)
        return Answer(value, edges, completeness, edges.to_ms < settled_ms, offsets)

    async def _log_readiness(self) -> None:
        was_ready = False
        checks_unready = checks_warned = 0
        while True:
            await asyncio.sleep(_CHECK_EVERY_S)
            status = await self.status()
            reason = status.completeness.shortfall(self.settings)
            if reason is None and not was_ready:
                logger.info("Ready: answers are complete")
            if reason and checks_unready % _REPEAT_REASON_CHECKS == 0:
                level = logging.WARNING if was_ready or checks_unready else logging.INFO
                logger.log(level, "Not ready: %s", reason)
            was_ready = reason is None
            checks_unready = 0 if was_ready else checks_unready + 1

            if checks_warned % _REPEAT_WARNING_CHECKS == 0:
                for warning in status.warnings:
                    logger.warning("%s", warning)
            checks_warned = checks_warned + 1 if status.warnings else 0
