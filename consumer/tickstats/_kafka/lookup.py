"""Looks up offsets, and reads a few records here and there.

It reads uncommitted: otherwise an open transaction would make the log seem to end before it does.
"""

import time
from collections.abc import Collection, Mapping
from typing import cast

from confluent_kafka import (
    OFFSET_BEGINNING,
    OFFSET_END,
    KafkaError,
    KafkaException,
    TopicPartition,
)

from tickstats._decode.protocol import Record
from tickstats._kafka.reader import close_in_background, new_consumer, partition_of
from tickstats._kafka.settings import KafkaSettings, Trouble
from tickstats._kafka.topics import describe_topic_error
from tickstats._service.log import Bounds, LogError, Partition

TIMEOUT_S = 3.0
_READ_TIMEOUT_S = 10.0


class KafkaLookup:
    def __init__(self, settings: KafkaSettings) -> None:
        self._embedded = settings.embedded
        self._trouble = Trouble()
        self._consumer = new_consumer(
            settings,
            {},
            {
                "isolation.level": "read_uncommitted",
                "enable.partition.eof": True,
                "fetch.wait.max.ms": 10,
                "max.partition.fetch.bytes": 65_536,
                "queued.min.messages": 1_000,
                "error_cb": self._trouble,
            },
        )

    def close(self) -> None:
        close_in_background(self._consumer)

    def ends(self, partitions: Collection[Partition]) -> dict[Partition, int]:
        return self._offsets(partitions, OFFSET_END)

    def bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        # The ends come first: a record that arrives after them cannot be skipped.
        ends = self.ends(partitions)
        at_time = self._offsets(partitions, OFFSET_BEGINNING if self._embedded else time_ms)
        firsts = self._offsets(partitions, OFFSET_BEGINNING)
        return {
            p: Bounds(firsts[p], max(firsts[p], ends[p] if at_time[p] < 0 else at_time[p]), ends[p])
            for p in partitions
        }

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        found: dict[Partition, list[Record]] = {partition: [] for partition in ranges}
        unfinished = dict(ranges)
        self._consumer.assign([TopicPartition(*p, wanted.start) for p, wanted in ranges.items()])
        deadline = time.monotonic() + _READ_TIMEOUT_S
        while unfinished:
            if time.monotonic() > deadline:
                raise LogError("Kafka sent no records in time")
            message = self._consumer.poll(0.1)
            partition = None if message is None else partition_of(message)
            if message is None or partition is None or partition not in unfinished:
                continue
            error, offset, end = message.error(), message.offset() or 0, unfinished[partition].stop
            if error is not None and error.code() != KafkaError._PARTITION_EOF:
                raise LogError(describe_topic_error(partition.topic, error))
            if error is None and offset < end:
                found[partition].append(cast(Record, message))
            if error is not None or offset + 1 >= end:
                del unfinished[partition]
                self._consumer.incremental_unassign([TopicPartition(*partition)])
        return found

    def _offsets(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, int]:
        asked = [TopicPartition(*partition, time_ms) for partition in partitions]
        try:
            answers = self._consumer.offsets_for_times(asked, timeout=TIMEOUT_S)
        except KafkaException as error:
            raise LogError(self._explain(error.args[0])) from None
        finally:
            self._serve_callbacks()
        for answer in answers:
            if answer.error is not None:
                raise LogError(describe_topic_error(answer.topic, answer.error))
            if answer.offset < 0 and time_ms < 0:
                raise LogError(
                    f"Kafka gave no offset for {Partition(answer.topic, answer.partition)}"
                )
        self._trouble.clear()
        return {Partition(answer.topic, answer.partition): answer.offset for answer in answers}

    def _explain(self, error: KafkaError) -> str:
        self._serve_callbacks()
        return self._trouble.explain(error)

    def _serve_callbacks(self) -> None:
        """Logs and errors queue up until the client is polled."""
        self._consumer.poll(0)
