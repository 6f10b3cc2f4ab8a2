"""One-second buckets in Pathway, as a plain group-by, which is quicker than its windows."""

import json
import os
import sys
import time
import uuid

import pathway as pw


class Tick(pw.Schema):
    instrument: str
    amount: float
    timestamp: int


def main(brokers: str, topic: str, expected: int) -> None:
    settings = {
        "bootstrap.servers": brokers,
        "group.id": str(uuid.uuid4()),
        "auto.offset.reset": "earliest",
        "fetch.queue.backoff.ms": "10",
    }
    ticks = pw.io.kafka.read(
        settings, topic, schema=Tick, format="json", autocommit_duration_ms=500
    )
    buckets = (
        ticks.with_columns(second=pw.this.timestamp // 1000)
        .groupby(pw.this.instrument, pw.this.second)
        .reduce(
            count=pw.reducers.count(),
            sum=pw.reducers.sum(pw.this.amount),
            min=pw.reducers.min(pw.this.amount),
            max=pw.reducers.max(pw.this.amount),
        )
    )
    # In whole cents, which stay exact however often a bucket is retracted and added again.
    totals = buckets.reduce(
        count=pw.reducers.sum(pw.this.count),
        cents=pw.reducers.sum(pw.cast(int, pw.this.sum * 100 + 0.5)),
        min=pw.reducers.min(pw.this.min),
        max=pw.reducers.max(pw.this.max),
    )

    def on_change(key: object, row: dict, time: int, is_addition: bool) -> None:
        if is_addition and row["count"] >= expected:
            finish(row)

    def finish(totals: dict) -> None:
        rate = expected / (time.perf_counter() - began)
        result = {"rate": rate, "count": totals["count"], "sum": totals["cents"] / 100}
        print(json.dumps(result), flush=True)
        os._exit(0)  # Nothing else ends a streaming run.

    pw.io.subscribe(totals, on_change)
    began = time.perf_counter()
    pw.run(monitoring_level=pw.MonitoringLevel.NONE)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]))
