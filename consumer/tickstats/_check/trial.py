"""Tries a format on sample messages, and says what becomes of each."""

import time
from collections.abc import Hashable, Iterator, Sequence
from enum import StrEnum
from typing import NamedTuple

from tickstats._check.samples import Sample
from tickstats._decode.format import Format
from tickstats._decode.mapping import PRESETS
from tickstats._decode.protocol import Decoded, Decoder, Reason
from tickstats._errors import TickstatsError
from tickstats._service.log import RESET_HEADER
from tickstats._ticks import Tick

REGISTRY_PATIENCE_S = 7


class Outcome(StrEnum):
    TICK = "tick"
    DUPLICATE = "duplicate"
    SKIPPED = "skipped"
    REFUSED = "refused"


class Finding(NamedTuple):
    sample: Sample
    outcome: Outcome
    tick: Tick | None = None
    reason: Reason | None = None
    detail: str = ""


def try_format(format: Format, samples: Sequence[Sample]) -> list[Finding]:
    """One finding for each trade, and one for each message without any."""
    decoder = format.decoder()
    seen: set[Hashable] = set()
    findings: list[Finding] = []
    for sample in samples:
        if sample.record.value() is None and RESET_HEADER in (sample.record.headers() or ()):
            findings.append(Finding(sample, Outcome.SKIPPED, detail="the marker of a DELETE"))
        else:
            findings += _findings(sample, _decode_patiently(decoder, sample), seen)
    return findings


def best_preset(format: Format, samples: Sequence[Sample]) -> tuple[str, int] | None:
    """The preset that finds the most ticks with no other mapping flag, and how many."""
    counts = {}
    for preset in PRESETS:
        findings = try_format(Format(preset, registry=format.registry), samples)
        counts[preset] = sum(finding.outcome is Outcome.TICK for finding in findings)
    best = max(counts, key=counts.__getitem__)
    return (best, counts[best]) if counts[best] else None


def _decode_patiently(decoder: Decoder, sample: Sample) -> Decoded:
    deadline_s = time.monotonic() + REGISTRY_PATIENCE_S
    while True:
        decoded = decoder.decode([sample.record], [sample.record.value()])
        if decoded.held_from is None:
            return decoded
        if time.monotonic() > deadline_s:
            raise TickstatsError(decoded.waiting)
        time.sleep(0.02)


def _findings(sample: Sample, decoded: Decoded, seen: set[Hashable]) -> Iterator[Finding]:
    ticks = decoded.ticks
    for row, instrument in enumerate(ticks.instruments):
        size = float(ticks.sizes[row]) or None
        tick = Tick(instrument, float(ticks.prices[row]), int(ticks.timestamps_ms[row]), size)
        outcome, detail = Outcome.TICK, ""
        if decoded.identities is not None:
            identity = (sample.record.topic(), sample.record.partition(), decoded.identities[row])
            if decoded.identities[row] is None:
                detail = "no trade id, so never a duplicate"
            elif identity in seen:
                outcome = Outcome.DUPLICATE
            seen.add(identity)
        yield Finding(sample, outcome, tick, detail=detail)
    for refusal in decoded.refusals:
        yield Finding(sample, Outcome.REFUSED, reason=refusal.reason, detail=refusal.detail)
    yield from [Finding(sample, Outcome.SKIPPED)] * decoded.skipped
