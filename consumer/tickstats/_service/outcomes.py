"""What became of each tick and of each message that held none, and why hardly any may count."""

import logging
from collections import Counter, defaultdict, deque
from collections.abc import Sequence
from enum import StrEnum

import msgspec

from tickstats._decode.protocol import Reason, Record, Refusal
from tickstats._units import format_duration

MAX_REJECTS = 100
_EXCERPT_BYTES = 200
_LOG_EVERY_MS = 5_000
# A topic is judged on the current period and the one before it.
_PERIOD_MS = 30_000
_NEARLY_ALL = 0.9
_FEWEST_FAILURES = 5
# A quiet feed sends nothing but heartbeats, about one a second.
_FEWEST_SKIPPED = 200

logger = logging.getLogger("tickstats")


class Outcome(StrEnum):
    COUNTED = "counted"
    TOO_OLD = "too_old"
    REFUSED = "refused"
    SKIPPED = "skipped"
    DUPLICATE = "duplicate"
    SHED = "shed"
    RESET = "reset"
    AMENDED = "amended"  # a cancel or a correction that found its trade
    DEFERRED = "deferred"  # a late tick, which a re-read of its minute counts if it is new


_TRY_CHECK = "`tickstats check` shows how each message decodes"
_AHEAD = "ahead"  # counted, though not yet
_ADVICE = {
    Reason.MISSING_FIELD: f"The field names probably differ: set --format or --field; {_TRY_CHECK}",
    Reason.BAD_FIELD: f"The field names may mean something else here: set --field; {_TRY_CHECK}",
    Reason.MALFORMED: f"The topic does not seem to hold JSON ticks; {_TRY_CHECK}",
    Reason.REGISTRY_FRAMING: "This looks like Avro or Protobuf framing: set --schema-registry",
    Reason.TOO_FAR_AHEAD: "Look for clock skew or a wrong time zone, or raise --max-skew",
    Reason.NULL_VALUE: "These look like tombstones rather than ticks",
    Reason.TOO_LARGE: "The producer should send fewer trades in each message",
    Reason.UNMATCHED: "A cancel must be on the partition of its trade, and name that trade's time",
}


class Reject(msgspec.Struct, frozen=True):
    """A refused message, or one refused trade of a message. It is still in the topic."""

    reason: Reason
    detail: str
    topic: str
    partition: int
    offset: int
    excerpt: str
    refused_at: int


def reject_of(record: Record, reason: Reason, detail: str, now_ms: int) -> Reject:
    excerpt = (record.value() or b"")[:_EXCERPT_BYTES].decode(errors="backslashreplace")
    where = record.topic(), record.partition(), record.offset()
    return Reject(reason, detail, *where, excerpt, now_ms)


class LatestRejects(msgspec.Struct):
    """The latest refusals, newest first. `total` counts all since the start."""

    total: int
    rejects: list[Reject]


class _Recent:
    """One topic's latest outcomes, with an example of each kind of failure."""

    def __init__(self) -> None:
        self.examples: dict[str, str] = {}
        self.remark: tuple[str, int] = ("", 0)  # the decoder's own, and when it last made it
        self._period = 0
        self._current: Counter[str] = Counter()
        self._previous: Counter[str] = Counter()

    def note(self, what: str, count: int, now_ms: int) -> None:
        period = now_ms // _PERIOD_MS
        if period != self._period:
            self._previous = self._current if period == self._period + 1 else Counter()
            self._period, self._current = period, Counter()
        self._current[what] += count

    def warning(self, now_ms: int) -> str:
        self.note(Outcome.COUNTED, 0, now_ms)
        recent = self._current + self._previous
        skipped, good = recent.pop(Outcome.SKIPPED, 0), recent.pop(Outcome.COUNTED, 0)
        failed = recent.total()
        if failed >= _FEWEST_FAILURES and failed >= _NEARLY_ALL * (failed + good):
            ((cause, _),) = recent.most_common(1)
            example = self.examples[cause]
            if isinstance(cause, Reason):
                return f"Nearly everything is refused ({example}). {_ADVICE[cause]}."
            if cause == _AHEAD:
                return (
                    f"Nearly every tick is ahead of the service's clock (the latest by {example}), "
                    "and counts only once its time comes. Look for clock skew."
                )
            return (
                f"Nearly every tick is too old to count (the latest was {example} old). For a "
                "delayed feed set --field timestamp=@timestamp; otherwise look for clock skew."
            )
        if skipped >= _FEWEST_SKIPPED and not good:
            return f"No recent message held a trade. Check --format and --where; {_TRY_CHECK}."
        return self.remark[0] if abs(now_ms - self.remark[1]) <= 2 * _PERIOD_MS else ""


class Outcomes:
    """Counts every outcome, keeps the latest refusals, and logs one of them now and then."""

    def __init__(self) -> None:
        self.counts = dict.fromkeys(Outcome, 0)
        self.refusals = dict.fromkeys(Reason, 0)
        self._latest: deque[Reject] = deque(maxlen=MAX_REJECTS)
        self._recent: defaultdict[str, _Recent] = defaultdict(_Recent)
        self._logged_ms: int | None = None
        self._unlogged = 0

    def latest(self) -> LatestRejects:
        return LatestRejects(self.counts[Outcome.REFUSED], list(reversed(self._latest)))

    def warnings(self, now_ms: int) -> dict[str, str]:
        """By topic, so that a healthy one cannot hide another."""
        found = {topic: recent.warning(now_ms) for topic, recent in self._recent.items()}
        return {topic: warning for topic, warning in found.items() if warning}

    def notice(self, topic: str, outcome: Outcome, count: int, now_ms: int) -> None:
        """Counted or skipped. This and the next three feed the warnings, and count nothing."""
        self._recent[topic].note(outcome, count, now_ms)

    def notice_untimely(self, topic: str, count: int, age_ms: int, now_ms: int) -> None:
        what, apart_ms = Outcome.TOO_OLD if age_ms > 0 else _AHEAD, abs(age_ms)
        self._recent[topic].note(what, count, now_ms)
        self._recent[topic].examples[what] = format_duration(apart_ms // 1_000 * 1_000 or apart_ms)

    def notice_remark(self, topic: str, remark: str, now_ms: int) -> None:
        self._recent[topic].remark = (remark, now_ms)

    def refuse(self, records: Sequence[Record], refusals: Sequence[Refusal], now_ms: int) -> None:
        for reason, count in Counter([one.reason for one in refusals[:-MAX_REJECTS]]).items():
            self.refusals[reason] += count
        kept = refusals[-MAX_REJECTS:]
        rejects = [reject_of(records[one.place], one.reason, one.detail, now_ms) for one in kept]
        self.reject(rejects, len(refusals))

    def reject(self, rejects: Sequence[Reject], count: int) -> None:
        """`rejects` are the latest of `count` refusals in one topic."""
        self.counts[Outcome.REFUSED] += count
        for reject in rejects:
            self.refusals[reject.reason] += 1
        self._latest += rejects
        last = rejects[-1]  # A run's refusals nearly always have one cause.
        self._recent[last.topic].note(last.reason, count, last.refused_at)
        self._recent[last.topic].examples[last.reason] = last.detail
        self._unlogged += count
        if self._logged_ms is None or abs(last.refused_at - self._logged_ms) >= _LOG_EVERY_MS:
            logger.warning(
                "Refused %d since the last such line; the latest at offset %d of %s[%d]: %s",
                *(self._unlogged, last.offset, last.topic, last.partition, last.detail),
            )
            self._logged_ms, self._unlogged = last.refused_at, 0
