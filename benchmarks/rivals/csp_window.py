"""An exact window in csp: each instrument's ticks replayed in their own time into `csp.stats`."""

import json
import math
import os
import sys
import time
from datetime import UTC, datetime, timedelta

import csp
from csp import stats, ts
from csp.adapters.kafka import DateTimeType, JSONTextMessageMapper, KafkaAdapterManager

INSTRUMENTS = 1_000  # csp replays in the ticks' time only the keys that it is told beforehand
WINDOW = timedelta(seconds=60)


class Tick(csp.Struct):
    amount: float
    timestamp: datetime


@csp.node
def report(counts: [ts[float]], sums: [ts[float]], extremes: [ts[float]], expected: int):
    with csp.state():
        s_began = None
    count = sum(value for value in counts.validvalues() if not math.isnan(value))
    if count and s_began is None:
        s_began = time.perf_counter(), count
    if count >= expected:
        rate = (count - s_began[1]) / (time.perf_counter() - s_began[0])
        print(
            json.dumps({"rate": rate, "count": count, "sum": sum(sums.validvalues())}), flush=True
        )
        os._exit(0)  # Closing its consumers takes longer than the run.


@csp.graph
def windows(brokers: str, topic: str, expected: int):
    kafka = KafkaAdapterManager(
        brokers,
        start_offset=csp.adapters.kafka.KafkaStartOffset.EARLIEST,
        max_threads=1,
        rd_kafka_consumer_conf_options={"fetch.queue.backoff.ms": "10"},
    )
    mapper = JSONTextMessageMapper(DateTimeType.UINT64_MILLIS)
    each_second = {
        "interval": WINDOW,
        "min_window": timedelta(0),
        "trigger": csp.timer(timedelta(seconds=1)),
    }
    counts, sums, extremes = [], [], []
    for number in range(INSTRUMENTS):
        prices = kafka.subscribe(
            Tick,
            mapper,
            topic,
            key=f"SYM{number}",
            push_mode=csp.PushMode.NON_COLLAPSING,
            tick_timestamp_from_field="timestamp",
        ).amount
        counts.append(stats.count(prices, **each_second))
        sums.append(stats.sum(prices, **each_second))
        extremes += [stats.min(prices, **each_second), stats.max(prices, **each_second)]
    report(counts, sums, extremes, expected)


def main(brokers: str, topic: str, expected: int, first_ms: int) -> None:
    start = datetime.fromtimestamp(first_ms // 1_000, UTC).replace(tzinfo=None)
    csp.run(windows, brokers, topic, expected, starttime=start, endtime=WINDOW)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]))
