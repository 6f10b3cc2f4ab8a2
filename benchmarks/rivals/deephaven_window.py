"""An exact window in Deephaven, moved every 100 ms. Each line of input asks for one pass."""

import json
import os
import sys
import time

from deephaven_server import Server

CYCLE_MS = 100
WINDOW = "PT15M"  # holds any backlog, as the window of tickstats does
JAVA_FLAGS = [
    "-Xms3g",
    "-Xmx3g",
    f"-DPeriodicUpdateGraph.targetCycleDurationMillis={CYCLE_MS}",
    "-DPeriodicUpdateGraph.updateThreads=1",
]


def one_pass(brokers: str, topic: str, expected: int) -> dict[str, float]:
    # These can be imported only once the server runs.
    import jpy
    from deephaven import agg, update_graph
    from deephaven.filters import Filter
    from deephaven.json import instant_val, jackson
    from deephaven.stream.kafka import consumer

    fields = {"instrument": str, "amount": float, "timestamp": instant_val(number_format="ms")}
    ticks = consumer.consume(
        {"bootstrap.servers": brokers, "max.poll.records": "5000"}
        | {f"deephaven.{name}.column.name": "" for name in ("partition", "offset", "timestamp")},
        topic,
        offsets=consumer.ALL_PARTITIONS_SEEK_TO_BEGINNING,
        key_spec=consumer.KeyValueSpec.IGNORE,
        value_spec=consumer.object_processor_spec(jackson.provider(fields)),
        table_type=consumer.TableType.append(),
    )
    recent = jpy.get_type("io.deephaven.engine.table.impl.select.TimeSeriesFilter")
    figures = [agg.count_("Count"), agg.sum_("Sum=amount")]
    figures += [agg.min_("Min=amount"), agg.max_("Max=amount")]
    with update_graph.shared_lock(ticks):
        window = ticks.where(Filter(recent("timestamp", WINDOW))).agg_by(figures, "instrument")
        totals = window.view(["Count", "Sum"]).sum_by()
    began, count_before = 0.0, 0
    while True:
        row = next(totals.iter_dict(), None)
        count = max(row["Count"] or 0, 0) if row else 0
        if count >= expected:
            rate = (count - count_before) / (time.perf_counter() - began)
            return {"rate": rate, "count": count, "sum": row["Sum"]}
        if not count_before:
            began, count_before = time.perf_counter(), count
        time.sleep(0.02)


def main(port: int) -> None:
    results = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The server logs to standard output.
    Server(host="127.0.0.1", port=port, jvm_args=JAVA_FLAGS).start()
    from deephaven.liveness_scope import liveness_scope

    for line in sys.stdin:
        brokers, topic, expected, _ = line.split()
        with liveness_scope():  # Its end stops the consumer and frees the tables.
            result = one_pass(brokers, topic, int(expected))
        print(json.dumps(result), file=results, flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
