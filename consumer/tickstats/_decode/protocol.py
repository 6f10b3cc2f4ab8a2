"""What a decoder is given and what it gives back."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Protocol

import msgspec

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
