"""Whether a member's CPU time and window memory fall with its share of the partitions."""

import contextlib
import secrets
from dataclasses import dataclass

from confluent_kafka import ConsumerGroupState

from benchmarks.backlog import PARTITIONS, Market, Writer, WrongResult, make_ticks, now_ms
from benchmarks.bench import Bench
from benchmarks.probe import cpu_s, drain, window_bytes
from benchmarks.report import Row, ratios
from tests.support.kafka import ADMIN_TIMEOUT_S
from tests.support.ports import free_port
from tests.support.service import Service
from tests.support.waiting import wait_until

GROUP_SIZES = (1, 2, 3)
TICKS_PER_ROUND = 1_200_000
# A multiple of the partitions, so that they hold equal numbers of ticks.
INSTRUMENTS = 1_200
# How far above its share a member's cost may be and still count as in step with it.
TOLERANCE = 1.3


@dataclass
class Costs:
    """Those of a group's costliest member."""

    cpu_s: list[float]
    window_bytes: float


def shares(bench: Bench) -> list[Row]:
    ticks = bench.scaled(TICKS_PER_ROUND / INSTRUMENTS) * INSTRUMENTS
    costs = {size: _costs(bench, size, Market(ticks, INSTRUMENTS)) for size in GROUP_SIZES}
    whole = costs.pop(1)
    rows = [
        Row(f"A lone member's CPU time for {ticks:,} ticks", whole.cpu_s, "s"),
        Row("A lone member's window memory", [whole.window_bytes / 1e6], "MB"),
    ]
    for size, part in costs.items():
        member = f"with {PARTITIONS // size} of {PARTITIONS} partitions ÷ with all"
        limit = round(TOLERANCE / size, 2)
        memory = [part.window_bytes / whole.window_bytes]
        rows.append(Row(f"CPU time {member}", ratios(part.cpu_s, whole.cpu_s), at_most=limit))
        rows.append(Row(f"Window memory {member}", memory, at_most=limit))
    return rows


def _costs(bench: Bench, size: int, market: Market) -> Costs:
    topic = bench.empty_topic()
    # Members read a transaction's ticks only once it commits. So they meet them as a backlog,
    # and their time goes on ticks and not on waiting for the producer.
    writer = Writer(bench.kafka.address, topic, {"transactional.id": topic, "log_level": "3"})
    writer.producer.init_transactions(ADMIN_TIMEOUT_S)
    total = 0

    def run() -> float:
        nonlocal total
        writer.producer.begin_transaction()
        writer.write(make_ticks(market, now_ms()))
        before = [cpu_s(member) for member in members]
        writer.producer.commit_transaction(ADMIN_TIMEOUT_S)
        total += market.ticks
        for member in members:
            drain(member, total // size)
        return max(cpu_s(member) - old for member, old in zip(members, before, strict=True))

    with contextlib.ExitStack() as running:
        secret = secrets.token_hex()
        members = [running.enter_context(_member(bench, topic, secret)) for _ in range(size)]
        wait_until(lambda: _is_balanced(bench, topic, size), 60, explain=members[0].log)
        for member in members:
            member.wait_ready()
        times = bench.repeat(f"CPU seconds in a group of {size}", run)
        for member in members:
            if (count := member.wait_ready().http.get("/statistics").json()["count"]) != total:
                raise WrongResult(f"a member of {size} counts {count:,} of {total:,} ticks")
        return Costs(times, max(window_bytes(member) for member in members))


def _member(bench: Bench, topic: str, secret: str) -> Service:
    port = free_port()
    group = ["--shard-group", topic, "--shard-secret", secret]
    address = ["--advertise", f"http://127.0.0.1:{port}"]
    return bench.serve(topic, "--window", "5m", *group, *address, port=port)


def _is_balanced(bench: Bench, group: str, size: int) -> bool:
    described = bench.kafka.admin.describe_consumer_groups([group])[group]
    if described.exception(ADMIN_TIMEOUT_S):
        return False
    state, members = described.result().state, described.result().members
    held = [len(member.assignment.topic_partitions) for member in members]
    return state == ConsumerGroupState.STABLE and held == [PARTITIONS // size] * size
