"""Whether memory stays flat under a steady feed whose instruments never come back."""

import sys
import time

import polars as pl

from benchmarks.backlog import INSTRUMENTS, Market, Writer, make_ticks, now_ms
from benchmarks.bench import Bench
from benchmarks.probe import drain, resident_bytes
from benchmarks.report import Row

DURATION_S = 600
TICKS_PER_S = 50_000
# At full size, this makes the window the default one.
WINDOWS_PER_RUN = 10
MIN_WINDOW_S = 5


def soak(bench: Bench) -> list[Row]:
    window_s = max(bench.scaled(DURATION_S / WINDOWS_PER_RUN), MIN_WINDOW_S)
    duration_s, settled_s = window_s * WINDOWS_PER_RUN, window_s * 2
    topic = bench.empty_topic()
    writer = Writer(bench.kafka.address, topic)
    resident_mb = []
    with bench.serve(topic, "--window", f"{window_s}s") as service:
        service.wait_ready()
        began = time.monotonic()
        for second in range(duration_s):
            table = make_ticks(Market(TICKS_PER_S), now_ms(), 1000)
            writer.write(table.with_columns(pl.col("number") + second * INSTRUMENTS))
            time.sleep(max(0, began + second + 1 - time.monotonic()))
            drain(service, (second + 1) * TICKS_PER_S)
            resident_mb.append(resident_bytes(service) / 1e6)
            if (second + 1) % window_s == 0:
                print(f"  {second + 1} s: {resident_mb[-1]:.0f} MB", file=sys.stderr)
        rate = duration_s * TICKS_PER_S / (time.monotonic() - began)

    early, late = max(resident_mb[:settled_s]), max(resident_mb[settled_s:])
    feed = f"Soak of {duration_s} s, with {INSTRUMENTS:,} new instruments a second"
    return [
        Row(feed, [rate], "ticks/s", at_least=0.98 * TICKS_PER_S),
        Row(f"Peak resident memory in the first {settled_s} s", [early], "MB"),
        Row("Peak resident memory afterwards", [late], "MB"),
        Row("Afterwards ÷ at first", [late / early], at_most=1.1),
    ]
