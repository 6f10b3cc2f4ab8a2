"""Reads the records of given partitions. It joins no group and commits nothing."""

import contextlib
import threading
from collections import deque
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Future, wait
from itertools import groupby
from typing import Any, NamedTuple

from confluent_kafka import KafkaError, KafkaException

from tickstats._decode.protocol import Record
from tickstats._kafka.clients import MAX_BATCH_BYTES, Client, CompiledClient, Piece, PythonClient
from tickstats._kafka.cluster import Cluster
from tickstats._kafka.settings import Config, describe_topic_error
from tickstats._service.log import Fetched, Incident, Loss, Partition, Prepare

# A move waits for the fetch that is under way, so readers that move often keep their fetches short.
# But some tiered storage gives up a remote read after that time: silence makes them wait longer.
_SHORT_FETCH_WAIT_MS, _LONG_FETCH_WAIT_MS = 10, 2_000
_SILENCE_MS = 5_000
_REOPEN_AFTER_MS = 1_000
_MARKS_KEPT = 4
_LOSSES = {
    KafkaError._AUTO_OFFSET_RESET: Loss.OUT_OF_RANGE,
    KafkaError._LOG_TRUNCATION: Loss.TRUNCATED,
    KafkaError._BAD_COMPRESSION: Loss.SKIPPED,
    KafkaError._BAD_MSG: Loss.SKIPPED,
    KafkaError._NOT_IMPLEMENTED: Loss.SKIPPED,
}


def fetch_limits(max_bytes: int) -> dict[str, int]:
    """For a reader beside a window of `max_bytes`. A fetch is counted before it is decompressed,
    and one from each broker may arrive when the queue is already full."""
    return {
        "fetch.max.bytes": min(max(max_bytes // 1_000, 100_000), 2_000_000),
        "queued.max.messages.kbytes": min(max(max_bytes // 50_000, 2_000), 32_000),
        "queued.min.messages": min(max(max_bytes // 10_000, 10_000), 100_000),
    }


class Term(NamedTuple):
    """A time during which a partition's log can only have grown."""

    number: int
    epoch: int


class Terms:
    """Each partition's term. Under the lock, terms change and trails grow one at a time."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.current: Mapping[Partition, Term] = {}  # replaced, never changed

    def of(self, partition: Partition) -> Term | None:
        return self.current.get(partition)


class Mark(NamedTuple):
    """The end of a stretch that was read. Records with the same offset and leader epoch have the
    same log before them, so a mark that is still in the log vouches for all that came earlier."""

    end: int
    epoch: int  # of the last record; where none was read, of the leader
    last: int | None  # the last record's offset. Markers and aborted records may follow it.


class Trail:
    """How far one partition has been read, and what is needed to notice a truncation of that."""

    def __init__(self, offset: int, term: Term | None) -> None:
        self.checked = term  # the term in which the marks were last known to be in the log
        self.marks = deque([Mark(offset, term.epoch if term else -1, None)], _MARKS_KEPT)

    @property
    def position(self) -> int:
        return self.marks[-1].end

    def begin_in(self, term: Term) -> None:
        self.checked = term
        if self.marks[0].last is None:
            self.marks[0] = self.marks[0]._replace(epoch=term.epoch)

    def pass_to(self, offset: int) -> None:
        if offset > self.position:
            self.marks[-1] = self.marks[-1]._replace(end=offset)

    def extend(self, run: Sequence[Record]) -> None:
        is_one_epoch = epoch_of(run[0]) == epoch_of(run[-1])
        stretches = [run] if is_one_epoch else [[*r] for _, r in groupby(run, epoch_of)]
        for stretch in stretches:
            last = stretch[-1].offset()
            mark = Mark(last + 1, epoch_of(stretch[-1]), last)
            if mark.epoch == self.marks[-1].epoch:
                self.marks[-1] = mark
            else:
                self.pass_to(stretch[0].offset())
                self.marks.append(mark)


def epoch_of(record: Any) -> int:
    return max(record.leader_epoch() or 0, 0)


class KafkaReader:
    def __init__(
        self,
        cluster: Cluster,
        terms: Terms,
        limits: Config,
        *,
        moves_often: bool = False,
        committed: bool = True,
        compiled: bool = False,
        prepare: Prepare | None = None,
    ) -> None:
        self.trails: dict[Partition, Trail] = {}
        self.at_end: set[Partition] = set()  # if it moves often: read to the end since their move
        self._cluster = cluster
        self._terms = terms
        self._limits = limits
        self._moves_often = moves_often
        self._committed = committed
        self._compiled = compiled
        self._prepare = prepare
        self._consumer: Client | None = None
        self._opening: Future[Client] | None = None
        self._fetched: list[Piece] = []  # and not yet handed out
        self._count_limit = MAX_BATCH_BYTES  # so many records of the latest size fill a batch
        self._known_terms = terms.current
        self._heard_ms = 0
        self._open()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        with self._terms.lock:
            self._stop(offsets.keys() & self.trails.keys())
            for partition, offset in offsets.items():
                # After a mere move, what was read before it is still in use, and still in doubt.
                before = self.trails.get(partition)
                term = before.checked if before else self._terms.current.get(partition)
                self.trails[partition] = Trail(offset, term)
            self._start(offsets)

    def unassign(self, partitions: Collection[Partition]) -> None:
        with self._terms.lock:
            assigned = self.trails.keys() & partitions
            self._stop(assigned)
            for partition in assigned:
                del self.trails[partition]

    def take(self, limit: int) -> Fetched:
        return self.wait(limit, 0)

    def wait(self, limit: int, timeout_s: float) -> Fetched:
        try:
            self._fetch(limit, timeout_s)
            with self._terms.lock:
                self._follow_cluster()
                return self._hand_out(limit)
        except KafkaException as failure:
            self._open(after_ms=_REOPEN_AFTER_MS)
            return Fetched([], [Incident(None, Loss.NONE, failure.args[0].str())])

    def positions(self, of: Collection[Partition] | None = None) -> dict[Partition, int]:
        with self._terms.lock:
            self._follow_cluster()
            asked = list(self.trails) if of is None else [p for p in of if p in self.trails]
            if self._consumer is not None and asked and not self._fetched:
                for partition, offset in self._consumer.positions(asked).items():
                    self.trails[partition].pass_to(offset)
            return {partition: self.trails[partition].position for partition in asked}

    def close(self) -> None:
        self.trails = {}
        self._discard_consumer()

    def _fetch(self, limit: int, timeout_s: float) -> None:
        if self._consumer is None:
            if self._opening is None or not wait([self._opening], timeout_s).done:
                return
            self._consumer, timeout_s = self._opening.result(), 0
            self._start(self.trails)
        if self._fetched:
            return
        self._fetched = self._consumer.fetch(min(limit, self._count_limit), timeout_s)
        if count := sum([len(piece.records) for piece in self._fetched]):
            size = sum([piece.nbytes for piece in self._fetched])
            self._count_limit = max(1, MAX_BATCH_BYTES * count // (size + 1))
        if self._waits_briefly and self._moves_often:
            self._notice_silence()

    def _notice_silence(self) -> None:
        now_ms = self._cluster.clock.monotonic_ms()
        if self._fetched or len(self.at_end) == len(self.trails):
            self._heard_ms = now_ms
        elif now_ms - self._heard_ms > _SILENCE_MS:
            self._open(waits_long=True)

    def _hand_out(self, limit: int) -> Fetched:
        pieces: list[Piece] = []
        spare_bytes = MAX_BATCH_BYTES
        # A run that was fetched under a higher limit is rarely cut, as that wastes its preparation.
        while self._fetched and (not pieces or self._fetched[0].fits(limit, spare_bytes)):
            piece = self._fetched.pop(0)
            if len(piece.records) > 2 * limit:
                self._fetched.insert(0, piece._replace(records=piece.records[limit:]))
                piece = piece._replace(records=piece.records[:limit])
            pieces.append(piece)
            limit, spare_bytes = limit - len(piece.records), spare_bytes - piece.nbytes
        incidents = self._incidents(pieces)
        for partition, records, _, _ in pieces:
            if partition and records:
                self.trails[partition].extend(records)
        is_behind = bool(self._fetched or (self._consumer and self._consumer.is_behind))
        return Fetched([piece.records for piece in pieces if piece.records], incidents, is_behind)

    def _incidents(self, pieces: list[Piece]) -> list[Incident]:
        incidents = []
        for partition, _, _, error in pieces:
            # The client asks about its nominal group, to which a reader needs no right.
            if error is None or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
                continue
            if error.fatal() or error.code() == KafkaError._FATAL:
                raise KafkaException(error)
            if error.code() == KafkaError._PARTITION_EOF and partition:
                self.at_end.add(partition)
                continue
            loss = _LOSSES.get(error.code(), Loss.NONE)
            if loss is Loss.OUT_OF_RANGE and "truncation" in error.str():
                loss = Loss.TRUNCATED
            description = error.str()
            if partition and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                description = describe_topic_error(partition.topic, error)
            incidents.append(Incident(partition, loss, description))
        return incidents

    def _follow_cluster(self) -> None:
        """Drops what an earlier leader sent and was not handed out: no check will cover it."""
        if self._opening and self._generation != self._cluster.generation:
            self._open()
        before, self._known_terms = self._known_terms, self._terms.current
        if before is not self._known_terms:
            changed = [p for p in self.trails if p in before and before[p] != self._terms.of(p)]
            self._stop(changed)
            self._start(changed)

    def _start(self, partitions: Collection[Partition]) -> None:
        self._heard_ms = self._cluster.clock.monotonic_ms()
        if self._consumer is not None and partitions:
            self._change(self._consumer.start, {p: self.trails[p].position for p in partitions})

    def _stop(self, partitions: Collection[Partition]) -> None:
        self.at_end.difference_update(partitions)
        if self._consumer is not None and partitions:
            self._fetched = [one for one in self._fetched if one.partition not in partitions]
            self._change(self._consumer.stop, partitions)

    def _change(self, call: Callable[[Any], None], to: Collection[Partition]) -> None:
        try:
            call(to)
        except KafkaException:  # The client has failed for good.
            self._open(after_ms=_REOPEN_AFTER_MS)

    def _open(self, *, after_ms: int = 0, waits_long: bool = False) -> None:
        """Makes a new client on another thread, as that may have to wait for a token."""
        self._discard_consumer()
        cluster = self._cluster
        self._generation = cluster.generation
        self._waits_briefly = not waits_long
        defaults = dict(self._limits)
        # On the embedded broker new data does not end a fetch's wait.
        if self._moves_often or cluster.settings().embedded:
            wait_ms = _LONG_FETCH_WAIT_MS if waits_long else _SHORT_FETCH_WAIT_MS
            defaults["fetch.wait.max.ms"] = wait_ms
        required = {
            "isolation.level": "read_committed" if self._committed else "read_uncommitted",
            "enable.partition.eof": self._moves_often,
        }
        opening: Future[Client] = Future()

        def create() -> None:
            cluster.closed.wait(after_ms / 1_000)
            try:
                config = cluster.settings().consumer_config(defaults, required)
                consumer = (
                    CompiledClient(config, self._prepare)
                    if self._compiled
                    else PythonClient(config, len(cluster.topics))
                )
            except KafkaException as failure:
                opening.set_exception(failure)
                return
            # Otherwise it would learn of a topic only up to a second after the first assignment.
            with contextlib.suppress(KafkaException):
                for topic in cluster.topics:
                    consumer.learn(topic)
            opening.set_result(consumer)

        self._opening = opening
        threading.Thread(target=create, name="open", daemon=True).start()

    def _discard_consumer(self) -> None:
        if self._opening:  # Closing can take seconds when the brokers are gone.
            threading.Thread(
                target=_close, args=(self._opening,), name="close", daemon=True
            ).start()
        self._opening, self._consumer, self._fetched = None, None, []
        self.at_end.clear()


def _close(opening: Future[Client]) -> None:
    if opening.exception() is None:
        opening.result().close()
