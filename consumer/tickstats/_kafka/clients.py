"""The client under a reader, on each lane. Both hand out what they fetch as the same pieces.

The compiled one has a handle of its own in the librdkafka that confluent-kafka has loaded, as
confluent-kafka builds several Python objects for each message. It uses only the public C API.
"""

import contextlib
import ctypes
import functools
import logging
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from ctypes import POINTER, c_char_p, c_int, c_int32, c_int64, c_size_t, c_void_p
from itertools import groupby
from typing import Any, NamedTuple, Protocol, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition, cimpl

from tickstats import _compiled
from tickstats._decode.protocol import Record
from tickstats._kafka.settings import CLIENT_LOG, Config
from tickstats._service.log import Partition, Prepare

MAX_BATCH_BYTES = 1_000_000  # or one record, if that is larger
_METADATA_TIMEOUT_S = 1
# A backlog begins with a batch of this size, and ends with two in a row that are smaller.
_BACKLOG_BYTES = 100_000
_BACKLOG_WAIT_S = 0.002
_BATCHES_AHEAD = 3


class Piece(NamedTuple):
    """Consecutive records of one partition that fit a batch, or an error."""

    partition: Partition | None
    records: Sequence[Record] = ()
    nbytes: int = 0
    error: KafkaError | None = None

    def fits(self, records: int, nbytes: int) -> bool:
        return len(self.records) <= records and self.nbytes <= nbytes


class Client(Protocol):
    """Its calls raise KafkaException once it has failed for good."""

    @property
    def is_behind(self) -> bool: ...
    def learn(self, topic: str) -> None: ...
    def start(self, offsets: Mapping[Partition, int]) -> None: ...
    def stop(self, partitions: Iterable[Partition]) -> None: ...
    def fetch(self, count: int, timeout_s: float) -> list[Piece]: ...
    def positions(self, partitions: Iterable[Partition]) -> dict[Partition, int]: ...
    def close(self) -> None: ...


class PythonClient:
    is_behind = False  # It never works ahead, so a full batch is the only sign of a backlog.

    def __init__(self, config: Config, topic_count: int) -> None:
        self._consumer = Consumer(dict(config))
        self._run_key: Any = Message.partition if topic_count == 1 else _partition_of

    def learn(self, topic: str) -> None:
        self._consumer.list_topics(topic, timeout=_METADATA_TIMEOUT_S)

    def start(self, offsets: Mapping[Partition, int]) -> None:
        self._consumer.incremental_assign([TopicPartition(*p, at) for p, at in offsets.items()])

    def stop(self, partitions: Iterable[Partition]) -> None:
        self._consumer.incremental_unassign([TopicPartition(*p) for p in partitions])

    def fetch(self, count: int, timeout_s: float) -> list[Piece]:
        # Asking for all at once would wait until all have come.
        messages = self._consumer.consume(1 if timeout_s else count, timeout_s)
        if timeout_s and messages and count > 1:
            messages += self._consumer.consume(count - 1, 0)
        if not any(map(Message.error, messages)):
            return self._runs(messages)
        pieces = []
        for is_record, alike in groupby(messages, lambda message: message.error() is None):
            if is_record:
                pieces += self._runs(alike)
            else:
                pieces += [Piece(_partition_of(one), error=one.error()) for one in alike]
        return pieces

    def positions(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        found = self._consumer.position([TopicPartition(*p) for p in partitions])
        return {Partition(one.topic, one.partition): one.offset for one in found}

    def close(self) -> None:
        self._consumer.close()

    def _runs(self, messages: Iterable[Message]) -> list[Piece]:
        return [piece for _, run in groupby(messages, self._run_key) for piece in _cut(list(run))]


def _cut(run: list[Message]) -> list[Piece]:
    size = sum(map(len, run))
    if size <= MAX_BATCH_BYTES or len(run) == 1:
        return [Piece(_partition_of(run[0]), cast(list[Record], run), size)]
    return _cut(run[: len(run) // 2]) + _cut(run[len(run) // 2 :])


def _partition_of(message: Message) -> Partition | None:
    topic, number = message.topic(), message.partition()
    return None if topic is None or number is None else Partition(topic, number)


class _TopicPartition(ctypes.Structure):
    """The start of rd_kafka_topic_partition_t."""

    _fields_ = (("topic", c_char_p), ("partition", c_int32), ("offset", c_int64))


_CONSUMER = 1
_ERROR_TEXT_BYTES = 512
_LOG_LEVELS = (*[logging.CRITICAL] * 3, logging.ERROR, logging.WARNING, *[logging.INFO] * 2)
# The result, and then the arguments, of each function after its "rd_kafka_".
_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "conf_new": (c_void_p,),
    "conf_set": (c_int, c_void_p, c_char_p, c_char_p, c_char_p, c_size_t),
    "conf_set_log_cb": (None, c_void_p, c_void_p),
    "conf_set_error_cb": (None, c_void_p, c_void_p),
    "conf_destroy": (None, c_void_p),
    "new": (c_void_p, c_int, c_void_p, c_char_p, c_size_t),
    "name": (c_char_p, c_void_p),
    "set_log_queue": (c_int, c_void_p, c_void_p),
    "poll_set_consumer": (c_int, c_void_p),
    "queue_get_consumer": (c_void_p, c_void_p),
    "queue_destroy": (None, c_void_p),
    "topic_new": (c_void_p, c_void_p, c_char_p, c_void_p),
    "topic_destroy": (None, c_void_p),
    "metadata": (c_int, c_void_p, c_int, c_void_p, POINTER(c_void_p), c_int),
    "metadata_destroy": (None, c_void_p),
    "topic_partition_list_new": (c_void_p, c_int),
    "topic_partition_list_add": (POINTER(_TopicPartition), c_void_p, c_char_p, c_int32),
    "topic_partition_list_destroy": (None, c_void_p),
    "incremental_assign": (c_void_p, c_void_p, c_void_p),
    "incremental_unassign": (c_void_p, c_void_p, c_void_p),
    "position": (c_int, c_void_p, c_void_p),
    "error_code": (c_int, c_void_p),
    "error_string": (c_char_p, c_void_p),
    "error_destroy": (None, c_void_p),
    "consumer_close": (c_int, c_void_p),
    "destroy": (None, c_void_p),
}


@functools.cache
def _librdkafka() -> tuple[ctypes.CDLL, "_compiled.extension.Drain"]:
    library = ctypes.CDLL(cimpl.__file__)
    for name, (result, *arguments) in _SIGNATURES.items():
        function = getattr(library, f"rd_kafka_{name}")
        function.restype, function.argtypes = result, arguments
    drain = _compiled.extension.Drain(lambda name: ctypes.cast(library[name], c_void_p).value)
    return library, drain


def why_no_compiled_client() -> str:
    if not _compiled.IS_USABLE:
        return _compiled.WHY_UNUSABLE
    try:
        _librdkafka()
    except (OSError, AttributeError) as error:
        return f"the compiled lane needs Linux or macOS to reach librdkafka ({error})"
    return ""


def _log(handle: int, level: int, facility: bytes, text: bytes) -> None:
    words = (facility, _librdkafka()[0].rd_kafka_name(handle), text)
    severity = _LOG_LEVELS[level] if level < len(_LOG_LEVELS) else logging.DEBUG
    CLIENT_LOG.log(severity, "%s [%s] %s", *(word.decode(errors="replace") for word in words))


_ON_LOG = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_char_p)(_log)
# Each error has been logged already, and a fatal one comes through the queue too.
_ON_ERROR = ctypes.CFUNCTYPE(None, c_void_p, c_int, c_char_p, c_void_p)(lambda *_: None)


class _Drained(NamedTuple):
    pieces: list[Piece]
    positions: dict[Partition, int]  # just after those pieces, if they were asked for


class CompiledClient:
    """In a backlog, a thread drains and prepares a few batches ahead of the caller."""

    def __init__(self, config: Config, prepare: Prepare | None) -> None:
        self._lib, self._drain = lib, _ = _librdkafka()
        problem, conf = ctypes.create_string_buffer(_ERROR_TEXT_BYTES), lib.rd_kafka_conf_new()
        # In a queue, log lines wait for our thread rather than calling Python from librdkafka's.
        settings = {name: value for name, value in config.items() if name != "logger"}
        lib.rd_kafka_conf_set_log_cb(conf, _ON_LOG)
        lib.rd_kafka_conf_set_error_cb(conf, _ON_ERROR)
        is_refused = any(
            lib.rd_kafka_conf_set(conf, name.encode(), _spelt(value), problem, len(problem))
            for name, value in (settings | {"log.queue": True}).items()
        )
        self._handle = not is_refused and lib.rd_kafka_new(_CONSUMER, conf, problem, len(problem))
        if not self._handle:
            lib.rd_kafka_conf_destroy(conf)
            text = problem.value.decode(errors="replace")
            raise KafkaException(KafkaError(KafkaError._INVALID_ARG, text))
        lib.rd_kafka_set_log_queue(self._handle, None)
        lib.rd_kafka_poll_set_consumer(self._handle)
        self._queue = lib.rd_kafka_queue_get_consumer(self._handle)
        self._prepare = prepare
        # From the thread, which ends with None or with its failure.
        self._ahead: queue.Queue[_Drained | Exception | None] = queue.Queue(_BATCHES_AHEAD)
        self._is_draining = False
        self._count = 0  # of the thread's next batch; 0 stops it
        self._asked: list[Partition] = []  # whose positions it should add to that batch
        self._positions: dict[Partition, int] = {}
        self._drained: list[Piece] = []  # what it had ready when it was stopped

    @property
    def is_behind(self) -> bool:
        return self._is_draining

    def learn(self, topic: str) -> None:
        lib, answer = self._lib, c_void_p()
        if known := lib.rd_kafka_topic_new(self._handle, topic.encode(), None):
            code = lib.rd_kafka_metadata(
                self._handle, 0, known, answer, 1_000 * _METADATA_TIMEOUT_S
            )
            lib.rd_kafka_topic_destroy(known)
            if code:
                raise KafkaException(KafkaError(code))
            lib.rd_kafka_metadata_destroy(answer)

    def start(self, offsets: Mapping[Partition, int]) -> None:
        self._finish_draining()
        with self._listed(offsets) as (listed, entries):
            for partition, offset in offsets.items():
                entries[partition].offset = offset
            self._check(self._lib.rd_kafka_incremental_assign(self._handle, listed))

    def stop(self, partitions: Iterable[Partition]) -> None:
        self._finish_draining()
        with self._listed(partitions) as (listed, stopped):
            self._drained = [piece for piece in self._drained if piece.partition not in stopped]
            self._check(self._lib.rd_kafka_incremental_unassign(self._handle, listed))

    def fetch(self, count: int, timeout_s: float) -> list[Piece]:
        self._count = count
        if self._is_draining:
            try:
                pieces, positions = self._next_drained(timeout_s)
            except queue.Empty:
                return []
            self._positions |= positions
            return pieces
        pieces, self._drained = self._drained or self._take(count, timeout_s), []
        # Records that turn out large must first lower the caller's count.
        if _BACKLOG_BYTES <= _bytes_of(pieces) <= 2 * MAX_BATCH_BYTES:
            self._is_draining = True
            threading.Thread(target=self._drain_ahead, name="drain", daemon=True).start()
        return pieces

    def _drain_ahead(self) -> None:
        size = size_before = _BACKLOG_BYTES
        try:
            while max(size, size_before) >= _BACKLOG_BYTES and size <= 2 * MAX_BATCH_BYTES:
                if not (count := self._count):
                    break
                pieces = self._take(count, _BACKLOG_WAIT_S)
                asked, self._asked = self._asked, []
                for piece in pieces:
                    # A caller with nothing to go on with would sooner do that work than wait.
                    if self._prepare and piece.records and not self._ahead.empty():
                        self._prepare(piece.records)
                self._ahead.put(_Drained(pieces, self._read_positions(asked) if asked else {}))
                size_before, size = size, _bytes_of(pieces)
        except Exception as failure:
            self._ahead.put(failure)
        else:
            self._ahead.put(None)

    def _next_drained(self, timeout_s: float | None) -> _Drained:
        drained = self._ahead.get(timeout=timeout_s)
        self._is_draining = isinstance(drained, _Drained)
        if isinstance(drained, Exception):
            raise drained
        return drained or _Drained([], {})

    def _finish_draining(self) -> None:
        self._count = 0
        while self._is_draining:
            self._drained += self._next_drained(None).pieces
        self._asked, self._positions = [], {}

    def _take(self, count: int, timeout_s: float) -> list[Piece]:
        pieces = []
        taken = self._drain.take(self._queue, count, int(1_000 * timeout_s), MAX_BATCH_BYTES)
        for topic, number, content, about in taken:
            partition = None if topic is None or number < 0 else Partition(topic, number)
            if isinstance(content, int):
                pieces.append(Piece(partition, error=KafkaError(content, about)))
            else:
                pieces.append(Piece(partition, content, about))
        return pieces

    def positions(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        if self._is_draining:  # Waiting for the thread would hold up the caller's requests.
            self._asked = list(partitions)
            return self._positions
        # For these, librdkafka's positions are past records that nobody has seen yet.
        unseen = {piece.partition for piece in self._drained}
        return self._read_positions(set(partitions) - unseen)

    def _read_positions(self, partitions: Iterable[Partition]) -> dict[Partition, int]:
        with self._listed(partitions) as (listed, entries):
            if code := self._lib.rd_kafka_position(self._handle, listed):
                raise KafkaException(KafkaError(code))
            return {partition: entry.offset for partition, entry in entries.items()}

    def close(self) -> None:
        self._finish_draining()
        self._lib.rd_kafka_consumer_close(self._handle)
        self._lib.rd_kafka_queue_destroy(self._queue)
        self._lib.rd_kafka_destroy(self._handle)

    @contextlib.contextmanager
    def _listed(
        self, partitions: Iterable[Partition]
    ) -> Iterator[tuple[int, dict[Partition, Any]]]:
        wanted, add = list(partitions), self._lib.rd_kafka_topic_partition_list_add
        # With room for all from the start, no entry moves.
        listed = self._lib.rd_kafka_topic_partition_list_new(len(wanted))
        try:
            yield listed, {p: add(listed, p.topic.encode(), p.number).contents for p in wanted}
        finally:
            self._lib.rd_kafka_topic_partition_list_destroy(listed)

    def _check(self, error: int | None) -> None:
        if error:
            text = self._lib.rd_kafka_error_string(error).decode(errors="replace")
            failure = KafkaError(self._lib.rd_kafka_error_code(error), text)
            self._lib.rd_kafka_error_destroy(error)
            raise KafkaException(failure)


def _bytes_of(pieces: list[Piece]) -> int:
    return sum([piece.nbytes for piece in pieces])


def _spelt(value: object) -> bytes:
    return (str(value).lower() if isinstance(value, bool) else str(value)).encode()
