"""Reads ranges of old offsets beside the live reader, a batch at a time and never blocking.

A job is a generator that reads through its cursor, and yields whenever it must wait or has done
a moment's work. Each partition has at most one job on a scanner.
"""

from bisect import bisect_left
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence

from tickstats._clock import Clock
from tickstats._decode.protocol import Record
from tickstats._service.log import Log, Loss, Partition, Prepare, Reader
from tickstats._service.records import not_yet_applied

Job = Generator[bool, None, None]  # True: it has more to do at once.

# Requests wait while a batch is folded, so its size follows the time that the last one took.
_BATCH_TARGET_S, _BATCH_CEILING_S = 0.001, 0.0025
MIN_BATCH, _MAX_BATCH = 2, 8_192


def next_batch_limit(limit: int, records: int, took_s: float) -> int:
    if took_s > _BATCH_CEILING_S:
        # In proportion, so that huge messages hold requests up once and not again and again.
        return max(MIN_BATCH, int(records * _BATCH_CEILING_S / took_s))
    if took_s < _BATCH_TARGET_S and records >= limit:
        return min(_MAX_BATCH, limit * 5 // 4 + 1)
    return limit


class RecordsGoneError(Exception):
    """The log no longer has some of the records that were asked for."""

    def __init__(self, loss: Loss) -> None:
        super().__init__(loss)
        self.loss = loss


class Cursor:
    def __init__(self, reader: Reader, partition: Partition) -> None:
        self.position = 0  # the next offset to be fetched
        self.fetched: deque[Sequence[Record]] = deque()
        self.loss = Loss.NONE
        self.is_reading = False
        self.reader = reader
        self._partition = partition

    def read(self, ranges: Iterable[range]) -> Iterator[Sequence[Record]]:
        """Runs of records in order, and an empty one whenever the job must yield and wait."""
        try:
            for wanted in ranges:
                self.position, self.fetched, self.loss = wanted.start, deque(), Loss.NONE
                self.is_reading = True
                self.reader.assign({self._partition: wanted.start})
                while self.fetched or self.position < wanted.stop:
                    if self.loss is not Loss.NONE:
                        raise RecordsGoneError(self.loss)
                    run = self.fetched.popleft() if self.fetched else ()
                    if self.position > wanted.stop:
                        run = run[: bisect_left(run, wanted.stop, key=lambda one: one.offset())]
                    yield run
        finally:
            self.close()

    def close(self) -> None:
        self.is_reading, self.fetched = False, deque()
        self.reader.unassign([self._partition])


class Scanner:
    def __init__(
        self, log: Log, clock: Clock, max_jobs: int, prepare: Prepare | None = None
    ) -> None:
        self.jobs: dict[Partition, tuple[Job, Cursor]] = {}
        self._log = log
        self._clock = clock
        self._max_jobs = max_jobs
        self._prepare = prepare
        self._reader: Reader | None = None  # made for the first job, as most services have none
        self._batch_limit = MIN_BATCH

    def has_room_for(self, partition: Partition) -> bool:
        return len(self.jobs) < self._max_jobs and partition not in self.jobs

    def start(self, partition: Partition, job: Callable[[Cursor], Job]) -> None:
        self._reader = self._reader or self._log.reader(True, self._prepare)
        cursor = Cursor(self._reader, partition)
        self.jobs[partition] = job(cursor), cursor
        self._advance(partition)

    def cancel(self, partition: Partition) -> None:
        if partition in self.jobs:
            job, cursor = self.jobs.pop(partition)
            job.close()
            cursor.close()

    def step(self) -> bool:
        """True if there is more to do at once."""
        if not self.jobs:
            return False
        began_s, count = self._clock.stopwatch_s(), 0
        if not self._waiting_runs:
            count = self._fetch()
        waiting = self._waiting_runs
        is_busy = [self._advance(partition) for partition in list(self.jobs)]
        if count:
            took_s = self._clock.stopwatch_s() - began_s
            self._batch_limit = next_batch_limit(self._batch_limit, count, took_s)
        return bool(count) or any(is_busy) or self._waiting_runs < waiting

    @property
    def _waiting_runs(self) -> int:
        return sum(len(cursor.fetched) for _, cursor in self.jobs.values())

    def _fetch(self) -> int:
        assert self._reader
        cursors = {p: cursor for p, (_, cursor) in self.jobs.items() if cursor.is_reading}
        batch = self._reader.take(self._batch_limit)
        for run in batch.runs:
            cursor = cursors[Partition(run[0].topic(), run[0].partition())]
            cursor.fetched.append(not_yet_applied(run, cursor.position))
            cursor.position = max(cursor.position, run[-1].offset() + 1)
        for partition, loss, _ in batch.incidents:
            for one, cursor in cursors.items():
                if loss is not Loss.NONE and partition in (None, one):
                    cursor.loss = loss
        if cursors and not batch.runs and not batch.incidents:
            # A range may end in what is no record: a transaction's marker, or an aborted one.
            for one, position in self._reader.positions().items():
                cursors[one].position = max(cursors[one].position, position)
        return batch.record_count()

    def _advance(self, partition: Partition) -> bool:
        is_busy = next(self.jobs[partition][0], None)
        if is_busy is None:
            self.cancel(partition)
        return is_busy is not False
