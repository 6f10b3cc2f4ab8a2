"""What a decoder is given and what it gives back."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from itertools import chain
from operator import attrgetter, itemgetter
from typing import Literal, Protocol, TypeVar

import msgspec
import numpy as np

from tickstats._ticks import Amendment, Ints, Ticks

Identity = Literal["timestamp", "trade_id"]
T = TypeVar("T")


class Record(Protocol):
    """The part of confluent-kafka's Message that we read."""

    def topic(self) -> str: ...
    def partition(self) -> int: ...
    def offset(self) -> int: ...
    def key(self) -> bytes | None: ...
    def value(self) -> bytes | None: ...
    def headers(self) -> list[tuple[str, bytes | None]] | None: ...
    def timestamp(self) -> tuple[int, int]:
        """The kind of timestamp, and epoch milliseconds (-1 for none)."""
        ...


class Reason(StrEnum):
    """Why something was refused. The values are metric labels, so they are few and fixed."""

    NULL_VALUE = "null_value"
    TOO_LARGE = "too_large"
    MALFORMED = "malformed"
    REGISTRY_FRAMING = "registry_framing"
    MISSING_FIELD = "missing_field"
    BAD_FIELD = "bad_field"
    TOO_FAR_AHEAD = "too_far_ahead"
    UNMATCHED = "unmatched"


class Refusal(msgspec.Struct, gc=False):
    """One message, or one trade in a message of many, that gave no tick."""

    place: int  # its record's place among those decoded
    reason: Reason
    detail: str  # short; names the field and the cause


@dataclass(slots=True)
class Decoded:
    ticks: Ticks
    # For each tick, its record's place among those decoded. None: one tick from each record.
    places: Ints | None = None
    refusals: list[Refusal] = field(default_factory=list)
    # Messages that hold no trade, such as heartbeats, and trades that a filter left out.
    skipped: int = 0
    # Only when deduplicating: for each tick, a value that its duplicates share, instrument
    # included, or None for a tick that has nothing to be recognised by.
    identities: list[Hashable | None] | None = None
    # The records from this place on are untouched and must be offered again, because of `waiting`.
    held_from: int | None = None
    waiting: str = ""
    # In log order: the record's place, how many of `ticks` precede it, and the amendment.
    amendments: list[tuple[int, int, Amendment]] = field(default_factory=list)
    # Only from a decoder made with `trade_ids=True`: each tick's id, spelt as amendments spell it.
    trade_ids: list[str | None] | None = None
    # Why these ticks, though valid, may not be what the feed means.
    warning: str = ""


class Decoder(Protocol):
    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        """Decodes consecutive records of one partition, whose values are already at hand.

        It runs on the event loop, so it never blocks, and no content makes it raise.
        """
        ...

    def recoveries(self) -> int:
        """Rises whenever something that was refused for a passing cause can now be read.

        It counts for all the decoders of one Format, and is cheap enough to poll.
        """
        ...


@dataclass(frozen=True, slots=True)
class LooseRecord:
    """A message that did not come from Kafka, dressed as a record for decoders to read."""

    payload: bytes | None
    record_key: bytes | None = None
    time_ms: int = -1
    record_headers: list[tuple[str, bytes | None]] | None = None
    record_topic: str = ""

    def topic(self) -> str:
        return self.record_topic

    def partition(self) -> int:
        return 0

    def offset(self) -> int:
        return 0

    def key(self) -> bytes | None:
        return self.record_key

    def value(self) -> bytes | None:
        return self.payload

    def headers(self) -> list[tuple[str, bytes | None]] | None:
        return self.record_headers

    def timestamp(self) -> tuple[int, int]:
        return int(self.time_ms >= 0), self.time_ms


def nothing(identity: Identity | None, with_trade_ids: bool = False) -> Decoded:
    return Decoded(
        Ticks([], np.empty(0), np.empty(0, np.int64), np.empty(0)),
        np.empty(0, np.int64),
        identities=[] if identity else None,
        trade_ids=[] if with_trade_ids else None,
    )


def by_time(instruments: list[str], times_ns: Ints) -> list[Hashable | None]:
    return list(zip(instruments, times_ns.tolist(), strict=True))


def by_trade_id(instruments: list[str], ids: Sequence[int | str | None]) -> list[Hashable | None]:
    return [
        None if trade_id is None or trade_id == "" else (instrument, str(trade_id))
        for instrument, trade_id in zip(instruments, ids, strict=True)
    ]


def id_texts(ids: Sequence[int | str | None]) -> list[str | None]:
    """So that 7 and "7" are one trade."""
    return [None if trade_id is None or trade_id == "" else str(trade_id) for trade_id in ids]


def moved(decoded: Decoded, places: Ints) -> Decoded:
    """Changes each place `n` to `places[n]`. These ascend, and may repeat."""
    own = decoded.places
    decoded.places = places[: len(decoded.ticks)] if own is None else places[own]
    for refusal in decoded.refusals:
        refusal.place = int(places[refusal.place])
    decoded.amendments = [
        (int(places[place]), before, each) for place, before, each in decoded.amendments
    ]
    if decoded.held_from is not None:
        decoded.held_from = int(places[decoded.held_from])
    return decoded


def merge(parts: Sequence[Decoded]) -> Decoded:
    """Joins results that share no place, in the order of the places."""
    if len(parts) == 1:
        return parts[0]
    filled = [part for part in parts if part.ticks.instruments] or parts[:1]
    merged = replace(filled[0]) if len(filled) == 1 else _interleave(filled)
    merged.refusals = sorted(
        chain.from_iterable(part.refusals for part in parts), key=attrgetter("place")
    )
    merged.skipped = sum(part.skipped for part in parts)
    merged.amendments = sorted(
        (
            (place, before + _ticks_before(merged, place) - _ticks_before(part, place), amendment)
            for part in parts
            for place, before, amendment in part.amendments
        ),
        key=itemgetter(0),
    )
    for part in parts:
        merged.warning = part.warning or merged.warning
        if part.held_from is not None:
            merged.held_from, merged.waiting = part.held_from, part.waiting
    return merged


def _ticks_before(decoded: Decoded, place: int) -> int:
    return place if decoded.places is None else int(decoded.places.searchsorted(place))


def _interleave(parts: Sequence[Decoded]) -> Decoded:
    places = np.concatenate([part.places for part in parts if part.places is not None])
    order = np.argsort(places, kind="stable")
    rows = order.tolist()

    def in_order(columns: Iterable[list[T] | None]) -> list[T]:
        joined = list(chain.from_iterable(column or () for column in columns))
        return joined and [joined[row] for row in rows]

    each = [part.ticks for part in parts]
    ticks = Ticks(
        in_order(one.instruments for one in each),
        np.concatenate([one.prices for one in each])[order],
        np.concatenate([one.timestamps_ms for one in each])[order],
        np.concatenate([one.sizes for one in each])[order],
    )
    if any(one.sides is not None for one in each):
        sides = [np.zeros(len(one), np.int8) if one.sides is None else one.sides for one in each]
        ticks.sides = np.concatenate(sides)[order]
    return Decoded(
        ticks,
        places[order],
        identities=in_order(part.identities for part in parts) or None,
        trade_ids=in_order(part.trade_ids for part in parts) or None,
    )
