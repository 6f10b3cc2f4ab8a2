"""`tickstats serve`: its flags, and the checks that one flag's type cannot make alone."""

import difflib
import ipaddress
import logging
import os
import re
import ssl
from typing import Any, NoReturn
from urllib.parse import urlsplit

import click

from tickstats._decode.format import Format
from tickstats._interface import MAX_DECIMALS, Group, Session, Settings, Span
from tickstats._kafka.admin import TopicPlan
from tickstats._kafka.settings import EmbeddedBroker, KafkaSettings
from tickstats._units import format_duration
from tickstats_api.server import listen
from tickstats_cli.config import all_topics, config_option
from tickstats_cli.kafka_options import kafka_options, topics_option
from tickstats_cli.mapping_options import topic_format_options
from tickstats_cli.parameters import BYTES, DURATION_MS, MAX_RETAIN_MS, PORT, Decorator
from tickstats_cli.process import configure_logs, hide_secrets
from tickstats_cli.service import Plan, run_service, url_of

_HOUR_MS = 3_600_000
MAX_HISTORY_MS = 7 * 24 * _HOUR_MS
# The longest day has 25 hours, and the previous close lies before it.
SESSION_HISTORY_MS = 26 * _HOUR_MS
MIN_LAG_MS = 100
MIN_MEMORY_BYTES = 16_000_000
_PEM_FILE = click.Path(exists=True, dir_okay=False)

logger = logging.getLogger("tickstats")


def _duration(flag: str, default: str | None, text: str) -> Decorator:
    return click.option(flag, type=DURATION_MS, default=default, help=text)


def _base_url(text: str) -> str:
    """The `type` of a flag that takes a scheme, a host and perhaps a port."""
    url = text.removesuffix("/")
    parts = urlsplit(url)
    if not re.fullmatch(r"https?://[\w.:\[\]-]+", url, re.ASCII) or not parts.hostname:
        raise ValueError("give a scheme, host and port and no more, as in http://10.0.0.7:8000")
    if parts.port == 0:  # Reading the port also checks its range.
        raise ValueError("the port must not be 0")
    return url.lower()


def _cors_origin(text: str) -> str:
    return text if text == "*" else _base_url(text)


class _Serve(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        finally:
            # By now the log has its format, and a misspelt variable may explain a usage error.
            self._warn_of_misspelt_variables()

    def _warn_of_misspelt_variables(self) -> None:
        known = [str(parameter.name).upper() for parameter in self.params] + ["COMPILED"]
        for variable in sorted(os.environ):
            prefix, _, name = variable.upper().partition("_")
            if prefix != "TICKSTATS" or (name in known and variable.isupper()):
                continue
            # Kubernetes sets the likes of TICKSTATS_SERVICE_HOST, which are near to nothing.
            for meant in difflib.get_close_matches(name, known, n=1, cutoff=0.75):
                logger.warning("%s is ignored. Did you mean TICKSTATS_%s?", variable, meant)


@click.command(
    cls=_Serve,
    context_settings={"auto_envvar_prefix": "TICKSTATS", "show_default": True},
    epilog="Every flag is also an environment variable: --max-lag is TICKSTATS_MAX_LAG.",
)
@kafka_options
@click.option("--embedded", is_flag=True, help="Start a broker in this process, to try things.")
@topics_option("The topic to read. May be repeated.")
@click.option("--create-topic", is_flag=True, help="Create the topic if it does not exist.")
@click.option("--partitions", type=click.IntRange(1, 10_000), default=6, help="For --create-topic.")
@click.option(
    "--replication-factor",
    type=click.IntRange(1, 2**15 - 1),
    metavar="N",
    help="For --create-topic.  [default: 3, or the number of brokers if that is less]",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on.")
@click.option("--port", type=PORT, default=8000, help="The port to listen on.")
@_duration("--window", "60s", "How long a tick counts.")
@_duration("--retain", None, "How long to hold every tick, up to 15m.  [default: the window]")
@_duration("--history", None, "How far back queries may reach, up to 7d.  [default: off]")
@click.option(
    "--session",
    type=Session.parse,
    metavar="'HH:MM ZONE'",
    help="When the trading day starts, as in '09:30 America/New_York'. Implies --history 26h.",
)
@_duration("--grace", "2s", "How long after its end a bar is closed.")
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
@click.option("--read-token", help="The token, or Basic password, for all but the two probes.")
@click.option("--tls-cert", type=_PEM_FILE, help="Serve HTTPS with this PEM certificate chain.")
@click.option("--tls-key", type=_PEM_FILE, help="Its private key, unless that is in the same file.")
@click.option("--read-only", is_flag=True, help="Turn POST and DELETE off.")
@click.option("--open-writes", is_flag=True, help="Let anyone write, also beyond loopback.")
@click.option(
    "--cors-origin",
    type=_cors_origin,
    multiple=True,
    metavar="ORIGIN",
    help="Let pages of this origin, or * for any, read. May be repeated.",
)
@topic_format_options
@config_option
@click.option("--shard-group", metavar="NAME", help="Share the partitions within this group.")
@click.option(
    "--advertise", type=_base_url, metavar="URL", help="Where other members reach this one."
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
    hide_secrets([flags["token"], flags["read_token"], flags["shard_secret"]])
    if bool(kafka) == embedded:
        raise click.UsageError(
            "Give either --brokers HOST:PORT, or --embedded for a broker inside this process."
        )
    _check_limits(flags["max_lag"], flags["max_silence"], flags["memory"])
    _check_access(
        flags["host"], flags["token"], flags["read_token"], flags["read_only"], flags["open_writes"]
    )
    tls = _checked_tls(flags["tls_cert"], flags["tls_key"])
    shard = _checked_shard(
        flags["shard_group"], flags["advertise"], flags["shard_secret"], flags["commit_group"]
    )
    if shard and embedded:
        raise click.UsageError(
            "--shard-group needs --brokers: an embedded broker is one process's."
        )
    if shard and tls:
        if not shard.url.startswith("https:"):
            raise click.UsageError("With --tls-cert, --advertise must start with https://.")
        shard = shard._replace(tls=_trusting(flags["tls_cert"]))
    settings = Settings(
        topics=all_topics(flags["topic"], flags["feeds"]),
        span=_checked_span(flags),
        format=format,
        feeds=flags["feeds"],
        max_lag_ms=flags["max_lag"],
        max_silence_ms=flags["max_silence"],
        max_bytes=flags["memory"],
        grace_ms=flags["grace"],
    )
    listener = listen(flags["host"], flags["port"])
    if kafka is None:
        broker = EmbeddedBroker()
        kafka = broker.settings
    url = url_of(listener, "https" if tls else "http")
    logger.info("Serving %s from %s at %s", url, ", ".join(settings.topics), kafka.brokers)
    # Records from before a long weekend show a replay that nothing is missing after them.
    history_ms = settings.span.history_ms
    retention_ms = history_ms + (4 if history_ms else 1) * 24 * _HOUR_MS
    create = TopicPlan(flags["partitions"], flags["replication_factor"], retention_ms)
    plan = Plan(
        kafka,
        settings,
        create=create if flags["create_topic"] else None,
        read_only=flags["read_only"],
        token=flags["token"],
        read_token=flags["read_token"],
        tls=tls,
        decimals=flags["decimals"],
        cors_origins=flags["cors_origin"],
        commit_group=flags["commit_group"] or None,
        shard=shard,
    )
    run_service(plan, listener)


def _checked_span(flags: dict[str, Any]) -> Span:
    retain_ms = flags["window"] if flags["retain"] is None else flags["retain"]
    history_ms = max(flags["history"] or 0, SESSION_HISTORY_MS if flags["session"] else 0)
    longer = " For longer windows, set --history and ask with ?window=."
    for flag, length_ms, most_ms, advice in [
        ("--window", flags["window"], MAX_RETAIN_MS, longer),
        ("--retain", retain_ms, MAX_RETAIN_MS, longer),
        ("--max-skew", flags["max_skew"], MAX_RETAIN_MS, ""),
        ("--history", history_ms, MAX_HISTORY_MS, ""),
    ]:
        if length_ms > most_ms:
            raise click.UsageError(f"{flag} may be at most {format_duration(most_ms)}.{advice}")
    try:
        return Span(
            *(flags["window"], retain_ms, flags["resolution"], flags["max_skew"]),
            *(history_ms, flags["session"]),
        )
    except ValueError as error:
        checked = "--window, --retain, --history and --resolution"
        raise click.UsageError(f"Check {checked}: {error}.") from None


def _check_limits(max_lag_ms: int, max_silence_ms: int | None, memory_bytes: int) -> None:
    if max_lag_ms < MIN_LAG_MS:
        raise click.UsageError(f"--max-lag must be at least {format_duration(MIN_LAG_MS)}.")
    if max_silence_ms == 0:
        raise click.UsageError("--max-silence must be more than 0; leave it out to turn it off.")
    if memory_bytes < MIN_MEMORY_BYTES:
        raise click.UsageError(f"--memory must be at least {MIN_MEMORY_BYTES // 10**6}MB.")


def _check_access(
    host: str, token: str | None, read_token: str | None, read_only: bool, open_writes: bool
) -> None:
    for flag, value in [("--token", token), ("--read-token", read_token)]:
        if value is not None and not re.fullmatch(r"[!-~]+", value):
            raise click.UsageError(f"{flag} must be printable ASCII without spaces, and not empty.")
    if token and token == read_token:
        raise click.UsageError(
            "--read-token must differ from --token, or every reader could write."
        )
    if open_writes and (token or read_only):
        raise click.UsageError("--open-writes contradicts --token and --read-only: choose one.")
    if open_writes and read_token:
        raise click.UsageError("--open-writes contradicts --read-token: give writers a --token.")
    if not (_is_loopback(host) or token or read_token or read_only or open_writes):
        raise click.UsageError(
            f"Others can reach --host {host}, and could add and delete ticks. "
            "Choose --token TOKEN, --read-only or --open-writes."
        )


def _checked_tls(certificate: str | None, key: str | None) -> ssl.SSLContext | None:
    if certificate is None:
        if key is not None:
            raise click.UsageError("--tls-key needs --tls-cert.")
        return None

    def refuse_passphrase() -> NoReturn:
        raise click.UsageError(f"The key in {key or certificate} has a passphrase: remove it.")

    try:
        ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT).load_verify_locations(certificate)
    except ssl.SSLError:
        raise click.UsageError(f"--tls-cert {certificate} holds no PEM certificate.") from None
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    try:
        context.load_cert_chain(certificate, key, refuse_passphrase)
    except ssl.SSLError as error:
        if error.reason in ("KEY_VALUES_MISMATCH", "NO_CERTIFICATE_ASSIGNED"):
            cause = f"The key does not belong to the first certificate in {certificate}."
        elif error.reason in (None, "PEM_LIB"):
            cause = f"{key or certificate} holds no PEM private key: give one with --tls-key."
        else:
            cause = f"--tls-cert {certificate} cannot be used: {error}"
        raise click.UsageError(cause) from None
    return context


def _trusting(certificate: str) -> ssl.SSLContext:
    """The system's authorities, and every certificate in our own chain."""
    context = ssl.create_default_context()
    context.load_verify_locations(certificate)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    return context


def _checked_shard(
    group: str | None, url: str | None, secret: str | None, commit_group: str | None
) -> Group | None:
    if group is None and url is None:
        return None
    if not (group and url and secret):
        raise click.UsageError(
            "A member of a group needs all of --shard-group NAME, --advertise URL (where the other "
            "members reach it) and --shard-secret SECRET (the same on every member)."
        )
    if group == commit_group:
        raise click.UsageError("--commit-group must differ from --shard-group.")
    return Group(group, url, secret)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
