"""A few messages to try a format on: a topic's latest, or a file's first."""

import json
import math
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import chain, islice
from typing import BinaryIO, NamedTuple

from tickstats._clock import Clock
from tickstats._decode.protocol import LooseRecord, Record
from tickstats._errors import TickstatsError
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import LogError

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
    with closing(KafkaLog(kafka, topics, Clock())) as log, log.lookup(committed=True) as lookup:
        try:
            partitions = log.partitions(_KAFKA_TIMEOUT_S)
            bounds = lookup.bounds(partitions, 0)
            filled = sum(found.end > found.first for found in bounds.values())
            # Twice the share, because transactions' markers take up offsets too.
            share = 2 * math.ceil(count / max(filled, 1))
            read = lookup.read(
                {p: range(max(first, end - share), end) for p, (first, _, end) in bounds.items()}
            )
        except LogError as error:
            raise TickstatsError(str(error)) from None
    if unread := [partition for partition in partitions if partition not in read]:
        raise TickstatsError(f"{unread[0]} cannot be read: {lookup.problem}")
    records = sorted(chain(*read.values()), key=lambda record: record.timestamp()[1])
    return [
        Sample(f"{record.topic()}/{record.partition()}@{record.offset()}", record)
        for record in records[-count:]
    ]
