"""What ticks cost in memory, as the operating system sees it. One run, since it hardly varies."""

import time

import polars as pl

from benchmarks.backlog import CHUNK_TICKS, INSTRUMENTS, Market, Writer, make_ticks, now_ms
from benchmarks.bench import Bench
from benchmarks.formats import ARRAYS
from benchmarks.probe import drain, outcomes, resident_bytes, window_bytes
from benchmarks.report import Row
from tests.support.service import Service
from tests.support.waiting import wait_until

BURST_TICKS = 3_000_000
BURST_SPAN_MS = 5_000
BURST_WINDOW_S = 20
RELEASE_WAIT_S = 5


def per_tick(bench: Bench) -> list[Row]:
    return [
        *_further_ticks(bench, "", [], at_most=30),
        # Under a byte a tick is the allocator's noise.
        *_further_ticks(bench, " with `--resolution 1s`", ["--resolution", "1s"], at_most=1),
    ]


def _further_ticks(bench: Bench, setting: str, flags: list[str], at_most: float) -> list[Row]:
    """Ticks that go into seconds where every instrument has some already."""
    topic, end_ms = bench.empty_topic(), now_ms()
    writer = Writer(bench.kafka.address, topic)
    first = Market(max(bench.ticks // 5, 2 * CHUNK_TICKS))
    with bench.serve(topic, "--window", "5m", *flags) as service:
        _feed(service.wait_ready(), writer, make_ticks(first, end_ms))
        before = resident_bytes(service), window_bytes(service)
        _feed(service, writer, make_ticks(Market(bench.ticks), end_ms))
        after = resident_bytes(service), window_bytes(service)
    resident, own = ((new - old) / bench.ticks for old, new in zip(before, after, strict=True))
    return [
        Row(f"Resident memory for each further tick{setting}", [resident], "B", at_most=at_most),
        Row(f"`tickstats_window_bytes` for each further tick{setting}", [own], "B"),
    ]


def burst(bench: Bench) -> list[Row]:
    topic = bench.empty_topic()
    writer = Writer(bench.kafka.address, topic)
    ticks = bench.scaled(BURST_TICKS)
    with bench.serve(topic, "--window", f"{BURST_WINDOW_S}s") as service:
        # A first few ticks, so that what any traffic allocates is not put down to the burst.
        _feed(service.wait_ready(), writer, make_ticks(Market(10 * INSTRUMENTS), now_ms(), 1000))
        before = resident_bytes(service)
        _feed(service, writer, make_ticks(Market(ticks), now_ms(), BURST_SPAN_MS))
        peak = resident_bytes(service)
        wait_until(
            lambda: service.http.get("/statistics").json().get("count") == 0, 2 * BURST_WINDOW_S
        )
        time.sleep(RELEASE_WAIT_S)
        given_back = (peak - resident_bytes(service)) / (peak - before)
        still_held = window_bytes(service)
    return [
        Row(f"Resident memory taken by a burst of {ticks:,} ticks", [(peak - before) / 1e6], "MB"),
        Row(f"Share given back {RELEASE_WAIT_S} s after it left", [given_back], at_least=0.8),
        Row("`tickstats_window_bytes` by then", [still_held / 1e6], "MB"),
    ]


def _feed(service: Service, writer: Writer, table: pl.DataFrame) -> None:
    """A piece at a time, so that no backlog sits in the client's queue and counts as memory."""
    counted = outcomes(service).get("counted", 0)
    for chunk in table.iter_slices(CHUNK_TICKS // 4):
        writer.write(chunk, ARRAYS)
        counted += len(chunk)
        drain(service, counted)
