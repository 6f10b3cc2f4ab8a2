"""`tickstats serve`."""

import logging
from collections.abc import Callable
from typing import Any

import click

from tickstats._decode.format import Format
from tickstats._kafka.embedded import EmbeddedBroker
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.settings import Settings
from tickstats._window.rounding import MAX_DECIMALS
from tickstats_api.server import listen
from tickstats_cli import serve_checks as checks
from tickstats_cli.kafka_options import kafka_options, topic_name
from tickstats_cli.logs import configure_logs, hide_secrets
from tickstats_cli.mapping_options import Command, topic_format_options
from tickstats_cli.parameters import BYTES, DURATION_MS, PORT
from tickstats_cli.service import Plan, run_service, url_of

logger = logging.getLogger("tickstats")


def _duration(flag: str, default: str | None, text: str) -> Callable[[Command], Command]:
    return click.option(flag, type=DURATION_MS, default=default, help=text)


@click.command(
    context_settings={"auto_envvar_prefix": "TICKSTATS", "show_default": True},
    epilog="Every flag is also an environment variable: --max-lag is TICKSTATS_MAX_LAG.",
)
@kafka_options
@click.option("--embedded", is_flag=True, help="Start a broker in this process, to try things.")
@click.option(
    "--topic",
    type=topic_name,
    multiple=True,
    default=["ticks"],
    metavar="NAME",
    help="The topic to read. May be repeated.",
)
@click.option("--create-topic", is_flag=True, help="Create the topic if it does not exist.")
@click.option("--partitions", type=click.IntRange(1, 10_000), default=6, help="For --create-topic.")
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=PORT, default=8000, help="The port to listen on.")
@_duration("--window", "60s", "How long a tick counts.")
@_duration("--retain", None, "The longest ?window= to allow, up to 15m.  [default: the window]")
@_duration("--resolution", "1ms", "1ms, or 1s for whole buckets and less memory.")
@_duration("--max-skew", "2s", "How far ahead of the clock a tick may be.")
@_duration("--max-lag", "5s", "How far behind Kafka a complete answer may be.")
@_duration("--max-silence", None, "Answers are incomplete when no tick has counted for so long.")
@click.option("--memory", type=BYTES, default="2GB", help="The limit on all window state.")
@click.option(
    "--decimals",
    type=click.IntRange(0, MAX_DECIMALS),
    help="Give the amounts of /statistics as text with this many decimals.",
)
@click.option("--token", help="The bearer token for POST, DELETE and /rejects.")
@click.option("--read-only", is_flag=True, help="Turn POST and DELETE off.")
@click.option("--open-writes", is_flag=True, help="Let anyone write, also beyond loopback.")
@click.option(
    "--cors-origin",
    type=checks.cors_origin,
    multiple=True,
    metavar="ORIGIN",
    help="Let pages of this origin, or * for any, read. May be repeated.",
)
@topic_format_options
@click.option("--shard-group", metavar="NAME", help="Share the partitions within this group.")
@click.option(
    "--advertise", type=checks.base_url, metavar="URL", help="Where other members reach this one."
)
@click.option("--shard-secret", help="The secret that all members of the group hold.")
@click.option("--commit-group", metavar="NAME", help="Commit offsets here, for lag tools.")
@click.option(
    "--log-format",
    type=click.Choice(["text", "json"]),
    default="text",
    is_eager=True,
    expose_value=False,
    callback=lambda _context, _parameter, value: configure_logs(value),
    help="The form of the log on standard error.",
)
def serve(kafka: KafkaSettings | None, format: Format, embedded: bool, **flags: Any) -> None:
    """Read ticks from Kafka and serve their statistics over HTTP."""
    hide_secrets([flags["token"], flags["shard_secret"]])
    if bool(kafka) == embedded:
        raise click.UsageError(
            "Give either --brokers HOST:PORT, or --embedded for a broker inside this process."
        )
    checks.check_limits(flags["max_lag"], flags["max_silence"], flags["memory"])
    checks.check_access(flags["host"], flags["token"], flags["read_only"], flags["open_writes"])
    shard = checks.checked_shard(
        flags["shard_group"], flags["advertise"], flags["shard_secret"], flags["commit_group"]
    )
    if shard and embedded:
        raise click.UsageError(
            "--shard-group needs --brokers: an embedded broker is one process's."
        )
    settings = Settings(
        topics=tuple(sorted(set(flags["topic"]))),
        span=checks.checked_span(
            flags["window"], flags["retain"], flags["resolution"], flags["max_skew"]
        ),
        format=format,
        max_lag_ms=flags["max_lag"],
        max_silence_ms=flags["max_silence"],
        max_bytes=flags["memory"],
    )
    listener = listen(flags["host"], flags["port"])
    if kafka is None:
        broker = EmbeddedBroker()
        kafka = broker.settings
    logger.info(
        "Serving %s from %s at %s", url_of(listener), ", ".join(settings.topics), kafka.brokers
    )
    plan = Plan(
        kafka,
        settings,
        partitions_to_create=flags["partitions"] if flags["create_topic"] else None,
        read_only=flags["read_only"],
        token=flags["token"],
        decimals=flags["decimals"],
        cors_origins=flags["cors_origin"],
        commit_group=flags["commit_group"] or None,
        shard=shard,
    )
    run_service(plan, listener)
