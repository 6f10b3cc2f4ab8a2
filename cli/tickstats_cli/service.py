"""Wires Kafka, the window and the API into one process, and runs it until it is told to stop."""

import asyncio
import gc
import logging
import os
import socket
import ssl
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NoReturn

from tickstats._clock import Clock
from tickstats._errors import TickstatsError
from tickstats._interface import Group, Service, Settings
from tickstats._kafka.admin import TopicPlan
from tickstats._kafka.group import KafkaGroup, commit_offsets
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.producer import Feed, KafkaSink, publish
from tickstats._kafka.settings import KafkaSettings
from tickstats_api.app import create_app
from tickstats_api.backend import Backend
from tickstats_api.server import serve_until
from tickstats_cli.kafka_options import why_python_lane
from tickstats_cli.process import on_stop_signal, without_secrets

_SAMPLE_EVERY_S = 0.2

logger = logging.getLogger("tickstats")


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
    shard: Group | None = None
    feed: tuple[KafkaSettings, Feed] | None = None  # published to the topic while the service runs


def url_of(listener: socket.socket, scheme: str = "http") -> str:
    host, port = listener.getsockname()[:2]
    return f"{scheme}://[{host}]:{port}" if ":" in host else f"{scheme}://{host}:{port}"


def run_service(plan: Plan, listener: socket.socket) -> NoReturn:
    status = 0
    try:
        # Not closed, as that would wait for threads that are stuck on a broker.
        asyncio.Runner(loop_factory=_new_loop).run(_run(plan, listener))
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


async def _run(plan: Plan, listener: socket.socket) -> None:
    settings, clock, stop = plan.settings, Clock(), asyncio.Event()
    loop = asyncio.get_running_loop()
    on_stop_signal(lambda: loop.is_closed() or loop.call_soon_threadsafe(stop.set))
    why_python = why_python_lane(plan.kafka, settings)
    if why_python:
        logger.warning("Reading on the Python lane, which is slower: %s", why_python)
    else:
        logger.info("Reading on the compiled lane")
    log = KafkaLog(
        plan.kafka,
        settings.topics,
        clock,
        period_s=min(_SAMPLE_EVERY_S, settings.max_lag_ms / 5_000),
        max_bytes=settings.max_bytes,
        create=plan.create,
        compiled=not why_python,
    )
    sink = _why_no_writes(plan) or KafkaSink(log.cluster, settings.topics[0])
    group = (plan.shard, KafkaGroup(log.cluster, plan.shard.name)) if plan.shard else None
    service = Service(settings, log, clock, sink, group)
    embedded = plan.kafka.brokers if plan.kafka.embedded else None
    backend = Backend(service, plan.token, plan.read_token, plan.decimals, why_python, embedded)
    app = create_app(backend, plan.cors_origins)

    async def leave_at_stop() -> None:
        """At once, so that the others take over while our last requests finish."""
        await stop.wait()
        await service.leave()

    # Everything made so far stays, so the collector need not walk it during a request.
    gc.freeze()
    gc.set_threshold(3_000)
    # Each NumPy call lets another thread take the GIL, and would wait 5 ms to have it back.
    sys.setswitchinterval(0.0005)
    async with asyncio.TaskGroup() as tasks:
        jobs = [tasks.create_task(service.run())]
        if plan.commit_group:
            commits = commit_offsets(log.cluster, plan.commit_group, service.offsets)
            jobs.append(tasks.create_task(commits))
        if plan.feed is not None:
            jobs.append(tasks.create_task(_publish(settings.topics[0], *plan.feed)))
        tasks.create_task(leave_at_stop())
        await serve_until(stop, app, listener, plan.tls)
        for job in jobs:
            job.cancel()
    logger.info("Stopped")


def _why_no_writes(plan: Plan) -> str | None:
    topics = plan.settings.topics
    if plan.read_only:
        return "the service runs with --read-only"
    if plan.read_token and not plan.token:
        return "--read-token never allows a write, and the service has no --token"
    if not plan.settings.format_of(topics[0]).is_native:
        return (
            "the topic has a foreign format (--format, another mapping flag or "
            "--schema-registry), so it is not ours to write"
        )
    if len(topics) > 1:
        return "the service reads several topics, and writes need exactly one --topic"
    return None


async def _publish(topic: str, kafka: KafkaSettings, feed: Feed) -> None:
    count = await asyncio.to_thread(publish, kafka, topic, feed, threading.Event())
    logger.info("The feed has ended after %s ticks; the window now drains", f"{count:,}")
