"""Takes a partition's records into the engine, and gives each of them exactly one outcome."""

from collections.abc import Sequence
from itertools import compress
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from tickstats._clock import Instant
from tickstats._decode.protocol import Decoded, Reason, Record, Refusal
from tickstats._engine.batch import PLACE_BITS, Batch
from tickstats._engine.engine import Engine, Folded
from tickstats._engine.gaps import FOREVER_MS
from tickstats._service.amendments import Pending
from tickstats._service.outcomes import Outcome, Outcomes, reject_of
from tickstats._service.progress import Progress
from tickstats._service.records import is_reset, positions_of
from tickstats._service.rereads import Rereads
from tickstats._service.settings import HOLD_MS, Settings
from tickstats._ticks import Ints
from tickstats._units import format_duration


class Taken(NamedTuple):
    records: int  # how many; the rest must be offered again
    waiting: str = ""  # why the rest were not taken
    is_reset: bool = False  # The last was a marker, which voids all that came before it.


def too_far_ahead(ahead_ms: int, max_skew_ms: int) -> str:
    return (
        f"timestamp is {format_duration(ahead_ms)} ahead of the service's clock; "
        f"--max-skew allows {format_duration(max_skew_ms)}"
    )


class Processor:
    def __init__(
        self, settings: Settings, engine: Engine, rereads: Rereads, outcomes: Outcomes, now_ms: int
    ) -> None:
        # Until one counts, all that we know is that the replayed window holds none.
        # A restart must not end a silence, however long --max-silence is.
        silent_since_ms = now_ms - (settings.max_silence_ms or 0) - 1
        self.last_tick_ms = min(engine.oldest_second_ms(now_ms), silent_since_ms)
        self.decoders = {
            (topic, is_history): settings.format_of(topic).run_decoder()
            for topic in settings.topics
            for is_history in {False, bool(settings.span.history_ms)}
        }
        self._settings = settings
        self._engine = engine
        self._rereads = rereads
        self._outcomes = outcomes

    def prepare(self, run: Sequence[Record], *, is_history: bool = False) -> None:
        """Does part of `take` beforehand. Any thread may call it."""
        self.decoders[run[0].topic(), is_history].scan_ahead(run)

    def take(
        self, progress: Progress, records: Sequence[Record], now: Instant, *, is_history: bool
    ) -> Taken:
        """Takes the records up to the first marker, or up to one that the decoder must wait for."""
        decoder = self.decoders[progress.partition.topic, is_history]
        recoveries = decoder.recoveries()
        decoded, marker = decoder.decode_until(records, is_reset)
        if records := records if marker is None else records[:marker]:
            self._apply(progress, records, decoded, now, is_history)
            if decoded.refusals:
                self._outcomes.refuse(records, decoded.refusals, now.wall_ms)
                reasons = map(attrgetter("reason"), decoded.refusals)
                if progress.lacked_schema_at is None and Reason.REGISTRY_FRAMING in reasons:
                    progress.lacked_schema_at = recoveries
            if decoded.held_from is not None:
                return Taken(decoded.held_from, decoded.waiting)
        if marker is None:
            return Taken(len(records))
        self._outcomes.counts[Outcome.RESET] += 1
        return Taken(marker + 1, is_reset=True)

    def _apply(
        self,
        progress: Progress,
        records: Sequence[Record],
        decoded: Decoded,
        now: Instant,
        is_history: bool,
    ) -> None:
        topic, now_ms, outcomes = progress.partition.topic, now.wall_ms, self._outcomes
        # What a partition brings now came after the last end offset that it reached.
        since = None if is_history or progress.replaying else progress.applied
        is_fresh = since is not None and since.age_ms(now) <= self._settings.max_lag_ms
        positions = positions_of(records, decoded)
        if len(decoded.ticks):
            batch = self._engine.number(progress.source, decoded.ticks, positions)
            identities = decoded.identities
            record_times = progress.record_times[is_history]
            is_wild = record_times.wild(records, decoded, now_ms, is_fresh=is_fresh)
            if is_wild is not None:
                # One that is further ahead lies before all that will ever count in its minute.
                near = batch[is_wild].between(-FOREVER_MS, now_ms + 2 * HOLD_MS)
                self._rereads.note_wild(progress.source, near)
                self._refuse_ahead(batch[is_wild], positions, decoded, now_ms)
                batch = batch[~is_wild]
                identities = identities and list(compress(identities, (~is_wild).tolist()))
            folded = self._engine.fold(
                progress.source, batch, now_ms, identities, is_history=is_history
            )
            if len(ahead := folded.too_far_ahead):
                earliest_ms = int(ahead.timestamps_ms.min())
                progress.unheld_from_ms = min(progress.unheld_from_ms, earliest_ms)
                self._refuse_ahead(ahead, positions, decoded, now_ms)
            self._rereads.follow(progress.source, folded, since)
            self._count(topic, folded, now_ms, is_fresh, is_history)
        for place, ticks_before, amendment in decoded.amendments:
            if amendment.timestamp_ms < self._engine.oldest_ms(now_ms):
                outcomes.counts[Outcome.TOO_OLD] += 1
                continue
            position = records[place].offset() << PLACE_BITS
            position = max(position, positions.item(ticks_before - 1) + 1 if ticks_before else 0)
            unmatched = reject_of(records[place], Reason.UNMATCHED, "", now_ms)
            to_ms = amendment.timestamp_ms
            from_ms = to_ms - (0 if amendment.trade_id is None else self._settings.span.retain_ms)
            if is_history:
                to_ms = min(to_ms, self._engine.read_from_ms(progress.source) - 1)
            pending = Pending(position, amendment, from_ms, to_ms, unmatched, since)
            self._rereads.amend(progress.source, pending)
        if decoded.skipped:
            outcomes.counts[Outcome.SKIPPED] += decoded.skipped
            outcomes.notice(topic, Outcome.SKIPPED, decoded.skipped, now_ms)
        if decoded.warning:
            outcomes.notice_remark(topic, decoded.warning, now_ms)

    def _count(
        self, topic: str, folded: Folded, now_ms: int, is_fresh: bool, is_history: bool
    ) -> None:
        outcomes, counts = self._outcomes, self._outcomes.counts
        counted, too_old = len(folded.counted), len(folded.too_old)
        counts[Outcome.COUNTED] += counted
        counts[Outcome.TOO_OLD] += too_old
        counts[Outcome.DEFERRED] += len(folded.deferred)
        counts[Outcome.DUPLICATE] += folded.duplicates
        counts[Outcome.SHED] += folded.shed
        # With a history a delayed feed counts, and still leaves the window empty.
        age_ms = now_ms - folded.counted.timestamps_ms.item(-1) if counted else 0
        span = self._settings.span
        if is_fresh and not -span.max_skew_ms <= age_ms <= span.retain_ms:
            outcomes.notice_untimely(topic, 1, age_ms, now_ms)
        elif sound := counted + folded.duplicates + folded.shed:
            outcomes.notice(topic, Outcome.COUNTED, sound, now_ms)
        if too_old and is_fresh:
            age_ms = now_ms - folded.too_old.timestamps_ms.item(-1)
            outcomes.notice_untimely(topic, too_old, age_ms, now_ms)
        if len(folded.counted) and not is_history:
            newest_ms = now_ms if is_fresh else int(folded.counted.timestamps_ms.max())
            # After a step back of the clock, the mark may lie in the future.
            self.last_tick_ms = min(max(self.last_tick_ms, newest_ms), now_ms)

    def _refuse_ahead(self, ticks: Batch, positions: Ints, decoded: Decoded, now_ms: int) -> None:
        assert ticks.positions is not None
        rows = positions.searchsorted(ticks.positions)
        places = rows if decoded.places is None else decoded.places[rows]
        max_skew_ms, margin = self._settings.span.max_skew_ms, self._settings.margin_ms
        of_record = f"timestamp is over {format_duration(margin)} ahead of its record's time"
        decoded.refusals += [
            Refusal(
                place,
                Reason.TOO_FAR_AHEAD,
                too_far_ahead(ahead_ms, max_skew_ms) if ahead_ms > margin else of_record,
            )
            for place, ahead_ms in np.stack([places, ticks.timestamps_ms - now_ms], 1).tolist()
        ]
        decoded.refusals.sort(key=attrgetter("place"))
