"""Audits, `emit` and the manual's examples, with real services on real Kafka."""

import json
import os
import random
import re
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from tests.kafka.test_group import wait_balanced
from tests.query.asking import alike, command, command_rows, log_rows
from tests.support.memory_log import message_of
from tests.support.oracle import Amend, Oracle, Trade
from tests.support.ports import free_port
from tests.support.service import Process
from tests.support.tools import find_program
from tests.support.traffic import NAMES, Traffic, now_ms, plain_producer, wait_caught_up
from tests.support.waiting import wait_until
from tickstats import Client
from tickstats._check import from_topics
from tickstats._clock import Clock
from tickstats._errors import TickstatsError
from tickstats._interface import Settings
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.settings import KafkaSettings

# Each takes a few tenths of a second to reproduce.
ANSWERS = int(os.environ.get("AUDITED_ANSWERS", "12"))
MANUAL = (Path(__file__).parents[2] / "docs/figures-out.md").read_text()


def start_member(serve, traffic, port, *flags):
    group = "--shard-group", traffic.topic, "--shard-secret", "s"
    url = "--advertise", f"http://127.0.0.1:{port}"
    return serve(*traffic.flags, *group, *url, *flags, port=port, ready=False).wait_listening()


@contextmanager
def busy_market(traffic):
    """Ticks on time, late and slightly ahead, with cancels and corrections among them."""
    stop, pick, producer = threading.Event(), random.Random(3), plain_producer(traffic.kafka)

    def trade():
        sent = []
        while not stop.wait(0.03):
            time_ms = now_ms() - pick.choice([0, 0, 0, 4_000, 9_990, 15_000, -1_500, -2_500])
            facts = pick.randint(1, 9) / 4, pick.randrange(traffic.partitions), None, len(sent)
            sent.append(Trade(pick.choice(NAMES), pick.randint(1, 9999) / 100, time_ms, *facts))
            old = pick.choice(sent[-50:])
            change = pick.choice([None, 7]), None, old.partition
            amends = [Amend(old.instrument, old.timestamp, old.trade_id, *change)]
            traffic.write(producer, sent[-1:] + amends * (pick.random() < 0.1))

    with ThreadPoolExecutor(1) as pool:
        trading = pool.submit(trade)
        try:
            yield
        finally:
            stop.set()
        trading.result()


@pytest.mark.parametrize("members", [1, 2])
def test_logged_answers_are_reproduced_from_the_topic(kafka, serve, members):
    traffic, flags = Traffic(kafka, 4), ("--window", "10s", "--retain", "20s")
    ports = [free_port() for _ in range(members)]

    def start(port):
        if members == 1:
            return serve(*traffic.flags, *flags, port=port, ready=False)
        return start_member(serve, traffic, port, *flags)

    def log_answers():
        if members > 1:
            wait_balanced(services, 60, partitions=4)
        with Client(services[0].url, timeout_s=60) as client:
            for _ in range(ANSWERS // 2):
                answers.append(client.snapshot(offsets=True))
                time.sleep(3 / ANSWERS)

    answers = []
    with busy_market(traffic):
        services = list(map(start, ports))
        log_answers()
        services[-1].stop()
        services[-1] = start(ports[-1])
        log_answers()
    for service in services:
        service.stop()

    def reproduce(some):
        with closing(KafkaLog(KafkaSettings(kafka.address), [traffic.topic], Clock())) as log:
            source = {"settings": Settings((traffic.topic,)), "client": log}
            return [log_rows(SimpleNamespace(clock=Clock()), one.offsets, **source) for one in some]

    with ThreadPoolExecutor(6) as pool:
        for at, found in enumerate(pool.map(reproduce, [answers[at::6] for at in range(6)])):
            assert found == [alike(one.to_dict()["instruments"]) for one in answers[at::6]]
    last = answers[-1]
    assert last.instruments
    asked = "--brokers", kafka.address, "--as-of", last.as_of, "--offsets", last.offsets
    assert command_rows(*asked) == alike(last.to_dict()["instruments"])
    for deleted in kafka.admin.delete_records([TopicPartition(traffic.topic, 0, -1)]).values():
        deleted.result(30)
    with pytest.raises(TickstatsError, match="no longer has the records of partition 0"):
        command(*asked)


def test_a_topic_and_a_file_of_the_same_ticks_give_the_same_rows(kafka, write):
    traffic = Traffic(kafka, 1)
    trades = [t._replace(timestamp=t.timestamp - 10**11) for t in traffic.some_trades(500, 600_000)]
    traffic.send(trades)
    path = write("".join(json.dumps(message_of(trade)) + "\n" for trade in trades), "ticks.jsonl")
    for flags in [("--bars", "1m"), ("--every", "20s", "--window", "45s")]:
        assert command_rows(*traffic.flags, *flags) == alike(command_rows(path, *flags)) != []


def emitted(kafka, topic):
    records = [one.record for one in from_topics(KafkaSettings(kafka.address), [topic], 100_000)]
    assert all(
        record.key().decode() == json.loads(record.value())["instrument"] for record in records
    )
    return [json.loads(record.value()) for record in records]


def start_emit(url, kafka, topic, *flags):
    words = "emit", url, "--brokers", kafka.address, "--topic", topic, *flags
    return Process([find_program("tickstats"), *words])


def oracle_bars(trades, interval_ms):
    oracle, rest = Oracle(trades), {"closed": True, "interval_ms": interval_ms}
    return {
        (name, bar["timestamp"]): {"instrument": name} | bar | rest
        for name in oracle.names()
        for bar in oracle.bars(name, interval_ms)
    }


def check_bars(kafka, topic, emitter, expected):
    def has_all():
        emitter.require_running()
        found[:] = emitted(kafka, topic)
        return {(bar["instrument"], bar["timestamp"]) for bar in found} >= expected.keys()

    found = []
    wait_until(has_all, 90, explain=emitter.log, interval=0.5)
    assert found == [expected[bar["instrument"], bar["timestamp"]] for bar in found]
    return found


def test_every_closed_bar_arrives_though_all_three_are_killed_in_turn(own_kafka, serve):
    kafka, traffic = own_kafka, Traffic(own_kafka)
    topic, flags = kafka.create_topic(2), (*traffic.flags, "--history", "10m")
    traffic.send(100, oldest_ms=30_000)
    service = serve(*flags, ready=False)

    def trade():
        """For the seconds to come, which fall in the outage. None can come after its bar."""
        traffic.send(
            [t._replace(timestamp=t.timestamp + 5_000) for t in traffic.some_trades(60, 4_000)]
        )

    with ExitStack() as cleanup:

        def start():
            return cleanup.enter_context(start_emit(service.url, kafka, topic, "--bars", "2s"))

        emitter = start()
        check_bars(kafka, topic, emitter, oracle_bars(traffic.trades, 2_000))
        trade()
        emitter.kill()
        emitter = start()
        wait_until(lambda: "Writing the bars from" in emitter.log(), 60)
        trade()
        service.kill()
        service = serve(*flags, port=service.port)
        trade()
        kafka.kill()
        kafka.start()
        trade()
        found = check_bars(kafka, topic, emitter, oracle_bars(traffic.trades, 2_000))
        # Only the bar at which it resumed, or one that was under way, came twice.
        assert len(found) <= len(oracle_bars(traffic.trades, 2_000)) + 3 * len(NAMES)
        assert emitter.stop() == 0


def test_emit_pages_through_a_guarded_group(kafka, serve):
    traffic, start_ms = Traffic(kafka, 2), now_ms() - 100_000
    traffic.send([Trade(f"N{n}", n, start_ms + 10 * n, 2, n % 2) for n in range(2_100)])
    flags = "--history", "10m", "--read-token", "reader"
    url = [start_member(serve, traffic, free_port(), *flags) for _ in range(2)][0].url  # noqa: RUF015
    bars, figures, token = kafka.create_topic(), kafka.create_topic(), ("--read-token", "reader")
    with start_emit(url, kafka, bars, "--bars", "1m", *token) as emitter:
        check_bars(kafka, bars, emitter, oracle_bars(traffic.trades, 60_000))
    with start_emit(url, kafka, figures, "--every", "2s", "--window", "5m", *token) as emitter:
        wait_until(lambda: len(emitted(kafka, figures)) >= 2_100, 60, explain=emitter.log)
    rows = emitted(kafka, figures)[:2_100]
    assert {row["instrument"]: row["last"] for row in rows} == {f"N{n}": n for n in range(2_100)}
    for asked, words in [
        ((bars, "--bars", "1m"), "the service refused"),
        ((bars, "--bars", "1h", *token), "longer --history"),
        (("misspelt", "--bars", "1m", *token), "does not exist"),
    ]:
        with start_emit(url, kafka, *asked) as emitter:
            assert emitter.process.wait(60) == 1
            assert words in emitter.log()


def test_emit_passes_over_bars_whose_records_are_gone(kafka, serve):
    traffic, topic, start_ms = Traffic(kafka, 1), kafka.create_topic(), now_ms() - 420_000
    for minute in range(6):
        time_ms = start_ms + 60_000 * minute
        traffic.send([Trade("A", minute, time_ms)] * 8, timestamp=time_ms)  # Eight date a cut.
    for deleted in kafka.admin.delete_records([TopicPartition(traffic.topic, 0, 16)]).values():
        deleted.result(30)
    service = serve(*traffic.flags, "--history", "10m")
    with start_emit(service.url, kafka, topic, "--bars", "1m") as emitter:
        wait_until(
            lambda: [b for b in emitted(kafka, topic) if b["close"] == 5], explain=emitter.log
        )
        assert "No bars are written from" in emitter.log()
    assert [bar["close"] for bar in emitted(kafka, topic)] in ([3, 4, 5], [4, 5])


def test_the_manuals_examples(kafka, serve, tmp_path):
    traffic = Traffic(kafka, 2)
    service = serve(*traffic.flags, "--window", "5m")
    prices = [("AAPL", 100, 1), ("MSFT", 50, 1), ("AAPL", 104, 3)]
    traffic.send([Trade(name, price, now_ms(), size) for name, price, size in prices])
    wait_caught_up(service)
    text = MANUAL.replace("http://localhost:8000", service.url).replace("kafka:9092", kafka.address)
    frame, alert, logging, audit = re.findall(r"```\w+\n(.*?)```", text, re.DOTALL)[1:5]
    path = f"{Path(find_program('tickstats')).parent}{os.pathsep}{os.environ['PATH']}"

    def output_of(*words):
        environment = os.environ | {"PATH": path}
        return subprocess.check_output(words, cwd=tmp_path, env=environment, text=True, timeout=60)

    assert re.search(r"AAPL\W+104.0\W+103.0\W+4.0", output_of(sys.executable, "-c", frame))
    with Process([sys.executable, "-c", alert]) as alerting:
        assert wait_until(alerting.log) == "AAPL has moved +4.0%\n"
    output_of("sh", "-ec", logging)
    traffic.send([Trade("AAPL", 999, traffic.trades[0].timestamp, 50)])
    figures, ticks = output_of("sh", "-ec", audit).split("\n]\n")
    logged = json.loads((tmp_path / "logged.json").read_text())["instruments"]
    assert json.loads(figures + "]") == logged
    assert logged[0]["vwap"] == 103
    assert [line.split()[2] for line in ticks.splitlines()] == ["price", "100", "104"]
