"""The topic, its producers or the service itself misbehave. Each test ends with exact answers."""

import json
import sys
import time

import pytest
from confluent_kafka import TopicPartition

from tests.support.oracle import Trade
from tests.support.ports import free_port
from tests.support.problems import problem
from tests.support.service import Server
from tests.support.traffic import Traffic, now_ms, plain_producer, wait_refusing
from tests.support.waiting import wait_until


def send_backlog(traffic, count=400_000):
    """Enough that replaying it takes a good many requests' time."""
    batch = json.dumps([{"instrument": "bulk", "amount": 1, "timestamp": now_ms()}] * 20)
    producer = plain_producer(traffic.kafka)
    for number in range(count // 20):
        producer.produce(traffic.topic, batch, partition=number % traffic.partitions)
    assert producer.flush(30) == 0
    return count


def first_complete_count(service):
    """Asks without a pause, so that an answer given too early would be caught."""
    service.wait_listening()
    deadline = time.monotonic() + 60
    while (response := service.http.get("/statistics")).status_code == 503:
        assert time.monotonic() < deadline, response.text
    return response.json()["count"]


def test_no_complete_answer_during_a_replay_which_can_be_killed_or_stopped(traffic, serve):
    count = send_backlog(traffic)
    flags = [*traffic.flags, "--window", "5m"]
    serve(*flags, ready=False).wait_listening().kill()
    stopped = serve(*flags, ready=False).wait_listening()
    assert stopped.http.get("/healthz").status_code == 200
    assert stopped.stop(timeout=5) == 0
    assert first_complete_count(serve(*flags, ready=False)) == count


def test_frozen_for_longer_than_the_window(traffic, serve):
    service = serve(*traffic.flags, "--window", "3s", "--max-lag", "1s")
    traffic.send()
    traffic.check(service, 3_000)
    service.freeze()
    time.sleep(3.1)  # The scenario itself.
    traffic.send([trade._replace(timestamp=now_ms() + 1_900) for trade in traffic.some_trades(500)])
    time.sleep(1.0)  # Only what Kafka has had for longer than the lag must be in an answer.
    service.thaw()
    assert first_complete_count(service) == 500
    traffic.check(service, 3_000)


def test_a_consumer_that_falls_behind_on_every_partition_names_its_lag(traffic, serve):
    # Each fetch brings one batch, and is followed by a long pause.
    slow = ["queued.min.messages=1", "fetch.queue.backoff.ms=500", "max.partition.fetch.bytes=1"]
    service = serve(*traffic.flags, "--max-lag", "500ms", *(f"-X{setting}" for setting in slow))
    producer = plain_producer(traffic.kafka, batch_num_messages=50)
    traffic.write(producer, trades := traffic.some_trades(1_500))
    traffic.trades += trades
    wait_refusing(service, "the lag is", "above the 500ms allowed", "records behind")
    traffic.check(service)


def test_aborted_ticks_never_count_and_an_open_transaction_is_lag(traffic, serve):
    producer = plain_producer(traffic.kafka, transactional_id=traffic.topic)
    producer.init_transactions(30)
    for end in ("commit_transaction", "abort_transaction"):
        producer.begin_transaction()
        traffic.write(producer, trades := traffic.some_trades(50))
        getattr(producer, end)(30)
        traffic.trades += trades if end == "commit_transaction" else []
    flags = [*traffic.flags, "--max-lag", "1s"]
    service = serve(*flags)  # Every partition ends in aborted records and a marker.
    traffic.check(service)

    producer.begin_transaction()
    traffic.write(producer, pending := [Trade("IBM.N", 7, now_ms(), partition=1)])
    traffic.trades += pending
    traffic.send()
    wait_refusing(service, "the lag is", "partition 1 of", "open transaction")
    states = [partition["state"] for partition in service.http.get("/readyz").json()["partitions"]]
    assert states[1] == "lagging"
    late = serve(*flags, ready=False)
    wait_refusing(late, "replaying", "partition 1 of")
    producer.commit_transaction(30)
    traffic.check(service)
    traffic.check(late)


def test_a_topic_that_is_missing_deleted_created_anew_and_grown(kafka, serve):
    topic = kafka.topic_name()
    service = serve("--brokers", kafka.address, "--topic", topic, ready=False)
    tick = {"instrument": "IBM.N", "amount": 1, "timestamp": now_ms()}
    for partitions in (3, 2):
        wait_refusing(service, f"topic '{topic}' does not exist", timeout=5)
        assert topic in problem(service.http.post("/ticks", json=tick), 503, "not-written")
        assert service.http.get("/statistics?allow_stale=true").json()["count"] == 0
        traffic = Traffic(kafka, partitions, kafka.create_topic(partitions, name=topic))
        traffic.send()
        traffic.check(service, timeout=15)
        if partitions == 3:
            kafka.delete_topic(topic)

    kafka.add_partitions(topic, traffic.partitions + 3)
    traffic.partitions += 3
    traffic.send()
    traffic.check(service, timeout=15)
    assert service.http.delete("/ticks").status_code == 204
    assert service.http.post("/ticks", json=tick).status_code == 201
    assert service.http.get("/statistics").json()["count"] == 1


@pytest.mark.parametrize(
    "stamp",
    [lambda ms: ms - 900_000, lambda ms: -1, lambda ms: ms // 1000],
    ids=["15 minutes old", "-1", "in seconds"],
)
def test_a_restart_finds_live_ticks_behind_wrong_record_times(kafka, serve, stamp):
    traffic = Traffic(kafka, 3, kafka.create_topic(3, {"retention.ms": "-1"}))
    expired = [trade._replace(timestamp=now_ms() - 600_000) for trade in traffic.some_trades(900)]
    traffic.send(expired, timestamp=stamp(now_ms()))
    traffic.send(5_000, oldest_ms=70_000, timestamp=stamp(now_ms()))
    traffic.send(expired, timestamp=stamp(now_ms()))
    traffic.check(serve(*traffic.flags))


def test_a_restart_skips_history(traffic, serve):
    old_ms = now_ms() - 600_000
    traffic.send([t._replace(timestamp=old_ms) for t in traffic.some_trades(900)], timestamp=old_ms)
    traffic.send()
    service = serve(*traffic.flags)
    traffic.check(service)
    assert 'tickstats_ticks_total{outcome="too_old"} 0.0' in service.http.get("/metrics").text


def test_removed_records_leave_answers_incomplete_until_they_have_aged_out(traffic, serve):
    flags = [*traffic.flags, "--window", "6s", "--max-skew", "100ms"]
    service = serve(*flags, "-X", "fetch.wait.max.ms=10")
    service.freeze()
    for _ in range(2):  # The first may still reach it, in answer to a fetch that was under way.
        traffic.send()
    (removal,) = traffic.kafka.admin.delete_records([TopicPartition(traffic.topic, 0, -1)]).values()
    removal.result(30)
    service.thaw()
    restarted = serve(*flags, ready=False)
    for one in (service, restarted):
        wait_refusing(one, "partition 0 of", "removed before they were read")
    wait_until(lambda: service.http.get("/statistics?window=1s").status_code == 200)
    traffic.send()
    traffic.check(service, 6_000)
    traffic.check(restarted, 6_000)


def test_the_process_exits_when_the_ingest_task_dies(traffic):
    sabotage = (
        "from tickstats._service.processor import Processor as P;"
        "from tickstats_cli.main import main;"
        "P.take = lambda *a, **k: 1 / 0; main()"
    )
    port = free_port()
    command = [sys.executable, "-c", sabotage, "serve", "--port", port, *traffic.flags]
    with Server(command, port) as service:
        service.wait_ready()
        traffic.send(1)
        assert service.process.wait(10) == 1
        assert "ZeroDivisionError" in service.log()
