"""Asks the cluster for topics and offsets, so that one broker's silence holds up no other."""

import threading
from collections import defaultdict
from collections.abc import Collection, Mapping
from concurrent.futures import Future, wait
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

from tickstats._clock import Instant
from tickstats._kafka.cluster import COLD_TIMEOUT_S, NO_LEADER, Cluster, View, ask_view
from tickstats._kafka.settings import ConnectionErrors
from tickstats._service.log import Partition

T = TypeVar("T")

REQUEST_TIMEOUT_S = 5.0
LATEST, EARLIEST = -1, -2  # in place of a time
DAY_MS = 24 * 3_600_000
_USUAL_REPLICAS = 3


class TopicPlan(NamedTuple):
    """How to create a topic that is missing."""

    partitions: int
    replication_factor: int | None = None
    retention_ms: int = DAY_MS


class Offset(NamedTuple):
    offset: int  # -1: no record is as late as the time asked for
    epoch: int  # at the end of the log, it rises with each election


class OffsetRequest(NamedTuple):
    """To one leader."""

    leader: int
    asked: Instant
    futures: Mapping[TopicPartition, Future[Any]]

    @property
    def last(self) -> Future[Any]:
        """All are settled together, in order."""
        return self.futures[next(reversed(list(self.futures)))]

    def results(self) -> tuple[dict[Partition, Offset], dict[Partition, str]]:
        """The offsets, and what is wrong with each of the other partitions."""
        offsets, problems = {}, {}
        for asked, future in self.futures.items():
            partition = Partition(asked.topic, asked.partition)
            failure = future.exception() if future.done() else None
            if failure and failure.args[0].code() > 0:  # The client's own codes are below zero.
                problems[partition] = f"is refused by broker {self.leader}: {failure.args[0].str()}"
            # When a broker hangs, the client reports success, with an offset of -1001.
            elif failure or not future.done() or (found := future.result()).offset < -1:
                problems[partition] = f"is led by broker {self.leader}, which is not answering"
            else:
                offsets[partition] = Offset(found.offset, found.leader_epoch or 0)
        return offsets, problems


class Admin:
    """A client with a connection to every broker. Any thread may ask it for offsets."""

    def __init__(self, cluster: Cluster) -> None:
        self.generation = cluster.generation
        self.errors = ConnectionErrors()
        self.has_answered = False
        self._cluster = cluster
        self._embedded = cluster.settings().embedded
        self._leaders: dict[Partition, int] = {}  # where this client sends its requests
        self._client = AdminClient(
            cluster.settings().client_config(
                {"enable.sparse.connections": False}, {"error_cb": self.errors}
            )
        )

    def retire(self) -> None:
        """Keeps the client until its requests have ended, and lets another thread destroy it."""
        timer = threading.Timer(2 * REQUEST_TIMEOUT_S, self.poll)
        timer.daemon = True
        timer.start()

    def poll(self) -> None:
        """Logs and errors queue up until the client is polled."""
        self._client.poll(0)

    def learn_leaders(self, view: View, *, again: bool = False) -> None:
        if again or not self.has_answered or self._leaders != view.leaders:
            self._leaders = self._ask_view(view).leaders
            self.has_answered = True

    def ask_offsets(
        self, view: View, partitions: Collection[Partition], time_ms: int
    ) -> list[OffsetRequest]:
        """Never blocks. It leaves out a partition whose leader is unknown, or is in dispute."""
        by_leader = defaultdict(list)
        for partition in partitions:
            leader = view.leaders.get(partition, NO_LEADER)
            if leader != NO_LEADER and leader == self._leaders.get(partition):
                by_leader[leader].append(partition)
        spec = OffsetSpec.for_timestamp(time_ms)
        return [
            OffsetRequest(
                leader,
                self._cluster.clock.now(),
                self._client.list_offsets(
                    {TopicPartition(*partition): spec for partition in led},
                    # Otherwise an open transaction would make the log seem to end early.
                    isolation_level=IsolationLevel.READ_UNCOMMITTED,
                    request_timeout=REQUEST_TIMEOUT_S,
                ),
            )
            for leader, led in by_leader.items()
        ]

    def describe(self, view: View) -> dict[str, tuple[str, int] | KafkaError]:
        """Each topic's id and number of partitions, or what a broker has against it."""
        topics = self._cluster.topics
        if self._embedded:
            return {name: ("", sum(p.topic == name for p in view.leaders)) for name in topics}
        asked = self._client.describe_topics(
            TopicCollection(list(topics)), request_timeout=REQUEST_TIMEOUT_S
        )
        described: dict[str, tuple[str, int] | KafkaError] = {}
        for name, future in asked.items():
            try:
                found = self._await(future, view, view.timeout_s)
                described[name] = str(found.topic_id), len(found.partitions)
            except KafkaException as failure:
                if failure.args[0].code() < 0:
                    raise
                described[name] = failure.args[0]
        return described

    def read_config(self, view: View, topic: str) -> dict[str, str]:
        """Empty where we may not ask: reading a topic needs no right to its configuration."""
        if self._embedded:
            return {}
        resource = ConfigResource(ResourceType.TOPIC, topic)
        asked = self._client.describe_configs([resource], request_timeout=REQUEST_TIMEOUT_S)
        try:
            config = self._await(asked[resource], view, view.timeout_s)
        except KafkaException:
            return {}
        return {name: entry.value for name, entry in config.items() if entry.value}

    def create(self, view: View, topic: str, plan: TopicPlan) -> KafkaError | None:
        replicas = plan.replication_factor or min(_USUAL_REPLICAS, len(view.addresses))
        config = {
            # The replay starts by record time, so that should come from one trusted clock.
            "message.timestamp.type": "LogAppendTime",
            "cleanup.policy": "delete",
            "retention.ms": str(plan.retention_ms),
        }
        request = NewTopic(topic, plan.partitions, replicas, config=config)
        asked = self._client.create_topics([request], request_timeout=REQUEST_TIMEOUT_S)
        try:
            self._await(asked[topic], view, REQUEST_TIMEOUT_S)
        except KafkaException as failure:
            error: KafkaError = failure.args[0]
            return None if error.code() == KafkaError.TOPIC_ALREADY_EXISTS else error
        return None

    def _await(self, future: Future[T], view: View, timeout_s: float) -> T:
        """Such a request waits for "the controller": any broker, even a dead one, as drawn by the
        last answer about the cluster. Asking about the cluster draws another."""
        clock = self._cluster.clock
        deadline_ms = clock.monotonic_ms() + 1_000 * timeout_s
        while not wait([future], view.usual_s).done:
            if clock.monotonic_ms() > deadline_ms:
                raise KafkaException(KafkaError(KafkaError._TIMED_OUT))
            self._client.list_topics(self._cluster.topics[0], timeout=view.timeout_s)
        return future.result()

    def _ask_view(self, view: View) -> View:
        timeout_s = view.timeout_s if self.has_answered else COLD_TIMEOUT_S
        return ask_view(self._client, self._cluster.topics, self._cluster.clock, timeout_s)
