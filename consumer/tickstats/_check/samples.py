"""A few messages to try a format on: a topic's latest, or a file's first."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import closing
from itertools import chain, islice
from typing import NamedTuple

from tickstats._clock import Clock
from tickstats._decode.messages import MAX_MESSAGE_BYTES
from tickstats._decode.protocol import LooseRecord, Record
from tickstats._errors import TickstatsError
from tickstats._files.source import Block, split_messages
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import LogError

MAX_FILE_BYTES = 64_000_000
_KAFKA_TIMEOUT_S = 10


class Sample(NamedTuple):
    place: str  # where a person would look for it
    record: Record


def from_file(data: bytes, count: int, key: bytes | None) -> list[Sample]:
    """A message on each line, or spread over lines as `jq` prints them. They arrive just now."""
    # Bytes that are not UTF-8 are kept, so that the decoder meets them as it would on a topic.
    encoding = json.detect_encoding(data)
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    if len(data) == MAX_FILE_BYTES and "\n" in text:
        text = text.rpartition("\n")[0]
    blocks = iter([Block(1, text.encode(errors="surrogateescape") + b"\n")])
    now_ms = time.time_ns() // 1_000_000
    samples = (
        Sample(f"line {line}", LooseRecord(message.strip(), key, now_ms))
        for batch in split_messages(blocks, whole_array_bytes=MAX_MESSAGE_BYTES)
        for line, message in zip(*batch, strict=True)
        if message.strip()
    )
    return list(islice(samples, count))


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
