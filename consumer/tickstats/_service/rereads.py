"""Reads seconds and minutes from the log again. It has three reasons to:

    recall   an edge of some query cuts a minute of the history
    search   a cancel or a correction names a trade
    repair   that trade was found, or a late tick was deferred, so its period is in doubt

Seconds have a scanner of their own, so that no minute holds up a cancel in the live window.
"""

import functools
from collections import defaultdict
from collections.abc import Callable, Collection, Generator, Iterator, Sequence
from itertools import compress

import msgspec
import numpy as np

from tickstats._clock import Clock, Instant
from tickstats._decode.protocol import Decoded, Record
from tickstats._engine import revision
from tickstats._engine.batch import PLACE_BITS, Batch, merge_ranges
from tickstats._engine.dedupe import SeenTicks
from tickstats._engine.engine import Engine, Folded
from tickstats._engine.gaps import FOREVER_MS, Cause, Gap
from tickstats._engine.history import Reread
from tickstats._engine.span import SECOND_MS
from tickstats._engine.tier import Stretch
from tickstats._service.amendments import Edit, Pending, Search
from tickstats._service.doubts import Doubt, Doubts, Period, Unsettled
from tickstats._service.log import Log
from tickstats._service.outcomes import Outcome, Outcomes
from tickstats._service.recalls import Recalls
from tickstats._service.records import RecordTimes, positions_of
from tickstats._service.scanner import Cursor, Job, RecordsGoneError, Scanner
from tickstats._service.settings import Settings

_MAX_PARTITIONS_AT_ONCE = 32
# A search widens by these shares of --retain, as most cancels name a trade's very time.
_SEARCH_SHARES = (0, 1 / 16, 1)
_TOO_LARGE = "does not fit a quarter of --memory"


class RereadError(Exception):
    """Its words follow "the minute"."""


class Rereads:
    def __init__(
        self, settings: Settings, log: Log, clock: Clock, engine: Engine, outcomes: Outcomes
    ) -> None:
        self.recalls = Recalls(engine, clock)
        self._settings = settings
        self._clock = clock
        self._engine = engine
        self._outcomes = outcomes
        # One for each reader, as a decoder keeps its place in a partition that it holds back.
        self._decoder = functools.cache(
            lambda topic, ids, _: settings.format_of(topic).run_decoder(trade_ids=ids)
        )
        self._seconds = Scanner(log, clock, _MAX_PARTITIONS_AT_ONCE)
        self._minutes = Scanner(log, clock, _MAX_PARTITIONS_AT_ONCE)
        self._doubts: dict[int, Doubts] = {}
        self._in_doubt: set[int] = set()
        self._under_way: defaultdict[int, list[Reread]] = defaultdict(list)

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
        if self._under_way or self._engine.history.recalled:
            for reread in self._rereads_of(source):
                reread.follow(folded.counted)
        if len(apart := folded.duplicates_apart) and apart.positions is not None:
            for where in zip(apart.positions.tolist(), apart.timestamps_ms.tolist(), strict=True):
                self._of(source).edits.put(*where, Edit(is_duplicate=True))
        if len(deferred := folded.deferred):
            starts_ms, names = (
                deferred.timestamps_ms // SECOND_MS * SECOND_MS,
                self._engine.series.names,
            )
            for start_ms, series in set(
                zip(starts_ms.tolist(), deferred.series.tolist(), strict=True)
            ):
                self._of(source).doubt(self._engine.period_of(start_ms), [names[series]], since)

    def amend(self, source: int, pending: Pending) -> None:
        if self._engine.spare_bytes < 0:
            self._outcomes.counts[Outcome.SHED] += 1
            self._engine.gaps.add(Gap(source, Cause.SHED, pending.from_ms, pending.to_ms))
        elif pending.to_ms >= self._seam_ms(source) or not self._settings.span.history_ms:
            self._of(source).recent.append(pending)
        else:
            self._of(source).add_old(pending)

    def note_wild(self, source: int) -> None:
        self._of(source).has_wild_ticks = True

    def void_before(self, source: int, offset: int) -> None:
        """The history has met a reset marker. Its last minute is shared with the live reader."""
        doubts, engine = self._of(source), self._engine
        doubts.first_offset = offset
        doubts.void_before(offset << PLACE_BITS)
        last_minute = engine.period_of(engine.read_from_ms(source) - 1)
        doubts.doubt(last_minute, engine.series.names_on(source), None)

    def forget(self, source: int) -> None:
        for scanner in (self._seconds, self._minutes):
            scanner.cancel(self._settings.partition_of(source))
        self._doubts.pop(source, None)
        self._in_doubt.discard(source)
        self.recalls.forget(source)

    def expire(self, oldest_ms: int) -> None:
        for doubts in self._doubts.values():
            doubts.edits.expire(oldest_ms)
        self.recalls.expire(oldest_ms)
        self._measure()

    def step(self, replaying: Collection[int], *, with_minutes: bool) -> bool:
        """True if there is more to do at once. A replay's amendments wait, to share one search."""
        if not (self._in_doubt or self.recalls.wanted or self.is_active):
            return False
        for start_ms, source in self.recalls.to_read():
            if start_ms >= self._engine.read_from_ms(source):
                self._start(self._minutes, source, self._reread, self._engine.period_of(start_ms))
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

    def _rereads_of(self, source: int) -> list[Reread]:
        return [*self._under_way.get(source, ()), *self.recalls.of_source(source)]

    def _measure(self) -> None:
        under_way = [reread for rereads in self._under_way.values() for reread in rereads]
        doubts_bytes = sum(doubts.nbytes for doubts in self._doubts.values())
        self._engine.reserved_bytes = doubts_bytes
        self.recalls.make_room(under_way, self._settings.max_bytes)

    def _start(self, scanner: Scanner, source: int, job: Callable[..., Job], what: object) -> None:
        partition = self._settings.partition_of(source)
        if scanner.has_room_for(partition):
            scanner.start(partition, functools.partial(job, self._of(source), what))

    def _start_work(self, doubts: Doubts) -> None:
        source, engine = doubts.source, self._engine
        partition, read_from_ms = self._settings.partition_of(source), engine.read_from_ms(source)
        if self._seconds.has_room_for(partition):
            if period := self._next_period(doubts, doubts.seconds, read_from_ms):
                self._start(self._seconds, source, self._reread, period)
            elif doubts.recent:
                self._start(self._seconds, source, self._search_recent, doubts.next_recent())
        # A minute is whole only once the history has been read.
        if self._minutes.has_room_for(partition) and read_from_ms == -FOREVER_MS:
            period = self._next_period(doubts, doubts.minutes, read_from_ms)
            is_search_due = period is None or doubts.is_search_due_before(period)
            if is_search_due and (taken := doubts.take_old()):
                self._start(self._minutes, source, self._search_old, taken)
            elif period:
                self._start(self._minutes, source, self._reread, period)

    def _next_period(
        self, doubts: Doubts, waiting: dict[Period, Doubt], from_ms: int
    ) -> Period | None:
        engine = self._engine
        oldest_ms = engine.oldest_ms(self._clock.wall_ms())
        for period in list(waiting):
            if period[1] < oldest_ms or period != engine.period_of(period[0]):
                doubt = waiting.pop(period)  # It has expired, or its second has joined a minute.
                if self._settings.span.history_ms and period[1] >= oldest_ms:
                    doubts.doubt(engine.period_of(period[0]), doubt.names, doubt.since)
            elif period[0] >= from_ms:
                return period
        return None

    def _decode(
        self, doubts: Doubts, cursor: Cursor, times: Sequence[Period], *, trade_ids: bool = False
    ) -> Iterator[tuple[Sequence[Record], Decoded] | None]:
        """Every tick of those times, among others. None when the job must yield."""
        source, first = doubts.source, doubts.first_offset
        ranges = merge_ranges(
            [one for time in times for one in self._engine.offsets(source, *time)]
        )
        decoder = self._decoder(
            self._settings.partition_of(source).topic, trade_ids, id(cursor.reader)
        )
        for run in cursor.read(
            [range(max(r.start, first), r.stop) for r in ranges if r.stop > first]
        ):
            while run:
                decoded = decoder.decode(run)
                if len(decoded.ticks):
                    yield run, decoded
                run = () if decoded.held_from is None else run[decoded.held_from :]
                if run:
                    yield None
            yield None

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
                from_ms = max(one.to_ms - back_ms, one.from_ms, oldest_ms)
                times.append((from_ms, sought_from_ms[id(one)] - 1))
                sought_from_ms[id(one)] = from_ms
            times = self._whole_periods(times)
            try:
                for found in self._decode(doubts, cursor, times, trade_ids=True):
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
            doubts.doubt(self._engine.period_of(tick.timestamp_ms), [tick.instrument], since)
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

    def _reread(self, doubts: Doubts, period: Period, cursor: Cursor) -> Job:
        """Repairs whatever is in doubt in the period, and keeps the copy if a query wants it."""
        source, engine = doubts.source, self._engine
        reread = Reread(source, *period, engine.new_seconds())
        if doubt := doubts.waiting_like(period).pop(period, None):
            doubts.being_repaired[period] = doubt
        self._under_way[source].append(reread)
        try:
            yield from self._copy(doubts, reread, cursor)
            self._adopt(doubts, reread)
        except RereadError as failure:
            self.recalls.fail(reread, str(failure))
            if period in doubts.being_repaired:
                engine.gaps.add(Gap(source, Cause.UNAMENDED, *period))
        finally:
            doubts.being_repaired.pop(period, None)
            self._under_way[source].remove(reread)
            if not self._under_way[source]:
                del self._under_way[source]

    def _copy(self, doubts: Doubts, reread: Reread, cursor: Cursor) -> Job:
        seen, period = SeenTicks(), (reread.from_ms, reread.to_ms)
        try:
            for ticks in self.standing_ticks(doubts.source, period, cursor, seen):
                if ticks is None:
                    yield False
                    continue
                reread.other_bytes = seen.nbytes
                if reread.is_too_large:
                    raise RereadError(_TOO_LARGE)
                reread.seconds.add(ticks)
        except RecordsGoneError:
            raise RereadError("is no longer in Kafka") from None
        reread.finish()

    def standing_ticks(
        self, source: int, period: Period, cursor: Cursor, seen: SeenTicks
    ) -> Iterator[Batch | None]:
        """The ticks that count in whole seconds, in the log's order. None: the job must yield."""
        engine, doubts = self._engine, self._of(source)
        record_times = RecordTimes(self._settings.margin_ms, are_right=True)
        for found in self._decode(doubts, cursor, [period]):
            if found is None:
                yield None
                continue
            records, decoded = found
            ticks = engine.number(source, decoded.ticks, positions_of(*found))
            if ticks.series.item(0) < 0:
                raise RereadError(_TOO_LARGE)
            is_wanted = (ticks.timestamps_ms >= period[0]) & (ticks.timestamps_ms <= period[1])
            if doubts.has_wild_ticks:
                is_wild = record_times.wild(records, decoded, FOREVER_MS, is_fresh=False)
                is_wanted = is_wanted if is_wild is None else is_wanted & ~is_wild
            ticks = ticks if is_wanted.all() else ticks[is_wanted]
            if decoded.identities is not None:
                is_single = doubts.edits.without_duplicates(ticks)
                identities = compress(compress(decoded.identities, is_wanted), is_single)
                ticks = ticks[np.array(is_single, bool)]
                ticks = ticks[seen.firsts_by_second(identities, ticks.timestamps_ms)]
            engine.series.touch(ticks.series, period[1])
            yield doubts.edits.apply(ticks)

    def _adopt(self, doubts: Doubts, reread: Reread) -> None:
        engine, source, period = self._engine, reread.source, (reread.from_ms, reread.to_ms)
        doubt = doubts.being_repaired.get(period)
        is_outdated = reread.stale_from_ms < engine.seconds_from_ms
        if is_outdated or period != engine.period_of(reread.from_ms):
            if doubt:
                doubts.doubt(period, doubt.names, doubt.since)
            return
        if reread.to_ms < engine.oldest_ms(self._clock.wall_ms()):
            return
        again = Stretch(reread.seconds, *period)
        revised = engine.series.number(source, list(doubts.names_within(*period))).tolist()
        if not revision.agrees(engine, source, again, revised):
            raise RereadError(
                "no longer has in Kafka the ticks that were counted; is it compacted?"
            )
        if revised:
            revision.replace(engine, again, revised)
            for other in self._rereads_of(source):
                if other.from_ms <= reread.from_ms <= other.to_ms and other is not reread:
                    other.stale_from_ms = min(other.stale_from_ms, reread.from_ms)
        if reread.to_ms - reread.from_ms >= SECOND_MS:
            self.recalls.keep(reread)
