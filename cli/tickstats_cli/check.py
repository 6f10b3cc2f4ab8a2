"""`tickstats check`: how would the service read these messages?"""

import re
import shlex
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from statistics import median

import click

from tickstats._check import (
    MAX_FILE_BYTES,
    Finding,
    Outcome,
    Sample,
    advise,
    from_file,
    from_topics,
    try_format,
    warnings,
)
from tickstats._decode.format import Format
from tickstats._decode.mapping import RECORD_KEY, RECORD_TIME
from tickstats._decode.protocol import Reason
from tickstats._errors import TickstatsError
from tickstats._files.numbers import counted
from tickstats._files.output import printable
from tickstats._files.source import Source, looks_like_json
from tickstats._kafka.settings import KafkaSettings
from tickstats._units import format_duration
from tickstats_cli.config import chosen_topics, config_option, only_format
from tickstats_cli.file_options import FILE
from tickstats_cli.kafka_options import kafka_options, topics_option
from tickstats_cli.mapping_options import topic_format_options
from tickstats_cli.parameters import is_typed

_SHOWN_OF_EACH_KIND = 10
_EXCERPT_BYTES = 200
_NOTABLE_DELAY_MS = 60_000
_NOTABLE_LEAD_MS = 2_000


@click.command()
@click.argument("file", type=FILE, required=False)
@kafka_options
@topics_option("The topic to sample. Repeatable.")
@topic_format_options
@config_option
@click.option(
    "--messages",
    type=click.IntRange(1, 100_000),
    default=1_000,
    show_default=True,
    help="How many to try: a topic's latest, or a file's first.",
)
@click.option("--all", "show_all", is_flag=True, help="List every outcome, not ten of each kind.")
def check(
    file: str | None,
    kafka: KafkaSettings | None,
    topic: tuple[str, ...],
    format: Format,
    feeds: dict[str, Format],
    messages: int,
    show_all: bool,
) -> None:
    """Show how a topic's latest messages decode, or why not.

    With FILE (- for standard input), try its JSON messages instead, one on each line.
    The exit status is 1 when none gives a tick, or none of some feed in --config.
    """
    if not (file is None or is_typed("brokers") or is_typed("kafka_config")):
        kafka = None  # named by --config, for the service
    topics = chosen_topics(topic, feeds)
    if file is not None or not feeds or len(topics) == 1:
        _check(file, kafka, topics, only_format(topics, feeds, format), messages, show_all)
        return
    failed = []
    for one in topics:
        click.echo(f"\n== {one}")
        try:
            _check(None, kafka, (one,), feeds.get(one, format), messages, show_all)
        except TickstatsError as error:
            failed.append(f"{one}: {error}")
    if failed:
        raise TickstatsError("\n".join(failed))


def _check(
    file: str | None,
    kafka: KafkaSettings | None,
    topic: tuple[str, ...],
    format: Format,
    messages: int,
    show_all: bool,
) -> None:
    if file is not None and kafka is None:
        # A file has no record keys. A stand-in lets the rest of such a mapping be tried.
        key = b"(key)" if RECORD_KEY in format.flags.fields.values() else None
        sampled = from_file(_opening(file), messages, key)
        command = f"tickstats check {shlex.quote(file)}"
    elif kafka is not None and file is None:
        sampled = from_topics(kafka, topic, messages)
        command = f"tickstats serve --brokers {kafka.brokers} --topic {' --topic '.join(topic)}"
    else:
        raise click.UsageError("Give either a FILE of messages or --brokers HOST:PORT.")
    if not sampled:
        raise TickstatsError(f"there are no messages in {'the file' if file else ', '.join(topic)}")

    findings = try_format(format, sampled)
    if file is not None and _has_columns(findings):
        raise _not_messages(file)
    for line in _listing(findings, show_all):
        click.echo(line)
    click.echo(f"\n{_summary(findings, len(sampled))}")
    if file is not None and len(sampled) == messages:
        click.echo("That is as many as --messages allows; the file may hold more.")
    for warning in warnings(format, sampled, findings):
        click.echo(printable(f"Warning: {warning}."))
    if not any(finding.tick or finding.amendment for finding in findings):
        raise TickstatsError(
            f"no message gave a tick. {_advice(format, sampled, findings, command)}"
        )
    if kafka is not None and (note := _note_on_times(findings)):
        click.echo(note)


def _opening(file: str) -> bytes:
    if file == "-":
        return sys.stdin.buffer.read(MAX_FILE_BYTES)
    with closing(Source(file)) as source:
        if source.columnar:
            raise _not_messages(file)
        return source.opening(MAX_FILE_BYTES)


def _has_columns(findings: list[Finding]) -> bool:
    texts = [finding.sample.record.value() or b"" for finding in findings]
    has_cells = any(re.search(rb"[,;|\s]", text) for text in texts)
    return has_cells and not any(map(looks_like_json, texts)) and not any(f.tick for f in findings)


def _not_messages(file: str) -> TickstatsError:
    return TickstatsError(
        f"check reads JSON messages, and this file has columns. `tickstats summarize"
        f" {shlex.quote(file)}` reads it, and `tickstats publish` replays it into a topic"
    )


def _listing(findings: list[Finding], show_all: bool) -> Iterator[str]:
    left = Counter((finding.outcome, finding.reason) for finding in findings)
    shown = []
    for finding in findings:
        left[finding.outcome, finding.reason] -= 1
        if show_all or left[finding.outcome, finding.reason] < _SHOWN_OF_EACH_KIND:
            shown.append(finding)
    width = max(len(finding.sample.place) for finding in shown)
    for finding in shown:
        line = f"{finding.sample.place:{width}}  {finding.outcome:9}  {_describe(finding)}"
        yield printable(line)
    if len(shown) < len(findings):
        yield f"({len(findings) - len(shown):,} earlier outcomes are not shown; --all lists them)"


def _describe(finding: Finding) -> str:
    if tick := finding.tick:
        size = "no size" if tick.size is None else f"size {tick.size!r}"
        parts = [_when(tick.timestamp), tick.instrument, repr(tick.amount), size, tick.side]
        return "  ".join(filter(None, [*parts, finding.detail]))
    if change := finding.amendment:
        trade = f"trade {change.trade_id}" if change.trade_id else f"the tick at {change.price!r}"
        parts = [_when(change.timestamp_ms), change.instrument, trade]
        parts += [f"becomes {change.new_price!r}"] * (change.new_price is not None)
        parts += [f"size {change.new_size!r}"] * (change.new_size is not None)
        return "  ".join(filter(None, parts))
    value = finding.sample.record.value()
    excerpt = "(null)" if value is None else value[:_EXCERPT_BYTES].decode(errors="replace")
    excerpt = " ".join(excerpt.split()) + "..." * (len(value or b"") > _EXCERPT_BYTES)
    return (
        f"{finding.detail} [{finding.reason}] in {excerpt}"
        if finding.reason
        else finding.detail or excerpt
    )


def _when(timestamp_ms: int) -> str:
    when = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=timestamp_ms)
    return when.isoformat(timespec="milliseconds")


def _summary(findings: list[Finding], message_count: int) -> str:
    counts = Counter(finding.outcome for finding in findings)
    instruments = {finding.tick.instrument for finding in findings if finding.tick}
    reasons = Counter(finding.reason for finding in findings if finding.reason)
    parts = [
        f"{counted(counts[Outcome.TICK], 'tick')} of {counted(len(instruments), 'instrument')}"
    ]
    others = (Outcome.CANCEL, Outcome.CORRECTION, Outcome.DUPLICATE)
    parts += [counted(counts[each], each.name.lower()) for each in others if counts[each]]
    parts += [f"{counts[Outcome.SKIPPED]:,} skipped", f"{counts[Outcome.REFUSED]:,} refused"]
    by_reason = ", ".join(f"{count:,} {reason}" for reason, count in reasons.most_common())
    summary = f"{counted(message_count, 'message')}: {', '.join(parts)}"
    return f"{summary} ({by_reason})" if reasons else summary


def _advice(format: Format, sampled: list[Sample], findings: list[Finding], command: str) -> str:
    if any(finding.reason is Reason.REGISTRY_FRAMING for finding in findings):
        if format.registry:
            return "Is that the registry that the producers use?"
        return "They look like Schema Registry messages: add --schema-registry URL."
    if all(finding.reason is Reason.MALFORMED for finding in findings) and not any(
        (sample.record.value() or b"").lstrip().startswith(b"[") for sample in sampled
    ):
        return "No flag helps with that: mend what writes them."
    return advise(format, sampled, command)


def _note_on_times(findings: list[Finding]) -> str | None:
    """Ticks that decode still leave a window empty if their times are not the present."""
    delays_ms = [
        record_ms - finding.tick.timestamp
        for finding in findings
        if finding.tick and (record_ms := finding.sample.record.timestamp()[1]) >= 0
    ]
    delay_ms = median(delays_ms or [0])
    if -_NOTABLE_LEAD_MS <= delay_ms <= _NOTABLE_DELAY_MS:
        return None
    return (
        f"The ticks' times are about {format_duration(round(abs(delay_ms) / 1_000) * 1_000)}"
        f" {'behind' if delay_ms > 0 else 'ahead of'} their records', so they may never count."
        f" To go by the records' times, add --field timestamp={RECORD_TIME}."
    )
