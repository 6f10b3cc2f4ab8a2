"""Every measurement, by the name that selects it."""

from collections.abc import Callable
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measurements import (
    freshness,
    history,
    ingest,
    memory,
    queries,
    release,
    requests,
    shapes,
    shards,
    soak,
)
from benchmarks.report import Row

Measurement = Callable[[Bench], list[Row]]

_ALONE: dict[str, Measurement] = {
    "saturated": requests.while_saturated,
    "replay": freshness.replay,
    "visibility": freshness.visibility,
    "library": queries.library,
    "routes": queries.routes,
    "requests": requests.throughput,
    "ranking": requests.ranking,
    "posts": requests.posts,
    "partitions": shapes.partitions,
    "scattered": shapes.scattered,
    "day": history.day,
    "instant": history.new_instant,
    "overhead": history.overhead,
    "release": release.compare,
    "memory": memory.per_tick,
    "burst": memory.burst,
    "shards": shards.shares,
    "soak": soak.soak,
}
NAMES = [*ingest.COMPARISONS, *_ALONE]
RIVALS = ["streams", "flink", "peers", "pathway", "exact"]


def plan(names: list[str]) -> dict[str, Measurement]:
    """The measurements to run in turn. Those of ingest become one, to share their rounds."""
    raced = [name for name in ingest.COMPARISONS if name in names]
    race = {", ".join(raced): partial(ingest.race, raced)} if raced else {}
    return race | {name: measure for name, measure in _ALONE.items() if name in names}
