"""Membership of a consumer group: Kafka says which partitions are ours, and who else is there.

The member's consumer fetches nothing. Its partitions are read like any others, so that a gained
partition takes the same replay as one at start-up.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from confluent_kafka import OFFSET_END, Consumer, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient

from tickstats._kafka.cluster import Cluster
from tickstats._kafka.settings import ConnectionErrors
from tickstats._service.log import LogError, Partition

_COMMIT_EVERY_S = 2.0
_LISTING_WAIT_S = 2.0
_GIVE_UP_AFTER_MS = 15_000
_MEMBER_DEFAULTS = {
    # The shortest that brokers allow by default. The usual 45 s would be most of a window.
    "session.timeout.ms": 6_000,
    "heartbeat.interval.ms": 500,
    # This is how the group's leader notices added partitions.
    "topic.metadata.refresh.interval.ms": 2_000,
    "metadata.max.age.ms": 900_000,
    "coordinator.query.interval.ms": 2_000,  # One that has been replaced goes on answering.
}

logger = logging.getLogger("tickstats")


class KafkaGroup:
    def __init__(self, cluster: Cluster, name: str) -> None:
        self._cluster = cluster
        self._name = name
        self._errors = ConnectionErrors()
        self._admin: AdminClient | None = None
        self._admin_generation = cluster.generation
        self._listing: Future[Any] | None = None  # under way
        self._asked_ms = 0
        self._leaving = threading.Event()
        self._thread: threading.Thread | None = None

    def client_ids(self) -> list[str]:
        """Blocks for a few seconds at most."""
        try:
            members = self._list_members()
        except KafkaException as failure:
            error = failure.args[0]
            if error.code() == KafkaError.GROUP_ID_NOT_FOUND:
                return []
            cause = error.str() if error.code() > 0 else self._errors.explain(error)
            raise LogError(f"cannot list the members of group {self._name!r}: {cause}") from None
        return [member.client_id for member in members]

    def _list_members(self) -> Any:
        cluster = self._cluster
        now_ms = cluster.clock.monotonic_ms()
        is_stuck = self._listing is not None and now_ms - self._asked_ms > _GIVE_UP_AFTER_MS
        if self._admin is None or is_stuck or self._admin_generation != cluster.generation:
            self._admin_generation, self._admin, self._listing = cluster.generation, None, None
            config = cluster.settings().client_config({}, {"error_cb": self._errors})
            self._admin = AdminClient(config)
        if self._listing is None:
            # librdkafka aborts the process if the coordinator turns up after this request has
            # timed out. So it never times out: we give up the client instead.
            asked = self._admin.describe_consumer_groups([self._name], request_timeout=3_600)
            self._listing, self._asked_ms = asked[self._name], now_ms
        is_done = wait([self._listing], _LISTING_WAIT_S).done
        self._admin.poll(0)
        if not is_done:
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
        listing, self._listing = self._listing, None
        self._errors.clear()
        return listing.result().members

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
        while not self._leaving.is_set():
            generation = self._cluster.generation
            if (consumer := self._new_member(client_id)) is None:
                self._leaving.wait(1)
            else:
                self._take_part(consumer, generation, on_change)

    def _take_part(
        self,
        consumer: Consumer,
        generation: int,
        on_change: Callable[[frozenset[Partition]], object],
    ) -> None:
        """Until we leave, or the consumer has to make way for a new one."""
        owned: set[Partition] = set()

        def gain(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            at_end = [TopicPartition(one.topic, one.partition, OFFSET_END) for one in partitions]
            consumer.incremental_assign(at_end)
            consumer.pause(at_end)
            owned.update(Partition(one.topic, one.partition) for one in partitions)
            if not is_replaced:
                on_change(frozenset(owned))

        def lose(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            owned.difference_update(Partition(one.topic, one.partition) for one in partitions)
            if not is_replaced:
                on_change(frozenset(owned))

        def expire(consumer: Consumer, partitions: list[TopicPartition]) -> None:
            # Our session also ends while a dead coordinator is being replaced, and then nobody
            # takes over. So the partitions are served until the next assignment says otherwise.
            owned.clear()

        topics = list(self._cluster.topics)
        consumer.subscribe(topics, on_assign=gain, on_revoke=lose, on_lost=expire)
        reported, is_replaced = None, False
        while not (self._leaving.is_set() or is_replaced):
            event = consumer.poll(0.05)
            error = None if event is None else event.error()
            if error is not None and error.code() != reported:
                reported = error.code()
                logger.warning("Group %r: %s", self._name, error.str())
            if generation != self._cluster.generation:
                generation, is_replaced = self._cluster.generation, self._is_misled(consumer)
        if is_replaced:
            threading.Thread(target=consumer.close, name="close", daemon=True).start()
        else:
            consumer.close()

    def _is_misled(self, consumer: Consumer) -> bool:
        """Whether it relies on a broker that is out of service, which names an old coordinator."""
        if (view := self._cluster.view) is None:
            return False
        try:
            answer = consumer.list_topics(self._cluster.topics[0], timeout=view.timeout_s)
        except KafkaException:
            return True
        return answer.orig_broker_id not in view.addresses

    def _new_member(self, client_id: str) -> Consumer | None:
        required = {
            "group.id": self._name,
            "client.id": client_id,
            "group.protocol": "classic",
            "partition.assignment.strategy": "cooperative-sticky",
            "group.instance.id": None,  # A static member would keep its old client id.
        }
        try:
            return self._cluster.settings().consumer(_MEMBER_DEFAULTS, required)
        except KafkaException as failure:
            logger.warning("Group %r: %s", self._name, failure.args[0].str())
            return None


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
