"""Writes to Kafka: single ticks and reset markers for the API, and whole feeds for commands."""

import asyncio
import contextlib
import threading
import time
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future
from typing import Any

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tickstats._errors import TickstatsError
from tickstats._kafka.cluster import COLD_TIMEOUT_S, Cluster
from tickstats._kafka.settings import (
    MISSING_TOPIC,
    ConnectionErrors,
    KafkaSettings,
    describe_topic_error,
)
from tickstats._service.log import RESET_HEADER, RESET_KEY, Layout, Partition, Survey
from tickstats._service.writes import MaybeWrittenError, NotWrittenError, Receipt
from tickstats._ticks import Amendment, Tick

# A feed paces itself, and yields at least every 100 ms so that a stop is noticed.
Feed = Iterable[Sequence[Tick | Amendment]]

_CONNECT_TIMEOUT_S = 10.0
_FLUSH_AFTER_STOP_S = 2.0
# With these a broker has said no. After any other failure, a time-out above all, nobody knows.
_REFUSALS = {
    *MISSING_TOPIC,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.MSG_SIZE_TOO_LARGE,
}


class _PolledProducer:
    """A producer with a thread that makes it and serves its delivery reports."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self.generation = cluster.generation
        self.fatal_error: KafkaError | None = None
        self._client: Future[Producer] = Future()
        self._client.set_running_or_notify_cancel()  # No waiter's cancellation may reach it.
        self._retired = threading.Event()
        threading.Thread(
            target=self._run, args=(cluster.settings(), topic), name="producer", daemon=True
        ).start()

    async def client(self) -> Producer:
        if not self._client.done():
            return await asyncio.wrap_future(self._client)
        return self._client.result()

    def retire(self) -> None:
        self._retired.set()

    def _run(self, settings: KafkaSettings, topic: str) -> None:
        try:
            client = settings.producer({"linger.ms": 0}, {})
        except KafkaException as failure:
            self.fatal_error = failure.args[0]
            self._client.set_exception(NotWrittenError(failure.args[0].str()))
            return
        self._client.set_result(client)
        with contextlib.suppress(KafkaException):
            client.list_topics(topic, timeout=1)  # Connects ahead of the first write.
        # A write that was waiting for the client may still come after it has been retired.
        idle_polls = 0
        while idle_polls < 10:
            idle_polls = idle_polls + 1 if self._retired.is_set() and not len(client) else 0
            try:
                client.poll(0.1)
            except KafkaException as failure:  # A fatal error never reaches `error_cb`.
                self.fatal_error = failure.args[0]


class KafkaSink:
    """Awaits Kafka's acknowledgement of each record."""

    def __init__(self, cluster: Cluster, topic: str) -> None:
        self._cluster = cluster
        self._topic = topic
        self._producer = _PolledProducer(cluster, topic)
        self._layout: Layout | None = None
        self._ends: dict[Partition, int] = {}
        self._was_missing = False

    def follow(self, survey: Survey) -> None:
        """A producer holds on to what it has learnt of a topic and its brokers, so a change in
        them takes a new one. Give it each survey when the consumer has taken it."""
        before, found = self._layout, survey.topics.get(self._topic)
        if found is None:
            self._was_missing = self._was_missing or self._topic in survey.missing
            return
        is_new = self._was_missing or (before is not None and before.identity != found.identity)
        has_grown = before is not None and before.partition_count != found.partition_count
        if is_new or has_grown or self._producer.generation != self._cluster.generation:
            self._renew()
        ends = {partition: end.offset for partition, end in survey.ends.items()}
        self._ends = ends if is_new else self._ends | ends
        self._layout, self._was_missing = found, False

    async def write(self, instrument: str, message: bytes, partitions: Collection[int]) -> Receipt:
        ends, record = self._ends, {"key": instrument, "value": message}
        if not partitions:
            return _receipt([await self._send(**record)], ends)
        return _receipt(await self._send_to_each(partitions, **record), ends)

    async def write_reset(self) -> Receipt:
        ends = self._ends
        # Asked afresh: a partition that was added a moment ago needs its marker too.
        count = await asyncio.to_thread(self._count_partitions, await self._working().client())
        marker = {"key": RESET_KEY, "value": None, "headers": [RESET_HEADER]}
        return _receipt(await self._send_to_each(range(count), **marker), ends)

    async def _send_to_each(
        self, partitions: Collection[int], **record: Any
    ) -> list[tuple[Partition, int]]:
        sends = [self._send(partition=number, **record) for number in partitions]
        offsets = []
        for result in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(result, BaseException):
                raise MaybeWrittenError(str(result))
            offsets.append(result)
        return offsets

    def _working(self) -> _PolledProducer:
        if self._producer.fatal_error is not None:
            self._renew()
        return self._producer

    def _renew(self) -> None:
        self._producer.retire()
        self._producer = _PolledProducer(self._cluster, self._topic)

    def _count_partitions(self, client: Producer) -> int:
        try:
            found = client.list_topics(self._topic, timeout=COLD_TIMEOUT_S).topics[self._topic]
        except KafkaException as error:
            raise NotWrittenError(f"Kafka is not answering: {error.args[0].str()}") from None
        if found.error is not None:
            raise NotWrittenError(describe_topic_error(self._topic, found.error))
        return len(found.partitions)

    async def _send(self, **record: Any) -> tuple[Partition, int]:
        if self._was_missing:
            raise NotWrittenError(describe_topic_error(self._topic, KafkaError(MISSING_TOPIC[0])))
        producer = self._working()
        client = await producer.client()
        report: Future[tuple[KafkaError | None, Message]] = Future()
        report.set_running_or_notify_cancel()
        try:
            client.produce(
                self._topic,
                on_delivery=lambda error, message: report.set_result((error, message)),
                **record,
            )
        except BufferError:
            raise NotWrittenError("the queue of records for Kafka is full") from None
        except KafkaException as failure:
            raise NotWrittenError(describe_topic_error(self._topic, failure.args[0])) from None
        error, message = await asyncio.wrap_future(report)
        if error is not None:
            if error.code() == KafkaError._PURGE_QUEUE and producer.fatal_error is not None:
                error = producer.fatal_error  # Why the queue was purged.
            kind = NotWrittenError if error.code() in _REFUSALS else MaybeWrittenError
            raise kind(describe_topic_error(self._topic, error))
        number, offset = message.partition(), message.offset()
        if number is None or offset is None:
            raise MaybeWrittenError("Kafka gave no offset for the record; is acks set to 0?")
        return Partition(self._topic, number), offset


def _receipt(offsets: list[tuple[Partition, int]], ends: dict[Partition, int]) -> Receipt:
    """`ends` are older than the write, so no offset of the same log lies below them."""
    below = any(offset < ends.get(partition, 0) for partition, offset in offsets)
    return Receipt(dict(offsets), in_new_topic=below)


class NotDeliveredError(Exception):
    """Some records may not have reached Kafka. Write them again."""


class KeyedWriter:
    """Writes some records at a time, and waits until Kafka has them all."""

    def __init__(self, settings: KafkaSettings, topic: str, stop: threading.Event) -> None:
        self._settings, self._topic, self._stop = settings, topic, stop
        self._producer: Producer | None = None
        self._failures: list[KafkaError] = []

    def write(self, records: Iterable[tuple[str, bytes]]) -> None:
        """Raises NotDeliveredError, or TickstatsError if Kafka refuses them."""
        failures = self._failures
        try:
            if self._producer is None:
                self._producer = self._settings.producer({}, {})
            for key, value in records:
                while not self._try_to_send(self._producer, key, value):
                    self._producer.poll(0.01)
            while self._producer.flush(0.1):
                if self._stop.is_set():
                    self._producer.purge()
        except KafkaException as failure:
            failures.append(failure.args[0])
        if failures:
            # A producer holds on to what it has learnt, and may have failed for good.
            self._producer, self._failures = None, []
            is_refused = failures[0].code() in _REFUSALS
            kind = TickstatsError if is_refused else NotDeliveredError
            raise kind(describe_topic_error(self._topic, failures[0]))

    def _try_to_send(self, producer: Producer, key: str, value: bytes) -> bool:
        failures = self._failures

        def note_failure(error: KafkaError | None, _: Message) -> None:
            if error is not None:
                failures.append(error)

        try:
            producer.produce(self._topic, value, key, on_delivery=note_failure)
        except BufferError:
            return False
        return True


def publish(settings: KafkaSettings, topic: str, feed: Feed, stop: threading.Event) -> int:
    """Sends the feed keyed by instrument until it ends or `stop` is set. Returns the count."""
    errors = ConnectionErrors()
    failures: list[KafkaError] = []

    def note_failure(error: KafkaError | None, _: Message) -> None:
        if error is not None:
            failures.append(error)

    try:
        producer = settings.producer(
            {"delivery.timeout.ms": 30_000},
            {"error_cb": errors, "on_delivery": note_failure, "delivery.report.only.error": True},
        )
        _wait_for_topic(producer, topic, errors, stop)
        try:
            sent = _send(producer, topic, feed, lambda: bool(failures) or stop.is_set())
        finally:
            # Also when the feed fails: the ticks before its fault are good.
            while not (failures or stop.is_set()) and producer.flush(0.1):
                pass
            producer.flush(_FLUSH_AFTER_STOP_S)
            producer.purge()
            producer.flush(0.5)
    except KafkaException as error:  # Any poll or flush may raise a fatal error.
        raise TickstatsError(describe_topic_error(topic, error.args[0])) from None
    if failures:
        raise TickstatsError(
            f"{len(failures):,} of {sent:,} ticks may not have reached topic {topic!r}: "
            f"{failures[0].str()}"
        )
    return sent


def _send(producer: Producer, topic: str, feed: Feed, must_end: Callable[[], bool]) -> int:
    encode = msgspec.json.Encoder().encode
    sent = 0
    for ticks in feed:
        for tick in ticks:
            while not must_end():
                try:
                    producer.produce(
                        topic,
                        encode(tick if isinstance(tick, Tick) else _record(tick)),
                        tick.instrument,
                    )
                except BufferError:
                    producer.poll(0.01)
                else:
                    sent += 1
                    break
        producer.poll(0)
        if must_end():
            break
    return sent


def _record(amendment: Amendment) -> dict[str, object]:
    is_cancel = amendment.new_price is None
    record = {
        "action": "cancel" if is_cancel else "correct",
        "instrument": amendment.instrument,
        "amount": amendment.price if is_cancel else amendment.new_price,
        "timestamp": amendment.timestamp_ms,
        "size": amendment.new_size,
        "trade_id": amendment.trade_id,
    }
    return {name: value for name, value in record.items() if value is not None}


def _wait_for_topic(
    producer: Producer, topic: str, errors: ConnectionErrors, stop: threading.Event
) -> None:
    deadline = time.monotonic() + _CONNECT_TIMEOUT_S
    while not stop.is_set():
        try:
            error = producer.list_topics(topic, timeout=2).topics[topic].error
        except KafkaException as failure:
            producer.poll(0)
            if errors.denies_access or time.monotonic() > deadline:
                raise TickstatsError(errors.explain(failure.args[0])) from None
        else:
            if error is not None and error.code() != KafkaError.LEADER_NOT_AVAILABLE:
                raise TickstatsError(describe_topic_error(topic, error))
            return
