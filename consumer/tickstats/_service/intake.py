"""Takes one partition's records into the store, and gives each tick exactly one outcome."""

from collections import Counter
from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

from tickstats._decode.protocol import Decoded, Reason, Record, Refusal
from tickstats._service.dedupe import Deduplicator
from tickstats._service.diagnosis import Diagnosis
from tickstats._service.log import RESET_HEADER, RESET_KEY
from tickstats._service.outcomes import Outcome, Rejects
from tickstats._service.settings import Settings
from tickstats._ticks import Mask
from tickstats._units import format_duration
from tickstats._window.store import Store


class Taken(NamedTuple):
    records: int  # how many; the rest must be offered again
    waiting: str  # why the rest were not taken
    was_reset: bool


def too_far_ahead(ahead_ms: int, max_skew_ms: int) -> str:
    return (
        f"timestamp is {format_duration(ahead_ms)} ahead of the service's clock; "
        f"--max-skew allows {format_duration(max_skew_ms)}"
    )


class Intake:
    def __init__(self, settings: Settings, now_ms: int) -> None:
        self.store = Store(settings.span.resolution_ms, settings.max_bytes)
        self.rejects = Rejects()
        self.diagnosis = Diagnosis()
        # Until one counts, all that we know is that the replayed window holds none.
        # A restart must not end a silence, however long --max-silence is.
        silent_since_ms = now_ms - (settings.max_silence_ms or 0) - 1
        self.last_tick_ms = min(settings.oldest_kept_ms(now_ms), silent_since_ms)
        self._settings = settings
        self._decoder = settings.format.decoder(on_loop=True)
        self._deduplicator = Deduplicator()
        self._counts: Counter[Outcome] = Counter()

    @property
    def nbytes(self) -> int:
        return self.store.nbytes + self._deduplicator.nbytes

    def outcomes(self) -> dict[Outcome, int]:
        self.store.settle()
        return {outcome: self._counts[outcome] for outcome in Outcome} | {
            Outcome.COUNTED: self.store.folded_ticks,
            Outcome.SHED: self.store.shed_ticks,
            Outcome.REFUSED: self.rejects.counts.total(),
        }

    def forget(self, source: int) -> None:
        self.store.forget(source)
        self._deduplicator.forget(source)

    def expire(self, now_ms: int) -> bool:
        """Frees some of what has expired. True once nothing is left to free."""
        oldest_ms = self._settings.oldest_kept_ms(now_ms)
        for keeper in (self.store, self._deduplicator):
            if not keeper.is_tidy(oldest_ms):
                keeper.expire(oldest_ms)
                return False
        return True

    def take(self, source: int, records: Sequence[Record], now_ms: int, *, live: bool) -> Taken:
        """`live` says that the records are fresh, rather than replayed or read late."""
        values = [record.value() for record in records]
        markers = [] if all(values) else _find_markers(records, values)
        start = 0
        for end in [*markers, len(records)]:
            if start < end:
                some = records[start:end]
                decoded = self._decoder.decode(some, values[start:end])
                self._count(source, some, decoded, now_ms, live)
                if decoded.held_from is not None:
                    return Taken(start + decoded.held_from, decoded.waiting, start > 0)
            if end < len(records):
                self.forget(source)
                self._counts[Outcome.RESET] += 1
            start = end + 1
        return Taken(len(records), "", bool(markers))

    def _count(
        self, source: int, records: Sequence[Record], decoded: Decoded, now_ms: int, live: bool
    ) -> None:
        if len(decoded.ticks):
            self._keep_timely(decoded, now_ms, live)
        if len(decoded.ticks):
            self._store(source, decoded, now_ms, live)
        if decoded.skipped:
            self._counts[Outcome.SKIPPED] += decoded.skipped
            self.diagnosis.note(Outcome.SKIPPED, decoded.skipped, now_ms)
        if refusals := decoded.refusals:
            self.rejects.note(records, refusals, now_ms)
            last = refusals[-1]  # A run's refusals nearly always have one cause.
            self.diagnosis.note_refused(last.reason, len(refusals), last.detail, now_ms)

    def _keep_timely(self, decoded: Decoded, now_ms: int, live: bool) -> None:
        timestamps_ms = decoded.ticks.timestamps_ms
        max_skew_ms = self._settings.span.max_skew_ms
        oldest_ms, newest_ms = self._settings.oldest_kept_ms(now_ms), now_ms + max_skew_ms
        if timestamps_ms.min() >= oldest_ms and timestamps_ms.max() <= newest_ms:
            return
        is_old, is_ahead = timestamps_ms < oldest_ms, timestamps_ms > newest_ms
        if old_count := int(is_old.sum()):
            self._counts[Outcome.TOO_OLD] += old_count
            if live:
                age_ms = now_ms - int(timestamps_ms[is_old][-1])
                self.diagnosis.note_too_old(old_count, age_ms, now_ms)
        (ahead,) = is_ahead.nonzero()
        places = ahead if decoded.places is None else decoded.places[ahead]
        decoded.refusals += [
            Refusal(place, Reason.TOO_FAR_AHEAD, too_far_ahead(ahead_ms, max_skew_ms))
            for place, ahead_ms in zip(
                places.tolist(), (timestamps_ms[ahead] - now_ms).tolist(), strict=True
            )
        ]
        decoded.refusals.sort(key=attrgetter("place"))
        _keep(decoded, ~(is_old | is_ahead))

    def _store(self, source: int, decoded: Decoded, now_ms: int, live: bool) -> None:
        ticks = decoded.ticks
        self.diagnosis.note(Outcome.COUNTED, len(ticks), now_ms)
        if decoded.identities is not None:
            self.store.reserved_bytes = self._deduplicator.nbytes
            if not self.store.is_full():
                is_first = self._deduplicator.firsts(
                    source, decoded.identities, ticks.timestamps_ms
                )
                self._counts[Outcome.DUPLICATE] += len(ticks) - int(is_first.sum())
                ticks = ticks.where(is_first)
        if len(ticks):
            self.store.add(source, ticks)
            counted_ms = now_ms if live else min(now_ms, int(ticks.timestamps_ms.max()))
            # After a step back of the clock, the mark may lie in the future.
            self.last_tick_ms = max(min(self.last_tick_ms, now_ms), counted_ms)


def _keep(decoded: Decoded, keep: Mask) -> None:
    decoded.ticks = decoded.ticks.where(keep)
    if decoded.identities is not None:
        decoded.identities = list(compress(decoded.identities, keep.tolist()))


def _find_markers(records: Sequence[Record], values: list[bytes | None]) -> list[int]:
    return [
        place
        for place, value in enumerate(values)
        if value is None
        and records[place].key() == RESET_KEY
        and RESET_HEADER in (records[place].headers() or ())
    ]
