"""`tickstats check`: tries a format on a few real messages, and says what becomes of each."""

import io
import json
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from enum import StrEnum
from itertools import islice
from typing import NamedTuple

from tickstats._clock import Clock
from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT
from tickstats._decode.messages import MAX_MESSAGE_BYTES
from tickstats._decode.protocol import Decoded, Decoder, LooseRecord, Reason, Record
from tickstats._engine.dedupe import SeenTicks
from tickstats._errors import TickstatsError
from tickstats._files.advice import propose
from tickstats._files.numbers import counted
from tickstats._files.sample import kept_trades, list_paths, unmatched_paths, unsettled_mixture
from tickstats._files.source import Block, split_messages
from tickstats._kafka.log import KafkaLog
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import LogError
from tickstats._service.records import is_reset
from tickstats._ticks import Amendment, Tick

MAX_FILE_BYTES = 64_000_000
REGISTRY_PATIENCE_S = 7
_KAFKA_TIMEOUT_S = 10


class Sample(NamedTuple):
    place: str  # where a person would look for it
    record: Record


def from_file(data: bytes, count: int, key: bytes | None) -> list[Sample]:
    """A message on each line, or spread over lines as `jq` prints them. They arrive just now."""
    # Bytes that are not UTF-8 are kept, so that the decoder meets them as it would on a topic.
    encoding = json.detect_encoding(data)
    errors = "surrogateescape" if encoding.startswith("utf-8") else "replace"
    text = io.TextIOWrapper(io.BytesIO(data), encoding, errors).read()
    if len(data) == MAX_FILE_BYTES and "\n" in text:
        text = text.rpartition("\n")[0]
    blocks = iter([Block(1, text.encode(errors="surrogateescape") + b"\n")])
    now_ms = Clock().wall_ms()
    samples = (
        Sample(f"line {line}", LooseRecord(message.strip(), key, now_ms))
        for batch in split_messages(blocks, whole_array_bytes=MAX_MESSAGE_BYTES)
        for line, message in zip(*batch, strict=True)
        if message.strip()
    )
    return list(islice(samples, count))


def from_topics(kafka: KafkaSettings, topics: Sequence[str], count: int) -> list[Sample]:
    """About as many from the end of each partition, oldest first. It joins no group."""
    try:
        with closing(KafkaLog(kafka, topics, Clock())) as log:
            records = log.latest_records(_KAFKA_TIMEOUT_S, in_all=count)
    except LogError as error:
        raise TickstatsError(str(error)) from None
    records.sort(key=lambda record: record.timestamp()[1])
    return [
        Sample(f"{record.topic()}/{record.partition()}@{record.offset()}", record)
        for record in records[-count:]
    ]


class Outcome(StrEnum):
    TICK = "tick"
    CANCEL = "cancel"
    CORRECTION = "correct"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"
    REFUSED = "refused"


class Finding(NamedTuple):
    sample: Sample
    outcome: Outcome
    tick: Tick | None = None
    reason: Reason | None = None
    detail: str = ""
    amendment: Amendment | None = None
    warning: str = ""  # why a valid tick may not be what the feed means


def try_format(format: Format, samples: Sequence[Sample]) -> list[Finding]:
    """One finding for each trade, and one for each message without any."""
    decoder = format.decoder()
    seen: defaultdict[tuple[str, int], SeenTicks] = defaultdict(SeenTicks)  # by partition
    findings: list[Finding] = []
    for sample in samples:
        if is_reset(sample.record):
            findings.append(Finding(sample, Outcome.SKIPPED, detail="the marker of a DELETE"))
        else:
            twins = seen[sample.record.topic(), sample.record.partition()]
            findings += _findings(sample, _decode_patiently(decoder, sample), twins)
    return findings


def advise(format: Format, samples: Sequence[Sample], command: str) -> str:
    """For a sample that gave no tick. `command` is what goes before the mapping flags."""
    texts = [sample.record.value() for sample in samples]
    proposal = propose(texts, format, lambda each: _count_ticks(try_format(each, samples)))
    if proposal is None:
        flags = "say where the fields are with --field NAME=PATH and --each"
        return f"No --format fits either: {flags}{list_paths(texts)}."
    if proposal.format.preset != OWN_FORMAT:
        alone = " Leave out the other mapping flags." * (format.flags != Format().flags)
        return f"{proposal}.{alone}"
    found = f"These flags find {counted(proposal.ticks, 'tick')}:"
    zone = f" --timezone {format.timezone.key}" if format.timezone else ""
    return f"{found}\n  {command} {proposal.flags}{zone}\n{proposal.remarks}".rstrip()


def warnings(format: Format, samples: Sequence[Sample], findings: Sequence[Finding]) -> list[str]:
    """What may be wrong with the flags, even though messages gave ticks."""
    texts = [sample.record.value() for sample in samples]
    found = [f"{each}{list_paths(texts)}" for each in unmatched_paths(texts, format)]
    found += dict.fromkeys(finding.warning for finding in findings if finding.warning)
    if not format.flags.signed_size and any(each.reason is Reason.BAD_FIELD for each in findings):
        signed = replace(format, flags=replace(format.flags, signed_size=True))
        # A stray one is likelier a fault than a sell.
        if _count_ticks(try_format(signed, samples)) > 1.1 * _count_ticks(findings):
            found.append("sizes are negative. If those are the sells, add --signed-size")
    if format.preset == OWN_FORMAT and any(finding.tick for finding in findings):
        trades, _ = kept_trades(texts, format.flags)
        for price in [format.flags.price] if format.flags.price else ["amount", "price"]:
            if mixture := unsettled_mixture(trades, price, format.flags):
                found.append(f"the sample {mixture}. {mixture.remedy}")
    return found


def _count_ticks(findings: Sequence[Finding]) -> int:
    return sum(finding.outcome is Outcome.TICK for finding in findings)


def _decode_patiently(decoder: Decoder, sample: Sample) -> Decoded:
    deadline_s = time.monotonic() + REGISTRY_PATIENCE_S
    while True:
        decoded = decoder.decode([sample.record], [sample.record.value()])
        if decoded.held_from is None:
            return decoded
        if time.monotonic() > deadline_s:
            raise TickstatsError(decoded.waiting)
        time.sleep(0.02)


def _findings(sample: Sample, decoded: Decoded, seen: SeenTicks) -> Iterator[Finding]:
    ticks = decoded.ticks
    identities = decoded.identities or [None] * len(ticks)
    is_first, _ = seen.firsts(identities, ticks.timestamps_ms)
    for row, instrument in enumerate(ticks.instruments):
        size = float(ticks.sizes[row]) or None
        tick = Tick(instrument, float(ticks.prices[row]), int(ticks.timestamps_ms[row]), size)
        if ticks.sides is not None and ticks.sides[row]:
            tick.side = "buy" if ticks.sides[row] > 0 else "sell"
        outcome = Outcome.TICK if is_first[row] else Outcome.DUPLICATE
        lacks_id = decoded.identities and identities[row] is None
        detail = "no trade id, so never a duplicate" if lacks_id else ""
        yield Finding(sample, outcome, tick, detail=detail, warning=decoded.warning)
    for *_, amendment in decoded.amendments:
        outcome = Outcome.CANCEL if amendment.new_price is None else Outcome.CORRECTION
        yield Finding(sample, outcome, amendment=amendment)
    for refusal in decoded.refusals:
        yield Finding(sample, Outcome.REFUSED, reason=refusal.reason, detail=refusal.detail)
    yield from [Finding(sample, Outcome.SKIPPED)] * decoded.skipped
