"""A real single-node Apache Kafka, for tests and benchmarks alike."""

import itertools
import logging

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient, NewPartitions, NewTopic

from tests.support.kafka_runtimes import choose_runtime
from tests.support.maven import QUICK_START
from tests.support.ports import free_port, is_listening
from tests.support.waiting import wait_until

START_TIMEOUT_S = 90
ADMIN_TIMEOUT_S = 30
TEST_JAVA_FLAGS = (*QUICK_START, "-Xmx512m")

SINGLE_NODE = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "PLAINTEXT",
    "offsets.topic.replication.factor": 1,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "transaction.state.log.num.partitions": 1,
    "group.initial.rebalance.delay.ms": 0,
    "log.cleaner.dedupe.buffer.size": 4 << 20,
    # A lone controller has nobody to wait for before it elects itself.
    "controller.quorum.election.timeout.ms": 200,
    "broker.heartbeat.interval.ms": 200,
    # After a kill, the broker may not register again until its old session has run out.
    "broker.session.timeout.ms": 3000,
}

# The admin client's complaints about a broker that is starting, or was killed, are expected.
_unheard = logging.Logger("kafka-admin", logging.CRITICAL + 1)


class Kafka:
    """A broker whose address is known before it starts, and which keeps its data when killed.

    Used as a context manager, it starts on entry and is removed on exit.
    """

    def __init__(self, properties=None, java_flags=TEST_JAVA_FLAGS):
        self.port = free_port()
        self.address = f"127.0.0.1:{self.port}"
        self._topic_numbers = itertools.count(1)
        self._admin = None

        runtime = choose_runtime()
        settings = SINGLE_NODE | self._network(runtime.bind_host) | (properties or {})
        environment = {
            "SERVER_PROPERTIES": "\n".join(f"{key}={value}" for key, value in settings.items()),
            "JAVA_FLAGS": " ".join(java_flags),
        }
        ports = list(self._listeners().values())
        self._runtime = runtime(environment, self._format_arguments(), ports)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()

    def start(self):
        """Start, or restart after `kill`, and wait until every partition has a leader."""
        if not self._runtime.is_running():
            self._admin = None
            self._runtime.start()
        wait_until(self._is_serving, START_TIMEOUT_S, explain=self._log_tail)
        return self

    def kill(self):
        """SIGKILL: connections are reset, and new ones refused."""
        self._admin = None
        self._runtime.kill()

    def freeze(self):
        """SIGSTOP: connections stay open, and nothing answers."""
        self._runtime.freeze()

    def thaw(self):
        self._runtime.thaw()

    def close(self):
        self._admin = None
        self._runtime.remove()

    def log(self):
        return self._runtime.log()

    @property
    def admin(self):
        if self._admin is None:
            settings = {"bootstrap.servers": self.address, "reconnect.backoff.max.ms": 100}
            self._admin = AdminClient(settings, logger=_unheard)
        return self._admin

    def topic_name(self):
        """A name that no topic on this broker has."""
        return f"ticks-{next(self._topic_numbers)}"

    def create_topic(self, partitions=1, config=None, name=None):
        """Create a topic, wait until it can be used, and return its name."""
        name = name or self.topic_name()
        topic = NewTopic(name, partitions, replication_factor=1, config=config or {})
        self.admin.create_topics([topic])[name].result(ADMIN_TIMEOUT_S)
        self._wait_for_partitions(name, partitions)
        return name

    def add_partitions(self, name, total):
        self.admin.create_partitions([NewPartitions(name, total)])[name].result(ADMIN_TIMEOUT_S)
        self._wait_for_partitions(name, total)

    def delete_topic(self, name):
        self.admin.delete_topics([name])[name].result(ADMIN_TIMEOUT_S)
        wait_until(lambda: name not in self._topics(), ADMIN_TIMEOUT_S)

    def _listeners(self):
        """The port of each client listener, by its security protocol."""
        return {"PLAINTEXT": self.port}

    def _format_arguments(self):
        return []

    def _network(self, bind_host):
        controller = f"127.0.0.1:{free_port()}"

        def on(host):
            return ",".join(f"{name}://{host}:{port}" for name, port in self._listeners().items())

        protocols = [f"{name}:{name}" for name in self._listeners()]
        return {
            "listeners": f"{on(bind_host)},CONTROLLER://{controller}",
            "advertised.listeners": on("127.0.0.1"),
            "listener.security.protocol.map": ",".join([*protocols, "CONTROLLER:PLAINTEXT"]),
            "controller.quorum.voters": f"1@{controller}",
        }

    def _topics(self):
        return self.admin.list_topics(timeout=ADMIN_TIMEOUT_S).topics

    def _wait_for_partitions(self, name, count):
        def led():
            topic = self._topics().get(name)
            return topic is not None and len(topic.partitions) == count and _is_led(topic)

        wait_until(led, ADMIN_TIMEOUT_S)

    def _is_serving(self):
        if not self._runtime.is_running():
            raise RuntimeError(f"Kafka exited:\n{self._log_tail()}")
        if not is_listening(self.port):
            return False
        try:
            cluster = self.admin.list_topics(timeout=1)
        except KafkaException:
            return False
        return bool(cluster.brokers) and all(map(_is_led, cluster.topics.values()))

    def _log_tail(self):
        return self.log()[-4000:]


def _is_led(topic):
    return all(partition.leader >= 0 for partition in topic.partitions.values())
