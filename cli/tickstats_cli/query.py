"""`tickstats query`."""

import logging
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import click

from tickstats._clock import Clock
from tickstats._files.options import Needs, ReadOptions
from tickstats._interface import Offsets, Session, Settings, Span
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.settings import KafkaSettings
from tickstats._query.file import read_file
from tickstats._query.rows import Cover, Question, Rows
from tickstats._query.tape import Tape
from tickstats._query.topic import read_topics
from tickstats._units import format_instant, parse_duration_ms, parse_instant_ms
from tickstats_cli.config import chosen_topics, config_option, only_format
from tickstats_cli.file_options import (
    FILE,
    LAYOUT_FLAGS,
    known_zone,
    layout_options,
    open_recording,
    output_option,
    print_result,
    terminal,
)
from tickstats_cli.kafka_options import kafka_options, topics_option, why_python_lane
from tickstats_cli.mapping_options import topic_format_options
from tickstats_cli.parameters import (
    BYTES,
    DURATION_MS,
    MAX_RETAIN_MS,
    POSITIVE_MS,
    WHOLE_SECONDS_MS,
    Parsed,
    is_typed,
)

_LAST_INSTANT_MS = 253_402_214_400_000  # in the year 9999


def _instant(text: str) -> int:
    instant_ms = parse_instant_ms(text)
    if instant_ms > _LAST_INSTANT_MS:
        raise ValueError(f"{text} is after the year 9999: give epoch milliseconds")
    return instant_ms


_WINDOW = Parsed("DURATION", lambda text: text if text == "session" else parse_duration_ms(text))


@click.command()
@click.argument("file", type=FILE, required=False)
@click.option(
    "--as-of",
    type=Parsed("INSTANT", _instant),
    help="Where the window ends: epoch ms or RFC 3339.  [default: a file's last tick, or now]",
)
@click.option(
    "--window",
    type=_WINDOW,
    help="Its length, or session.  [default: a whole file; of a topic 60s, and all for --bars]",
)
@click.option(
    "--from",
    "from_ms",
    type=Parsed("INSTANT", _instant),
    help="Where the window starts, or with --every the first step.",
)
@click.option("--instrument", multiple=True, metavar="NAME", help="Only this one. Repeatable.")
@click.option(
    "--offsets",
    type=Parsed("TEXT", Offsets.parse),
    help="The Tickstats-Offsets of a logged answer, to get that very answer.",
)
@click.option("--every", type=POSITIVE_MS, help="The figures at each step.")
@click.option("--bars", type=WHOLE_SECONDS_MS, help="Bars of this length.")
@click.option("--ticks", is_flag=True, help="The ticks that count, and where each lies.")
@output_option
@click.option("--session", type=Session.parse, metavar="'HH:MM ZONE'", help="As for serve.")
@click.option(
    "--history", type=DURATION_MS, help="How far back to seek `previous`.  [default: no limit]"
)
@kafka_options
@topics_option("The topic to read. Repeatable.")
@click.option(
    "--retain",
    type=POSITIVE_MS,
    help="How far back a cancel's trade is sought.  [default: --config's window, or 60s]",
)
@click.option(
    "--memory", type=BYTES, default="2GB", show_default=True, help="For a topic's summaries."
)
@partial(topic_format_options, may_read_table=True)
@layout_options
@config_option
def query(file: str | None, kafka: KafkaSettings | None, **flags: Any) -> None:
    """The service's figures from a file or a topic, with no service running.

    FILE is CSV, TSV, white-space columns, JSON, Parquet or Feather in any order of time, or - for
    standard input. Without it, give --brokers.
    """
    if file is None:
        _refuse(LAYOUT_FLAGS, "is for a FILE")
    else:
        _refuse(("brokers", "kafka_config", "offsets", "memory"), "is not for a FILE")
    question = _question(flags, is_of_topic=file is None)
    with closing(Tape()) as tape:
        if file is not None:
            cover = _from_file(file, flags, question, tape)
        elif kafka:
            cover = _from_topics(kafka, flags, question, tape)
        else:
            raise click.UsageError("Give a FILE, or say where Kafka is with --brokers HOST:PORT.")
        rows = Rows(tape, question, cover)
        print_result(flags["output"], rows.columns, rows.frames(), ())


def _refuse(names: tuple[str, ...], why: str) -> None:
    for name in filter(is_typed, names):
        raise click.UsageError(f"--{name.replace('_', '-')} {why}.")


def _question(flags: dict[str, Any], *, is_of_topic: bool) -> Question:
    kinds = [kind for kind in ("every", "bars", "ticks") if flags[kind]]
    if len(kinds) > 1:
        raise click.UsageError(f"--{kinds[0]} and --{kinds[1]} give different rows: choose one.")
    kind: Any = kinds[0] if kinds else "figures"
    window, as_of_ms, from_ms = flags["window"], flags["as_of"], flags["from_ms"]
    history_ms = flags["history"]
    if from_ms is not None and kind != "every":
        _refuse(("window",), "and --from both say where the window starts: choose one")
    if logged := flags["offsets"]:
        if as_of_ms not in (None, logged.terms.as_of_ms):
            raise click.UsageError(
                f"--as-of is {as_of_ms}, but these offsets are of {logged.terms.as_of_ms}."
            )
        as_of_ms = logged.terms.as_of_ms
        if not is_typed("window") or window == "session":
            window = logged.terms.window_ms
        history_ms = history_ms if is_typed("history") else None
    if window == "session":
        if kind == "every" or not flags["session"]:
            raise click.UsageError("--window session needs --session, and is not for --every.")
        window = flags["session"]
    if window is None and is_of_topic and kind != "bars":
        window = Span().window_ms
    if from_ms is not None and as_of_ms is not None and from_ms > as_of_ms:
        raise click.UsageError(f"--from {format_instant(from_ms)} is after --as-of.")
    step_ms = flags["every"] or flags["bars"] or 0
    return Question(kind, step_ms, flags["instrument"], window, as_of_ms, from_ms, history_ms)


def _retain_ms(flags: dict[str, Any]) -> int:
    """A service's is by default its window, which its --config may set."""
    configured = click.get_current_context().default_map or {}
    window = _WINDOW(configured.get("window"))
    if not (isinstance(window, int) and 0 < window <= MAX_RETAIN_MS):
        window = Span().retain_ms
    return flags["retain"] or window


def _from_file(file: str, flags: dict[str, Any], question: Question, tape: Tape) -> Cover:
    topics = chosen_topics(flags["topic"], flags["feeds"])
    format = only_format(topics, flags["feeds"], flags["format"])
    try:
        zone = known_zone(format.timezone.key) if format.timezone else "UTC"
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--timezone") from None
    layout = {name: flags[name] for name in LAYOUT_FLAGS}
    reading = ReadOptions(format, zone, retain_ms=_retain_ms(flags), **layout)
    with open_recording(file, reading, Needs.TICKS, show_progress=True) as recording:
        return read_file(recording, format.prefix, question, tape)


def _from_topics(
    kafka: KafkaSettings, flags: dict[str, Any], question: Question, tape: Tape
) -> Cover:
    topics, logged = chosen_topics(flags["topic"], flags["feeds"]), flags["offsets"]
    settings = Settings(topics, Span(1, _retain_ms(flags)), flags["format"], flags["feeds"])
    if logged:
        settings = replace(settings, topics=tuple(sorted(logged.prefix.identities)))
        if is_typed("topic") and topics != settings.topics:
            raise click.UsageError(f"These offsets are of --topic {' and '.join(settings.topics)}.")
    settings = replace(settings, max_bytes=flags["memory"])
    # The consumer would complain of every tick that comes after the instant.
    logging.getLogger("tickstats").setLevel(logging.ERROR)
    is_compiled = not why_python_lane(kafka, settings)
    log = KafkaLog(kafka, settings.topics, Clock(), compiled=is_compiled)
    with closing(log), terminal(show_progress=True) as listener:
        return read_topics(log, settings, question, logged, tape, listener, Clock())
