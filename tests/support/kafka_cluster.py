"""Three Apache Kafka brokers and a controller, on the local JDK, with Kafka's usual time-outs.

Each broker reaches the controller through a relay of its own, so that it can be cut off from the
controller alone. Its hosts file gives the controller's name that relay's loopback address.
"""

import contextlib
import itertools
import json
import logging
import subprocess
import sys

from confluent_kafka import Consumer, KafkaException
from confluent_kafka.admin import AdminClient, NewTopic

from tests.support import maven
from tests.support.kafka import ADMIN_TIMEOUT_S, START_TIMEOUT_S, TEST_JAVA_FLAGS
from tests.support.kafka_runtimes import KAFKA_VERSION, LocalJvm, kafka_jars
from tests.support.ports import free_port, is_listening
from tests.support.relay import Relay
from tests.support.tools import Unavailable
from tests.support.waiting import wait_until

CONTROLLER_ID = 100
_unheard = logging.Logger("kafka-admin", logging.CRITICAL + 1)


class Node(LocalJvm):
    def __init__(self, folder, number, port, controller_port, controller_host, properties):
        self.number, self.port, self.address = number, port, f"127.0.0.1:{port}"
        hosts = folder / f"hosts-{number}"
        hosts.write_text(f"{controller_host} controller\n127.0.0.1 localhost\n")
        settings = {
            "node.id": number,
            "controller.quorum.voters": f"{CONTROLLER_ID}@controller:{controller_port}",
            "controller.listener.names": "CONTROLLER",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT",
            "auto.leader.rebalance.enable": "false",
        } | properties
        environment = {
            "SERVER_PROPERTIES": "\n".join(f"{key}={value}" for key, value in settings.items()),
            "JAVA_FLAGS": " ".join([*TEST_JAVA_FLAGS, f"-Djdk.net.hosts.file={hosts}"]),
        }
        super().__init__(environment, [], [])


class KafkaCluster:
    def __init__(self, folder):
        if sys.platform != "linux":
            raise Unavailable("a cluster needs several loopback addresses, as Linux has")
        self._folder = folder
        self._topic_numbers = itertools.count(1)
        self._cleanup = contextlib.ExitStack()
        self.brokers, self.relays = {}, {}

    def __enter__(self):
        with self._cleanup as cleanup:
            port = free_port()
            role = {"process.roles": "controller", "listeners": f"CONTROLLER://controller:{port}"}
            controller = Node(self._folder, CONTROLLER_ID, port, port, "127.0.0.1", role)
            cleanup.callback(controller.remove)
            controller.start()
            for number in (1, 2, 3):
                host, own_port = f"127.0.0.{10 + number}", free_port()
                self.relays[number] = Relay((host, port), ("127.0.0.1", port))
                cleanup.callback(self.relays[number].close)
                role = {
                    "process.roles": "broker",
                    "listeners": f"PLAINTEXT://127.0.0.1:{own_port}",
                    "offsets.topic.num.partitions": 1,
                    "group.initial.rebalance.delay.ms": 0,
                    "log.cleaner.dedupe.buffer.size": 4 << 20,
                }
                self.brokers[number] = Node(self._folder, number, own_port, port, host, role)
                cleanup.callback(self.brokers[number].remove)
            self.address = ",".join(broker.address for broker in self.brokers.values())
            self.mend()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *exception):
        self._cleanup.close()

    def mend(self):
        """Undoes every fault, and waits until all replicas are in step."""
        for number, broker in self.brokers.items():
            self.relays[number].mend()
            broker.thaw() if broker.is_running() else broker.start()

        def whole(number):
            if (found := self.metadata(number)) is None or len(found.brokers) < len(self.brokers):
                return False
            partitions = [p for topic in found.topics.values() for p in topic.partitions.values()]
            return all(p.leader >= 0 and len(p.isrs) == len(p.replicas) for p in partitions)

        wait_until(
            lambda: all(map(whole, self.brokers)),
            START_TIMEOUT_S,
            explain=lambda: "\n".join(broker.log()[-2000:] for broker in self.brokers.values()),
            interval=0.25,
        )

    def admin(self, number):
        """A new client, which starts from that broker."""
        return AdminClient({"bootstrap.servers": self.brokers[number].address}, logger=_unheard)

    def metadata(self, number):
        if is_listening(self.brokers[number].port):
            with contextlib.suppress(KafkaException):
                return self.admin(number).list_topics(timeout=2)
        return None

    def leaders(self, topic, asking):
        found = wait_until(lambda: self.metadata(asking)).topics.get(topic)
        return [found.partitions[n].leader for n in sorted(found.partitions)] if found else []

    def wait_for_leaders(self, topic, asking, condition):
        wait_until(lambda: condition(self.leaders(topic, asking)), 60, interval=0.25)

    def coordinator(self):
        """Of every group. A consumer's search for it makes the cluster choose one."""
        settings = {"bootstrap.servers": self.address, "group.id": "any"}
        with Consumer(settings, logger=_unheard):
            return wait_until(lambda: self.leaders("__consumer_offsets", 1), interval=0.25)[0]

    def topic_name(self):
        return f"ticks-{next(self._topic_numbers)}"

    def create_topic(self, replicas, config=None):
        """`replicas` lists each partition's brokers, the leader first."""
        name, admin = self.topic_name(), self.admin(1)
        topic = NewTopic(name, len(replicas), replica_assignment=replicas, config=config or {})
        admin.create_topics([topic])[name].result(ADMIN_TIMEOUT_S)
        for number in self.brokers:
            self.wait_for_leaders(name, number, lambda now: now == [one[0] for one in replicas])
        return name

    def reassign(self, topic, replicas):
        """By Kafka's own tool, as the Python client has no such call."""
        moves = [{"topic": topic, "partition": n, "replicas": to} for n, to in enumerate(replicas)]
        plan = self._folder / "reassignment.json"
        plan.write_text(json.dumps({"version": 1, "partitions": moves}))
        tools = maven.resolve(f"org.apache.kafka:kafka-tools:{KAFKA_VERSION}", transitive=False)
        command = [
            *(maven.java(), *TEST_JAVA_FLAGS, "-cp", f"{kafka_jars()}/*:{tools}/*"),
            "org.apache.kafka.tools.reassign.ReassignPartitionsCommand",
            *("--bootstrap-server", self.address, "--execute", "--reassignment-json-file", plan),
        ]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stdout + done.stderr
