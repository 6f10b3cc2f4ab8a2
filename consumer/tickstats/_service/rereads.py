"""Decides which seconds and minutes are read from the log again. There are three reasons:

    recall   an edge of some query cuts a minute of the history
    search   a cancel or a correction names a trade
    repair   that trade was found, or a late tick was deferred, so its period is in doubt

Seconds have a scanner of their own, so that no minute holds up a cancel in the live window.
"""

import functools
from collections.abc import Callable, Collection, Generator, Iterator

import msgspec

from tickstats._clock import Clock, Instant
from tickstats._engine.batch import PLACE_BITS, Batch
from tickstats._engine.dedupe import SeenTicks
from tickstats._engine.engine import Engine, Folded
from tickstats._engine.gaps import FOREVER_MS, Cause, Gap
from tickstats._engine.span import SECOND_MS
from tickstats._service.amendments import Edit, Pending, Search
from tickstats._service.doubts import Doubt, Doubts, Period, Unsettled
from tickstats._service.log import Log
from tickstats._service.outcomes import Outcome, Outcomes
from tickstats._service.recalls import Recalls
from tickstats._service.records import positions_of
from tickstats._service.repairs import Repairs
from tickstats._service.scanner import Cursor, Job, RecordsGoneError, Scanner
from tickstats._service.settings import Settings

_MAX_PARTITIONS_AT_ONCE = 32
# A search widens by these shares of --retain, as most cancels name a trade's very time.
_SEARCH_SHARES = (0, 1 / 16, 1)
# One job repairs many periods, as moving a reader takes longer than reading a quiet minute.
_MAX_REPAIRED_PERIODS, _MAX_REPAIRED_RECORDS = 64, 50_000


class Rereads:
    def __init__(
        self, settings: Settings, log: Log, clock: Clock, engine: Engine, outcomes: Outcomes
    ) -> None:
        self.recalls = Recalls(engine, clock)
        self._settings = settings
        self._clock = clock
        self._engine = engine
        self._outcomes = outcomes
        self._repairs = Repairs(settings, clock, engine, self.recalls)
        self._seconds = Scanner(log, clock, _MAX_PARTITIONS_AT_ONCE)
        self._minutes = Scanner(log, clock, _MAX_PARTITIONS_AT_ONCE)
        self._doubts: dict[int, Doubts] = {}
        self._in_doubt: set[int] = set()

    @property
    def is_active(self) -> bool:
        return bool(self._seconds.jobs or self._minutes.jobs)

    def unsettled(self, from_ms: int = -FOREVER_MS) -> Iterator[Unsettled]:
        """It may leave out what lies before `from_ms`."""
        seam_ms = self._engine.seconds_from_ms
        for source in self._in_doubt:
            with_minutes = from_ms < self._seam_ms(source)
            yield from self._doubts[source].unsettled(seam_ms, with_minutes=with_minutes)

    def follow(self, source: int, folded: Folded, since: Instant | None) -> None:
        """Takes note of a fold."""
        if self._repairs.under_way or self._engine.history.recalled:
            for reread in self._repairs.copies_of(source):
                reread.follow(folded.counted)
        if len(apart := folded.duplicates_apart) and apart.positions is not None:
            for where in zip(apart.positions.tolist(), apart.timestamps_ms.tolist(), strict=True):
                self._of(source).edits.put(*where, Edit(is_duplicate=True))
        if len(deferred := folded.deferred):
            starts_ms = (deferred.timestamps_ms // SECOND_MS * SECOND_MS).tolist()
            for start_ms, series in set(zip(starts_ms, deferred.series.tolist(), strict=True)):
                doubt = Doubt({self._engine.series.names[series]}, since)
                self._of(source).add(self._engine.period_of(start_ms), doubt)

    def standing_ticks(
        self, source: int, period: Period, cursor: Cursor, seen: SeenTicks
    ) -> Iterator[Batch | None]:
        """The ticks that count in whole seconds, in the log's order. None: the job must yield."""
        return self._repairs.standing_ticks(self._of(source), [period], cursor, seen)

    def amend(self, source: int, pending: Pending) -> None:
        if self._engine.spare_bytes < 0:
            self._outcomes.counts[Outcome.SHED] += 1
            self._engine.gaps.add(Gap(source, Cause.SHED, pending.from_ms, pending.to_ms))
        elif pending.to_ms >= self._seam_ms(source) or not self._settings.span.history_ms:
            self._of(source).recent.append(pending)
        else:
            self._of(source).add_old(pending)

    def note_wild(self, source: int, ticks: Batch) -> None:
        self._of(source).note_wild(ticks)

    def void_before(self, source: int, offset: int) -> None:
        """The history has met a reset marker. Its last minute is shared with the live reader."""
        doubts, engine = self._of(source), self._engine
        doubts.first_offset = offset
        doubts.void_before(offset << PLACE_BITS)
        last_minute = engine.period_of(engine.read_from_ms(source) - 1)
        doubts.add(last_minute, Doubt(set(engine.series.names_on(source)), None, FOREVER_MS))

    def forget(self, source: int) -> None:
        for scanner in (self._seconds, self._minutes):
            scanner.cancel(self._settings.partition_of(source))
        self._doubts.pop(source, None)
        self._in_doubt.discard(source)
        self.recalls.forget(source)

    def expire(self, oldest_ms: int) -> None:
        for doubts in self._doubts.values():
            doubts.expire(oldest_ms)
        self.recalls.expire(oldest_ms)
        self._measure()

    def step(self, replaying: Collection[int], *, with_minutes: bool) -> bool:
        """True if there is more to do at once. A replay's amendments wait, to share one search."""
        if not (self._in_doubt or self.recalls.wanted or self.is_active):
            return False
        for start_ms, source in self.recalls.to_read():
            if start_ms >= self._engine.read_from_ms(source):
                self._start(
                    self._minutes, source, self._repairs.reread, [self._engine.period_of(start_ms)]
                )
        for source in list(self._in_doubt):
            if not self._doubts[source]:
                self._in_doubt.remove(source)
            elif source not in replaying:
                self._start_work(self._doubts[source])
        is_busy = self._seconds.step() | (with_minutes and self._minutes.step())
        self._measure()
        return is_busy

    def _of(self, source: int) -> Doubts:
        self._in_doubt.add(source)
        if source not in self._doubts:
            self._doubts[source] = Doubts(source)
        return self._doubts[source]

    def _seam_ms(self, source: int) -> int:
        return max(self._engine.seconds_from_ms, self._engine.read_from_ms(source))

    def _measure(self) -> None:
        under_way = [reread for rereads in self._repairs.under_way.values() for reread in rereads]
        doubts_bytes = sum(doubts.nbytes for doubts in self._doubts.values())
        self._engine.reserved_bytes = doubts_bytes
        self.recalls.make_room(under_way, self._settings.max_bytes)

    def _start(self, scanner: Scanner, source: int, job: Callable[..., Job], what: object) -> None:
        partition = self._settings.partition_of(source)
        if scanner.has_room_for(partition):
            scanner.start(partition, functools.partial(job, self._of(source), what))

    def _start_work(self, doubts: Doubts) -> None:
        source, reread = doubts.source, self._repairs.reread
        partition = self._settings.partition_of(source)
        if self._seconds.has_room_for(partition):
            if periods := self._next_periods(doubts, doubts.seconds):
                self._start(self._seconds, source, reread, periods)
            elif doubts.recent:
                self._start(self._seconds, source, self._search_recent, doubts.next_recent())
        # A minute is whole only once the history has been read.
        is_read = self._engine.read_from_ms(source) == -FOREVER_MS
        if self._minutes.has_room_for(partition) and is_read:
            periods = self._next_periods(doubts, doubts.minutes)
            is_search_due = not periods or doubts.is_search_due_before(periods[0])
            if is_search_due and (taken := doubts.take_old()):
                self._start(self._minutes, source, self._search_old, taken)
            elif periods:
                self._start(self._minutes, source, reread, periods)

    def _next_periods(self, doubts: Doubts, waiting: dict[Period, Doubt]) -> list[Period]:
        engine, periods, records = self._engine, list[Period](), 0
        oldest_ms = engine.oldest_ms(self._clock.wall_ms())
        for period, doubt in list(waiting.items()):
            if period[1] < oldest_ms or period != engine.period_of(period[0]):
                del waiting[period]  # It has expired, or its second has joined a minute.
                if self._settings.span.history_ms and period[1] >= oldest_ms:
                    doubts.add(engine.period_of(period[0]), doubt)
            elif period[0] >= engine.read_from_ms(doubts.source):
                records += sum(map(len, self._repairs.offsets(doubts, [period])))
                is_full = records > _MAX_REPAIRED_RECORDS or len(periods) == _MAX_REPAIRED_PERIODS
                if is_full or doubt.is_read_alone:
                    return periods or [period]
                periods.append(period)
        return periods

    def _search_recent(self, doubts: Doubts, pending: list[Pending], cursor: Cursor) -> Job:
        seam_ms = self._seam_ms(doubts.source)
        unmatched = yield from self._search(doubts, pending, cursor, seam_ms)
        for _ in pending:
            doubts.recent.popleft()
        for one in unmatched:
            if self._settings.span.history_ms and one.from_ms < seam_ms:
                one.to_ms = min(one.to_ms, seam_ms - 1)
                doubts.add_old(one)
            else:
                self._reject(one)

    def _search_old(self, doubts: Doubts, pending: list[Pending], cursor: Cursor) -> Job:
        for one in (yield from self._search(doubts, pending, cursor, -FOREVER_MS)):
            self._reject(one)
        doubts.finish_old(pending)

    def _search(
        self, doubts: Doubts, pending: list[Pending], cursor: Cursor, oldest_ms: int
    ) -> Generator[bool, None, list[Pending]]:
        """Edits the trades that it finds, and returns the amendments that have none."""
        topic = self._settings.partition_of(doubts.source).topic
        search = Search(pending, doubts.edits, dedupes=bool(self._settings.format_of(topic).dedupe))
        sought_from_ms = {id(one): one.to_ms + 1 for one in pending}
        unmatched = pending
        for share in _SEARCH_SHARES:
            times = []
            for one in unmatched:
                back_ms = int(share * self._settings.span.retain_ms)
                # All of a bucket is read, so all of it is searched.
                from_ms = self._engine.period_of(one.to_ms - back_ms)[0]
                from_ms = min(max(from_ms, one.from_ms, oldest_ms), sought_from_ms[id(one)])
                times.append((from_ms, sought_from_ms[id(one)] - 1))
                sought_from_ms[id(one)] = from_ms
            times = self._whole_periods(times)
            try:
                for found in self._repairs.decode(doubts, cursor, times, trade_ids=True):
                    if found is None:
                        yield False
                    else:
                        search.consider(found[1], positions_of(*found))
            except RecordsGoneError:
                for time in times:
                    self._engine.gaps.add(Gap(doubts.source, Cause.UNAMENDED, *time))
            changes, unmatched = search.decide(sought_from_ms.values())
        since = None if any(one.since is None for one in pending) else pending[0].since
        for tick, edit in changes.items():
            doubts.edits.put(tick.position, tick.timestamp_ms, edit)
            doubt = Doubt({tick.instrument}, since, int(edit.is_cancelled))
            doubts.add(self._engine.period_of(tick.timestamp_ms), doubt)
        self._outcomes.counts[Outcome.AMENDED] += len(pending) - len(unmatched)
        return unmatched

    def _whole_periods(self, times: list[Period]) -> list[Period]:
        """The same times in as few stretches of whole buckets as can be."""
        period_of, merged = self._engine.period_of, list[Period]()
        for from_ms, to_ms in sorted(
            (period_of(a)[0], period_of(b)[1]) for a, b in times if a <= b
        ):
            if merged and from_ms <= merged[-1][1] + 1:
                from_ms, to_ms = merged[-1][0], max(merged.pop()[1], to_ms)
            merged.append((from_ms, to_ms))
        return merged

    def _reject(self, pending: Pending) -> None:
        amendment = pending.amendment
        kind = "cancel" if amendment.new_price is None else "correction"
        detail = f"the {kind} names no earlier trade of this partition"
        self._outcomes.reject([msgspec.structs.replace(pending.unmatched, detail=detail)], 1)
