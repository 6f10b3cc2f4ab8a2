"""Checks of `serve`'s flags that one flag's type cannot make alone."""

import ipaddress
import re
from urllib.parse import urlsplit

import click

from tickstats._units import format_duration
from tickstats._window.span import Span
from tickstats_cli.service import Shard

MAX_RETAIN_MS = 900_000
MIN_LAG_MS = 100
MIN_MEMORY_BYTES = 16_000_000


def checked_span(window_ms: int, retain_ms: int | None, resolution_ms: int, skew_ms: int) -> Span:
    retain_ms = window_ms if retain_ms is None else retain_ms
    for flag, length_ms in [
        ("--window", window_ms),
        ("--retain", retain_ms),
        ("--max-skew", skew_ms),
    ]:
        if length_ms > MAX_RETAIN_MS:
            raise click.UsageError(f"{flag} may be at most {format_duration(MAX_RETAIN_MS)}.")
    try:
        return Span(window_ms, retain_ms, resolution_ms, skew_ms)
    except ValueError as error:
        raise click.UsageError(f"Check --window, --retain and --resolution: {error}.") from None


def check_limits(max_lag_ms: int, max_silence_ms: int | None, memory_bytes: int) -> None:
    if max_lag_ms < MIN_LAG_MS:
        raise click.UsageError(f"--max-lag must be at least {format_duration(MIN_LAG_MS)}.")
    if max_silence_ms == 0:
        raise click.UsageError("--max-silence must be more than 0; leave it out to turn it off.")
    if memory_bytes < MIN_MEMORY_BYTES:
        raise click.UsageError(f"--memory must be at least {MIN_MEMORY_BYTES // 10**6}MB.")


def check_access(host: str, token: str | None, read_only: bool, open_writes: bool) -> None:
    if token is not None and not re.fullmatch(r"[!-~]+", token):
        raise click.UsageError("--token must be printable ASCII without spaces, and not empty.")
    if open_writes and (token or read_only):
        raise click.UsageError("--open-writes contradicts --token and --read-only: choose one.")
    if not (_is_loopback(host) or token or read_only or open_writes):
        raise click.UsageError(
            f"Others can reach --host {host}, and could add and delete ticks. "
            "Choose --token TOKEN, --read-only or --open-writes."
        )


def checked_shard(
    group: str | None, url: str | None, secret: str | None, commit_group: str | None
) -> Shard | None:
    if group is None and url is None:
        return None
    if not (group and url and secret):
        raise click.UsageError(
            "A member of a group needs all of --shard-group NAME, --advertise URL (where the other "
            "members reach it) and --shard-secret SECRET (the same on every member)."
        )
    if group == commit_group:
        raise click.UsageError("--commit-group must differ from --shard-group.")
    return Shard(group, url, secret)


def base_url(text: str) -> str:
    """The `type` of a flag that takes a scheme, a host and perhaps a port."""
    url = text.removesuffix("/")
    parts = urlsplit(url)
    if not re.fullmatch(r"https?://[\w.:\[\]-]+", url, re.ASCII) or not parts.hostname:
        raise ValueError("give a scheme, host and port and no more, as in http://10.0.0.7:8000")
    if parts.port == 0:  # Reading the port also checks its range.
        raise ValueError("the port must not be 0")
    return url.lower()


def cors_origin(text: str) -> str:
    return text if text == "*" else base_url(text)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
