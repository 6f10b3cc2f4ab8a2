"""Writes other people's messages to a real topic."""

import time

from confluent_kafka import Producer

from tests.formats.decoding import record


def now_ms():
    return time.time_ns() // 1_000_000


def publish(kafka, topic, messages, partition=0):
    producer = Producer({"bootstrap.servers": kafka.address})
    for each in map(record, messages):
        producer.produce(topic, each.value(), each.key(), partition, headers=each.headers() or [])
    assert producer.flush(30) == 0
