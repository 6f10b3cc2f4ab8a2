"""Membership of a consumer group: Kafka says which partitions are ours, and who else is there.

The member's consumer fetches nothing. Its partitions are read like any others, so that a gained
partition takes the same replay as one at start-up.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tickstats._kafka.cluster import Cluster
from tickstats._kafka.settings import ConnectionErrors
from tickstats._service.log import LogError, Partition

_COMMIT_EVERY_S = 2.0
_TIMEOUT_S = 3.0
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
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._errors = ConnectionErrors()
        self._admin: AdminClient | None = None
        self._admin_generation = cluster.generation
        self._leaving = threading.Event()
        self._thread: threading.Thread | None = None

    def client_ids(self) -> list[str]:
        try:
            if self._admin is None or self._admin_generation != self._cluster.generation:
                self._admin_generation = self._cluster.generation
                config = self._cluster.settings().client_config({}, {"error_cb": self._errors})
                self._admin = AdminClient(config)
            asked = self._admin.describe_consumer_groups([self._name], request_timeout=_TIMEOUT_S)
            members = asked[self._name].result().members
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            cause = error.str() if error.code() > 0 else self._errors.explain(error)
            raise LogError(f"cannot list the members of group {self._name!r}: {cause}") from None
        finally:
            if self._admin is not None:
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

        consumer = self._cluster.settings(anywhere=True).consumer(
            _MEMBER_DEFAULTS,
            {
                "group.id": self._name,
                "client.id": client_id,
                "group.protocol": "classic",
                "partition.assignment.strategy": "cooperative-sticky",
                "group.instance.id": None,  # A static member would keep its old client id.
            },
        )
        consumer.subscribe(list(self._cluster.topics), on_assign=gain, on_revoke=lose, on_lost=lose)
        reported = None
        while not self._leaving.is_set():
            event = consumer.poll(0.05)
            error = None if event is None else event.error()
            if error is not None and error.code() != reported:
                reported = error.code()
                logger.warning("Group %r: %s", self._name, error.str())
        consumer.close()


async def commit_offsets(
    cluster: Cluster, group: str, applied: Callable[[], Mapping[Partition, int]]
) -> None:
    """Only so that lag tools see us. Nothing ever reads these offsets back."""
    consumer: Consumer | None = None
    generation = cluster.generation

    def commit(offsets: Mapping[Partition, int]) -> str:
        nonlocal consumer, generation
        try:
            if consumer is None or generation != cluster.generation:
                generation = cluster.generation
                consumer = cluster.settings().consumer({}, {"group.id": group})
            consumer.poll(0)  # Logs queue up until the client is polled.
            wanted = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
            if wanted:
                consumer.commit(offsets=wanted, asynchronous=False)
        except KafkaException as error:
            return str(error.args[0].str())
        return ""

    reported = ""
    # Not the loop's own executor, whose end would wait for a commit to a broker that is gone.
    thread = ThreadPoolExecutor(1, "commit")
    while True:
        await asyncio.sleep(_COMMIT_EVERY_S)
        failure = await asyncio.wrap_future(thread.submit(commit, applied()))
        if failure and failure != reported:
            logger.warning("Cannot commit to group %r; answers are unaffected: %s", group, failure)
        reported = failure
