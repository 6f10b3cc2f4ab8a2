"""A day of 1,000 instruments that all trade every minute, and a minute read again from Kafka."""

import time
from functools import partial

import polars as pl

from benchmarks.backlog import (
    INSTRUMENTS,
    Market,
    Writer,
    WrongResult,
    instrument_name,
    make_ticks,
    now_ms,
)
from benchmarks.bench import Bench
from benchmarks.formats import ARRAYS, PLAIN, Format
from benchmarks.latency import in_turn_us, median_s, seconds
from benchmarks.probe import Connection, check_service, drain, gauge, resident_bytes
from benchmarks.report import Row, ratios
from tests.support.service import Service
from tests.support.waiting import wait_until

MINUTE_MS, DAY_MINUTES = 60_000, 1_440
BUSY_TICKS_PER_S, BUSY_MINUTES = 10_000, 6
LIVE_TICKS = 600_000
HISTORY = ("--history", "24h")


def day(bench: Bench) -> list[Row]:
    minutes = max(bench.scaled(DAY_MINUTES), 5)
    sizes, rows = [], []
    for per_minute, format in [(1, PLAIN), (5, ARRAYS)]:
        topic, table = _filled(bench, minutes, per_minute * INSTRUMENTS, format)
        began = time.perf_counter()
        with bench.serve(topic, *HISTORY) as service:
            before = resident_bytes(service.wait_ready())
            _wait_for_history(service)
            read_s = time.perf_counter() - began
            _check(service, table, now_ms() - 1_000, 23 * 3_600_000)
            sizes.append(gauge(service, "tickstats_history_bytes") / 1e6)
            what = f"{len(table):,} ticks{' in arrays' * (format is ARRAYS)}"
            rows += [
                Row(f"History of {what}", sizes[-1:], "MB", at_most=300),
                Row(
                    "Resident memory that it adds", [(resident_bytes(service) - before) / 1e6], "MB"
                ),
                Row("From the start until it is read", [read_s], "s"),
            ]
            if per_minute == 5:
                rows += _queries(bench, service, topic, minutes)
    return [
        *rows,
        Row("Five times the ticks ÷ once, in memory", [sizes[1] / sizes[0]], at_most=1.2),
    ]


def _queries(bench: Bench, service: Service, topic: str, minutes: int) -> list[Row]:
    # A live minute too, or the short window would be empty.
    Writer(bench.kafka.address, topic).write(_steady(now_ms(), 1, 60 * INSTRUMENTS), ARRAYS)
    path, whole = f"/instruments/{instrument_name(0)}", f"window={minutes}m"
    with Connection(service) as connection:
        wait_until(lambda: connection.get_json(path)["count"] > 30)
        asks = [partial(connection.get, f"{path}?{window}") for window in ("window=60s", whole)]
        short_us, long_us = in_turn_us(bench, asks)
        top = partial(connection.get, f"/instruments?{whole}&sort=-change_pct&limit=20")
        top_ms = bench.repeat("top 20", lambda: 1_000 * median_s(top, 5))
    return [
        Row("`/instruments/{name}` over 24 h, repeated", long_us, "µs"),
        Row("The same ÷ over 60 s", ratios(long_us, short_us), at_most=3),
        Row("Top 20 over 24 h by `change_pct`", top_ms, "ms", at_most=250),
    ]


def new_instant(bench: Bench) -> list[Row]:
    topic, table = _filled(bench, BUSY_MINUTES, 60 * bench.scaled(BUSY_TICKS_PER_S), PLAIN)
    newest_ms = table["timestamp"].max() // MINUTE_MS * MINUTE_MS

    def first_answers_s() -> float:
        with bench.serve(topic, *HISTORY) as service:
            _wait_for_history(service.wait_ready())
            as_of_ms = newest_ms - 2 * MINUTE_MS + 30_123
            return seconds(partial(_check, service, table, as_of_ms, 2 * MINUTE_MS))

    took_s = bench.repeat("new instant", first_answers_s)
    measure = "First `/statistics` at a new instant, at 10,000 ticks/s, both edges read again"
    return [Row(measure, took_s, "s", at_most=3)]


def overhead(bench: Bench) -> list[Row]:
    def ingest(*flags: str) -> float:
        backlog = bench.backlog(Market(bench.ticks))
        with Service(*backlog.serve_flags(), *flags) as service:
            rate = drain(service, backlog.ticks)
            check_service(service, backlog)
        return rate

    def ready_s(*flags: str) -> float:
        began = time.perf_counter()
        with bench.serve(topic, "--window", "5m", *flags) as service:
            service.wait_ready()
            return time.perf_counter() - began

    rates = bench.alternate({"without": ingest, "with": partial(ingest, *HISTORY)})
    topic, _ = _filled(bench, max(bench.scaled(DAY_MINUTES), 5), INSTRUMENTS, PLAIN)
    live = make_ticks(Market(bench.scaled(LIVE_TICKS)), now_ms())
    Writer(bench.kafka.address, topic).write(live)
    starts = bench.alternate({"without": ready_s, "with": partial(ready_s, *HISTORY)})
    return [
        Row(
            "Ingest with a history ÷ without", ratios(rates["with"], rates["without"]), at_least=0.9
        ),
        Row("From the start until the window is ready, with a day behind it", starts["with"], "s"),
        Row("The same ÷ without a history", ratios(starts["with"], starts["without"]), at_most=1.2),
    ]


def _steady(end_ms: int, minutes: int, per_minute: int) -> pl.DataFrame:
    """The instruments trade in turn, so that none misses a minute."""
    table = make_ticks(Market(minutes * per_minute), end_ms, minutes * MINUTE_MS)
    return table.with_columns(number=pl.int_range(len(table), dtype=pl.Int32) % INSTRUMENTS)


def _filled(
    bench: Bench, minutes: int, per_minute: int, format: Format
) -> tuple[str, pl.DataFrame]:
    topic, table = bench.empty_topic(), _steady(now_ms(), minutes, per_minute)
    Writer(bench.kafka.address, topic).write(table, format)
    return topic, table


def _wait_for_history(service: Service) -> None:
    def is_read() -> bool:
        time.sleep(0.1)
        return service.http.get("/readyz").json()["history_from"] < now_ms() - 23 * 3_600_000

    wait_until(is_read, 300, explain=service.log)


def _check(service: Service, table: pl.DataFrame, as_of_ms: int, window_ms: int) -> None:
    due = table.filter(pl.col("timestamp").is_between(as_of_ms - window_ms, as_of_ms))
    response = service.http.get(f"/statistics?as_of={as_of_ms}&window={window_ms}ms")
    if response.json().get("count") != len(due):
        raise WrongResult(f"{response.text} where the topic has {len(due):,} ticks")
