"""Reads messages and decodes none: the ceiling for any program on confluent-kafka."""

import json
import sys
import time

from confluent_kafka import OFFSET_BEGINNING, Consumer, TopicPartition

BATCH = 500


def main(brokers: str, topic: str, messages: int) -> None:
    consumer = Consumer(
        {
            "bootstrap.servers": brokers,
            "group.id": "bare-loop",
            "enable.auto.commit": False,
            "enable.auto.offset.store": False,
            "fetch.queue.backoff.ms": 10,
        }
    )
    partitions = consumer.list_topics(topic, timeout=10).topics[topic].partitions
    consumer.assign([TopicPartition(topic, number, OFFSET_BEGINNING) for number in partitions])
    count = len(consumer.consume(1, 30))
    began = time.perf_counter()
    while count < messages and (batch := consumer.consume(min(BATCH, messages - count), 30)):
        count += len(batch)
    rate = count / (time.perf_counter() - began)
    print(json.dumps({"rate": rate, "count": count, "sum": None}))
    consumer.close()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
