"""Reads each partition's history, once its live window has been replayed."""

import functools
from collections.abc import Callable, Generator
from concurrent.futures import Executor

from tickstats._clock import Clock, Instant
from tickstats._engine.engine import Engine
from tickstats._engine.gaps import FOREVER_MS, Cause, Gap
from tickstats._service.log import Log, LogError, Loss, Partition
from tickstats._service.processor import Processor
from tickstats._service.progress import Loading, Progress
from tickstats._service.replay import Start, find_starts
from tickstats._service.rereads import Rereads
from tickstats._service.scanner import Cursor, Job, RecordsGoneError, Scanner
from tickstats._service.settings import Settings

_MAX_PARTITIONS_AT_ONCE = 32
_RETRY_AFTER_MS = 500


class Backfill:
    def __init__(
        self,
        settings: Settings,
        log: Log,
        clock: Clock,
        now: Callable[[], Instant],
        lookups: Executor,
        parts: tuple[Engine, Processor, Rereads],
    ) -> None:
        self._settings = settings
        self._log = log
        self._now = now
        self._lookups = lookups
        self._engine, self._processor, self._rereads = parts
        prepare = functools.partial(self._processor.prepare, is_history=True)
        self._scanner = Scanner(log, clock, _MAX_PARTITIONS_AT_ONCE, prepare)
        self._waiting: dict[Partition, tuple[Progress, int]] = {}
        self._unread: dict[Partition, range] = {}  # of those under way
        self._read_records = 0

    @property
    def is_active(self) -> bool:
        return bool(self._waiting or self._scanner.jobs)

    def add(self, progress: Progress, end: int, until_ms: int) -> None:
        """The live reader has the records from `end` on, and the ticks from `until_ms` on."""
        if not self.is_active:
            self._read_records = 0
        self._engine.await_history(progress.source, until_ms)
        self._waiting[progress.partition] = progress, end

    def forget(self, partition: Partition) -> None:
        self._waiting.pop(partition, None)
        self._unread.pop(partition, None)
        self._scanner.cancel(partition)

    def loading(self) -> Loading:
        have_all_begun = len(self._waiting) + len(self._scanner.jobs) == len(self._unread)
        left = sum(map(len, self._unread.values()))
        return Loading(self._read_records, left if have_all_begun else None)

    def step(self) -> bool:
        for partition, (progress, end) in list(self._waiting.items()):
            if not self._scanner.has_room_for(partition):
                break
            until_ms = self._engine.read_from_ms(progress.source)
            if not progress.replaying and self._engine.seconds_from_ms >= until_ms:
                del self._waiting[partition]
                self._scanner.start(partition, functools.partial(self._read, progress, end))
        return self._scanner.step()

    def _read(self, progress: Progress, end: int, cursor: Cursor) -> Job:
        partition, source, engine = progress.partition, progress.source, self._engine
        self._unread.pop(partition, None)
        while self._unread.get(partition, True):
            start = yield from self._find_start(partition)
            if start.missing_until_ms is not None:
                engine.gaps.add(Gap(source, Cause.REMOVED, -FOREVER_MS, start.missing_until_ms))
            reached = self._unread.get(partition, range(0)).start
            self._unread[partition] = range(max(reached, start.offset), end)
            try:
                yield from self._fold(progress, cursor)
            except RecordsGoneError as gone:
                # Retention has overtaken us, and the next search says how much that cost.
                if gone.loss is not Loss.OUT_OF_RANGE:
                    until_ms = engine.read_from_ms(source)
                    engine.gaps.add(Gap(source, Cause.REMOVED, -FOREVER_MS, until_ms))
                    break
        del self._unread[partition]
        engine.finish_history(source)

    def _find_start(self, partition: Partition) -> Generator[bool, None, Start]:
        while True:
            now = self._now()
            when = self._engine.oldest_ms(now.wall_ms), now.wall_ms
            search = self._lookups.submit(
                find_starts, self._log, self._settings, [partition], *when
            )
            while not search.done():
                yield False
            try:
                return search.result()[partition]
            except (LogError, KeyError):
                while now.age_ms(self._now()) < _RETRY_AFTER_MS:
                    yield False

    def _fold(self, progress: Progress, cursor: Cursor) -> Job:
        partition, unread = progress.partition, self._unread[progress.partition]
        for run in cursor.read([unread] if unread else []):
            while run:
                taken = self._processor.take(progress, run, self._now(), is_history=True)
                if taken.records:
                    reached = run[taken.records - 1].offset() + 1
                    self._read_records += reached - self._unread[partition].start
                    self._unread[partition] = range(reached, unread.stop)
                if taken.is_reset:
                    # The live reader's ticks came after this marker, and stay.
                    yield from (True for _ in self._engine.void_history(progress.source))
                    self._rereads.void_before(progress.source, reached)
                elif taken.waiting:
                    yield False
                run = run[taken.records :]
            yield False
        self._unread[partition] = range(unread.stop, unread.stop)
