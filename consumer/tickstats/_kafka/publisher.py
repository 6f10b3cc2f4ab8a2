"""Publishes a whole feed of ticks, and fails unless Kafka took every one."""

import threading
import time
from collections.abc import Callable, Iterable, Sequence

import msgspec
from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tickstats._errors import TickstatsError
from tickstats._kafka.settings import PRODUCER_DEFAULTS, KafkaSettings, Trouble
from tickstats._kafka.topics import describe_topic_error
from tickstats._ticks import Tick

# A feed paces itself, and yields at least every 100 ms so that a stop is noticed.
Feed = Iterable[Sequence[Tick]]

_CONNECT_TIMEOUT_S = 10.0
_FLUSH_AFTER_STOP_S = 2.0


def publish(settings: KafkaSettings, topic: str, feed: Feed, stop: threading.Event) -> int:
    """Sends the feed keyed by instrument until it ends or `stop` is set. Returns the count."""
    trouble = Trouble()
    failures: list[KafkaError] = []

    def note_failure(error: KafkaError | None, _: Message) -> None:
        if error is not None:
            failures.append(error)

    producer = Producer(
        settings.client_config(
            {**PRODUCER_DEFAULTS, "delivery.timeout.ms": 30_000},
            {"error_cb": trouble, "on_delivery": note_failure, "delivery.report.only.error": True},
        )
    )
    try:
        _wait_for_topic(producer, topic, trouble, stop)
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
                    producer.produce(topic, encode(tick), tick.instrument)
                except BufferError:
                    producer.poll(0.01)
                else:
                    sent += 1
                    break
        producer.poll(0)
        if must_end():
            break
    return sent


def _wait_for_topic(
    producer: Producer, topic: str, trouble: Trouble, stop: threading.Event
) -> None:
    deadline = time.monotonic() + _CONNECT_TIMEOUT_S
    while not stop.is_set():
        try:
            error = producer.list_topics(topic, timeout=2).topics[topic].error
        except KafkaException as failure:
            producer.poll(0)
            if trouble.denies_access or time.monotonic() > deadline:
                raise TickstatsError(trouble.explain(failure.args[0])) from None
        else:
            if error is not None and error.code() != KafkaError.LEADER_NOT_AVAILABLE:
                raise TickstatsError(describe_topic_error(topic, error))
            return
