"""The service on real Kafka, when nothing is wrong."""

import json
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from confluent_kafka import Consumer, ConsumerGroupTopicPartitions
from confluent_kafka.admin import ConfigResource

from tests.support.oracle import Trade
from tests.support.service import Process
from tests.support.tools import find_program
from tests.support.traffic import Traffic, now_ms, plain_producer, wait_caught_up
from tests.support.waiting import wait_until


def post(http, instrument="A", amount=1):
    tick = {"instrument": instrument, "amount": amount, "timestamp": now_ms()}
    return http.post("/ticks", json=tick)


def test_answers_are_exact_live_after_a_kill_and_on_a_second_copy(traffic, serve):
    traffic.send(3_000, oldest_ms=90_000)
    service = serve(*traffic.flags)
    traffic.send(3_000, oldest_ms=90_000)
    traffic.check(service)
    service.kill()
    traffic.check(serve(*traffic.flags))
    traffic.check(serve(*traffic.flags, "--read-only"))


def test_a_bad_message_costs_only_itself_and_the_key_names_the_instrument(traffic, serve):
    service, producer = serve(*traffic.flags), plain_producer(traffic.kafka)
    for value in [b"", None, b"\xff", b'{"amount": NaN}', b"[" * 100_000]:
        traffic.write(producer, good := [Trade("IBM.N", 1, now_ms())])
        traffic.trades += good
        producer.produce(traffic.topic, value, partition=0)
    keyed = Trade("BTC/USD", 2, now_ms())
    value = json.dumps({"price": "2", "timestamp": keyed.timestamp})
    producer.produce(traffic.topic, value, key=keyed.instrument, partition=0)
    producer.flush()
    traffic.trades.append(keyed)
    traffic.check(service)
    rejects = service.http.get("/rejects").json()["rejects"]
    assert [reject["offset"] for reject in rejects] == [9, 7, 5, 3, 1]


def test_a_post_is_keyed_and_delete_holds_across_copies_and_restarts(traffic, serve):
    service, copy = serve(*traffic.flags), serve(*traffic.flags)
    traffic.send()
    assert service.http.delete("/ticks").status_code == 204
    assert service.http.get("/statistics").json()["count"] == 0
    assert post(service.http, "BTC/USD", 5).status_code == 201
    service.kill()
    for other in (copy, serve(*traffic.flags)):
        wait_caught_up(other)
        assert other.http.get("/statistics").json()["sum"] == 5

    settings = {"group.id": "observer", "auto.offset.reset": "earliest"}
    with Consumer({"bootstrap.servers": traffic.kafka.address} | settings) as consumer:
        consumer.subscribe([traffic.topic])
        keyed = [record for record in consumer.consume(204, 20) if record.key()]
    markers = [record for record in keyed if record.key() == b"tickstats-reset"]
    assert sorted((m.partition(), m.value(), m.headers()) for m in markers) == [
        (partition, None, [("tickstats-reset", b"1")]) for partition in range(3)
    ]
    assert [record.key() for record in keyed if record.value()] == [b"BTC/USD"]


def test_fifty_writers_and_readers_never_see_an_inconsistent_answer(traffic, serve):
    service = serve(*traffic.flags)
    prices = {"avg": 2.5, "max": 2.5, "min": 2.5}

    def write_and_read(number):
        with service.new_client() as http:
            for count in range(1, 11):
                assert post(http, f"W{number}", 2.5).status_code == 201
                own = http.get(f"/statistics/W{number}").json()
                assert own == {"sum": 2.5 * count, "count": count, **prices}
                market = http.get("/statistics").json()
                assert market == own | {"sum": 2.5 * market["count"], "count": market["count"]}

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(write_and_read, range(50)))
    assert service.http.get("/statistics").json()["count"] == 500


def test_a_created_topic_suits_the_replay_and_offsets_are_committed(kafka, serve):
    topic = kafka.topic_name()
    settings = {"BROKERS": kafka.address, "TOPIC": topic, "CREATE_TOPIC": "true", "PARTITIONS": "2"}
    env = {f"TICKSTATS_{name}": value for name, value in settings.items()}
    service = serve("--commit-group", topic, "--log-format", "json", env=env)
    resource = ConfigResource("topic", topic)
    config = kafka.admin.describe_configs([resource])[resource].result()
    assert config["message.timestamp.type"].value == "LogAppendTime"
    Traffic(kafka, 2, topic).send(50)

    def committed():
        asked = kafka.admin.list_consumer_group_offsets([ConsumerGroupTopicPartitions(topic)])
        return [partition.offset for partition in asked[topic].result().topic_partitions]

    wait_until(lambda: sum(committed()) == 50)
    assert len(committed()) == 2
    messages = [json.loads(line)["message"] for line in service.log().splitlines()]
    assert "Ready: answers are complete" in messages


def test_a_compacted_topic_gets_a_warning(kafka, serve):
    topic = kafka.create_topic(config={"cleanup.policy": "compact"})
    service = serve("--brokers", kafka.address, "--topic", topic)
    (warning,) = service.http.get("/readyz").json()["warnings"]
    assert f"'{topic}' is compacted" in warning


@pytest.mark.parametrize("how", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_stops_it_cleanly_with_a_stream_open(traffic, serve, how):
    service = serve(*traffic.flags)
    with service.http.stream("GET", "/stream"):
        assert service.stop(how, timeout=5) == 0
    assert "Traceback" not in service.log()


def test_simulate_publishes_what_it_says(traffic, serve):
    command = [find_program("tickstats"), "simulate", *traffic.flags]
    with Process([*command, "--rate", "500", "--duration", "400ms", "--seed", "1"]) as simulator:
        assert simulator.process.wait(30) == 0
        published = int(simulator.log().split()[1])
    service = serve(*traffic.flags, "--window", "5m")
    assert service.http.get("/statistics").json()["count"] == published > 100

    with Process([*command, "--topic", "misspelt"]) as simulator:
        assert simulator.process.wait(30) == 1
        assert simulator.log().startswith("Error: topic 'misspelt' does not exist")
    assert "misspelt" not in traffic.kafka.admin.list_topics().topics


def test_an_idle_topic_has_no_lag(traffic, serve):
    service = serve(*traffic.flags, "--max-lag", "1s")
    time.sleep(1.5)  # Idleness for longer than the allowed lag is the scenario itself.
    traffic.check(service)
