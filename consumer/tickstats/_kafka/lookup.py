"""Looks up offsets and reads ranges of them, and with that finds out what was truncated."""

import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import wait

from tickstats._decode.protocol import Record
from tickstats._kafka.admin import EARLIEST, LATEST, REQUEST_TIMEOUT_S, Admin, OffsetRequest
from tickstats._kafka.cluster import NO_LEADER, Cluster, View
from tickstats._kafka.reader import KafkaReader, Mark, epoch_of
from tickstats._kafka.settings import NOT_ANSWERING
from tickstats._service.log import Bounds, Layout, Log, LogError, Loss, Partition

_READ_TIMEOUT_MS = 12_000  # with no record at all
_POLL_S = 0.05
_RECORDS_AT_ONCE = 1_000
# Transactions' markers cannot be read, so a mark is checked on several offsets before its end.
_MARK_OFFSETS = 16


def find_topics(log: Log, timeout_s: float) -> dict[str, Layout]:
    """For a command that reads and ends. It blocks until every topic has been found."""
    deadline_s, problem = time.monotonic() + timeout_s, NOT_ANSWERING
    while problem.startswith(NOT_ANSWERING) and time.monotonic() < deadline_s:
        if (survey := log.survey()) and not (problem := survey.problem):
            return dict(survey.topics)
        time.sleep(0.002)
    raise LogError(problem)


class KafkaLookup:
    def __init__(
        self, cluster: Cluster, admin: Callable[[], Admin | None], reader: KafkaReader
    ) -> None:
        self.problem = ""  # why the last read left a partition out
        self._cluster = cluster
        self._admin = admin
        self._reader = reader

    def close(self) -> None:
        self._reader.close()

    def bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        if not partitions:
            return {}
        # The ends come first: a record that arrives after them cannot be skipped.
        (ends,) = self._offsets(partitions, [LATEST])
        time_ms = EARLIEST if self._cluster.settings().embedded else time_ms
        firsts, at_time = self._offsets(ends, [EARLIEST, time_ms])
        return {
            p: Bounds(firsts[p], max(firsts[p], ends[p] if at_time[p] < 0 else at_time[p]), ends[p])
            for p in ends
            if p in firsts and p in at_time
        }

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        cluster, reader = self._cluster, self._reader
        found: dict[Partition, list[Record]] = {partition: [] for partition in ranges}
        unread = {partition: wanted for partition, wanted in ranges.items() if wanted}
        self.problem = "Kafka sent no records in time"
        reader.assign({partition: wanted.start for partition, wanted in unread.items()})
        heard_ms = cluster.clock.monotonic_ms()
        while unread:
            batch = reader.wait(_RECORDS_AT_ONCE, _POLL_S)
            for run in batch.runs:
                partition = Partition(run[0].topic(), run[0].partition())
                found[partition] += [r for r in run if r.offset() in unread[partition]]
                heard_ms = cluster.clock.monotonic_ms()
            failed = set()
            for incident in batch.incidents:
                self.problem = incident.description
                if incident.loss in (Loss.OUT_OF_RANGE, Loss.TRUNCATED):
                    failed.add(incident.partition)
            is_late = cluster.clock.monotonic_ms() - heard_ms > _READ_TIMEOUT_MS
            leaders = cluster.view.leaders if cluster.view else {}
            for partition, position in reader.positions().items():
                is_read = position >= unread[partition].stop or partition in reader.at_end
                is_led = leaders.get(partition, NO_LEADER) != NO_LEADER
                if is_read or is_late or partition in failed or not is_led:
                    reader.unassign([partition])
                    del unread[partition]
                    if not is_read:
                        del found[partition]
        if ranges and not found:
            raise LogError(self.problem)
        return found

    def check(self, marks: Mapping[Partition, Sequence[Mark]]) -> dict[Partition, bool]:
        """Whether the log still holds each partition's marks, where that can be found out."""
        bounds = self.bounds(marks, EARLIEST)
        intact = {p: all(mark.end <= bounds[p].end for mark in marks[p]) for p in bounds}
        for depth in range(max(map(len, marks.values()))):
            due = {p: marks[p][depth] for p in intact if intact[p] and depth < len(marks[p])}
            ranges = {
                p: range(max(bounds[p].first, mark.end - _MARK_OFFSETS), mark.end)
                for p, mark in due.items()
            }
            found = self.read(ranges)
            for partition, mark in due.items():
                if partition in found:
                    intact[partition] = _bears_out(found[partition], ranges[partition], mark)
                else:
                    del intact[partition]
        return intact

    def _offsets(
        self, partitions: Collection[Partition], times_ms: Sequence[int]
    ) -> list[dict[Partition, int]]:
        view, admin = self._cluster.view, self._admin()
        if view is None or admin is None:
            raise LogError(self._cluster.problem)
        asked = [admin.ask_offsets(view, partitions, time_ms) for time_ms in times_ms]
        waiting = [request.last for requests in asked for request in requests]
        # Once one leader has answered, the others are not waited for much longer.
        wait(waiting, REQUEST_TIMEOUT_S, "FIRST_COMPLETED")
        wait(waiting, view.timeout_s)
        return [_merged(requests, partitions, view) for requests in asked]


def _merged(
    requests: list[OffsetRequest], asked: Collection[Partition], view: View
) -> dict[Partition, int]:
    offsets: dict[Partition, int] = {}
    problems: dict[Partition, str] = {}
    for request in requests:
        found, failed = request.results()
        offsets |= {partition: answer.offset for partition, answer in found.items()}
        problems |= failed
    if not offsets:
        partition = min(asked)
        unasked = "has no leader" if view.leaders.get(partition) == NO_LEADER else "is not led yet"
        raise LogError(f"{partition} {problems.get(partition, unasked)}")
    return offsets


def _bears_out(records: Sequence[Record], offsets: range, mark: Mark) -> bool:
    epochs = {record.offset(): epoch_of(record) for record in records}
    if mark.last is not None and mark.last in offsets and epochs.get(mark.last) != mark.epoch:
        return False
    return all(epoch <= mark.epoch for epoch in epochs.values())
