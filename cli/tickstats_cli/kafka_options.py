"""The flags of every command that reaches Kafka."""

import functools
import inspect
import logging
import pkgutil
import re
import sys
from pathlib import Path
from typing import Any

import click

from tickstats import _compiled
from tickstats._clock import Clock
from tickstats._interface import Settings
from tickstats._kafka.clients import why_no_compiled_client
from tickstats._kafka.settings import KafkaSettings, Tokens
from tickstats_cli.parameters import Command, Decorator, Parsed, together
from tickstats_cli.process import hide_secrets, without_secrets

_options = together(
    click.option("--brokers", metavar="HOST:PORT", help="Kafka brokers, separated by commas."),
    click.option(
        "-X",
        "--kafka-option",
        envvar="TICKSTATS_KAFKA_OPTION",
        type=Parsed("KEY=VALUE"),
        multiple=True,
        help="Any librdkafka setting. May be repeated.",
    ),
    click.option(
        "--kafka-config",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="A file of librdkafka settings, one KEY=VALUE a line.",
    ),
    click.option(
        "--oauth-callback",
        metavar="MODULE:FUNCTION",
        help="A Python function that gives OAUTHBEARER tokens and their expiry.",
    ),
)
# What clouds' generated files hold for Java and for the schema registry.
_NOT_FOR_THE_CLIENT = re.compile(r"(schema\.registry|basic\.auth|bearer\.auth)\..*|.*serializer")
_JAAS_LOGIN = re.compile(r"""\b(username|password)\s*=\s*(["'])(.*?)\2""")
# The longest that keep our promises, and what takes longer beyond them.
_DEADLINES_MS = {
    "session.timeout.ms": (6_000, "taking over a dead member's partitions"),
    "heartbeat.interval.ms": (500, "a change of members"),
    "delivery.timeout.ms": (5_000, "a write that fails"),
    "message.timeout.ms": (5_000, "a write that fails"),
    "reconnect.backoff.max.ms": (1_000, "recovery after an outage"),
    "socket.timeout.ms": (10_000, "recovery from a broker that hangs"),
}

logger = logging.getLogger("tickstats")


def kafka_options(command: Command) -> Command:
    """Hands the command `kafka`: checked KafkaSettings, or None when no brokers were named."""

    @functools.wraps(command)
    def with_settings(
        brokers: str | None,
        kafka_option: tuple[str, ...],
        kafka_config: Path | None,
        oauth_callback: str | None,
        **others: Any,
    ) -> None:
        overrides = _adapted(_read_config(kafka_config)) if kafka_config else {}
        overrides.update(_split_setting(text, "-X") for text in kafka_option)
        brokers = brokers or overrides.get("bootstrap.servers")
        tokens = _load_tokens(oauth_callback, overrides) if oauth_callback else None
        kafka = KafkaSettings(brokers, overrides, tokens=tokens) if brokers else None
        if kafka:
            hide_secrets(kafka.secrets)
            _check_ports(kafka.brokers)
            _warn_of_deadlines(overrides)
            try:
                kafka.check(writes=not others.get("read_only"))
            except ValueError as error:
                raise click.UsageError(
                    f"Bad Kafka setting: {without_secrets(str(error))}"
                ) from None
        command(kafka=kafka, **others)

    return _options(with_settings)


def require_brokers(kafka: KafkaSettings | None) -> KafkaSettings:
    if kafka is None:
        raise click.UsageError("Say where Kafka is, with --brokers HOST:PORT.")
    return kafka


def why_python_lane(kafka: KafkaSettings, settings: Settings) -> str:
    _compiled.insist(problem := why_no_compiled_client())
    if kafka.tokens:
        return "the compiled lane cannot call --oauth-callback; sasl.oauthbearer.method=oidc works"
    if any(settings.format_of(topic).registry for topic in settings.topics):
        return "the compiled lane reads only plain JSON, and --schema-registry is set"
    return problem


def topics_option(help_text: str) -> Decorator:
    return click.option(
        "--topic",
        type=topic_name,
        multiple=True,
        default=["ticks"],
        show_default=True,
        metavar="NAME",
        help=help_text,
    )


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


def _adapted(settings: dict[str, str]) -> dict[str, str]:
    """A cloud's generated file, as it applies to us. What -X says is taken as it stands."""
    if foreign := sorted(filter(_NOT_FOR_THE_CLIENT.fullmatch, settings)):
        logger.warning(
            "--kafka-config: %s ignored. A registry is set with --schema-registry.",
            ", ".join(foreign),
        )
    kept = {name: value for name, value in settings.items() if name not in foreign}
    if kept.pop("session.timeout.ms", None):
        logger.info(
            "--kafka-config: session.timeout.ms ignored, as a group would take that long to "
            "replace a dead member. Give it with -X if the brokers require it."
        )
    login = {
        name: value for name, _, value in _JAAS_LOGIN.findall(kept.get("sasl.jaas.config", ""))
    }
    if len(login) == 2:
        del kept["sasl.jaas.config"]
        kept |= {f"sasl.{name}": value for name, value in login.items()}
    return kept


def _warn_of_deadlines(overrides: dict[str, str]) -> None:
    for name, (longest_ms, what) in _DEADLINES_MS.items():
        value = overrides.get(name, "")
        if value.isdecimal() and int(value) > longest_ms:
            logger.warning("With %s=%s, above %d, %s takes longer", name, value, longest_ms, what)


def _load_tokens(name: str, overrides: dict[str, str]) -> Tokens:
    """Also fills in the settings that tokens need."""
    if not re.fullmatch(r"[\w.]+:[\w.]+", name):
        raise click.UsageError("--oauth-callback must read MODULE:FUNCTION, as in tokens:fetch.")
    sys.path.append("")  # The current folder, where a small module of the user's may lie.
    try:
        function = pkgutil.resolve_name(name)
        takes_config = bool(inspect.signature(function).parameters)
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise click.UsageError(f"Cannot load --oauth-callback {name}: {cause}") from None
    protocol = overrides.setdefault("security.protocol", "SASL_SSL")
    mechanism = overrides.get("sasl.mechanisms") or overrides.setdefault(
        "sasl.mechanism", "OAUTHBEARER"
    )
    if mechanism != "OAUTHBEARER" or not protocol.upper().startswith("SASL_"):
        raise click.UsageError(
            "--oauth-callback needs sasl.mechanism=OAUTHBEARER and a security.protocol with SASL, "
            f"not {mechanism} and {protocol}."
        )
    arguments = [overrides.get("sasl.oauthbearer.config")] if takes_config else []
    return Tokens(functools.partial(function, *arguments), Clock())


def _split_setting(text: str, origin: str) -> tuple[str, str]:
    name, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not re.fullmatch(r"[\w.]+", name):
        # The text is not repeated, as it may hold a password.
        raise click.UsageError(f"{origin} must read KEY=VALUE, as in security.protocol=SSL.")
    return name, value
