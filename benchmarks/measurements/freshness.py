"""How long after a start, and after a tick's arrival, answers have it."""

import itertools
import json
import time

from confluent_kafka import Producer

from benchmarks.backlog import INSTRUMENTS, Market, WrongResult, now_ms
from benchmarks.bench import Bench
from benchmarks.latency import p99_ms
from benchmarks.probe import Connection, check_service, outcomes
from benchmarks.report import Row
from tests.support.service import Process, Service
from tests.support.tools import find_program
from tests.support.waiting import wait_until

REPLAY_TICKS = 3_000_000
LIVE_TICKS_PER_S = 10_000
PROBES = 400
PROBE_PAUSE_S = 0.007  # No multiple of the simulator's beat, so that probes meet all its phases.
ASK_PAUSE_S = 0.0005
PROBE_TIMEOUT_S = 10


def replay(bench: Bench) -> list[Row]:
    backlog = bench.new_backlog(Market(bench.scaled(REPLAY_TICKS)))

    def run() -> float:
        began = time.perf_counter()
        with Service(*backlog.serve_flags()) as service:
            service.wait_ready()
            elapsed_s = time.perf_counter() - began
            check_service(service, backlog)
        return elapsed_s

    name = f"From start until ready, with {backlog.ticks:,} ticks to replay"
    return [Row(name, bench.repeat(name, run), "s", at_most=8)]


def visibility(bench: Bench) -> list[Row]:
    topic = bench.empty_topic()
    simulate = [find_program("tickstats"), "simulate", "--brokers", bench.kafka.address]
    simulate += ["--topic", topic, "--rate", LIVE_TICKS_PER_S, "--instruments", INSTRUMENTS]
    producer = Producer({"bootstrap.servers": bench.kafka.address, "linger.ms": 0})
    names = (f"PROBE{number}" for number in itertools.count())

    with bench.serve(topic) as service, Process(simulate) as market:
        service.wait_ready()
        wait_until(lambda: outcomes(service).get("counted"), explain=market.log)

        def run() -> float:
            with Connection(service) as connection:
                probes = itertools.islice(names, bench.scaled(PROBES))
                delays = [_delay_s(producer, topic, connection, name) for name in probes]
            market.require_running()
            return p99_ms(delays)

        name = f"p99 from Kafka's acknowledgement to an answer, at {LIVE_TICKS_PER_S:,} ticks/s"
        return [Row(name, bench.repeat(name, run), "ms", at_most=20)]


def _delay_s(producer: Producer, topic: str, connection: Connection, name: str) -> float:
    time.sleep(PROBE_PAUSE_S)
    acknowledged: list[float] = []
    producer.produce(
        topic,
        json.dumps({"instrument": name, "amount": 1, "timestamp": now_ms()}),
        name,
        on_delivery=lambda error, _: error or acknowledged.append(time.perf_counter()),
    )
    producer.flush(PROBE_TIMEOUT_S)
    if not acknowledged:
        raise RuntimeError(f"Kafka did not take {name}")
    while not connection.get_json(f"/statistics/{name}")["count"]:
        if time.perf_counter() - acknowledged[0] > PROBE_TIMEOUT_S:
            raise WrongResult(f"{name} never showed in an answer")
        time.sleep(ASK_PAUSE_S)
    return time.perf_counter() - acknowledged[0]
