"""Runs decoders as the service does, configured by real flags."""

import json
import shlex

import click

from tests.support.waiting import wait_until
from tickstats._decode.protocol import LooseRecord
from tickstats_cli.mapping_options import topic_format_options

T = 1_700_000_000_123
T_TEXT = "2023-11-14T22:13:20.123"


@click.command()
@topic_format_options
def _returns_format(format):
    return format


def format_for(flags=""):
    return _returns_format.main(shlex.split(flags), standalone_mode=False)


def record(message):
    if isinstance(message, LooseRecord):
        return message
    return LooseRecord(message if isinstance(message, bytes | None) else encode(message))


def encode(message):
    return json.dumps(message).encode()


def offer(decoder, messages):
    records = [record(message) for message in messages]
    return decoder.decode(records, [each.value() for each in records])


def decode(messages, flags=""):
    """Offers the messages until none is held back."""
    decoder = format_for(flags).decoder()
    return wait_until(lambda: (done := offer(decoder, messages)).held_from is None and done)


def rows(decoded):
    """(instrument, amount, timestamp, size) for each tick."""
    ticks = decoded.ticks
    columns = (ticks.prices, ticks.timestamps_ms, ticks.sizes)
    return list(zip(ticks.instruments, *(column.tolist() for column in columns), strict=True))


def sources(decoded):
    return list(range(len(decoded.ticks))) if decoded.places is None else decoded.places.tolist()


def tick(**changes):
    return {"instrument": "IBM.N", "amount": 12.3, "timestamp": T, **changes}


def refusals(decoded):
    return [(each.place, each.reason, each.detail) for each in decoded.refusals]


def sides(decoded):
    known = decoded.ticks.sides
    return [0] * len(decoded.ticks) if known is None else known.tolist()


def events(decoded):
    """Each tick's price and each amendment, in the order of the log."""
    merged = decoded.ticks.prices.tolist()
    for _, ticks_before, amendment in reversed(decoded.amendments):
        merged.insert(ticks_before, amendment)
    return merged
