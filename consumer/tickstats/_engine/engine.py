"""The one engine: `fold` takes ticks in, `read` gives summaries out, `forget` and `expire` free.

One thread owns it. It decides what counts (age, duplicates, memory) and knows what it has missed.
A `read` may pause, and until it ends only other reads may run.
"""

import sys
from collections import defaultdict
from dataclasses import dataclass
from itertools import compress

import numpy as np

from tickstats._engine.batch import NO_TICKS, Batch
from tickstats._engine.bucket import Bucket
from tickstats._engine.dedupe import Identities, SeenTicks
from tickstats._engine.gaps import EVERY_SOURCE, FOREVER_MS, Cause, Gap, Gaps
from tickstats._engine.history import History
from tickstats._engine.partial import Partial, Steps
from tickstats._engine.queries import Query, Reading
from tickstats._engine.series import SeriesRegistry
from tickstats._engine.span import MINUTE_MS, SECOND_MS, Edges, Span
from tickstats._engine.tier import Stretch, Tier
from tickstats._ticks import Ints, Ticks

# Each bounds one call of `expire`, to a few milliseconds.
_SERIES_PER_TURN, _IDENTITIES_PER_TURN, _BUCKETS_PER_TURN = 2_000, 10_000, 4


@dataclass(slots=True)
class Folded:
    """What became of a batch. Each of its ticks is in one of the first six."""

    counted: Batch = NO_TICKS
    too_old: Batch = NO_TICKS
    too_far_ahead: Batch = NO_TICKS
    # Only a re-read of their second or minute can place them, or tell whether they are duplicates.
    deferred: Batch = NO_TICKS
    duplicates: int = 0
    shed: int = 0
    duplicates_apart: Batch = NO_TICKS  # those whose twin lies in another second


class Engine:
    def __init__(
        self, span: Span, max_bytes: int = sys.maxsize, *, hold_ms: int = 0, linger_ms: int = 0
    ) -> None:
        """Ticks up to `hold_ms` past the skew wait for their time. All stay `linger_ms` longer."""
        self.span = span
        self.reserved_bytes = 0  # the part of the limit that is in use outside the engine
        self._hold_ms, self._linger_ms = hold_ms, linger_ms
        self._max_bytes = max_bytes
        # The last fold before the limit is noticed must fit too.
        self._full_bytes = max_bytes - max(max_bytes // 16, 8_000_000)
        self.clear()

    def clear(self) -> None:
        """Forgets every source, and the time too."""
        self.series = SeriesRegistry()
        self.history = History(self.series)
        self.gaps = Gaps()
        self.seconds_from_ms = -FOREVER_MS  # What is older is in the history, or gone.
        self.seconds = self.new_seconds()
        self._seen: defaultdict[tuple[int, bool], SeenTicks] = defaultdict(SeenTicks)
        self._seen_bytes = 0
        self._folded_history: dict[int, tuple[int, int]] = {}  # its oldest and newest, by source
        self._tidy_at_ms: int | None = None
        self._has_forgotten = False
        self._unpurged: list[tuple[Tier, Bucket]] = []

    @property
    def nbytes(self) -> int:
        ticks_bytes = self.seconds.nbytes + self.history.nbytes
        return ticks_bytes + self.series.nbytes + self._seen_bytes + self.reserved_bytes

    @property
    def spare_bytes(self) -> int:
        return self._full_bytes - self.nbytes

    def oldest_second_ms(self, now_ms: int) -> int:
        return self.span.start_ms(now_ms, self.span.retain_ms + self._linger_ms)

    def oldest_ms(self, now_ms: int) -> int:
        if not self.span.history_ms:
            return self.oldest_second_ms(now_ms)
        # Whole minutes, or a re-read would disagree; and one more, for a query that waits for it.
        return ((now_ms - self.span.history_ms - self._linger_ms) // MINUTE_MS - 1) * MINUTE_MS

    def number(self, source: int, ticks: Ticks, positions: Ints | None = None) -> Batch:
        """A batch for the next `fold`. With no room for more names, it is one that will be shed."""
        if self.spare_bytes < 0 and not self._trim_history():
            series = np.full(len(ticks), -1)
        else:
            series = self.series.number(source, ticks.instruments)
        sizes = ticks.sizes if ticks.sizes.any() else None
        return Batch(series, ticks.timestamps_ms, ticks.prices, sizes, ticks.sides, positions)

    def fold(
        self,
        source: int,
        batch: Batch,
        now_ms: int,
        identities: Identities | None = None,
        *,
        is_history: bool = False,
    ) -> Folded:
        """Ticks that share an identity count once. `is_history`: they fill the unread gap."""
        folded, times_ms = Folded(), batch.timestamps_ms
        if not len(batch):
            return folded
        has_no_room = batch.series.item(0) < 0
        seen = None if identities is None else self._seen[source, is_history]
        oldest_ms = from_ms = self.oldest_ms(now_ms)
        newest_ms = to_ms = now_ms + self.span.max_skew_ms + self._hold_ms
        if self.span.history_ms:
            # Ticks outside these two would be folded out of their order, or without their twins.
            from_ms = max(from_ms, seen.from_ms) if seen else from_ms
            if is_history:
                to_ms = self.read_from_ms(source) - 1
            else:
                from_ms = max(from_ms, self.read_from_ms(source))
        first_ms, last_ms = int(times_ms.min()), int(times_ms.max())
        if is_history:
            low_ms, high_ms = self._folded_history.get(source, (FOREVER_MS, -FOREVER_MS))
            extent = max(min(low_ms, first_ms), oldest_ms), min(max(high_ms, last_ms), to_ms)
            self._folded_history[source] = extent
        if first_ms < from_ms or last_ms > to_ms:
            is_old, is_ahead = times_ms < oldest_ms, times_ms > newest_ms
            is_kept = (times_ms >= from_ms) & (times_ms <= to_ms)
            folded.too_old, folded.too_far_ahead = batch[is_old], batch[is_ahead]
            folded.deferred, batch = batch[~(is_kept | is_old | is_ahead)], batch[is_kept]
            identities = identities and list(compress(identities, is_kept.tolist()))
            self._tidy_at_ms = None  # Their names may be of no further use.
        if has_no_room and (len(batch) or len(folded.deferred)):
            self._shed(source, Batch.join([batch, folded.deferred]), folded)
            return folded
        if seen is not None and identities:
            self._seen_bytes -= seen.nbytes
            is_first, apart = seen.firsts(identities, batch.timestamps_ms)
            self._seen_bytes += seen.nbytes
            folded.duplicates = len(batch) - int(is_first.sum())
            if folded.duplicates:
                folded.duplicates_apart, batch = batch[np.array(apart, np.int64)], batch[is_first]
            if is_history:
                self._forget_identities(seen, _IDENTITIES_PER_TURN + len(batch))
        if len(folded.deferred):
            old, recent = self._split(folded.deferred)
            for tier, ticks in [(self.history.minutes, old), (self.seconds, recent)]:
                if len(ticks):
                    tier.note_offsets(ticks)
        if first_ms >= self.seconds_from_ms:
            self.seconds.add(batch)
        else:
            old, recent = self._split(batch)
            self.history.add(old)
            self.seconds.add(recent)
        folded.counted = batch
        return folded

    def read(self, query: Query, *, is_alone: bool = True) -> Steps[Partial]:
        """Leaves out the minutes that `minutes_to_recall` names. `is_alone`: no group."""
        while self._purge():
            yield
        subject, edges = query.subject, query.edges
        by_hour = subject.may_read_hours
        sources = self._sources_of(query) if edges.from_ms < self.seconds_from_ms else None
        stretches = self._stretches(edges.from_ms, edges.to_ms, sources, by_hour)
        reading = Reading(self.series, edges, stretches, self._earlier, is_alone)
        return (yield from subject.read(reading))

    def reads_at_once(self, query: Query) -> bool:
        """Whether the read needs no minute from the log, and is too short to need a pause."""
        is_long = query.subject.may_be_long or self._has_forgotten or self._unpurged
        return query.edges.from_ms >= self.seconds_from_ms and not is_long

    def forget(self, source: int) -> None:
        """No answer holds its ticks from now on. `expire` frees them."""
        self._has_forgotten |= self.series.forget(source)
        self.gaps.close(source, *Cause)
        self._drop_identities(source, is_history=False)
        self.finish_history(source)

    def expire(self, now_ms: int) -> bool:
        """Frees some of what has expired or been forgotten. True once nothing is left to do."""
        if self._purge():
            return False
        for tier in self._tiers:
            if tier.has_enough_to_fold:
                tier.fold_some()
            if tier.has_enough_to_fold:
                return False
        start_ms = self.oldest_second_ms(now_ms) // SECOND_MS * SECOND_MS
        if start_ms == self._tidy_at_ms:
            return True
        if start_ms != self.seconds_from_ms:
            self._retire_seconds(start_ms)
            return False
        oldest_ms = self.oldest_ms(now_ms)
        if not self.history.expire(oldest_ms, 8 * _BUCKETS_PER_TURN):
            return False
        budget = _IDENTITIES_PER_TURN
        for seen in self._seen.values():
            if not (budget := self._forget_identities(seen, budget)):
                return False
        self.gaps.expire(oldest_ms)
        for tier in self._tiers:
            tier.touch_loose()
        if self.series.release_idle(min(oldest_ms, start_ms), _SERIES_PER_TURN):
            self._tidy_at_ms = start_ms
        return start_ms == self._tidy_at_ms

    def await_history(self, source: int, until_ms: int) -> None:
        """The source's older ticks will come through `fold(is_history=True)`."""
        self.gaps.add(Gap(source, Cause.UNREAD, -FOREVER_MS, until_ms - 1))
        self._seen[source, False].from_ms = until_ms

    def read_from_ms(self, source: int) -> int:
        unread = self.gaps.of(source, Cause.UNREAD)
        return unread[0].to_ms + 1 if unread else -FOREVER_MS

    def void_history(self, source: int) -> Steps[None]:
        """Undoes the history's folds so far, but for its last minute: that needs a re-read."""
        self._drop_identities(source, is_history=True)
        until_ms = self.read_from_ms(source)
        self.gaps.close_removed_before(source, until_ms)
        from_ms, to_ms = self._folded_history.pop(source, (0, -1))
        for tier in (self.history.minutes, self.history.hours):
            for start_ms in range(from_ms - from_ms % tier.length_ms, to_ms + 1, tier.length_ms):
                if (end_ms := start_ms + tier.length_ms) < until_ms:
                    tier.drop(self.series.sources == source, start_ms, end_ms - 1)
                    yield

    def finish_history(self, source: int) -> None:
        self.gaps.close(source, Cause.UNREAD)
        self._folded_history.pop(source, None)
        self._drop_identities(source, is_history=True)

    def new_seconds(self) -> Tier:
        return Tier(SECOND_MS, self.series, exact=self.span.resolution_ms == 1)

    def period_of(self, timestamp_ms: int) -> tuple[int, int]:
        """The first and last instant of the bucket that holds that time now."""
        length_ms = MINUTE_MS if timestamp_ms < self.seconds_from_ms else SECOND_MS
        start_ms = timestamp_ms - timestamp_ms % length_ms
        return start_ms, start_ms + length_ms - 1

    def offsets(self, source: int, from_ms: int, to_ms: int) -> list[range]:
        """Ranges of the log that hold all the source's ticks of that time."""
        tiers = (self.history.minutes, self.seconds)
        return [one for tier in tiers for one in tier.offsets(source, from_ms, to_ms)]

    def minutes_to_recall(self, query: Query) -> dict[int, set[int]]:
        """The starts of the minutes that the query's edges cut, each with the sources it needs."""
        from_ms, to_ms = query.edges.from_ms, min(query.edges.to_ms, self.seconds_from_ms - 1)
        if from_ms > to_ms:
            return {}
        wanted, minutes = self._sources_of(query), self.history.minutes
        self._settle()
        found = {at: minutes.sources(at) for at in self.history.cut_minutes(from_ms, to_ms)}
        return {at: held if wanted is None else held & wanted for at, held in found.items()}

    @property
    def _tiers(self) -> tuple[Tier, ...]:
        return self.seconds, self.history.minutes, self.history.hours

    def _split(self, ticks: Batch) -> tuple[Batch, Batch]:
        """Those for the history, and those for the seconds."""
        is_old = ticks.timestamps_ms < self.seconds_from_ms
        return (ticks, NO_TICKS) if is_old.all() else (ticks[is_old], ticks[~is_old])

    def _settle(self) -> None:
        for tier in self._tiers:
            tier.settle()

    def _sources_of(self, query: Query) -> set[int] | None:
        if (names := query.subject.instruments()) is None:
            return None
        registry = self.series
        return {registry.sources.item(one) for name in names for one in registry.series_of(name)}

    def _stretches(
        self, from_ms: int, to_ms: int, sources: set[int] | None, by_hour: bool
    ) -> list[Stretch]:
        seam_ms = self.seconds_from_ms
        if not self.span.history_ms:
            self.seconds.settle()
            return [Stretch(self.seconds, from_ms, to_ms)]
        self._settle()  # All of them, so that a read which overlaps this one changes nothing.
        found = [Stretch(self.seconds, max(from_ms, seam_ms), to_ms)]
        if from_ms < seam_ms:
            old_to_ms = min(to_ms, seam_ms - 1)
            found += self.history.stretches(from_ms, old_to_ms, sources, by_hour=by_hour)
        return found

    def _earlier(self, edges: Edges) -> tuple[int, list[Stretch]]:
        """How far before the window nothing is missing, and where to read that time."""
        from_ms, to_ms = edges.previous_from_ms, edges.from_ms - 1
        if self.gaps:
            from_ms = self.gaps.whole_from_ms(from_ms, to_ms)
        if from_ms > to_ms:
            return from_ms, []
        # Only last ticks are wanted, so the old edge need cut nothing.
        return from_ms, self._stretches(self.period_of(from_ms)[0], to_ms, None, by_hour=True)

    def _shed(self, source: int, ticks: Batch, folded: Folded) -> None:
        folded.shed, folded.deferred, times_ms = len(ticks), NO_TICKS, ticks.timestamps_ms
        self.gaps.add(Gap(source, Cause.SHED, int(times_ms.min()), int(times_ms.max())))

    def _trim_history(self) -> bool:
        """Makes room at the history's old end, unless that is the smaller part of the memory."""
        history = self.history
        while self.spare_bytes < 0 and history.minutes.buckets:
            if history.nbytes < self._max_bytes // 2:
                return False
            until_ms = min(history.minutes.buckets) + MINUTE_MS
            history.expire(until_ms, 1)
            self.gaps.add(Gap(EVERY_SOURCE, Cause.SHED, -FOREVER_MS, until_ms - 1))
        return self.spare_bytes >= 0

    def _retire_seconds(self, start_ms: int) -> None:
        keeps_history = bool(self.span.history_ms)
        limit = _BUCKETS_PER_TURN if keeps_history else sys.maxsize
        buckets, loose, self.seconds_from_ms = self.seconds.take_before(start_ms, limit)
        if keeps_history:
            for bucket in buckets:
                self.history.absorb(bucket)
            self.history.add(loose)
        for tier in self._tiers:
            tier.fold_some()  # So that a few scattered ticks do not stay loose for good.

    def _forget_identities(self, seen: SeenTicks, budget: int) -> int:
        from_ms = self.seconds_from_ms
        if self.span.history_ms:
            # By the ticks' own times, or a replay would have to read every minute twice.
            from_ms = min(from_ms, seen.progress_ms - self.span.retain_ms)
        self._seen_bytes -= seen.nbytes
        budget = seen.expire(from_ms, budget)
        self._seen_bytes += seen.nbytes
        return budget

    def _drop_identities(self, source: int, *, is_history: bool) -> None:
        if seen := self._seen.pop((source, is_history), None):
            self._seen_bytes -= seen.nbytes

    def _purge(self) -> bool:
        """Takes forgotten series out of one more bucket. False if none is left."""
        if not (self._has_forgotten or self._unpurged):
            return False
        is_kept = self.series.sources >= 0
        if self._has_forgotten:
            self._has_forgotten = False
            for tier in self._tiers:
                tier.keep_loose(is_kept)
                if not self.series.instrument_count:
                    tier.take_before(FOREVER_MS, sys.maxsize)
            self._unpurged = [(t, bucket) for t in self._tiers for bucket in t.buckets.values()]
        if self._unpurged:
            tier, bucket = self._unpurged.pop()
            tier.keep(is_kept, bucket, with_offsets=True)
        if not self._unpurged:
            self.series.free_forgotten()
            self._tidy_at_ms = None
        return True
