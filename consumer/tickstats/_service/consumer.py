"""Keeps the engine in step with the log. `step` does a moment's work, and never blocks.

Whatever puts a partition's ticks in doubt (a new topic under the old name, a truncation, a lost
offset, a clock that was set back) is mended in one way: forget the partition and replay it.
"""

import logging
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Executor, Future

from tickstats._clock import Clock, Instant
from tickstats._decode.protocol import Record
from tickstats._engine.engine import Engine
from tickstats._engine.gaps import FOREVER_MS, Cause, Gap
from tickstats._engine.span import SECOND_MS, Present
from tickstats._service.backfill import Backfill
from tickstats._service.log import (
    End,
    Fetched,
    Incident,
    Layout,
    Log,
    LogError,
    Loss,
    Partition,
    Survey,
)
from tickstats._service.outcomes import Outcomes
from tickstats._service.processor import Processor
from tickstats._service.progress import Progress
from tickstats._service.records import not_yet_applied
from tickstats._service.replay import Start, find_starts
from tickstats._service.rereads import Rereads
from tickstats._service.scanner import MIN_BATCH, next_batch_limit
from tickstats._service.settings import HOLD_MS, Settings

_CHORES_EVERY_S = 0.02
_RETRY_AFTER_S = 0.5
_POSITIONS_AT_ONCE = 100  # More partitions take turns.
# While the live reader has a backlog, the past gets one step in so many.
_STEPS_PER_TURN_OF_THE_PAST = 8

logger = logging.getLogger("tickstats")


class Consumer:
    def __init__(
        self, settings: Settings, log: Log, clock: Clock, lookups: Executor, hold_ms: int = HOLD_MS
    ) -> None:
        """`lookups` runs the searches for where a replay starts, which block."""
        self.settings = settings
        self.clock = clock
        self.topics: dict[str, Layout] = {}
        self.partitions: dict[Partition, Progress] = {}
        self.log_problem = "no answer from Kafka yet"
        self.on_survey: Callable[[Survey], None] = lambda survey: None
        self.steps = 0
        self.progress_version = 0  # changes whenever some partition's lag or its cause may have
        self.is_busy = False
        self.present = Present(settings.span.max_skew_ms)
        self.surveyed = self.now()  # the last time that every topic was

        span, linger_ms = settings.span, settings.linger_ms
        self.engine = Engine(span, settings.max_bytes, hold_ms=hold_ms, linger_ms=linger_ms)
        self.outcomes = Outcomes()
        self.rereads = Rereads(settings, log, clock, self.engine, self.outcomes)
        self.processor = Processor(
            settings, self.engine, self.rereads, self.outcomes, self.surveyed.wall_ms
        )
        self.backfill = Backfill(
            settings, log, clock, self.now, lookups, (self.engine, self.processor, self.rereads)
        )
        self._log = log
        self._hold_ms = hold_ms
        self._reader = log.reader(prepare=self.processor.prepare)
        self._batch_limit = MIN_BATCH
        self._lookups = lookups
        self._search: tuple[Future[dict[Partition, Start]], list[Progress], Instant] | None = None
        self._owned: frozenset[Partition] | None = None  # None: all
        self._newly_owned: frozenset[Partition] | None = None
        self._catch_ups = 0
        self._replaying: set[int] = set()
        self._chores_at_s = self._search_at_s = 0.0

    def now(self) -> Instant:
        return Instant(self.clock.monotonic_ms(), self.present.follow(self.clock.wall_ms()))

    def own(self, partitions: Collection[Partition]) -> None:
        """From the next step on, follows only these."""
        self._newly_owned = frozenset(partitions)

    def offsets(self) -> dict[Partition, int]:
        known = ((p, progress.position) for p, progress in self.partitions.items())
        return {partition: position for partition, position in known if position is not None}

    @property
    def is_reading_the_past(self) -> bool:
        return self.rereads.is_active or self.backfill.is_active or self._search is not None

    def wait(self, timeout_s: float) -> Fetched:
        """Blocks until there are records, for the next step. No step may run meanwhile."""
        return self._reader.wait(self._batch_limit, timeout_s)

    def step(self, fetched: Fetched | None = None) -> bool:
        """True if there is more to do at once."""
        self.steps += 1
        now, began_s = self.now(), self.clock.stopwatch_s()
        if fetched is None:
            fetched = self._reader.take(self._batch_limit)
        count = fetched.record_count()
        has_backlog = fetched.is_behind or count >= self._batch_limit
        if not self.present.was_set_back:
            self._apply(fetched, now)
        took_s = self.clock.stopwatch_s() - began_s
        self._batch_limit = next_batch_limit(self._batch_limit, count, took_s)

        if (
            began_s >= self._chores_at_s
            or self.present.was_set_back
            or self._newly_owned is not None
        ):
            self._chores_at_s = began_s + _CHORES_EVERY_S
            self._do_chores(now)
        is_busy = not self.engine.expire(now.wall_ms)
        has_time = not has_backlog or self.steps % _STEPS_PER_TURN_OF_THE_PAST == 0
        is_busy |= self.rereads.step(self._replaying, with_minutes=has_time)
        if has_time and self.backfill.is_active:
            is_busy |= self.backfill.step()
        is_busy |= bool(count or fetched.incidents)
        self.is_busy = is_busy or has_backlog
        return is_busy

    def _apply(self, fetched: Fetched, now: Instant) -> None:
        for run in fetched.runs:
            progress = self.partitions[Partition(run[0].topic(), run[0].partition())]
            if progress.held:
                progress.passed_over = True
            else:
                self._take(progress, not_yet_applied(run, progress.position or 0), now)
        for incident in fetched.incidents:
            self._suffer(incident, now)

    def _take(self, progress: Progress, records: Sequence[Record], now: Instant) -> None:
        waiting = ""
        while records and not waiting:
            count, waiting, is_reset = self.processor.take(progress, records, now, is_history=False)
            if is_reset:
                self._forget(progress)
            if count and progress.reach(records[count - 1].offset() + 1):
                self.progress_version += 1
            records = records[count:]
        progress.held, progress.read_error = records, waiting

    def _suffer(self, incident: Incident, now: Instant) -> None:
        for partition, progress in list(self.partitions.items()):
            if incident.partition not in (None, partition):
                continue
            if incident.loss is Loss.NONE:
                progress.read_error = incident.description
                continue
            logger.warning("Records of %s are lost: %s", partition, incident.description)
            if incident.loss is Loss.SKIPPED:
                self._note_removed(progress, now.wall_ms + self.settings.margin_ms, now)
            else:
                lost_at = progress.position if incident.loss is Loss.OUT_OF_RANGE else None
                self._replay(partition, now).lost_at = lost_at

    def _do_chores(self, now: Instant) -> None:
        if self.present.was_set_back:
            logger.warning("The clock was set back by more than --max-skew: replaying the window")
            self.present.was_set_back = False
            for partition in list(self.partitions):
                self._replay(partition, now)
            self.engine.clear()
        if self._newly_owned is not None:
            self._owned, self._newly_owned = self._newly_owned, None
            self._reconcile(now)
        if survey := self._log.survey():
            self._observe(survey, now)
            self.on_survey(survey)
            self.rereads.expire(self.engine.oldest_ms(now.wall_ms))
        unfinished = [p for p in self.partitions.values() if p.is_unfinished]
        if unfinished or self._search:
            self._catch_up(unfinished, now)
            self.progress_version += 1
        self._replaying = {progress.source for progress in unfinished if progress.replaying}

    def _catch_up(self, unfinished: list[Progress], now: Instant) -> None:
        self._catch_ups += 1
        turns = len(unfinished) // _POSITIONS_AT_ONCE + 1
        asked_now = unfinished[self._catch_ups % turns :: turns]
        positions = self._reader.positions([progress.partition for progress in asked_now])
        for progress in unfinished:
            if progress.held:
                self._take(progress, progress.held, now)
                if progress.passed_over and not progress.held:
                    progress.passed_over = False
                    self._reader.assign({progress.partition: progress.position or 0})
            elif progress.partition in positions:
                # Past what are no records: aborted ones, and transactions' markers.
                progress.reach(positions[progress.partition])
        if self._search and self._search[0].done():
            self._place(*self._search, now)
        unplaced = [progress for progress in unfinished if progress.position is None]
        if unplaced and not self._search and self.clock.stopwatch_s() >= self._search_at_s:
            from_ms = self._replay_from_ms(now)
            asked = [progress.partition for progress in unplaced], from_ms, now.wall_ms
            search = self._lookups.submit(find_starts, self._log, self.settings, *asked)
            self._search = search, unplaced, now

    def _place(
        self,
        search: Future[dict[Partition, Start]],
        asked: list[Progress],
        began: Instant,
        now: Instant,
    ) -> None:
        self._search, problem, starts = None, "", {}
        try:
            starts = search.result()
        except LogError as error:
            problem = str(error)
        placed = {}
        # One that was replayed again meanwhile may have been sought in a log that is gone.
        for progress in (one for one in asked if self.partitions.get(one.partition) is one):
            if (start := starts.get(progress.partition)) is None:
                progress.read_error = problem
                self._search_at_s = self.clock.stopwatch_s() + _RETRY_AFTER_S
                continue
            if start.missing_until_ms is not None:
                self._note_removed(progress, start.missing_until_ms, began)
            if progress.lost_at is not None and progress.lost_at < start.first_offset:
                self._note_removed(progress, now.wall_ms + self.settings.margin_ms, now)
            if self.settings.span.history_ms and start.offset > start.first_offset:
                self.backfill.add(progress, start.offset, self._replay_from_ms(began))
            progress.start = End(start.offset, now)
            progress.reach(start.offset)
            placed[progress.partition] = start.offset
        self._reader.assign(placed)

    def _replay_from_ms(self, now: Instant) -> int:
        return self.engine.oldest_second_ms(now.wall_ms) // SECOND_MS * SECOND_MS

    def _observe(self, survey: Survey, now: Instant) -> None:
        self.progress_version += 1
        layouts_before = dict(self.topics)
        for topic in survey.missing & self.topics.keys():
            logger.warning("Topic %r was deleted: its ticks no longer count", topic)
            del self.topics[topic]
        for topic, found in survey.topics.items():
            if topic in self.topics and found != self.topics[topic]:
                self._compare(topic, self.topics[topic], found, now)
            self.topics[topic] = found
        if self.topics != layouts_before:
            self._reconcile(now)
        for partition, progress in list(self.partitions.items()):
            if cause := self._why_replay(progress, survey, now):
                logger.warning("Replaying %s: %s", partition, cause)
                progress = self._replay(partition, now)
            if end := survey.ends.get(partition):
                progress.sample(end)
                progress.sample_error = ""
            progress.sample_error = survey.problems.get(partition, progress.sample_error)
        self.log_problem = survey.problem
        if not survey.problem:
            self.surveyed = survey.taken

    def _why_replay(self, progress: Progress, survey: Survey, now: Instant) -> str:
        if progress.partition in survey.truncated:
            return "Kafka has truncated records that had been counted"
        start, end = progress.start, survey.ends.get(progress.partition)
        if start and end and end.offset < start.offset and end.taken > start.taken:
            return "Kafka truncated it while the start of its replay was being sought"
        if progress.unheld_from_ms <= now.wall_ms + self._hold_ms // 2:
            return "the time has come for ticks that were far ahead of the clock"
        if judged := progress.gap_judged:
            step_ms = now.wall_ms - judged.wall_ms - (now.monotonic_ms - judged.monotonic_ms)
            if step_ms > self.settings.span.max_skew_ms:
                return "the end of a gap was judged by a clock that has since been set forward"
        if progress.lacked_schema_at is not None:
            decoder = self.processor.decoders[progress.partition.topic, False]
            if decoder.recoveries() > progress.lacked_schema_at:
                return "the registry now has a schema that it lacked"
        return ""

    def _compare(self, topic: str, before: Layout, found: Layout, now: Instant) -> None:
        if found.identity != before.identity or found.partition_count < before.partition_count:
            logger.warning("Topic %r was created anew: its old ticks no longer count", topic)
            for partition in [one for one in self.partitions if one.topic == topic]:
                self._replay(partition, now)
        elif self._owned is None:
            for number in range(before.partition_count, found.partition_count):
                # It did not exist at the last survey, so it is up to date as of then.
                added = Partition(topic, number)
                self.partitions[added] = Progress(added, self.settings, self.surveyed, is_new=True)

    def _reconcile(self, now: Instant) -> None:
        wanted = {
            Partition(topic, number)
            for topic, layout in self.topics.items()
            for number in range(layout.partition_count)
        }
        if self._owned is not None:
            wanted &= self._owned
        lost = self.partitions.keys() - wanted
        self._reader.unassign(lost)
        for partition in lost:
            self._forget(self.partitions.pop(partition))
        for partition in sorted(wanted - self.partitions.keys()):
            self.partitions[partition] = Progress(partition, self.settings, now)
        self.progress_version += 1

    def _replay(self, partition: Partition, now: Instant) -> Progress:
        self._reader.unassign([partition])
        self._forget(self.partitions[partition])
        self.partitions[partition] = Progress(partition, self.settings, now)
        self.progress_version += 1
        return self.partitions[partition]

    def _forget(self, progress: Progress) -> None:
        self.backfill.forget(progress.partition)
        self.rereads.forget(progress.source)
        self.engine.forget(progress.source)

    def _note_removed(self, progress: Progress, until_ms: int, judged: Instant) -> None:
        progress.gap_judged = judged
        self.engine.gaps.add(Gap(progress.source, Cause.REMOVED, -FOREVER_MS, until_ms))
