"""Names the likely cause when hardly anything that arrives counts."""

from collections import Counter

from tickstats._decode.protocol import Reason
from tickstats._service.outcomes import Outcome
from tickstats._units import format_duration

# Judged on the current period and the one before it.
_PERIOD_MS = 30_000
_NEARLY_ALL = 0.9
_FEWEST_FAILURES = 5
# A quiet feed sends nothing but heartbeats, about one a second.
_FEWEST_SKIPPED = 200

_TRY_CHECK = "`tickstats check` shows how each message decodes"
_ADVICE = {
    Reason.MISSING_FIELD: f"The field names probably differ: set --format or --field; {_TRY_CHECK}",
    Reason.BAD_FIELD: f"The field names may mean something else here: set --field; {_TRY_CHECK}",
    Reason.MALFORMED: f"The topic does not seem to hold JSON ticks; {_TRY_CHECK}",
    Reason.REGISTRY_FRAMING: "This looks like Avro or Protobuf framing: set --schema-registry",
    Reason.TOO_FAR_AHEAD: "Look for clock skew or a wrong time zone, or raise --max-skew",
    Reason.NULL_VALUE: "These look like tombstones rather than ticks",
    Reason.TOO_LARGE: "The producer should send fewer trades in each message",
}


class Diagnosis:
    def __init__(self) -> None:
        self._period = 0
        self._current: Counter[Outcome | Reason] = Counter()
        self._previous: Counter[Outcome | Reason] = Counter()
        self._examples: dict[Outcome | Reason, str] = {}

    def note(self, what: Outcome | Reason, count: int, now_ms: int) -> None:
        self._turn(now_ms)
        self._current[what] += count

    def note_refused(self, reason: Reason, count: int, detail: str, now_ms: int) -> None:
        self.note(reason, count, now_ms)
        self._examples[reason] = detail

    def note_too_old(self, count: int, age_ms: int, now_ms: int) -> None:
        self.note(Outcome.TOO_OLD, count, now_ms)
        self._examples[Outcome.TOO_OLD] = format_duration(age_ms // 1_000 * 1_000 or age_ms)

    def warning(self, now_ms: int) -> str | None:
        self._turn(now_ms)
        recent = self._current + self._previous
        skipped, good = recent.pop(Outcome.SKIPPED, 0), recent.pop(Outcome.COUNTED, 0)
        failed = recent.total()
        if failed >= _FEWEST_FAILURES and failed >= _NEARLY_ALL * (failed + good):
            ((cause, _),) = recent.most_common(1)
            example = self._examples[cause]
            if isinstance(cause, Reason):
                return f"Nearly everything is refused ({example}). {_ADVICE[cause]}."
            return (
                f"Nearly every tick is too old to count (the latest was {example} old). For a "
                "delayed feed set --field timestamp=@timestamp; otherwise look for clock skew."
            )
        if skipped >= _FEWEST_SKIPPED and not good:
            return f"No recent message held a trade. Check --format and --where; {_TRY_CHECK}."
        return None

    def _turn(self, now_ms: int) -> None:
        period = now_ms // _PERIOD_MS
        if period != self._period:
            self._previous = self._current if period == self._period + 1 else Counter()
            self._period, self._current = period, Counter()
