"""Copies seconds or minutes of one source from the log, checks them, and takes them in."""

import functools
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from itertools import compress

import numpy as np

from tickstats._clock import Clock
from tickstats._decode.protocol import Decoded, Record
from tickstats._engine import revision
from tickstats._engine.batch import Batch, merge_ranges
from tickstats._engine.dedupe import SeenTicks
from tickstats._engine.engine import Engine
from tickstats._engine.gaps import Cause, Gap
from tickstats._engine.history import Reread
from tickstats._engine.span import SECOND_MS
from tickstats._engine.tier import Stretch
from tickstats._service.doubts import Doubts, Period
from tickstats._service.recalls import GONE, Recalls
from tickstats._service.records import positions_of, records_ms_of
from tickstats._service.scanner import Cursor, Job, RecordsGoneError
from tickstats._service.settings import Settings

_TOO_LARGE = "does not fit a quarter of --memory"


class RereadError(Exception):
    """Its words follow "the minute"."""


class Repairs:
    def __init__(self, settings: Settings, clock: Clock, engine: Engine, recalls: Recalls) -> None:
        self.under_way: defaultdict[int, list[Reread]] = defaultdict(list)  # by source
        self._settings = settings
        self._clock = clock
        self._engine = engine
        self._recalls = recalls
        # One for each reader, as a decoder keeps its place in a partition that it holds back.
        self._decoder = functools.cache(
            lambda topic, ids, _: settings.format_of(topic).run_decoder(trade_ids=ids)
        )

    def copies_of(self, source: int) -> list[Reread]:
        return [*self.under_way.get(source, ()), *self._recalls.of_source(source)]

    def offsets(self, doubts: Doubts, times: Sequence[Period]) -> list[range]:
        first = doubts.first_offset
        ranges = [one for time in times for one in self._engine.offsets(doubts.source, *time)]
        return [range(max(r.start, first), r.stop) for r in merge_ranges(ranges) if r.stop > first]

    def decode(
        self, doubts: Doubts, cursor: Cursor, times: Sequence[Period], *, trade_ids: bool = False
    ) -> Iterator[tuple[Sequence[Record], Decoded] | None]:
        """Every tick of those times, among others. None when the job must yield."""
        topic = self._settings.partition_of(doubts.source).topic
        decoder = self._decoder(topic, trade_ids, id(cursor.reader))
        for run in cursor.read(self.offsets(doubts, times)):
            while run:
                decoded = decoder.decode(run)
                if len(decoded.ticks):
                    yield run, decoded
                run = () if decoded.held_from is None else run[decoded.held_from :]
                if run:
                    yield None
            yield None

    def standing_ticks(
        self, doubts: Doubts, periods: Sequence[Period], cursor: Cursor, seen: SeenTicks
    ) -> Iterator[Batch | None]:
        """Those that count from the first period to the last, in the log's order. Between the
        periods some are missing. None when the job must yield."""
        from_ms, to_ms = min(periods)[0], max(periods)[1]
        for found in self.decode(doubts, cursor, periods):
            if found is None:
                yield None
                continue
            decoded = found[1]
            ticks = self._engine.number(doubts.source, decoded.ticks, positions_of(*found))
            if ticks.series.item(0) < 0:
                raise RereadError(_TOO_LARGE)
            is_wanted = (ticks.timestamps_ms >= from_ms) & (ticks.timestamps_ms <= to_ms)
            if (may_be_wild := doubts.among_wild_ticks(ticks)) is not None:
                leads_ms = ticks.timestamps_ms - records_ms_of(*found)
                is_wanted &= ~(may_be_wild & (leads_ms > self._settings.margin_ms))
            ticks = ticks if is_wanted.all() else ticks[is_wanted]
            if decoded.identities is not None:
                is_single = doubts.edits.without_duplicates(ticks)
                identities = compress(compress(decoded.identities, is_wanted), is_single)
                ticks = ticks[np.array(is_single, bool)]
                ticks = ticks[seen.firsts_by_second(identities, ticks.timestamps_ms)]
            self._engine.series.touch(ticks.series, to_ms)
            yield doubts.edits.apply(ticks)

    def reread(self, doubts: Doubts, periods: Sequence[Period], cursor: Cursor) -> Job:
        """Repairs whatever is in doubt in the periods, and keeps a copy that a query wants."""
        source, engine = doubts.source, self._engine
        copies = [Reread(source, *period, engine.new_seconds()) for period in periods]
        for period in periods:
            if doubt := doubts.waiting_like(period).pop(period, None):
                doubts.being_repaired[period] = doubt
        self.under_way[source] += copies
        try:
            failure = yield from self._copy(doubts, copies, cursor)
            while copies:
                if failure and len(periods) > 1:
                    self._put_back(doubts, copies[-1], is_alone=True)  # to find the one at fault
                elif cause := failure or self._adopt(doubts, copies[-1]):
                    self._fail(doubts, copies[-1], cause)
                self._finish(doubts, copies.pop())
                yield True
        finally:
            for copy in copies:
                self._finish(doubts, copy)

    def _copy(
        self, doubts: Doubts, copies: list[Reread], cursor: Cursor
    ) -> Generator[bool, None, str]:
        """Says why it failed, if it did."""
        seen = SeenTicks()
        try:
            for ticks in self.standing_ticks(doubts, [c.period for c in copies], cursor, seen):
                if ticks is None:
                    yield False
                    continue
                copies[0].other_bytes = seen.nbytes
                if copies[0].is_too_large:
                    return _TOO_LARGE
                for copy in copies:
                    copy.seconds.add(ticks.between(*copy.period))
        except RecordsGoneError:
            return GONE
        except RereadError as error:
            return str(error)
        for copy in copies:
            copy.finish()
        return ""

    def _adopt(self, doubts: Doubts, copy: Reread) -> str:
        """Says why it failed, if it did."""
        engine, source, period = self._engine, copy.source, copy.period
        if copy.stale_from_ms < engine.seconds_from_ms or period != engine.period_of(copy.from_ms):
            self._put_back(doubts, copy, is_alone=False)
            return ""
        oldest_ms = engine.oldest_ms(self._clock.wall_ms())
        if copy.to_ms < oldest_ms:
            return ""
        # Part of the oldest second may have been too old to count, so it need not agree.
        is_whole = engine.span.history_ms or copy.from_ms > max(oldest_ms, engine.seconds_from_ms)
        again, doubt = Stretch(copy.seconds, *period), doubts.all_within(*period)
        revised = engine.series.number(source, list(doubt.names)).tolist()
        if is_whole and not revision.agrees(engine, source, again, revised, doubt.cancelled):
            return "no longer has in Kafka the ticks that were counted; is it compacted?"
        if revised:
            revision.replace(engine, again, revised)
            for other in self.copies_of(source):
                if other.from_ms <= copy.from_ms <= other.to_ms and other is not copy:
                    other.stale_from_ms = min(other.stale_from_ms, copy.from_ms)
        if copy.to_ms - copy.from_ms >= SECOND_MS:
            self._recalls.keep(copy)
        return ""

    def _put_back(self, doubts: Doubts, copy: Reread, *, is_alone: bool) -> None:
        if doubt := doubts.being_repaired.get(copy.period):
            doubt.is_read_alone |= is_alone
            doubts.add(copy.period, doubt)

    def _fail(self, doubts: Doubts, copy: Reread, cause: str) -> None:
        self._recalls.fail(copy, cause)
        if copy.period in doubts.being_repaired:
            self._engine.gaps.add(Gap(copy.source, Cause.UNAMENDED, *copy.period))

    def _finish(self, doubts: Doubts, copy: Reread) -> None:
        doubts.being_repaired.pop(copy.period, None)
        self.under_way[copy.source].remove(copy)
        if not self.under_way[copy.source]:
            del self.under_way[copy.source]
