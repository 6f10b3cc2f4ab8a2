"""What has left the seconds: summaries by the minute and the hour, and minutes read again.

    |    hour    |    hour    |m|m|m|m|s|s|s|s|s|s|
          ^ an edge                   ^ the engine's seconds begin

Every tick is in one minute and in one hour. Hours only spare long queries their merges. An edge
that cuts a minute is read from a copy of that minute's seconds, made from the log.
"""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace

from tickstats._engine.batch import Batch
from tickstats._engine.bucket import Bucket
from tickstats._engine.partial import finish
from tickstats._engine.series import SeriesRegistry
from tickstats._engine.span import HOUR_MS, MINUTE_MS
from tickstats._engine.tier import Stretch, Tier
from tickstats._engine.view import View
from tickstats._ticks import Floats, Ints, Mask


@dataclass(eq=False)
class Reread:
    """One source's ticks of one second or minute, read from the log again."""

    source: int
    from_ms: int
    to_ms: int
    seconds: Tier
    # Ticks that count while the log is being read. They go in last, as they came last.
    arrivals: list[Batch] | None = field(default_factory=list)
    stale_from_ms: int = 2**62  # A second from here on has been amended since.
    other_bytes: int = 0  # what its reader needs meanwhile
    is_too_large: bool = False

    @property
    def period(self) -> tuple[int, int]:
        return self.from_ms, self.to_ms

    @property
    def nbytes(self) -> int:
        return self.seconds.nbytes + self.other_bytes

    def follow(self, ticks: Batch) -> None:
        if len(ticks := ticks.between(self.from_ms, self.to_ms)):
            (self.seconds.add if self.arrivals is None else self.arrivals.append)(ticks)

    def finish(self) -> None:
        for ticks in self.arrivals or ():
            self.seconds.add(ticks)
        self.arrivals, self.other_bytes = None, 0


class History:
    def __init__(self, series: SeriesRegistry) -> None:
        self.minutes, self.hours = Tier(MINUTE_MS, series), Tier(HOUR_MS, series)
        self.recalled: dict[int, dict[int, Reread]] = {}  # by the minute's start, then by source

    @property
    def nbytes(self) -> int:
        return self.minutes.nbytes + self.hours.nbytes

    def add(self, ticks: Batch) -> None:
        self.minutes.add(ticks)
        self.hours.add(replace(ticks, positions=None))

    def absorb(self, second: Bucket) -> None:
        self.minutes.absorb(second, with_offsets=True)
        self.hours.absorb(second, with_offsets=False)

    def expire(self, start_ms: int, limit: int) -> bool:
        """Drops some of the minutes before then. True if that was all of them."""
        until_ms = self.minutes.take_before(start_ms, limit)[2]
        self.hours.take_before(until_ms, len(self.hours.buckets))
        return until_ms == start_ms

    def replace(self, start_ms: int, is_revised: Mask, series: Ints, values: Floats) -> None:
        """Gives these series new summaries in one minute."""
        self.minutes.drop(is_revised, start_ms, start_ms + MINUTE_MS - 1)
        self.minutes.put(start_ms, series, values)
        self.rebuild_hour(start_ms, is_revised)

    def rebuild_hour(self, time_ms: int, is_revised: Mask) -> None:
        from_ms, (series,) = time_ms - time_ms % HOUR_MS, is_revised.nonzero()
        hour = Stretch(self.minutes, from_ms, from_ms + HOUR_MS - 1)
        self.hours.drop(is_revised, hour.from_ms, hour.to_ms)
        self.hours.put(from_ms, series, finish(View([hour]).of_series(series)))

    def cut_minutes(self, from_ms: int, to_ms: int) -> Iterator[int]:
        """The starts of the minutes that have ticks on both sides of an edge."""
        for start_ms in dict.fromkeys([from_ms - from_ms % MINUTE_MS, to_ms - to_ms % MINUTE_MS]):
            bucket = self.minutes.buckets.get(start_ms)
            overlaps = bucket and from_ms <= bucket.newest_ms and bucket.oldest_ms <= to_ms
            if bucket and overlaps and (bucket.oldest_ms < from_ms or bucket.newest_ms > to_ms):
                yield start_ms

    def stretches(
        self, from_ms: int, to_ms: int, sources: Collection[int] | None, *, by_hour: bool
    ) -> list[Stretch]:
        """Where to read that time. Of a cut minute, only what has been recalled is there."""
        found = []
        for start_ms in list(self.cut_minutes(from_ms, to_ms)):
            end_ms = start_ms + MINUTE_MS - 1
            found += [
                Stretch(reread.seconds, max(from_ms, start_ms), min(to_ms, end_ms))
                for source, reread in self.recalled.get(start_ms, {}).items()
                if sources is None or source in sources
            ]
            if start_ms <= from_ms:
                from_ms = end_ms + 1
            else:
                to_ms = start_ms - 1
        first_hour_ms, end_hour_ms = from_ms + -from_ms % HOUR_MS, to_ms + 1 - (to_ms + 1) % HOUR_MS
        if not by_hour or first_hour_ms >= end_hour_ms:
            rest = [Stretch(self.minutes, from_ms, to_ms)]
        else:
            rest = [
                Stretch(self.minutes, from_ms, first_hour_ms - 1),
                Stretch(self.hours, first_hour_ms, end_hour_ms - 1),
                Stretch(self.minutes, end_hour_ms, to_ms),
            ]
        return found + [stretch for stretch in rest if stretch.from_ms <= stretch.to_ms]
