"""The routes that say how the service is doing: probes, rejects and Prometheus metrics."""

import asyncio
import functools
from collections.abc import Callable, Iterator
from importlib.metadata import version
from typing import Literal

import msgspec
from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from tickstats._interface import Gauges, LatestRejects, PartitionReport, Status
from tickstats_api.backend import Backend, Lane
from tickstats_api.operations import Operation, Reply, json_response
from tickstats_api.parameters import SERVING, Query
from tickstats_api.problems import STUCK, ProblemError
from tickstats_api.stream import Streams

_NO_STORE = {"Cache-Control": "no-store"}
_VERSION = version("tickstats")
_LATENCY_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Health(msgspec.Struct):
    """The consumer loop is turning."""

    status: Literal["ok"]


class Readiness(msgspec.Struct):
    """Whether answers are complete, and if not, why."""

    ready: bool
    state: Literal["live", "replaying", "stale"]
    reason: str | None
    warnings: list[str]
    lag_ms: int
    window_ms: int
    retain_ms: int
    topics: list[str]
    writes: Literal["open", "token", "off"]
    partitions: list[PartitionReport]
    version: str
    history_ms: int | None
    history_from: int | None
    session: str | None
    lane: Lane
    lane_reason: str | None
    own_format: bool
    embedded_broker: str | None


def status_operations(backend: Backend) -> list[Operation]:
    return [
        Operation(
            "GET",
            "/healthz",
            "Whether the consumer loop is turning",
            functools.partial(_health, backend),
            {200: Reply("It is, though Kafka may be down", Health)},
            problems=[STUCK],
            access="open",
        ),
        Operation(
            "GET",
            "/readyz",
            "Whether answers are complete",
            functools.partial(_readiness, backend),
            {
                200: Reply("They are", Readiness),
                503: Reply("They are not", Readiness),
            },
            [SERVING],
            access="open",
        ),
        Operation(
            "GET",
            "/rejects",
            "The latest refused messages",
            functools.partial(_rejects, backend),
            {200: Reply("The latest refused messages", LatestRejects)},
            access="write",
        ),
    ]


async def _health(backend: Backend, request: Request, query: Query) -> Response:
    if not backend.service.is_turning:
        raise ProblemError(STUCK, "the consumer loop has stopped turning: restart the process")
    return json_response(Health("ok"), 200, _NO_STORE)


async def _readiness(backend: Backend, request: Request, query: Query) -> Response:
    service, span = backend.service, backend.service.settings.span
    completeness, warnings, partitions, history_from_ms = await service.status()
    reason = completeness.shortfall(service.settings)
    is_replaying = completeness.phase == "replaying"
    readiness = Readiness(
        ready=reason is None,
        state="live" if not reason else "replaying" if is_replaying else "stale",
        reason=reason,
        warnings=warnings,
        lag_ms=completeness.lag_ms,
        window_ms=span.window_ms,
        retain_ms=span.retain_ms,
        topics=list(service.settings.topics),
        writes="off" if service.why_no_writes else "token" if backend.token else "open",
        partitions=partitions,
        version=_VERSION,
        history_ms=span.history_ms or None,
        history_from=history_from_ms if span.history_ms else None,
        session=str(span.session) if span.session else None,
        lane=backend.lane,
        lane_reason=backend.why_python_lane or None,
        own_format=service.settings.format_of(service.settings.topics[0]).is_native,
        # This route asks for no token, and neither does that broker.
        embedded_broker=None if backend.token or backend.read_token else backend.embedded_broker,
    )
    if readiness.ready or (query.serving and service.has_replayed):
        return json_response(readiness, 200, _NO_STORE)
    return json_response(readiness, 503, _NO_STORE | {"Retry-After": "1"})


async def _rejects(backend: Backend, request: Request, query: Query) -> Response:
    document = await backend.service.rejects()
    return json_response(document, 200, _NO_STORE | {"X-Content-Type-Options": "nosniff"})


class Metrics(Collector):
    """Every metric's name is in this class, and no label holds users' text."""

    def __init__(self, backend: Backend, streams: Streams) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._service = backend.service
        self._streams = streams
        self._lane = [backend.lane, backend.why_python_lane]
        self._latest: tuple[Status, Gauges] | None = None
        self._registry = CollectorRegistry()
        self._registry.register(self)
        ProcessCollector(registry=self._registry)
        self._latency = Histogram(
            "tickstats_request_duration_seconds",
            "Time to answer a request; for a stream, to start it.",
            ["method", "route", "status"],
            buckets=_LATENCY_BUCKETS_S,
            registry=self._registry,
        )

    def operation(self) -> Operation:
        reply = Reply("Prometheus text", str, "text/plain")
        return Operation("GET", "/metrics", "Metrics", self._scrape, {200: reply})

    def latency_observer(self, method: str, route: str, status: int) -> Callable[[float], None]:
        return self._latency.labels(method, route, str(status)).observe

    async def _scrape(self, request: Request, query: Query) -> Response:
        self._latest = await self._service.status(), self._service.gauges()
        # A thousand partitions take tens of milliseconds to write out.
        text = await asyncio.to_thread(generate_latest, self._registry)
        return Response(text, media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterator[Metric]:
        if self._latest:
            status, gauges = self._latest
            yield from self._gauges(status, gauges)
            yield from _partition_metrics(gauges.partitions)
            yield from _counters(gauges)
            text = "Always 1. The lane that reads Kafka, and why, if it is the Python one."
            lane = GaugeMetricFamily("tickstats_lane_info", text, labels=["lane", "reason"])
            lane.add_metric(self._lane, 1)
            yield lane

    def _gauges(self, status: Status, gauges: Gauges) -> Iterator[Metric]:
        settings, completeness = self._service.settings, status.completeness
        for name, text, value in [
            ("ready", "1 while answers are complete.", completeness.shortfall(settings) is None),
            ("lag_seconds", "Age of the newest end offsets reached.", completeness.lag_ms / 1e3),
            ("last_tick_age_seconds", "Time since a tick counted.", completeness.silence_ms / 1e3),
            ("instruments", "Instruments held by this process.", gauges.instruments),
            ("window_bytes", "Memory held by window state.", gauges.window_bytes),
            ("window_limit_bytes", "The limit set by --memory.", settings.max_bytes),
            ("history_bytes", "The part of it that minutes and hours hold.", gauges.history_bytes),
            (
                "history_from_timestamp_seconds",
                "From when on answers can be complete.",
                status.history_from_ms / 1e3,
            ),
            ("stream_subscribers", "Open streams.", self._streams.subscribers),
        ]:
            yield GaugeMetricFamily(f"tickstats_{name}", text, value)


def _partition_metrics(reports: list[PartitionReport]) -> Iterator[Metric]:
    labels = ["topic", "partition"]
    lag = GaugeMetricFamily(
        "tickstats_partition_lag_seconds", "Lag of each partition.", labels=labels
    )
    behind = GaugeMetricFamily(
        "tickstats_partition_lag_records", "Records not yet applied.", labels=labels
    )
    for report in reports:
        lag.add_metric([report.topic, str(report.partition)], report.lag_ms / 1e3)
        behind.add_metric([report.topic, str(report.partition)], report.records_behind)
    yield from (lag, behind)


def _counters(gauges: Gauges) -> Iterator[Metric]:
    for name, text, label, counts in [
        ("ticks", "Ticks, and messages that held none, by outcome.", "outcome", gauges.outcomes),
        ("refused", "Refused ticks and messages, by reason.", "reason", gauges.refusals),
    ]:
        family = CounterMetricFamily(f"tickstats_{name}", text, labels=[label])
        for value, count in counts.items():
            family.add_metric([value], count)
        yield family
