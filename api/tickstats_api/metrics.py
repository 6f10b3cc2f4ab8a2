"""Prometheus metrics. Every name is in this file, and no label holds users' text."""

from collections.abc import Callable, Iterator

from prometheus_client import CollectorRegistry, Histogram, ProcessCollector
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.exposition import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.registry import Collector
from starlette.requests import Request
from starlette.responses import Response

from tickstats._decode.protocol import Reason
from tickstats._service.assessment import report_partitions
from tickstats._service.standing import Standing
from tickstats_api.backend import Backend
from tickstats_api.operation import Operation, Reply
from tickstats_api.parameters import Query
from tickstats_api.stream import Streams

_LATENCY_BUCKETS_S = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)


class Metrics(Collector):
    def __init__(self, backend: Backend, streams: Streams) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self._backend = backend
        self._streams = streams
        self._standing: Standing | None = None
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
        self._standing = (await self._backend.watch.check()).standing
        return Response(generate_latest(self._registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    def collect(self) -> Iterator[Metric]:
        if self._standing:
            yield from self._gauges(self._standing)
            yield from self._partitions()
            yield from self._counters()

    def _gauges(self, standing: Standing) -> Iterator[Metric]:
        settings, intake = self._backend.settings, self._backend.ingest.follower.intake
        for name, text, value in [
            ("ready", "1 while answers are complete.", standing.shortfall(settings) is None),
            ("lag_seconds", "Age of the newest end offsets reached.", standing.lag_ms / 1e3),
            ("last_tick_age_seconds", "Time since a tick counted.", standing.silence_ms / 1e3),
            ("instruments", "Instruments held by this process.", intake.store.instrument_count),
            ("window_bytes", "Memory held by window state.", intake.nbytes),
            ("window_limit_bytes", "The limit set by --memory.", settings.max_bytes),
            ("stream_subscribers", "Open streams.", self._streams.subscribers),
        ]:
            yield GaugeMetricFamily(f"tickstats_{name}", text, value)

    def _partitions(self) -> Iterator[Metric]:
        labels = ["topic", "partition"]
        lag = GaugeMetricFamily(
            "tickstats_partition_lag_seconds", "Lag of each partition.", labels=labels
        )
        behind = GaugeMetricFamily(
            "tickstats_partition_lag_records", "Records not yet applied.", labels=labels
        )
        for report in report_partitions(self._backend.ingest.follower):
            lag.add_metric([report.topic, str(report.partition)], report.lag_ms / 1e3)
            behind.add_metric([report.topic, str(report.partition)], report.records_behind)
        yield from (lag, behind)

    def _counters(self) -> Iterator[Metric]:
        intake = self._backend.ingest.follower.intake
        ticks = CounterMetricFamily(
            "tickstats_ticks", "Ticks, and messages that held none, by outcome.", labels=["outcome"]
        )
        for outcome, count in intake.outcomes().items():
            ticks.add_metric([outcome], count)
        refused = CounterMetricFamily(
            "tickstats_refused", "Refused ticks and messages, by reason.", labels=["reason"]
        )
        for reason in Reason:
            refused.add_metric([reason], intake.rejects.counts[reason])
        yield from (ticks, refused)
