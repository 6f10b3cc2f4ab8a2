"""Puts a topic's ticks on a tape.

The service's own consumer reads the log up to given offsets, on a clock that stands at the instant.
That settles which ticks count and where they lie, and those are then read again, as a repair would.
"""

import functools
import time
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import numpy as np

from tickstats._clock import Clock
from tickstats._decode.protocol import Reason
from tickstats._engine.batch import NO_TICKS, PLACE_BITS, Batch
from tickstats._engine.dedupe import SeenTicks
from tickstats._engine.gaps import FOREVER_MS, Cause
from tickstats._engine.span import MINUTE_MS, SECOND_MS
from tickstats._errors import TickstatsError
from tickstats._files.recording import Listener
from tickstats._query.rows import Cover, Question
from tickstats._query.stopped import PATIENCE_S, StoppedClock, StoppedLog
from tickstats._query.tape import Tape
from tickstats._service.consumer import Consumer
from tickstats._service.doubts import Period
from tickstats._service.log import Log, LogError
from tickstats._service.offsets import Offsets, format_digest
from tickstats._service.repairs import RereadError
from tickstats._service.scanner import Cursor, Job, RecordsGoneError, Scanner
from tickstats._service.settings import Settings
from tickstats._units import format_instant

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
        prefix = StoppedLog(log, settings.topics, logged, StoppedClock(as_of_ms))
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
    prefix: StoppedLog,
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
        if oldest_ms > cover.previous_ms and prefix.records_before(oldest_ms) <= _RECORDS_AT_ONCE:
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


class _Replay:
    """A consumer that has read the whole prefix, for the ticks from `oldest_ms` on."""

    def __init__(
        self, prefix: StoppedLog, settings: Settings, oldest_ms: int, listener: Listener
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
