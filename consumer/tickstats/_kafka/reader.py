"""Reads the committed records of given partitions. It joins no group and commits nothing."""

import threading
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any, cast

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from tickstats._decode.protocol import Record
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import Batch, Harm, Incident, LogError, Partition

_HARM = {
    KafkaError._AUTO_OFFSET_RESET: Harm.OUT_OF_RANGE,
    KafkaError._BAD_COMPRESSION: Harm.SKIPPED,
    KafkaError._BAD_MSG: Harm.SKIPPED,
    KafkaError._NOT_IMPLEMENTED: Harm.SKIPPED,
}


def new_consumer(
    settings: KafkaSettings, defaults: Mapping[str, object], required: Mapping[str, object]
) -> Consumer:
    return Consumer(
        settings.client_config(
            # Otherwise a full local queue stalls a replay for a second at a time.
            {"fetch.queue.backoff.ms": 10, "enable.auto.offset.store": False, **defaults},
            {
                "group.id": "tickstats",  # Required by the client, though no group is joined.
                "enable.auto.commit": False,
                "auto.offset.reset": "error",  # Otherwise lost records would go unnoticed.
                **required,
            },
        )
    )


def close_in_background(consumer: Consumer) -> None:
    """Closing can take seconds when the brokers are gone."""
    threading.Thread(target=consumer.close, name="close", daemon=True).start()


def partition_of(item: Message) -> Partition | None:
    topic, number = item.topic(), item.partition()
    return None if topic is None or number is None else Partition(topic, number)


class KafkaReader:
    def __init__(self, settings: KafkaSettings, offsets: Mapping[Partition, int]) -> None:
        # On the embedded broker new data does not end a fetch's wait.
        defaults = {"fetch.wait.max.ms": 10} if settings.embedded else {}
        self._assigned = [TopicPartition(*partition, at) for partition, at in offsets.items()]
        self._one_topic = len({partition.topic for partition in offsets}) == 1
        try:
            self._consumer = new_consumer(settings, defaults, {"isolation.level": "read_committed"})
            self._consumer.assign(self._assigned)
        except KafkaException as error:
            raise LogError(error.args[0].str()) from None

    def take(self, limit: int) -> Batch:
        return self._sort(self._consume(limit, 0))

    def wait(self, limit: int, timeout_s: float) -> Batch:
        # Asking for all at once would wait until all have come.
        first = self._consume(1, timeout_s)
        return self._sort(first and first + self._consume(limit - 1, 0))

    def positions(self) -> dict[Partition, int]:
        return {
            Partition(found.topic, found.partition): found.offset
            for found in self._consumer.position(self._assigned)
            if found.offset >= 0
        }

    def close(self) -> None:
        close_in_background(self._consumer)

    def _consume(self, limit: int, timeout_s: float) -> list[Message]:
        try:
            return self._consumer.consume(limit, timeout_s)
        except KafkaException as error:
            raise LogError(error.args[0].str()) from None

    def _sort(self, messages: list[Message]) -> Batch:
        incidents = []
        if any(map(Message.error, messages)):
            incidents = _incidents(messages)
            messages = [message for message in messages if message.error() is None]
        key: Any = Message.partition if self._one_topic else partition_of
        runs = [list(run) for _, run in groupby(messages, key)]
        return Batch(cast(Sequence[Sequence[Record]], runs), incidents)


def _incidents(messages: list[Message]) -> list[Incident]:
    incidents = []
    for message in messages:
        error = message.error()
        # The client asks about its nominal group, to which a reader needs no right.
        if error is None or error.code() == KafkaError.GROUP_AUTHORIZATION_FAILED:
            continue
        if error.fatal() or error.code() == KafkaError._FATAL:
            raise LogError(error.str())
        harm = _HARM.get(error.code(), Harm.NONE)
        incidents.append(Incident(partition_of(message), harm, error.str()))
    return incidents
