"""The flags of every command that reaches Kafka."""

import functools
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from tickstats._kafka.settings import KafkaSettings
from tickstats_cli.parameters import TEXT_PER_LINE
from tickstats_cli.process import hide_secrets, without_secrets

_OPTIONS = [
    click.option("--brokers", metavar="HOST:PORT", help="Kafka brokers, separated by commas."),
    click.option(
        "-X",
        "--kafka-option",
        envvar="TICKSTATS_KAFKA_OPTION",
        type=TEXT_PER_LINE,
        multiple=True,
        metavar="KEY=VALUE",
        help="Any librdkafka setting. May be repeated.",
    ),
    click.option(
        "--kafka-config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A file of librdkafka settings, one KEY=VALUE a line.",
    ),
]


def kafka_options(command: Callable[..., None]) -> Callable[..., None]:
    """Hands the command `kafka`: checked KafkaSettings, or None when no brokers were named."""

    @functools.wraps(command)
    def with_settings(
        brokers: str | None, kafka_option: tuple[str, ...], kafka_config: Path | None, **others: Any
    ) -> None:
        overrides = _read_config(kafka_config) if kafka_config else {}
        overrides.update(_split_setting(text, "-X") for text in kafka_option)
        brokers = brokers or overrides.get("bootstrap.servers")
        kafka = KafkaSettings(brokers, overrides) if brokers else None
        if kafka:
            hide_secrets(kafka.secrets)
            _check_ports(kafka.brokers)
            try:
                kafka.check(writes=not others.get("read_only"))
            except ValueError as error:
                raise click.UsageError(
                    f"Bad Kafka setting: {without_secrets(str(error))}"
                ) from None
        command(kafka=kafka, **others)

    decorated: Callable[..., None] = with_settings
    for option in reversed(_OPTIONS):
        decorated = option(decorated)
    return decorated


def require_brokers(kafka: KafkaSettings | None) -> KafkaSettings:
    if kafka is None:
        raise click.UsageError("Say where Kafka is, with --brokers HOST:PORT.")
    return kafka


def topic_name(name: str) -> str:
    """The `type` of a --topic flag."""
    if not re.fullmatch(r"[A-Za-z0-9._-]{1,249}", name):
        raise ValueError(f"{name!r} is not a topic name: up to 249 letters, digits, . _ and -")
    return name


def _check_ports(brokers: str) -> None:
    """librdkafka would wrap 99999 around, and call another port."""
    for broker in brokers.replace(",", " ").split():
        found = re.fullmatch(r"(?:\w+://)?(?:\[.*\]|[^:\[]*):([^:/]*)/?", broker)
        if found and not (re.fullmatch("[0-9]{1,5}", found[1]) and 0 < int(found[1]) < 2**16):
            raise click.UsageError(f"--brokers: {broker!r} needs a port from 1 to 65535.")


def _read_config(path: Path) -> dict[str, str]:
    try:
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except (OSError, UnicodeDecodeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is not UTF-8 text"
        raise click.UsageError(f"Cannot read --kafka-config {path}: {cause}.") from None
    return dict(
        _split_setting(line, f"Line {number} of {path}")
        for number, line in enumerate(lines, start=1)
        if line.strip() and not line.lstrip().startswith(("#", "!"))
    )


def _split_setting(text: str, origin: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not re.fullmatch(r"[\w.]+", name):
        # The text is not repeated, as it may hold a password.
        raise click.UsageError(f"{origin} must read KEY=VALUE, as in security.protocol=SSL.")
    return name, value
