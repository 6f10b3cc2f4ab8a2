"""Membership of a consumer group: Kafka says which partitions are ours, and who else is there.

The member's consumer fetches nothing. Its partitions are read like any others, so that a gained
partition takes the same replay as one at start-up.
"""

import logging
import threading
from collections.abc import Callable, Sequence

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tickstats._kafka.lookup import TIMEOUT_S
from tickstats._kafka.reader import new_consumer
from tickstats._kafka.settings import KafkaSettings, Trouble
from tickstats._service.log import LogError, Partition

_MEMBER_DEFAULTS = {
    # The shortest that brokers allow by default. The usual 45 s would be most of a window.
    "session.timeout.ms": 6_000,
    "heartbeat.interval.ms": 500,
    # This is how the group's leader notices added partitions.
    "topic.metadata.refresh.interval.ms": 2_000,
    "metadata.max.age.ms": 900_000,
}

logger = logging.getLogger("tickstats")


class KafkaGroup:
    def __init__(self, settings: KafkaSettings, name: str, topics: Sequence[str]) -> None:
        self._settings = settings
        self._name = name
        self._topics = list(topics)
        self._trouble = Trouble()
        self._admin = AdminClient(settings.client_config({}, {"error_cb": self._trouble}))
        self._leaving = threading.Event()
        self._thread: threading.Thread | None = None

    def client_ids(self) -> list[str]:
        asked = self._admin.describe_consumer_groups([self._name], request_timeout=TIMEOUT_S)
        try:
            members = asked[self._name].result().members
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            cause = error.str() if error.code() > 0 else self._trouble.explain(error)
            raise LogError(f"cannot list the members of group {self._name!r}: {cause}") from None
        finally:
            self._admin.poll(0)
        return [member.client_id for member in members]

    def join(self, client_id: str, on_change: Callable[[frozenset[Partition]], object]) -> None:
        """`on_change` gets all our partitions after each change, on another thread."""
        self._thread = threading.Thread(
            target=self._stay, args=(client_id, on_change), name="group", daemon=True
        )
        self._thread.start()

    @property
    def has_failed(self) -> bool:
        return not (self._thread is None or self._thread.is_alive() or self._leaving.is_set())

    def leave(self, timeout_s: float) -> None:
        self._leaving.set()
        if self._thread:
            self._thread.join(timeout_s)

    def _stay(self, client_id: str, on_change: Callable[[frozenset[Partition]], object]) -> None:
        owned: set[Partition] = set()

        def gain(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            at_end = [TopicPartition(one.topic, one.partition, OFFSET_END) for one in partitions]
            consumer.incremental_assign(at_end)
            consumer.pause(at_end)
            owned.update(Partition(one.topic, one.partition) for one in partitions)
            on_change(frozenset(owned))

        def lose(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            owned.difference_update(Partition(one.topic, one.partition) for one in partitions)
            on_change(frozenset(owned))

        consumer = new_consumer(
            self._settings,
            _MEMBER_DEFAULTS,
            {
                "group.id": self._name,
                "client.id": client_id,
                "group.protocol": "classic",
                "partition.assignment.strategy": "cooperative-sticky",
                "group.instance.id": None,  # A static member would keep its old client id.
            },
        )
        consumer.subscribe(self._topics, on_assign=gain, on_revoke=lose, on_lost=lose)
        reported = None
        while not self._leaving.is_set():
            event = consumer.poll(0.05)
            error = None if event is None else event.error()
            if error is not None and error.code() != reported:
                reported = error.code()
                logger.warning("Group %r: %s", self._name, error.str())
        consumer.close()
