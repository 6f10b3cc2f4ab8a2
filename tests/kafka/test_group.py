"""Members of a group on real Kafka."""

import contextlib
import json
import socket
import threading
import time

import httpx
import pytest
from confluent_kafka import Consumer

from tests.support.oracle import Oracle, Trade
from tests.support.ports import free_port
from tests.support.problems import problem
from tests.support.traffic import Traffic, now_ms, plain_producer, wait_caught_up, wait_refusing
from tests.support.waiting import wait_until

WINDOW_MS = 300_000


@pytest.fixture
def traffic(kafka):
    return Traffic(kafka, 6)


@pytest.fixture
def member(traffic, serve):
    def start(*flags, secret="the-secret"):
        port = free_port()
        service = serve(
            *(*traffic.flags, "--window", "5m", "--shard-group", traffic.topic),
            *("--advertise", f"http://127.0.0.1:{port}", "--shard-secret", secret, *flags),
            port=port,
            ready=False,
        )
        return service.wait_listening()

    return start


def share_of(service):
    return service.http.get("/metrics").text.count("tickstats_partition_lag_seconds{")


def wait_balanced(members, timeout=30, partitions=6):
    """Every member has its share, and gives complete answers."""

    def balanced():
        shares = [share_of(service) for service in members]
        return (
            sum(shares) == partitions
            and max(shares) - min(shares) <= 1
            and all(service.http.get("/readyz").status_code == 200 for service in members)
        )

    wait_until(balanced, timeout, explain=lambda: [m.http.get("/readyz").text for m in members])


class Audit:
    """A running producer, and a reader of all members that checks each complete answer.

    Prices number the ticks of each partition, so an answer shows exactly which ticks it holds.
    """

    def __init__(self, traffic, members):
        self.traffic, self.members = traffic, members
        self.rounds = []  # when each round, one tick on every partition, began and was acknowledged
        self.complete_answers = 0
        self.failures = []
        self._stop = threading.Event()
        self._threads = [threading.Thread(target=job) for job in (self._produce, self._query)]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *exception):
        self._stop.set()
        for thread in self._threads:
            thread.join()

    def _produce(self):
        producer = plain_producer(self.traffic.kafka, enable_idempotence=True)
        while not self._stop.wait(0.05):
            trades = [Trade(f"P{n}", len(self.rounds) + 1, now_ms(), None, n) for n in range(6)]
            self.traffic.trades += trades
            self.traffic.write(producer, trades)
            self.rounds.append(now_ms())

    def _query(self):
        while not self._stop.wait(0.03):
            for service in list(self.members):
                try:
                    response = service.http.get("/instruments?prefix=P", timeout=4)
                except httpx.TransportError:
                    continue  # It was just stopped, killed or frozen.
                try:
                    self._check(response)
                except AssertionError as failure:
                    self.failures.append(failure)

    def _check(self, response):
        if response.status_code != 200:
            assert problem(response, 503, "incomplete")
            return
        page = response.json()
        rows = {row["instrument"]: row for row in page["instruments"]}
        due = sum(acknowledged < page["as_of"] - page["lag_ms"] - 2 for acknowledged in self.rounds)
        for name in (f"P{number}" for number in range(6)):
            count = rows[name]["count"] if name in rows else 0
            assert count >= due, page
            if count:
                held = [trade for trade in self.traffic.trades if trade.instrument == name][:count]
                assert rows[name] == Oracle(held).instrument(name)
        self.complete_answers += 1


def test_members_come_and_go_and_every_complete_answer_is_right(traffic, member):
    traffic.send(2_000, oldest_ms=400_000)
    members = [member() for _ in range(3)]
    wait_balanced(members)
    with Audit(traffic, members) as audit:
        members.append(member())
        wait_balanced(members, timeout=5)

        assert members.pop(0).stop(timeout=5) == 0
        wait_balanced(members, timeout=5)

        members.pop(0).kill()
        wait_refusing(members[0], "no member has answered for partition")
        wait_balanced(members, timeout=20)

        members.append(member())
        wait_balanced(members, timeout=5)
        frozen = members.pop(0)
        frozen.freeze()
        wait_balanced(members, timeout=20)

        members.append(frozen)
        frozen.thaw()
        wait_balanced(members, timeout=20)
    assert audit.failures == []
    assert audit.complete_answers > 20
    for service in members:
        traffic.check(service, WINDOW_MS)


def test_every_route_works_on_every_member_also_one_without_partitions(kafka, traffic, member):
    kafka.delete_topic(traffic.topic)
    traffic.partitions = 2
    kafka.create_topic(2, name=traffic.topic)
    members = [member() for _ in range(3)]
    wait_balanced(members, partitions=2)
    assert sorted(map(share_of, members)) == [0, 1, 1]

    traffic.send([Trade("X", 10, now_ms())] + [Trade("X", 20, now_ms(), partition=1)] * 3)
    for service in members:
        wait_caught_up(service)
        assert service.http.get("/statistics/X").json()["avg"] == 17.5
        assert service.http.get("/statistics?decimals=2").json()["avg"] == "17.50"
    traffic.send(1_000, oldest_ms=20)
    producer = plain_producer(kafka)
    producer.produce(traffic.topic, b"bad", partition=0)
    producer.flush()
    for service in members:
        traffic.check(service, WINDOW_MS)
        assert len(service.http.get("/readyz").json()["partitions"]) == 2
        assert service.http.get("/rejects").json()["total"] == 1
        with service.http.stream("GET", "/stream?prefix=X") as response:
            event = json.loads(next(response.iter_lines()).removeprefix("data: "))
        assert (event["complete"], event["instruments"][0]["count"]) == (True, 4)

    for writer, reader in zip(members, members[1:] + members[:1], strict=True):
        assert writer.http.delete("/ticks").status_code == 204
        for count, name in enumerate("ABCDEF", start=1):
            tick = {"instrument": name, "amount": 1, "timestamp": now_ms()}
            assert writer.http.post("/ticks", json=tick).status_code == 201
            assert reader.http.get("/statistics").json()["count"] == count

    kafka.add_partitions(traffic.topic, 3)
    wait_balanced(members, timeout=15, partitions=3)


def test_members_that_disagree_stay_out_and_say_why(traffic, member):
    traffic.send()
    first = member()
    wait_balanced([first])
    wait_refusing(member("--window", "30s"), "its --window is 5m and ours is 30s")
    wait_refusing(member("--format", "binance"), "its format settings differ")
    wait_refusing(member(secret="another"), "does not hold our --shard-secret")
    traffic.check(first, WINDOW_MS)
    assert problem(first.http.post("/internal/shard", content=b"x"), 401)


def test_an_address_without_the_secrets_signature_is_never_called(kafka, traffic, member):
    service = member()
    wait_balanced([service])
    asked = kafka.admin.describe_consumer_groups([traffic.topic])[traffic.topic]
    with socket.create_server(("127.0.0.1", 0)) as trap:
        trap_url = f"http://127.0.0.1:{trap.getsockname()[1]}"
        settings = {
            "bootstrap.servers": kafka.address,
            "group.id": traffic.topic,
            "client.id": asked.result().members[0].client_id.replace(service.url, trap_url),
            "partition.assignment.strategy": "cooperative-sticky",
            "heartbeat.interval.ms": 200,
        }
        with contextlib.closing(Consumer(settings)) as stranger:
            stranger.subscribe([traffic.topic])
            wait_until(lambda: stranger.poll(0.05) is None and stranger.assignment())
            wait_refusing(service, "does not hold our --shard-secret")
        wait_balanced([service])
        trap.setblocking(False)
        with pytest.raises(BlockingIOError):
            trap.accept()


def test_a_member_stops_in_time_with_kafka_down(own_kafka, serve):
    traffic = Traffic(own_kafka)
    group = ["--shard-group", "g", "--shard-secret", "s", "--advertise", "http://127.0.0.1:1"]
    service = serve(*traffic.flags, *group, "--commit-group", "lag")
    own_kafka.freeze()
    time.sleep(0.5)  # Lets calls to the broker get stuck.
    assert service.stop(timeout=5) == 0
