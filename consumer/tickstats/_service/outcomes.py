"""What became of each tick, and of each message that held none."""

import logging
from collections import Counter, deque
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from tickstats._decode.protocol import Reason, Record, Refusal

MAX_REJECTS = 100
_EXCERPT_BYTES = 200
_LOG_EVERY_MS = 5_000

logger = logging.getLogger("tickstats")


class Outcome(StrEnum):
    COUNTED = "counted"
    TOO_OLD = "too_old"
    REFUSED = "refused"
    SKIPPED = "skipped"
    DUPLICATE = "duplicate"
    SHED = "shed"
    RESET = "reset"


class Reject(msgspec.Struct, frozen=True):
    """A refused message, or one refused trade of a message. It is still in the topic."""

    reason: Reason
    detail: str
    topic: str
    partition: int
    offset: int
    excerpt: str
    refused_at: int


class LatestRejects(msgspec.Struct):
    """The latest refusals, newest first. `total` counts all since the start."""

    total: int
    rejects: list[Reject]


class Rejects:
    """Counts every refusal, keeps the latest, and logs one now and then."""

    def __init__(self) -> None:
        self.counts: Counter[Reason] = Counter()
        self._latest: deque[Reject] = deque(maxlen=MAX_REJECTS)
        self._logged_ms: int | None = None
        self._unlogged = 0

    def latest(self) -> LatestRejects:
        return LatestRejects(self.counts.total(), list(reversed(self._latest)))

    def note(self, records: Sequence[Record], refusals: Sequence[Refusal], now_ms: int) -> None:
        self.counts.update([refusal.reason for refusal in refusals])
        for refusal in refusals[-MAX_REJECTS:]:
            record = records[refusal.place]
            start = (record.value() or b"")[:_EXCERPT_BYTES]
            self._latest.append(
                Reject(
                    refusal.reason,
                    refusal.detail,
                    record.topic(),
                    record.partition(),
                    record.offset(),
                    start.decode(errors="backslashreplace"),
                    now_ms,
                )
            )
        self._unlogged += len(refusals)
        if self._logged_ms is None or abs(now_ms - self._logged_ms) >= _LOG_EVERY_MS:
            last = self._latest[-1]
            logger.warning(
                "Refused %d since the last such line; the latest at offset %d of %s[%d]: %s",
                *(self._unlogged, last.offset, last.topic, last.partition, last.detail),
            )
            self._logged_ms, self._unlogged = now_ms, 0
