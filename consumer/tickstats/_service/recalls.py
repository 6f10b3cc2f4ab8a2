"""The minutes of the history that queries' edges cut: which are wanted, and which are kept."""

from collections.abc import Iterable, Mapping, Sequence

from tickstats._clock import Clock
from tickstats._engine.engine import Engine
from tickstats._engine.history import Reread
from tickstats._engine.span import MINUTE_MS
from tickstats._units import format_instant

MAX_MINUTES_BEING_READ = 4
MAX_MINUTES_KEPT = 16
_KEPT_UNUSED_MS = 120_000
# A minute that nobody has asked for again by then is not begun, and a failure is tried again.
_WANTED_MS = 10_000
GONE = "is no longer in Kafka"


class TooBusyError(Exception):
    """A limit has been reached. Try again shortly."""


class UnavailableError(Exception):
    """A minute cannot be had for now."""

    def __init__(self, start_ms: int, cause: str) -> None:
        super().__init__(f"the minute from {format_instant(start_ms)}, which an edge cuts, {cause}")
        self.start_ms = start_ms
        self.is_lost = cause == GONE


class Recalls:
    def __init__(self, engine: Engine, clock: Clock) -> None:
        self.wanted: dict[int, set[int]] = {}  # sources not yet read, by their minute's start
        self.nbytes = 0
        self.version = 0  # changes when a minute is no longer wanted
        self._engine = engine
        self._clock = clock
        self._asked_ms: dict[int, int] = {}  # on the monotonic clock, least recent first
        self._failures: dict[int, tuple[set[int], str, int]] = {}

    def want(self, minutes: Mapping[int, set[int]]) -> bool:
        """True if they are all here. Otherwise they are being read, or it raises why not."""
        now_ms, are_here = self._clock.monotonic_ms(), True
        for start_ms, sources in minutes.items():
            recalled = self._engine.history.recalled.get(start_ms, {})
            seam_ms = self._engine.seconds_from_ms
            fresh = {at for at, reread in recalled.items() if reread.stale_from_ms >= seam_ms}
            if missing := sources - fresh:
                failed, cause, failed_ms = self._failures.get(start_ms, (set(), "", 0))
                if missing & failed and now_ms - failed_ms < _WANTED_MS:
                    raise UnavailableError(start_ms, cause)
                if start_ms not in self.wanted and len(self.wanted) >= MAX_MINUTES_BEING_READ:
                    raise TooBusyError(
                        f"{MAX_MINUTES_BEING_READ} minutes are already being read from Kafka"
                    )
                self.wanted.setdefault(start_ms, set()).update(missing)
                are_here = False
            self._asked_ms.pop(start_ms, None)
            self._asked_ms[start_ms] = now_ms
        return are_here

    def to_read(self) -> list[tuple[int, int]]:
        """A minute's start and a source, for each that has not been read."""
        return [(start_ms, source) for start_ms, some in self.wanted.items() for source in some]

    def of_source(self, source: int) -> Iterable[Reread]:
        return (some[source] for some in self._engine.history.recalled.values() if source in some)

    def keep(self, reread: Reread) -> None:
        if reread.from_ms in self._asked_ms:
            self._engine.history.recalled.setdefault(reread.from_ms, {})[reread.source] = reread
        self._unwant(reread.from_ms, reread.source)

    def fail(self, reread: Reread, cause: str) -> None:
        if reread.source in self.wanted.get(reread.from_ms, ()):
            failed = self._failures.get(reread.from_ms, (set(),))[0] | {reread.source}
            self._failures[reread.from_ms] = failed, cause, self._clock.monotonic_ms()
            self._unwant(reread.from_ms, reread.source)

    def forget(self, source: int) -> None:
        for start_ms in self._asked_ms:
            self._engine.history.recalled.get(start_ms, {}).pop(source, None)
            self._unwant(start_ms, source)
        self._failures.clear()

    def expire(self, oldest_ms: int) -> None:
        now_ms = self._clock.monotonic_ms()
        for start_ms, asked_ms in list(self._asked_ms.items()):
            if start_ms + MINUTE_MS <= oldest_ms or now_ms - asked_ms > _KEPT_UNUSED_MS:
                self._drop(start_ms)
            elif now_ms - asked_ms > _WANTED_MS:
                self.wanted.pop(start_ms, None)

    def make_room(self, under_way: Sequence[Reread], max_bytes: int) -> None:
        """Re-reads get a quarter of the memory at most, and only what the engine does not need."""
        recalled, room = (
            self._engine.history.recalled,
            min(max_bytes // 4, self._engine.spare_bytes),
        )
        sizes = {at: sum(one.nbytes for one in some.values()) for at, some in recalled.items()}
        self.nbytes = sum(sizes.values()) + sum(reread.nbytes for reread in under_way)
        # Those that are still being completed go last.
        for start_ms in sorted(self._asked_ms, key=self.wanted.__contains__):
            is_crowded = len(self._asked_ms) > MAX_MINUTES_KEPT
            if start_ms not in self.wanted and (self.nbytes > room or is_crowded):
                self.nbytes -= sizes.get(start_ms, 0)
                self._drop(start_ms)
        for reread in under_way:
            reread.is_too_large = self.nbytes > room

    def _unwant(self, start_ms: int, source: int) -> None:
        if start_ms in self.wanted:
            self.wanted[start_ms].discard(source)
            if not self.wanted[start_ms]:
                del self.wanted[start_ms]
            self.version += 1

    def _drop(self, start_ms: int) -> None:
        del self._asked_ms[start_ms]
        for kept in (self._engine.history.recalled, self.wanted, self._failures):
            kept.pop(start_ms, None)
