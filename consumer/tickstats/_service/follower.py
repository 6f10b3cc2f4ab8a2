"""Keeps the window in step with the log's partitions. It never blocks and has no thread.

Whatever puts a partition's ticks in doubt (a new topic under the old name, a lost offset, a clock
that was set back) has one remedy: forget the partition and replay it.
"""

import logging
from collections.abc import Collection, Mapping, Sequence
from itertools import compress

import numpy as np

from tickstats._clock import Clock, Instant
from tickstats._decode.protocol import Record
from tickstats._service.intake import Intake
from tickstats._service.log import Batch, Incident, Layout, Loss, Partition, Survey
from tickstats._service.progress import Progress
from tickstats._service.replay import Start
from tickstats._service.settings import Settings
from tickstats._window.span import Present

logger = logging.getLogger("tickstats")


class Follower:
    def __init__(self, settings: Settings, clock: Clock) -> None:
        self.settings = settings
        self.topics: dict[str, Layout] = {}
        self.partitions: dict[Partition, Progress] = {}
        # Changes when the reader must move to `offsets()`.
        self.generation = 0
        self.log_problem = "no answer from Kafka yet"
        self._clock = clock
        self._present = Present(settings.span.max_skew_ms)
        self._owned: frozenset[Partition] | None = None  # None: all
        self.surveyed = self.now()  # the last time that every topic was
        self.intake = Intake(settings, self.surveyed.wall_ms)

    def now(self) -> Instant:
        continuous = self._present.follow(self._clock.wall_ms())
        now = Instant(self._clock.monotonic_ms(), self._present.now_ms)
        if not continuous:
            logger.warning("The clock was set back by more than --max-skew: replaying the window")
            for partition in list(self.partitions):
                self._start_over(partition, now)
        return now

    def own(self, partitions: Collection[Partition]) -> None:
        """From now on follows only these."""
        self._owned = frozenset(partitions)
        self._reconcile()

    def observe(self, survey: Survey) -> None:
        for topic in survey.missing & self.topics.keys():
            logger.warning("Topic %r was deleted: its ticks no longer count", topic)
            del self.topics[topic]
        for topic, found in survey.topics.items():
            if topic in self.topics:
                self._compare(topic, self.topics[topic], found)
            self.topics[topic] = found
        self._reconcile()
        for partition in survey.truncated & self.partitions.keys():
            logger.warning("Kafka has truncated %s: replaying it", partition)
            self._start_over(partition, self.now())
        for partition, progress in self.partitions.items():
            progress.problem = survey.problems.get(partition, "")
            if partition in survey.ends:
                progress.sample(*survey.ends[partition])
        self.log_problem = survey.problem
        if not survey.problem:
            self.surveyed = survey.taken

    def unplaced(self) -> dict[Partition, Progress]:
        return {p: progress for p, progress in self.partitions.items() if progress.position is None}

    def place(self, asked: Mapping[Partition, Progress], starts: Mapping[Partition, Start]) -> None:
        """`asked` is what `unplaced` gave before the search; some of it may have been replaced."""
        for partition, start in starts.items():
            progress = asked[partition]
            progress.missing_until_ms = start.missing_until_ms
            if progress.lost_at is not None and progress.lost_at < start.first_offset:
                self._note_gap(progress)
            progress.reach(start.offset)
        self.generation += 1

    def offsets(self) -> dict[Partition, int]:
        return {
            partition: progress.position
            for partition, progress in self.partitions.items()
            if progress.position is not None
        }

    def apply(self, batch: Batch, generation: int) -> None:
        """`generation` is that of the reader. What an outdated one read will be read again."""
        now = self.now()
        if generation != self.generation:
            return
        for run in batch.runs:
            progress = self.partitions[Partition(run[0].topic(), run[0].partition())]
            if progress.held:
                progress.passed_over = True
            else:
                self._take(progress, _not_yet_applied(run, progress.position or 0), now)
        for incident in batch.incidents:
            self._suffer(incident, now)

    def reach(self, positions: Mapping[Partition, int], generation: int) -> None:
        """The reader's positions, once everything that it handed out has been applied."""
        if generation == self.generation:
            for partition, position in positions.items():
                if not self.partitions[partition].held:
                    self.partitions[partition].reach(position)

    def offer_held(self) -> None:
        now = self.now()
        for progress in self.partitions.values():
            if progress.held:
                self._take(progress, progress.held, now)
                if progress.passed_over and not progress.held:
                    progress.passed_over = False
                    self.generation += 1

    def _take(self, progress: Progress, records: Sequence[Record], now: Instant) -> None:
        if not records:
            return
        live = not progress.replaying and progress.applied.age_ms(now) <= self.settings.max_lag_ms
        taken = self.intake.take(progress.source, records, now.wall_ms, live=live)
        if taken.was_reset:
            progress.missing_until_ms = None
        if taken.records:
            progress.reach(records[taken.records - 1].offset() + 1)
        progress.held = records[taken.records :]
        progress.trouble = taken.waiting

    def _suffer(self, incident: Incident, now: Instant) -> None:
        for partition, progress in list(self.partitions.items()):
            if incident.partition not in (None, partition):
                continue
            if incident.loss is not Loss.NONE:
                logger.warning("Records of %s are lost: %s", partition, incident.description)
            if incident.loss is Loss.OUT_OF_RANGE:
                self._start_over(partition, now).lost_at = progress.position
            elif incident.loss is Loss.TRUNCATED:
                self._start_over(partition, now)
            elif incident.loss is Loss.SKIPPED:
                self._note_gap(progress)
            else:
                progress.trouble = incident.description

    def _note_gap(self, progress: Progress) -> None:
        progress.missing_until_ms = self._present.now_ms + self.settings.span.max_skew_ms

    def _compare(self, topic: str, before: Layout, found: Layout) -> None:
        is_new = found.identity != before.identity or found.partition_count < before.partition_count
        if is_new:
            logger.warning("Topic %r was created anew: its old ticks no longer count", topic)
        for number in range(before.partition_count):
            partition = Partition(topic, number)
            if partition in self.partitions and is_new:
                self._start_over(partition, self.now())
        if not is_new and self._owned is None:
            for number in range(before.partition_count, found.partition_count):
                # It did not exist at the last survey, so it is up to date as of then.
                added = Partition(topic, number)
                source = self.settings.source_of(added)
                self.partitions[added] = Progress(source, self.surveyed, replaying=False)

    def _reconcile(self) -> None:
        wanted = {
            Partition(topic, number)
            for topic, found in self.topics.items()
            for number in range(found.partition_count)
        }
        if self._owned is not None:
            wanted &= self._owned
        for partition in self.partitions.keys() - wanted:
            self.intake.forget(self.partitions.pop(partition).source)
            self.generation += 1
        for partition in sorted(wanted - self.partitions.keys()):
            self.partitions[partition] = Progress(self.settings.source_of(partition), self.now())

    def _start_over(self, partition: Partition, now: Instant) -> Progress:
        source = self.settings.source_of(partition)
        self.intake.forget(source)
        self.generation += 1
        progress = self.partitions[partition] = Progress(source, now)
        return progress


def _not_yet_applied(run: Sequence[Record], position: int) -> Sequence[Record]:
    """Leaves out records that are delivered a second time. Most runs are plainly all new."""
    first = run[0].offset()
    if first >= position and run[-1].offset() - first == len(run) - 1:
        return run
    offsets = np.array([position - 1, *[record.offset() for record in run]])
    is_new = offsets[1:] > np.maximum.accumulate(offsets[:-1])
    return run if is_new.all() else list(compress(run, is_new))
