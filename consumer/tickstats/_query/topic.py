"""Puts a topic's ticks on a tape.

The service's own consumer reads the log up to given offsets, on a clock that stands at the instant.
That settles which ticks count and where they lie, and those are then read again, as a repair would.
"""

import functools
import time
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace

import numpy as np

from tickstats._clock import Clock
from tickstats._decode.protocol import Reason, Record
from tickstats._engine.batch import NO_TICKS, PLACE_BITS, Batch
from tickstats._engine.dedupe import SeenTicks
from tickstats._engine.gaps import FOREVER_MS, Cause
from tickstats._engine.span import MINUTE_MS, SECOND_MS
from tickstats._errors import TickstatsError
from tickstats._files.recording import Listener
from tickstats._kafka.settings import NOT_ANSWERING
from tickstats._query.question import Cover, Question
from tickstats._query.tape import Tape
from tickstats._service.consumer import Consumer
from tickstats._service.doubts import Period
from tickstats._service.log import (
    Bounds,
    End,
    Fetched,
    Layout,
    Log,
    LogError,
    Lookup,
    Partition,
    Reader,
    Survey,
)
from tickstats._service.offsets import Offsets, digest, format_digest
from tickstats._service.repairs import RereadError
from tickstats._service.scanner import Cursor, Job, RecordsGoneError, Scanner
from tickstats._service.settings import Settings
from tickstats._units import format_instant

PATIENCE_S = 20.0  # with no record and no answer from Kafka
_IDLE_S = 0.002
_PARTITIONS_AT_ONCE = 32
_RECORDS_AT_ONCE = 100_000  # or those of one minute
# The search for `previous` reads so much more each time that some instrument has none.
_LOOK_BACK_FACTOR = 16
_MEMORY_ADVICE = "raise --memory, or ask about a shorter time"


def read_topics(
    log: Log,
    settings: Settings,
    question: Question,
    logged: Offsets | None,
    tape: Tape,
    listener: Listener,
    clock: Clock,
) -> Cover:
    now_ms = clock.wall_ms()
    as_of_ms = now_ms if question.as_of_ms is None else question.as_of_ms
    if as_of_ms > now_ms and not logged:
        raise TickstatsError(f"--as-of {format_instant(as_of_ms)} is in the future")
    cover = question.cover(as_of_ms)._replace(closed_ms=now_ms - settings.grace_ms)
    if logged:
        settings, cover = _as_logged(settings, question, cover, logged)
    try:
        prefix = _Prefix(log, settings.topics, logged, _StoppedClock(as_of_ms))
        with closing(prefix):
            return _read(prefix, settings, question, cover, tape, listener, is_logged=bool(logged))
    except LogError as error:
        raise TickstatsError(str(error)) from None


def _as_logged(
    settings: Settings, question: Question, cover: Cover, logged: Offsets
) -> tuple[Settings, Cover]:
    terms = logged.terms
    span = replace(settings.span, window_ms=1, retain_ms=terms.retain_ms, max_skew_ms=terms.skew_ms)
    settings = replace(settings, span=span)
    if terms.format and terms.format != format_digest(settings):
        raise TickstatsError(
            "the service decoded the topic in another way: give its --config, or its --format,"
            " --dedupe and other mapping flags. To go on regardless, cut"
            f" ,format={terms.format} from --offsets"
        )
    cover = cover._replace(closed_ms=terms.closed_ms)
    if question.kind != "every":
        cover = cover._replace(to_ms=terms.to_ms)
        if question.window == terms.window_ms and question.from_ms is None:
            previous_ms = max(terms.previous_ms, min(cover.previous_ms, terms.from_ms))
            previous_ms = previous_ms if question.looks_back else terms.from_ms
            cover = Cover(terms.from_ms, terms.to_ms, previous_ms, terms.origin_ms, terms.closed_ms)
    return settings, cover


def _read(
    prefix: "_Prefix",
    settings: Settings,
    question: Question,
    cover: Cover,
    tape: Tape,
    listener: Listener,
    *,
    is_logged: bool,
) -> Cover:
    back_ms = settings.span.retain_ms
    while True:
        oldest_ms = max(cover.from_ms - back_ms, cover.previous_ms)
        if oldest_ms > cover.previous_ms and prefix.has_little_before(oldest_ms):
            oldest_ms = cover.previous_ms
        replay = _Replay(prefix, settings, oldest_ms, listener)
        whole_ms = replay.whole_from_ms(cover)
        if whole_ms > cover.from_ms:  # Only when all that there is was asked for.
            listener.note(f"Kafka has removed older records: from {format_instant(whole_ms)} on")
            whole_ms += -whole_ms % question.step_ms if question.kind == "bars" else 0
            cover = cover._replace(from_ms=whole_ms)
        tape.clear()
        has_previous = replay.record(tape, question.instruments, whole_ms, cover)
        if has_previous or whole_ms > oldest_ms or oldest_ms == cover.previous_ms:
            break
        back_ms *= _LOOK_BACK_FACTOR
    if is_logged and whole_ms > oldest_ms and not has_previous:
        raise TickstatsError(
            f"Kafka no longer has the records before {format_instant(whole_ms)}, in which the"
            " service sought `previous`. --history 0s leaves it out"
        )
    replay.note_refusals()
    return cover._replace(previous_ms=whole_ms)


class _StoppedClock(Clock):
    def __init__(self, instant_ms: int) -> None:
        self._instant_ms = instant_ms
        self.step_began_s = 0.0

    def stopwatch_s(self) -> float:
        """No request waits for a step, so each seems to take no time, and batches grow."""
        return self.step_began_s

    def wall_ms(self) -> int:
        return self._instant_ms


class _Replay:
    """A consumer that has read the whole prefix, for the ticks from `oldest_ms` on."""

    def __init__(
        self, prefix: "_Prefix", settings: Settings, oldest_ms: int, listener: Listener
    ) -> None:
        span, clock = settings.span, prefix.clock
        history_ms = max(clock.wall_ms() - max(oldest_ms, 0), span.retain_ms)
        self._settings = replace(settings, span=replace(span, history_ms=history_ms))
        self._prefix, self._oldest_ms, self._listener = prefix, oldest_ms, listener
        prefix.close()
        with ThreadPoolExecutor(1, "lookup") as lookups:
            # A cancel that is stamped a little after the instant may mean a later trade.
            hold_ms = span.retain_ms + SECOND_MS
            self._consumer = consumer = Consumer(self._settings, prefix, clock, lookups, hold_ms)
            while not self._has_read_all():
                self._go_on(consumer.step(), None)

    def whole_from_ms(self, cover: Cover) -> int:
        """From when on no tick is missing. Raises if the window lacks any."""
        gaps = self._consumer.engine.gaps
        for gap in gaps.within(cover.from_ms, cover.to_ms):
            if gap.cause is Cause.SHED:
                raise TickstatsError(f"the summaries do not fit: {_MEMORY_ADVICE}")
            if cover.from_ms > -FOREVER_MS or gap.to_ms >= cover.to_ms:
                raise TickstatsError(
                    f"Kafka no longer has the records of {self._settings.partition_of(gap.source)}"
                    f" that may have held ticks up to {format_instant(gap.to_ms)}"
                )
        return gaps.whole_from_ms(self._oldest_ms, cover.to_ms)

    def record(self, tape: Tape, instruments: Collection[str], from_ms: int, cover: Cover) -> bool:
        """True if each instrument that has a row also has a tick before the window."""
        series, wanted = self._consumer.engine.series, set(instruments)
        scanner = Scanner(self._prefix, self._prefix.clock, _PARTITIONS_AT_ONCE)
        periods = list(self._periods(max(from_ms, 0) // SECOND_MS * SECOND_MS, cover.to_ms))
        earlier, shown = set[str](), set(wanted)
        for done, period in enumerate(periods):
            ticks = self._ticks_of(period, scanner, done / len(periods))
            ticks = ticks.between(from_ms, cover.to_ms)
            if wanted:
                numbers = [number for name in wanted for number in series.series_of(name)]
                ticks = ticks[np.isin(ticks.series, numbers)]
            tape.add(ticks)
            is_earlier = ticks.timestamps_ms < cover.from_ms
            for names, rows in [(earlier, is_earlier), (shown, ~is_earlier)]:
                names.update(series.names[one] for one in np.unique(ticks.series[rows]).tolist())
        tape.names = series.names
        # A series that is not in use has the source -1, and no tick.
        places = [self._settings.partition_of(source) for source in series.sources.tolist()]
        topics, numbers_of = (np.array([place[at] for place in places]) for at in (0, 1))
        tape.places = {
            "topic": lambda ticks: topics.take(ticks.series),
            "partition": lambda ticks: numbers_of.take(ticks.series),
            "offset": lambda ticks: np.asarray(ticks.positions) >> PLACE_BITS,
        }
        return shown <= earlier

    def note_refusals(self) -> None:
        # Ticks after the instant are no fault, and nor are their cancels.
        passing = (Reason.TOO_FAR_AHEAD, Reason.UNMATCHED)
        refusals = self._consumer.outcomes.refusals.items()
        if counts := [
            f"{count:,} {why}" for why, count in refusals if count and why not in passing
        ]:
            self._listener.note(f"Refused: {', '.join(counts)}. `tickstats check` shows why")

    def _has_read_all(self) -> bool:
        consumer = self._consumer
        return not (
            len(consumer.partitions) < len(self._prefix.ends)
            or any(progress.is_unfinished for progress in consumer.partitions.values())
            or consumer.is_reading_the_past
            or any(consumer.rereads.unsettled())
        )

    def _go_on(self, is_busy: bool, fraction: float | None) -> None:
        prefix = self._prefix
        prefix.clock.step_began_s = time.perf_counter()
        self._listener.progress(prefix.records, fraction)
        if not is_busy:
            time.sleep(_IDLE_S)
        if time.monotonic() - prefix.heard_s > PATIENCE_S:
            stuck = (p.why_behind() for p in self._consumer.partitions.values() if p.is_unfinished)
            raise LogError(prefix.problem or next(stuck, "Kafka sends no more records"))

    def _periods(self, from_ms: int, to_ms: int) -> Iterator[Period]:
        """Stretches of whole seconds that have ticks, each with few enough records."""
        engine, sources = self._consumer.engine, map(self._settings.source_of, self._prefix.ends)
        count = sum(len(one) for at in sources for one in engine.offsets(at, from_ms, to_ms))
        middle_ms = (from_ms // MINUTE_MS + to_ms // MINUTE_MS + 1) // 2 * MINUTE_MS
        if count > _RECORDS_AT_ONCE and middle_ms > from_ms:
            yield from self._periods(from_ms, middle_ms - 1)
            yield from self._periods(middle_ms, to_ms)
        elif count:
            yield from_ms, to_ms - to_ms % SECOND_MS + SECOND_MS - 1

    def _ticks_of(self, period: Period, scanner: Scanner, fraction: float) -> Batch:
        """In order of source, which settles open and last among equal timestamps."""
        found: dict[int, list[Batch]] = {}

        def read(source: int, cursor: Cursor) -> Job:
            for ticks in self._consumer.rereads.standing_ticks(source, period, cursor, SeenTicks()):
                if ticks is None:
                    yield False
                else:
                    found.setdefault(source, []).append(ticks)

        unread = list(self._prefix.ends)
        try:
            while unread or scanner.jobs:
                while unread and scanner.has_room_for(unread[-1]):
                    source = self._settings.source_of(unread[-1])
                    scanner.start(unread.pop(), functools.partial(read, source))
                self._go_on(scanner.step(), fraction)
        except RecordsGoneError:
            raise LogError("Kafka removed records while they were being read") from None
        except RereadError:
            raise TickstatsError(f"the names do not fit: {_MEMORY_ADVICE}") from None
        return Batch.join([ticks for at in sorted(found) for ticks in found[at]] or [NO_TICKS])


class _Prefix:
    """A log that ends at logged offsets, or else where it ended when it was first seen."""

    def __init__(
        self, log: Log, topics: Collection[str], logged: Offsets | None, clock: _StoppedClock
    ) -> None:
        self.clock = clock
        self.records, self.heard_s, self.problem = 0, time.monotonic(), ""
        self._log = log
        self._readers = ExitStack()
        self._layouts = self._find(topics)
        layouts = self._layouts.items()
        everything = [Partition(t, n) for t, one in layouts for n in range(one.partition_count)]
        bounds = self._bounds(everything, 0)
        self.ends = {partition: found.end for partition, found in bounds.items()}
        if logged:
            self.ends, identities = logged.prefix
            for topic, layout in layouts:
                if digest(layout.identity) != identities[topic]:
                    raise LogError(
                        f"topic {topic!r} is not the one that these offsets are of: it was created"
                        " anew, or this is another cluster"
                    )
                count = sum(partition.topic == topic for partition in self.ends)
                self._layouts[topic] = layout._replace(partition_count=count)
            for partition, end in self.ends.items():
                if partition not in bounds or end > bounds[partition].end:
                    raise LogError(f"{partition} does not reach offset {end:,}")
                if end < bounds[partition].first:
                    raise LogError(f"Kafka no longer has the records of {partition} before {end:,}")

    def close(self) -> None:
        """Its readers so far."""
        self._readers.close()
        self.heard_s = time.monotonic()

    def has_little_before(self, time_ms: int) -> bool:
        bounds = self._bounds(self.ends, max(time_ms, 0)).values()
        return sum(one.at_time - one.first for one in bounds) <= _RECORDS_AT_ONCE

    def survey(self) -> Survey:
        now = self.clock.now()
        survey = Survey(now, self._layouts, ends={p: End(at, now) for p, at in self.ends.items()})
        if news := self._log.survey():
            self.problem = news.problem
            renewed = [n for n, one in news.topics.items() if one[0] != self._layouts[n].identity]
            if news.truncated or news.missing or renewed:
                raise LogError("the topic was deleted or truncated while it was being read")
        return survey

    @contextmanager
    def lookup(self) -> Iterator[Lookup]:
        with self._log.lookup() as lookup:
            yield _PrefixLookup(lookup, self.ends)

    def reader(self, background: bool = False) -> Reader:
        reader = self._readers.enter_context(closing(self._log.reader(background)))
        return _PrefixReader(reader, self.ends, self._hear)

    def _hear(self, records: int) -> None:
        self.records, self.heard_s = self.records + records, time.monotonic()

    def _find(self, topics: Collection[str]) -> dict[str, Layout]:
        while time.monotonic() - self.heard_s < PATIENCE_S / 2:
            if survey := self._log.survey():
                if not survey.problem:
                    return {topic: survey.topics[topic] for topic in topics}
                self.problem = survey.problem
                if not self.problem.startswith(NOT_ANSWERING):
                    break
            time.sleep(_IDLE_S)
        raise LogError(self.problem or NOT_ANSWERING)

    def _bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        with self._log.lookup() as lookup:
            bounds = lookup.bounds(partitions, time_ms)
        if unknown := set(partitions) - bounds.keys():
            raise LogError(f"Kafka does not say where {min(unknown)} ends")
        return bounds


class _PrefixLookup:
    def __init__(self, lookup: Lookup, ends: Mapping[Partition, int]) -> None:
        self._lookup, self._ends = lookup, ends

    def bounds(self, partitions: Collection[Partition], time_ms: int) -> dict[Partition, Bounds]:
        return {
            partition: Bounds(*(min(offset, self._ends[partition]) for offset in found))
            for partition, found in self._lookup.bounds(partitions, time_ms).items()
        }

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        return self._lookup.read(ranges)


class _PrefixReader:
    def __init__(
        self, reader: Reader, ends: Mapping[Partition, int], hear: Callable[[int], None]
    ) -> None:
        self._reader, self._ends, self._hear = reader, ends, hear
        self._ended: set[Partition] = set()

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        self._ended -= offsets.keys()
        self._reader.assign(offsets)

    def unassign(self, partitions: Collection[Partition]) -> None:
        self._ended.difference_update(partitions)
        self._reader.unassign(partitions)

    def take(self, limit: int) -> Fetched:
        return self._cut(self._reader.take(limit))

    def wait(self, limit: int, timeout_s: float) -> Fetched:
        return self._cut(self._reader.wait(limit, timeout_s))

    def positions(self) -> dict[Partition, int]:
        positions = self._reader.positions() | {p: self._ends[p] for p in self._ended}
        return {partition: min(at, self._ends[partition]) for partition, at in positions.items()}

    def close(self) -> None:
        self._reader.close()

    def _cut(self, fetched: Fetched) -> Fetched:
        runs = []
        for run in fetched.runs:
            self._hear(len(run))
            partition = Partition(run[0].topic(), run[0].partition())
            if run[-1].offset() >= (end := self._ends[partition]):
                run = run[: bisect_left(run, end, key=lambda record: record.offset())]
                self._ended.add(partition)
                self._reader.unassign([partition])
            if run:
                runs.append(run)
        return Fetched(runs, fetched.incidents)
