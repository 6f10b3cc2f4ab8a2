"""Wires Kafka, the window and the API into one process, and runs it until it is told to stop."""

import asyncio
import gc
import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, NoReturn

from tickstats._clock import Clock
from tickstats._errors import TickstatsError
from tickstats._kafka.admin import TopicPlan
from tickstats._kafka.group import KafkaGroup, commit_offsets
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.producer import Feed, KafkaSink, publish
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.follower import Follower
from tickstats._service.ingest import Ingest
from tickstats._service.market import LocalMarket, Market
from tickstats._service.settings import Settings
from tickstats._service.watch import Watch
from tickstats._service.worker import Worker
from tickstats._service.writes import Writes
from tickstats._shard.market import GRACE_MS, GroupMarket
from tickstats._shard.member import Member
from tickstats._shard.membership import keep_membership
from tickstats._shard.peers import Peers
from tickstats._shard.trust import Card, Trust, terms_of
from tickstats_api.app import create_app
from tickstats_api.backend import Backend
from tickstats_api.server import serve_until
from tickstats_cli.process import on_stop_signal, without_secrets

_LEAVE_TIMEOUT_S = 2.0
_SAMPLE_EVERY_S = 0.2

logger = logging.getLogger("tickstats")


class Shard(NamedTuple):
    group: str
    url: str
    secret: str


@dataclass(frozen=True)
class Plan:
    kafka: KafkaSettings
    settings: Settings = field(default_factory=Settings)
    create: TopicPlan | None = None
    read_only: bool = False
    token: str | None = None
    read_token: str | None = None
    tls: ssl.SSLContext | None = None
    decimals: int | None = None
    cors_origins: Sequence[str] = ()
    commit_group: str | None = None
    shard: Shard | None = None
    feed: Feed | None = None  # published to the topic while the service runs


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def run_service(plan: Plan, listener: socket.socket) -> NoReturn:
    status = 0
    try:
        with asyncio.Runner(loop_factory=_new_loop) as runner:
            runner.run(_Service(plan).run(listener))
    except* TickstatsError as failures:
        status = 1
        print(f"Error: {without_secrets(str(failures.exceptions[0]))}", file=sys.stderr)
    except* Exception:
        status = 1
        logger.exception("The service has failed and stops")
    sys.stdout.flush()
    sys.stderr.flush()
    # Tearing down Kafka clients can block for as long as a broker is gone, and saves nothing:
    # the topic is the only state.
    os._exit(status)


def _new_loop() -> asyncio.AbstractEventLoop:
    if sys.platform == "win32":
        return asyncio.new_event_loop()
    import uvloop

    return uvloop.new_event_loop()


class _Service:
    def __init__(self, plan: Plan) -> None:
        settings = plan.settings
        if plan.shard:
            settings = replace(settings, grace_ms=settings.span.max_skew_ms + GRACE_MS)
        self._plan = plan
        self._settings = settings
        clock = Clock()
        self._follower = Follower(settings, clock)
        log = KafkaLog(
            plan.kafka,
            settings.topics,
            clock,
            period_s=min(_SAMPLE_EVERY_S, settings.max_lag_ms / 5_000),
            max_bytes=settings.max_bytes,
            create=plan.create,
        )
        self._cluster = log.cluster
        self._ingest = Ingest(self._follower, log)
        self._stop = asyncio.Event()
        self._group: KafkaGroup | None = None
        self._jobs: list[Callable[[], Awaitable[None]]] = [self._ingest.run]

    async def run(self, listener: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        on_stop_signal(lambda: loop.is_closed() or loop.call_soon_threadsafe(self._stop.set))
        plan = self._plan
        app = create_app(self._backend(), plan.cors_origins)
        if group := plan.commit_group:
            self._jobs.append(lambda: commit_offsets(self._cluster, group, self._follower.offsets))
        if plan.feed is not None:
            self._jobs.append(self._publish_feed)
        # Everything made so far stays, so the collector need not walk it during a request.
        gc.freeze()
        gc.set_threshold(10_000)
        async with asyncio.TaskGroup() as tasks:
            jobs = [tasks.create_task(_awaited(job)) for job in self._jobs]
            tasks.create_task(self._leave_at_stop())
            await serve_until(self._stop, app, listener, plan.tls)
            for job in jobs:
                job.cancel()
        logger.info("Stopped")

    def _backend(self) -> Backend:
        plan = self._plan
        market: Market = LocalMarket(self._ingest)
        answer_peer = None
        if plan.shard:
            market, member = self._join(plan.shard)
            answer_peer = member.answer_signed
        watch = Watch(self._settings, market)
        self._jobs.append(watch.run)
        writes = self._why_no_writes() or self._writes(market)
        return Backend(
            self._settings,
            self._ingest,
            market,
            watch,
            writes,
            plan.token,
            plan.decimals,
            answer_peer,
            plan.read_token,
        )

    def _why_no_writes(self) -> str | None:
        if self._plan.read_only:
            return "the service runs with --read-only"
        if self._plan.read_token and not self._plan.token:
            return "--read-token never allows a write, and the service has no --token"
        if not self._settings.format.is_native:
            return (
                "the topic has a foreign format (--format, another mapping flag or "
                "--schema-registry), so it is not ours to write"
            )
        if len(self._settings.topics) > 1:
            return "the service reads several topics, and writes need exactly one --topic"
        return None

    def _writes(self, market: Market) -> Writes:
        sink = KafkaSink(self._cluster, self._settings.topics[0])
        self._ingest.survey_listeners.append(sink.follow)
        return Writes(sink, self._follower, market)

    def _join(self, shard: Shard) -> tuple[Market, Member]:
        trust = Trust(shard.group, shard.secret)
        card = Card(shard.url, terms_of(self._settings))
        member, peers = Member(self._ingest, trust), Peers(trust, card)
        group = self._group = KafkaGroup(self._cluster, shard.group)
        self._follower.own(())
        self._jobs.append(
            lambda: keep_membership(group, trust.client_id(card), peers, self._follower)
        )
        return GroupMarket(self._follower, member, peers), member

    async def _leave_at_stop(self) -> None:
        """At once, so that the others take over while our last requests finish."""
        await self._stop.wait()
        if self._group:
            await Worker("leave").run(self._group.leave, _LEAVE_TIMEOUT_S)

    async def _publish_feed(self) -> None:
        plan, never = self._plan, threading.Event()
        topic = self._settings.topics[0]
        count = await Worker("feed").run(publish, plan.kafka, topic, plan.feed or (), never)
        logger.info("The feed has ended after %s ticks; the window now drains", f"{count:,}")


async def _awaited(job: Callable[[], Awaitable[None]]) -> None:
    await job()
