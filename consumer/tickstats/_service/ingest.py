"""The tasks that feed a follower from the log. Blocking calls go to threads; folding does not."""

import asyncio
import time
from collections.abc import Callable, Collection, Mapping

from tickstats._service.follower import Follower
from tickstats._service.log import Batch, Log, LogError, Partition, Survey
from tickstats._service.memory import MemoryReturner
from tickstats._service.replay import Start, find_starts
from tickstats._service.turns import Turns
from tickstats._service.worker import Worker

_SURVEY_EVERY_S = 0.02
_IDLE_WAIT_S = 0.1
_CHORES_EVERY_S = 0.05
_RETRY_AFTER_S = 0.5
# Requests wait while a batch is folded, so its size follows the time that the last one took.
_BATCH_TARGET_S, _BATCH_CEILING_S = 0.001, 0.0025
_MIN_BATCH, _MAX_BATCH = 2, 1_000
_STUCK_AFTER_S = 30.0


def next_batch_limit(limit: int, records: int, took_s: float) -> int:
    if took_s > _BATCH_CEILING_S:
        # In proportion, so that huge messages hold requests up once and not again and again.
        return max(_MIN_BATCH, int(records * _BATCH_CEILING_S / took_s))
    if took_s < _BATCH_TARGET_S and records >= limit:
        return min(_MAX_BATCH, limit * 5 // 4 + 1)
    return limit


class Ingest:
    def __init__(self, follower: Follower, log: Log) -> None:
        self.follower = follower
        self.turns = Turns()
        self.survey_listeners: list[Callable[[Survey], None]] = []
        self._log = log
        self._reader = log.reader()
        self._generation = follower.generation
        self._batch_limit = _MIN_BATCH
        self._surveyed = asyncio.Event()
        self._turned_at = time.monotonic()
        self._awaited: dict[asyncio.Future[None], Mapping[Partition, int]] = {}
        self._memory = MemoryReturner()

    @property
    def is_turning(self) -> bool:
        return time.monotonic() - self._turned_at < _STUCK_AFTER_S

    async def run(self) -> None:
        """Ends only by being cancelled, or with an error that the process should not survive."""
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._survey())
            tasks.create_task(self._place())
            tasks.create_task(self._read())

    async def wait_applied(self, offsets: Mapping[Partition, int]) -> None:
        """Returns once the records at these offsets have been applied. Callers set a timeout."""
        if self.has_applied(offsets):
            return
        future = asyncio.get_running_loop().create_future()
        self._awaited[future] = offsets
        try:
            await future
        finally:
            del self._awaited[future]

    def has_applied(self, offsets: Mapping[Partition, int]) -> bool:
        for partition, offset in offsets.items():
            progress = self.follower.partitions.get(partition)
            if progress is None or progress.position is None or progress.position <= offset:
                return False
        return True

    async def _survey(self) -> None:
        while True:
            if survey := self._log.survey():
                self.follower.observe(survey)
                for listener in self.survey_listeners:
                    listener(survey)
                self._surveyed.set()
            await asyncio.sleep(_SURVEY_EVERY_S)

    async def _place(self) -> None:
        worker = Worker("lookup")
        settings = self.follower.settings
        decoder = settings.format.decoder()

        def search(partitions: Collection[Partition], now_ms: int) -> dict[Partition, Start]:
            with self._log.lookup() as lookup:
                return find_starts(lookup, decoder, partitions, settings, now_ms)

        while True:
            await self._surveyed.wait()
            self._surveyed.clear()
            now_ms = self.follower.now().wall_ms
            if asked := self.follower.unplaced():
                try:
                    self.follower.place(asked, await worker.run(search, list(asked), now_ms))
                except LogError as error:
                    for progress in asked.values():
                        progress.trouble = str(error)
                    await asyncio.sleep(_RETRY_AFTER_S)

    async def _read(self) -> None:
        worker = Worker("reader")
        chores_at = 0.0
        while True:
            self._turned_at = time.monotonic()
            await self._apply(await self._next_batch(worker))
            if self._turned_at >= chores_at:
                chores_at = self._turned_at + _CHORES_EVERY_S
                await self._do_chores()
            for future, offsets in self._awaited.items():
                if not future.done() and self.has_applied(offsets):
                    future.set_result(None)
            # A request takes two turns of the loop: one to be read, and one to be answered.
            await asyncio.sleep(0)
            await asyncio.sleep(0)

    async def _next_batch(self, worker: Worker) -> Batch:
        if self._generation != self.follower.generation:
            self._generation, offsets = self.follower.generation, self.follower.offsets()
            self._reader.unassign(self._reader.positions().keys() - offsets.keys())
            self._reader.assign(offsets)
        is_tidy = self.follower.intake.expire(self.follower.now().wall_ms)
        batch = self._reader.take(self._batch_limit)
        self.turns.has_backlog = bool(batch.runs)
        if batch.runs or batch.incidents or not is_tidy:
            return batch
        batch = await worker.run(self._reader.wait, self._batch_limit, _IDLE_WAIT_S)
        self.turns.has_backlog = bool(batch.runs)
        return batch

    async def _apply(self, batch: Batch) -> None:
        async with self.turns.folding:
            began = time.perf_counter()
            self.follower.apply(batch, self._generation)
            took_s = time.perf_counter() - began
        self._batch_limit = next_batch_limit(self._batch_limit, batch.record_count(), took_s)

    async def _do_chores(self) -> None:
        follower = self.follower
        if any(progress.is_behind for progress in follower.partitions.values()):
            follower.reach(self._reader.positions(), self._generation)
        async with self.turns.folding:
            follower.offer_held()
        self._memory.follow(follower.intake.nbytes)
