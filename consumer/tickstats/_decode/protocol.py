"""What a decoder is given and what it gives back."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import chain
from operator import attrgetter
from typing import Literal, Protocol

import msgspec
import numpy as np

from tickstats._ticks import Amendment, Ints, Ticks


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
    payload: bytes | None
    record_key: bytes | None = None
    time_ms: int = -1
    record_headers: list[tuple[str, bytes | None]] | None = None

    def topic(self) -> str:
        return ""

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


Identity = Literal["timestamp", "trade_id"]


def nothing(identity: Identity | None) -> Decoded:
    ticks = Ticks([], np.empty(0), np.empty(0, np.int64), np.empty(0))
    return Decoded(ticks, np.empty(0, np.int64), identities=[] if identity else None)


def by_time(instruments: list[str], times_ns: Ints) -> list[Hashable | None]:
    return list(zip(instruments, times_ns.tolist(), strict=True))


def by_trade_id(instruments: list[str], ids: Iterable[int | str | None]) -> list[Hashable | None]:
    return [
        None if trade_id is None or trade_id == "" else (instrument, str(trade_id))
        for instrument, trade_id in zip(instruments, ids, strict=True)
    ]


def merge(parts: Sequence[Decoded]) -> Decoded:
    """Joins the results for different records of one run, in the order of the records."""
    filled = [part for part in parts if part.ticks.instruments] or parts[:1]
    merged = filled[0] if len(filled) == 1 else _interleave(filled)
    merged.refusals = sorted(
        chain.from_iterable(part.refusals for part in parts), key=attrgetter("place")
    )
    merged.skipped = sum(part.skipped for part in parts)
    return merged


def _interleave(parts: Sequence[Decoded]) -> Decoded:
    places = np.concatenate([part.places for part in parts if part.places is not None])
    order = np.argsort(places, kind="stable")
    rows = order.tolist()
    instruments = list(chain.from_iterable(part.ticks.instruments for part in parts))
    ticks = Ticks(
        [instruments[row] for row in rows],
        np.concatenate([part.ticks.prices for part in parts])[order],
        np.concatenate([part.ticks.timestamps_ms for part in parts])[order],
        np.concatenate([part.ticks.sizes for part in parts])[order],
    )
    identities = list(chain.from_iterable(part.identities or () for part in parts))
    ordered = [identities[row] for row in rows] if identities else None
    return Decoded(ticks, places[order], identities=ordered)
