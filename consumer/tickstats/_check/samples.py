"""A few messages to try a format on: a topic's latest, or a file's first."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, BinaryIO, NamedTuple

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tickstats._decode.protocol import LooseRecord, Record
from tickstats._errors import TickstatsError
from tickstats._kafka.settings import KafkaSettings, Trouble
from tickstats._kafka.topics import describe_topic_error

MAX_FILE_BYTES = 64_000_000
_KAFKA_TIMEOUT_S = 10


class Sample(NamedTuple):
    place: str  # where a person would look for it
    record: Record


def from_file(file: BinaryIO, count: int, key: bytes | None) -> list[Sample]:
    """A message on each line, or spread over lines as `jq` prints them. They arrive just now."""
    data = file.read(MAX_FILE_BYTES)
    # Bytes that are not UTF-8 are kept, so that the decoder meets them as it would on a topic.
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    if len(data) == MAX_FILE_BYTES:
        text = text.rpartition("\n")[0]
    now_ms = time.time_ns() // 1_000_000
    return [
        Sample(f"line {line}", LooseRecord(message.encode(errors="surrogateescape"), key, now_ms))
        for line, message in islice(_split_messages(text), count)
    ]


def _split_messages(text: str) -> Iterator[tuple[int, str]]:
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    start, line = 0, 1
    while start < len(text):
        end = text.find("\n", start)
        end = len(text) if end < 0 else end
        if (opening := text[start:end].strip()) in ("{", "[", "[{"):
            end = _end_of_value(text, text.index(opening, start)) or end
        if message := text[start:end].strip():
            yield line, message
        following = end + text.startswith("\n", end)
        line += text.count("\n", start, following)
        start = following


def _end_of_value(text: str, start: int) -> int | None:
    try:
        return json.JSONDecoder().raw_decode(text, start)[1]
    except (ValueError, RecursionError):
        return None


def from_topics(kafka: KafkaSettings, topics: Sequence[str], count: int) -> list[Sample]:
    """About as many from the end of each partition, oldest first. It joins no group."""
    trouble = Trouble()
    required = {
        "group.id": "tickstats-check",
        "enable.auto.commit": False,
        "enable.partition.eof": True,
        "auto.offset.reset": "earliest",
        "isolation.level": "read_committed",
        "error_cb": trouble,
    }
    defaults = {"fetch.wait.max.ms": 50, "log_level": 2}
    with closing(Consumer(kafka.client_config(defaults, required))) as consumer:
        try:
            records = _read(consumer, _spans(consumer, topics, count))
        except KafkaException as error:
            consumer.poll(0.1)  # delivers the cause to `trouble`
            raise TickstatsError(trouble.explain(error.args[0])) from None
    records.sort(key=lambda record: record.timestamp()[1])
    return [
        Sample(f"{record.topic()}/{record.partition()}@{record.offset()}", record)
        for record in records[-count:]
    ]


class _Span(NamedTuple):
    start: int
    end: int


def _spans(consumer: Consumer, topics: Sequence[str], count: int) -> dict[tuple[str, int], _Span]:
    filled = {}
    for topic in topics:
        metadata = consumer.list_topics(topic, _KAFKA_TIMEOUT_S).topics[topic]
        if metadata.error is not None:
            raise TickstatsError(describe_topic_error(topic, metadata.error))
        for number in metadata.partitions:
            partition = TopicPartition(topic, number)
            start, end = consumer.get_watermark_offsets(partition, _KAFKA_TIMEOUT_S)
            if end > start:
                filled[topic, number] = _Span(start, end)
    # Twice the share, because transactions' markers take up offsets too.
    share = 2 * math.ceil(count / max(len(filled), 1))
    return {where: _Span(max(start, end - share), end) for where, (start, end) in filled.items()}


def _read(consumer: Consumer, unread: dict[tuple[str, int], _Span]) -> list[Record]:
    consumer.assign([TopicPartition(*where, span.start) for where, span in unread.items()])
    records = []
    while unread:
        record: Any = consumer.poll(_KAFKA_TIMEOUT_S)
        if record is None:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        where, error = (record.topic(), record.partition()), record.error()
        if error is not None and error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            raise TickstatsError(describe_topic_error(record.topic(), error))
        if where not in unread or (error is not None and error.code() != KafkaError._PARTITION_EOF):
            continue
        if error is None:
            records.append(record)
        if error is not None or record.offset() + 1 >= unread[where].end:
            consumer.pause([TopicPartition(*where)])
            del unread[where]
    return records
