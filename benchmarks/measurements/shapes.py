"""Whether the shape of a feed costs anything: many partitions, or ticks in no order of time."""

import contextlib
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import polars as pl

from benchmarks.backlog import PARTITIONS, Market, Writer, make_ticks, now_ms
from benchmarks.bench import Bench
from benchmarks.latency import in_turn_us, latencies_during, longest_turn_ms
from benchmarks.probe import Connection, cpu_s, drain, window_bytes
from benchmarks.report import Row, ratios
from tests.support.service import Service

UNKEYED_TICKS = 11_000
PARTITION_COUNTS = (256, 1_000)
SCATTERED_TICKS, SCATTERED_SPAN_MS = 200_000, 14 * 60_000


def partitions(bench: Bench) -> list[Row]:
    counts = [PARTITIONS, *(max(bench.scaled(count), 8) for count in PARTITION_COUNTS)]
    services, holdups = {}, []
    with contextlib.ExitStack() as running:
        for count in counts:
            topic = bench.kafka.create_topic(count)
            service = running.enter_context(
                bench.serve(topic, "--window", "5m", "--memory", "256MB")
            )
            table = make_ticks(Market(UNKEYED_TICKS), now_ms())
            spread = np.random.default_rng(0).integers(count, size=len(table))
            table = table.with_columns(partition=spread)
            feed = partial(_feed, service.wait_ready(), Writer(bench.kafka.address, topic), table)
            holdups.append(_holdups_ms(feed, service))
            services[count] = service
            service.freeze()  # so that the next does not wait for a core on its account
        for service in services.values():
            service.thaw()
        for service in services.values():
            service.wait_ready()
        asks = [
            partial(running.enter_context(Connection(service)).get, "/statistics")
            for service in services.values()
        ]
        times_us = dict(zip(services, in_turn_us(bench, asks), strict=True))
        sizes = {count: [window_bytes(service) / 1e6] for count, service in services.items()}
    rows = [
        Row(f"`/statistics` on {PARTITIONS} partitions", times_us[PARTITIONS], "µs"),
        Row(f"Window memory on {PARTITIONS} partitions", sizes[PARTITIONS], "MB"),
    ]
    for count in counts[1:]:
        for what, found in [("`/statistics`", times_us), ("Window memory", sizes)]:
            factor = ratios(found[count], found[PARTITIONS])
            rows.append(Row(f"{what} on {count:,} partitions ÷ on {PARTITIONS}", factor, at_most=2))
    return rows + _holdup_rows([np.max(holdups, axis=0).tolist()], "meanwhile")


def scattered(bench: Bench) -> list[Row]:
    holdups = []

    def cost_s(is_scattered: bool) -> float:
        topic = bench.empty_topic()
        with bench.serve(topic, "--window", "15m") as service:
            before_s = cpu_s(service.wait_ready())
            table = make_ticks(Market(bench.scaled(SCATTERED_TICKS)), now_ms(), SCATTERED_SPAN_MS)
            table = table.sample(fraction=1, shuffle=is_scattered, seed=0)
            # While it is stopped, so that the wait is the service's and not the producer's.
            service.freeze()
            Writer(bench.kafka.address, topic).write(table)
            service.thaw()

            def fold_all() -> None:
                drain(service, len(table))
                time.sleep(bench.scale)  # Folds that were put off count too.

            holdups.extend([_holdups_ms(fold_all, service)] * is_scattered)
            return cpu_s(service) - before_s + 0.005  # It is counted in hundredths.

    costs = bench.alternate({"orderly": partial(cost_s, False), "scattered": partial(cost_s, True)})
    return [
        Row("CPU time for ticks in order over 14 minutes", costs["orderly"], "s"),
        Row(
            "The same ticks scattered ÷ in order",
            ratios(costs["scattered"], costs["orderly"]),
            at_most=3,
        ),
        *_holdup_rows(holdups, "while they are folded"),
    ]


def _holdups_ms(work: Callable[[], object], service: Service) -> list[float]:
    """The longest turn of the event loop, and the slowest request."""
    latencies_s = []
    turn_ms = longest_turn_ms(
        lambda: latencies_s.extend(latencies_during(work, service, "/healthz")), service
    )
    return [turn_ms, 1_000 * max(latencies_s)]


def _holdup_rows(rounds: list[list[float]], when: str) -> list[Row]:
    turns_ms, waits_ms = map(list, zip(*rounds, strict=True))
    return [
        Row(f"Longest turn of the loop {when}, in CPU time", turns_ms, "ms", at_most=50),
        Row(f"Slowest `/healthz` {when}", waits_ms, "ms", at_most=50),
    ]


def _feed(service: Service, writer: Writer, table: pl.DataFrame) -> None:
    for chunk in table.iter_slices(500):  # Short writes, as they share a lock with the clients.
        writer.write(chunk)
    drain(service, len(table))
