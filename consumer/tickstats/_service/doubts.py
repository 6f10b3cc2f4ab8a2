"""What is waiting to be put right in one source, and which times that leaves in doubt."""

import heapq
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickstats._clock import Instant
from tickstats._engine.batch import Batch
from tickstats._engine.gaps import FOREVER_MS
from tickstats._engine.span import MINUTE_MS, SECOND_MS
from tickstats._service.amendments import BYTES_PER_EDIT, BYTES_PER_PENDING, Edits, Pending
from tickstats._ticks import Mask

Period = tuple[int, int]  # the first and last instant of a second or a minute

# What one search takes on. The first bounds a pause, the second how long others wait for it.
_MAX_SEARCHED, _MAX_SEARCHED_MINUTES = 1_000, 32
_BYTES_PER_DOUBT = 1_000


class Unsettled(NamedTuple):
    """Answers about this time lack something that the log has had `since`."""

    source: int
    from_ms: int
    to_ms: int
    since: Instant | None  # None: it was found in a replay, so nobody knows how long


@dataclass
class Doubt:
    """These instruments' summaries of one period must be made again."""

    names: set[str]
    since: Instant | None
    cancelled: int = 0  # so many of their ticks may be gone, and no more
    is_read_alone: bool = False

    def absorb(self, other: "Doubt") -> None:
        self.names |= other.names
        self.since = _earlier(self.since, other.since)
        self.cancelled += other.cancelled
        self.is_read_alone |= other.is_read_alone


def _earlier(one: Instant | None, other: Instant | None) -> Instant | None:
    return one and other and min(one, other)


class Doubts:
    def __init__(self, source: int) -> None:
        self.source = source
        self.edits = Edits()
        self.first_offset = 0  # A reset marker has voided what lies before.
        self._wild: dict[int, tuple[int, int]] = {}  # positions, by the ticks' minute
        self.seconds: dict[Period, Doubt] = {}
        self.minutes: dict[Period, Doubt] = {}
        self.being_repaired: dict[Period, Doubt] = {}
        # Amendments stay in these, in the order of the log, until their search has ended.
        self.recent: deque[Pending] = deque()  # Their trades may be in the seconds.
        self._old: list[Pending] = []  # a heap
        self._old_counts: Counter[Period] = Counter()
        self._old_since: dict[Period, Instant | None] = {}

    def __bool__(self) -> bool:
        return bool(self.recent or self._old_counts or any(self._doubts))

    @property
    def nbytes(self) -> int:
        pending_bytes = BYTES_PER_PENDING * (len(self.recent) + len(self._old))
        doubt_bytes = _BYTES_PER_DOUBT * sum(map(len, self._doubts))
        return BYTES_PER_EDIT * self.edits.count + pending_bytes + doubt_bytes

    @property
    def _doubts(self) -> tuple[dict[Period, Doubt], ...]:
        return self.seconds, self.being_repaired, self.minutes

    def unsettled(self, seam_ms: int, *, with_minutes: bool) -> Iterator[Unsettled]:
        """A minute in doubt ends at `seam_ms`, where the seconds begin."""
        if self.recent:
            yield Unsettled(self.source, -FOREVER_MS, FOREVER_MS, self.recent[0].since)
        for period, since in self._old_since.items() if with_minutes else ():
            yield Unsettled(self.source, *period, since)
        for doubts in self._doubts if with_minutes else self._doubts[:2]:
            for (from_ms, to_ms), doubt in doubts.items():
                to_ms = min(to_ms, seam_ms - 1) if from_ms < seam_ms else to_ms
                yield Unsettled(self.source, from_ms, to_ms, doubt.since)

    def waiting_like(self, period: Period) -> dict[Period, Doubt]:
        return self.seconds if period[1] - period[0] < SECOND_MS else self.minutes

    def add(self, period: Period, doubt: Doubt) -> None:
        self.waiting_like(period).setdefault(period, Doubt(set(), doubt.since)).absorb(doubt)

    def all_within(self, from_ms: int, to_ms: int) -> Doubt:
        whole = Doubt(set(), None)
        for doubts in self._doubts:
            for period, doubt in doubts.items():
                if from_ms <= period[0] <= to_ms:
                    whole.absorb(doubt)
        return whole

    def note_wild(self, ticks: Batch) -> None:
        """They were refused, so a re-read of their minutes must refuse them too."""
        assert ticks.positions is not None
        minutes = ticks.timestamps_ms // MINUTE_MS
        for minute in np.unique(minutes).tolist():
            positions = ticks.positions[minutes == minute]
            low, high = self._wild.get(minute, (FOREVER_MS, 0))
            self._wild[minute] = min(low, positions.item(0)), max(high, positions.item(-1))

    def among_wild_ticks(self, ticks: Batch) -> Mask | None:
        """Which lie between the first and the last wild tick of their minute. None if none does."""
        if not self._wild or ticks.positions is None:
            return None
        minutes, is_among = ticks.timestamps_ms // MINUTE_MS, np.zeros(len(ticks), bool)
        for minute in self._wild.keys() & np.unique(minutes).tolist():
            low, high = self._wild[minute]
            is_among |= (minutes == minute) & (low <= ticks.positions) & (ticks.positions <= high)
        return is_among if is_among.any() else None

    def expire(self, oldest_ms: int) -> None:
        self.edits.expire(oldest_ms)
        self._wild = {at: zone for at, zone in self._wild.items() if at >= oldest_ms // MINUTE_MS}

    def next_recent(self) -> list[Pending]:
        return [self.recent[at] for at in range(min(len(self.recent), _MAX_SEARCHED))]

    def add_old(self, pending: Pending) -> None:
        heapq.heappush(self._old, pending)
        period = _coarse(pending)
        self._old_counts[period] += 1
        self._old_since[period] = _earlier(
            self._old_since.get(period, pending.since), pending.since
        )

    def take_old(self) -> list[Pending]:
        taken: list[Pending] = []
        minutes: set[int] = set()
        while self._old and len(taken) < _MAX_SEARCHED and len(minutes) < _MAX_SEARCHED_MINUTES:
            if self.recent and self.recent[0] < self._old[0]:
                break  # That one may turn out to mean the same trade, and must come first.
            taken.append(heapq.heappop(self._old))
            minutes.add(taken[-1].to_ms // MINUTE_MS)
        return taken

    def is_search_due_before(self, period: Period) -> bool:
        """The one that has waited longer. A search wins a tie, as it may add to the doubt."""
        since = self.minutes[period].since
        return bool(self._old) and _earlier(self._old[0].since, since) == self._old[0].since

    def finish_old(self, taken: Iterable[Pending]) -> None:
        for period in map(_coarse, taken):
            self._old_counts[period] -= 1
            if not self._old_counts[period]:
                del self._old_counts[period], self._old_since[period]

    def void_before(self, position: int) -> None:
        self.finish_old([pending for pending in self._old if pending.position < position])
        self._old = sorted(pending for pending in self._old if pending.position >= position)
        self.edits.void_before(position)


def _coarse(pending: Pending) -> Period:
    """Whole seconds at the new end, so as not to reach into the live window."""
    return pending.from_ms - pending.from_ms % MINUTE_MS, pending.to_ms // 1_000 * 1_000 + 999
