"""Writes single ticks and reset markers, and awaits Kafka's acknowledgement of each."""

import asyncio
import contextlib
import threading
from typing import Any

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tickstats._kafka.lookup import TIMEOUT_S
from tickstats._kafka.settings import PRODUCER_DEFAULTS, KafkaSettings
from tickstats._kafka.topics import MISSING, describe_topic_error
from tickstats._service.log import RESET_HEADER, RESET_KEY, Partition, Survey, TopicSurvey
from tickstats._service.worker import Worker, settle_from_thread
from tickstats._service.writes import MaybeWrittenError, NotWrittenError, Receipt

# With these a broker has said no. After any other failure, a time-out above all, nobody knows.
_REFUSALS = {
    *MISSING,
    KafkaError._UNKNOWN_PARTITION,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.INVALID_RECORD,
    KafkaError.INVALID_TIMESTAMP,
    KafkaError.MSG_SIZE_TOO_LARGE,
}


class _PolledProducer:
    """A producer with a thread that serves its delivery reports."""

    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self.fatal_error: KafkaError | None = None
        self.client = Producer(settings.client_config({**PRODUCER_DEFAULTS, "linger.ms": 0}, {}))
        self._retired = threading.Event()
        threading.Thread(target=self._poll, args=(topic,), name="producer", daemon=True).start()

    def retire(self) -> None:
        self._retired.set()

    def _poll(self, topic: str) -> None:
        with contextlib.suppress(KafkaException):
            self.client.list_topics(topic, timeout=1)  # Connects ahead of the first write.
        while not self._retired.is_set() or len(self.client):
            try:
                self.client.poll(0.1)
            except KafkaException as failure:  # A fatal error never reaches `error_cb`.
                self.fatal_error = failure.args[0]


class KafkaSink:
    def __init__(self, settings: KafkaSettings, topic: str) -> None:
        self._settings = settings
        self._topic = topic
        self._producer = _PolledProducer(settings, topic)
        self._surveyed: TopicSurvey | None = None
        self._was_missing = False
        self._metadata = Worker("metadata")

    def follow(self, survey: Survey) -> None:
        """A producer holds on to what it has learnt of a topic, so a changed one gets a new one."""
        before, found = self._surveyed, survey.topics.get(self._topic)
        if found is None:
            self._was_missing = self._was_missing or self._topic in survey.missing
            return
        if self._was_missing or (
            before and (before.identity, len(before.ends)) != (found.identity, len(found.ends))
        ):
            self._renew()
        self._surveyed, self._was_missing = found, False

    async def write_tick(self, instrument: str, message: bytes) -> Receipt:
        surveyed = self._surveyed
        offset = await self._send(key=instrument, value=message)
        return _receipt([offset], surveyed)

    async def write_reset(self) -> Receipt:
        surveyed = self._surveyed
        # Asked afresh: a partition that was added a moment ago needs its marker too.
        count = await self._metadata.run(self._count_partitions, self._producer.client)
        sends = [
            self._send(key=RESET_KEY, value=None, headers=[RESET_HEADER], partition=number)
            for number in range(count)
        ]
        offsets = []
        for result in await asyncio.gather(*sends, return_exceptions=True):
            if isinstance(result, BaseException):
                raise MaybeWrittenError(str(result))
            offsets.append(result)
        return _receipt(offsets, surveyed)

    def _renew(self) -> None:
        self._producer.retire()
        self._producer = _PolledProducer(self._settings, self._topic)

    def _count_partitions(self, client: Producer) -> int:
        try:
            found = client.list_topics(self._topic, timeout=TIMEOUT_S).topics[self._topic]
        except KafkaException as error:
            raise NotWrittenError(f"Kafka is not answering: {error.args[0].str()}") from None
        if found.error is not None:
            raise NotWrittenError(describe_topic_error(self._topic, found.error))
        return len(found.partitions)

    async def _send(self, **record: Any) -> tuple[Partition, int]:
        if self._was_missing:
            raise NotWrittenError(describe_topic_error(self._topic, KafkaError(MISSING[0])))
        if self._producer.fatal_error is not None:
            self._renew()
        producer = self._producer
        report: asyncio.Future[tuple[KafkaError | None, Message]]
        report = asyncio.get_running_loop().create_future()
        try:
            producer.client.produce(
                self._topic,
                on_delivery=lambda error, message: settle_from_thread(report, (error, message)),
                **record,
            )
        except BufferError:
            raise NotWrittenError("the queue of records for Kafka is full") from None
        except KafkaException as failure:
            raise NotWrittenError(describe_topic_error(self._topic, failure.args[0])) from None
        error, message = await report
        if error is not None:
            if error.code() == KafkaError._PURGE_QUEUE and producer.fatal_error is not None:
                error = producer.fatal_error  # Why the queue was purged.
            kind = NotWrittenError if error.code() in _REFUSALS else MaybeWrittenError
            raise kind(describe_topic_error(self._topic, error))
        number, offset = message.partition(), message.offset()
        if number is None or offset is None:
            raise MaybeWrittenError("Kafka gave no offset for the record; is acks set to 0?")
        return Partition(self._topic, number), offset


def _receipt(offsets: list[tuple[Partition, int]], surveyed: TopicSurvey | None) -> Receipt:
    """`surveyed` is older than the write, so no offset of the same topic lies below its ends."""
    ends = dict(enumerate(surveyed.ends)) if surveyed else {}
    below = any(offset < ends.get(partition.number, 0) for partition, offset in offsets)
    return Receipt(dict(offsets), in_new_topic=below)
