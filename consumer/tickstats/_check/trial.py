"""Tries a format on sample messages, and says what becomes of each."""

import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from enum import StrEnum
from typing import NamedTuple

from tickstats._check.samples import Sample
from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT
from tickstats._decode.protocol import Decoded, Decoder, Reason
from tickstats._errors import TickstatsError
from tickstats._service.records import is_reset
from tickstats._ticks import Amendment, Tick

REGISTRY_PATIENCE_S = 7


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
    seen: set[Hashable] = set()
    findings: list[Finding] = []
    for sample in samples:
        if is_reset(sample.record):
            findings.append(Finding(sample, Outcome.SKIPPED, detail="the marker of a DELETE"))
        else:
            findings += _findings(sample, _decode_patiently(decoder, sample), seen)
    return findings


def advise(format: Format, samples: Sequence[Sample], command: str) -> str:
    """For a sample that gave no tick. `command` is what goes before the mapping flags."""
    from tickstats._files import advice  # loads Polars

    texts = [sample.record.value() for sample in samples]
    proposal = advice.propose(texts, format, lambda each: _count_ticks(try_format(each, samples)))
    if proposal is None:
        flags = "say where the fields are with --field NAME=PATH and --each"
        return f"No --format fits either: {flags}{advice.list_paths(texts)}."
    if proposal.format.preset != OWN_FORMAT:
        alone = " Leave out the other mapping flags." * (format.flags != Format().flags)
        return f"{proposal}.{alone}"
    found = f"These flags find {proposal.ticks:,} tick{'s' * (proposal.ticks != 1)}:"
    zone = f" --timezone {format.timezone.key}" if format.timezone else ""
    return f"{found}\n  {command} {proposal.flags}{zone}\n{proposal.remarks}".rstrip()


def warnings(format: Format, samples: Sequence[Sample], findings: Sequence[Finding]) -> list[str]:
    """What may be wrong with the flags, even though messages gave ticks."""
    from tickstats._files import advice

    texts = [sample.record.value() for sample in samples]
    found = [f"{each}{advice.list_paths(texts)}" for each in advice.unmatched_paths(texts, format)]
    found += dict.fromkeys(finding.warning for finding in findings if finding.warning)
    if not format.flags.signed_size and any(each.reason is Reason.BAD_FIELD for each in findings):
        signed = replace(format, flags=replace(format.flags, signed_size=True))
        # A stray one is likelier a fault than a sell.
        if _count_ticks(try_format(signed, samples)) > 1.1 * _count_ticks(findings):
            found.append("sizes are negative. If those are the sells, add --signed-size")
    if format.preset == OWN_FORMAT and any(finding.tick for finding in findings):
        trades, _ = advice.kept_trades(texts, format.flags)
        for price in [format.flags.price] if format.flags.price else ["amount", "price"]:
            if mixture := advice.unsettled_mixture(trades, price, format.flags):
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


def _findings(sample: Sample, decoded: Decoded, seen: set[Hashable]) -> Iterator[Finding]:
    ticks = decoded.ticks
    for row, instrument in enumerate(ticks.instruments):
        size = float(ticks.sizes[row]) or None
        tick = Tick(instrument, float(ticks.prices[row]), int(ticks.timestamps_ms[row]), size)
        if ticks.sides is not None and ticks.sides[row]:
            tick.side = "buy" if ticks.sides[row] > 0 else "sell"
        outcome, detail = Outcome.TICK, ""
        if decoded.identities is not None:
            identity = (sample.record.topic(), sample.record.partition(), decoded.identities[row])
            if decoded.identities[row] is None:
                detail = "no trade id, so never a duplicate"
            elif identity in seen:
                outcome = Outcome.DUPLICATE
            seen.add(identity)
        yield Finding(sample, outcome, tick, detail=detail, warning=decoded.warning)
    for *_, amendment in decoded.amendments:
        outcome = Outcome.CANCEL if amendment.new_price is None else Outcome.CORRECTION
        yield Finding(sample, outcome, amendment=amendment)
    for refusal in decoded.refusals:
        yield Finding(sample, Outcome.REFUSED, reason=refusal.reason, detail=refusal.detail)
    yield from [Finding(sample, Outcome.SKIPPED)] * decoded.skipped
