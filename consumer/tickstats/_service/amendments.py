"""Finds the trades that cancels and corrections name, and keeps what they changed.

The log never changes, so a change is an edit to the tick at some position in it. Every later
re-read of that tick applies the edit again.
"""

import dataclasses
from collections import defaultdict, deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from tickstats._clock import Instant
from tickstats._decode.protocol import Decoded
from tickstats._engine.batch import Batch
from tickstats._engine.span import MINUTE_MS
from tickstats._service.outcomes import Reject
from tickstats._ticks import Amendment, Ints

BYTES_PER_EDIT, BYTES_PER_PENDING = 300, 900
# Only a feed that gives most trades one id comes near it. The latest are kept.
_MAX_CANDIDATES = 100_000


class Edit(NamedTuple):
    is_cancelled: bool = False
    is_duplicate: bool = False
    price: float | None = None
    size: float | None = None
    later_ids: tuple[str, ...] = ()  # those that corrections gave it


@dataclass(order=True)
class Sought:
    """An amendment whose trade has not been found yet."""

    position: int  # It can only mean a tick before this.
    amendment: Amendment = field(compare=False)
    # Where the trade may still be.
    from_ms: int = field(compare=False)
    to_ms: int = field(compare=False)


@dataclass
class Pending(Sought):
    unmatched: Reject = field(compare=False)
    since: Instant | None = field(compare=False)


S = TypeVar("S", bound=Sought)


class Candidate(NamedTuple):
    position: int
    instrument: str
    timestamp_ms: int
    price: float
    trade_id: str | None


class Edits:
    """Of one source."""

    def __init__(self) -> None:
        self.count = 0
        self._by_minute: defaultdict[int, dict[int, Edit]] = defaultdict(dict)

    def get(self, position: int, timestamp_ms: int) -> Edit:
        return self._by_minute.get(timestamp_ms // MINUTE_MS, {}).get(position, _UNEDITED)

    def put(self, position: int, timestamp_ms: int, edit: Edit) -> None:
        edits = self._by_minute[timestamp_ms // MINUTE_MS]
        self.count += position not in edits
        edits[position] = edit

    def expire(self, oldest_ms: int) -> None:
        for minute in [minute for minute in self._by_minute if minute < oldest_ms // MINUTE_MS]:
            self.count -= len(self._by_minute.pop(minute))

    def void_before(self, position: int) -> None:
        for minute, edits in self._by_minute.items():
            self._by_minute[minute] = {at: edit for at, edit in edits.items() if at >= position}
        self.count = sum(map(len, self._by_minute.values()))

    def without_duplicates(self, ticks: Batch) -> list[bool]:
        """Which ticks are not known to have a twin in another second."""
        is_first = [True] * len(ticks)
        for row, edit in self._of(ticks):
            is_first[row] = not edit.is_duplicate
        return is_first

    def apply(self, ticks: Batch) -> Batch:
        if not (edits := self._of(ticks)):
            return ticks
        is_kept, prices = np.ones(len(ticks), bool), ticks.prices.copy()
        sizes = np.zeros(len(ticks)) if ticks.sizes is None else ticks.sizes.copy()
        for row, edit in edits:
            is_kept[row] = not edit.is_cancelled
            prices[row] = prices[row] if edit.price is None else edit.price
            sizes[row] = sizes[row] if edit.size is None else edit.size
        return dataclasses.replace(ticks, prices=prices, sizes=sizes)[is_kept]

    def _of(self, ticks: Batch) -> list[tuple[int, Edit]]:
        if not self.count or ticks.positions is None:
            return []
        minutes, found = ticks.timestamps_ms // MINUTE_MS, []
        for minute in np.unique(minutes).tolist():
            if edits := self._by_minute.get(minute):
                (rows,) = (minutes == minute).nonzero()
                placed = zip(rows.tolist(), ticks.positions[rows].tolist(), strict=True)
                found += [(row, edits[at]) for row, at in placed if at in edits]
        return found


_UNEDITED = Edit()


class Search(Generic[S]):
    """Collects from re-read records the ticks that some amendments may mean, and then decides."""

    def __init__(
        self, pending: Sequence[S], edits: Edits, *, dedupes: bool, limit: int = _MAX_CANDIDATES
    ) -> None:
        self._pending = pending
        self._edits = edits
        self._dedupes = dedupes
        self._wanted: defaultdict[str, set[str | int]] = defaultdict(set)  # ids and timestamps
        for one in pending:
            self._wanted[one.amendment.instrument].add(_key_of(one.amendment))
        self._candidates: deque[Candidate] = deque(maxlen=limit)

    def consider(self, decoded: Decoded, positions: Ints) -> None:
        ticks, wanted, trade_ids = decoded.ticks, self._wanted, decoded.trade_ids or ()
        rows = [row for row, name in enumerate(ticks.instruments) if name in wanted]
        found = positions[rows].tolist(), ticks.timestamps_ms[rows].tolist()
        for row, position, timestamp_ms in zip(rows, *found, strict=True):
            name, trade_id = ticks.instruments[row], trade_ids[row]
            keys, edit = wanted[name], self._edits.get(position, timestamp_ms)
            if trade_id in keys or timestamp_ms in keys or edit.later_ids:
                price = ticks.prices.item(row)
                self._candidates.append(Candidate(position, name, timestamp_ms, price, trade_id))

    def decide(self, from_ms: Iterable[int]) -> tuple[dict[Candidate, Edit], list[S]]:
        """The changes, and the unmatched. `from_ms` says how far back each has been sought."""
        edits = {one: self._edits.get(one.position, one.timestamp_ms) for one in self._candidates}
        known_as: defaultdict[tuple[str, str | int | None], list[Candidate]] = defaultdict(list)
        for one, edit in sorted(edits.items()):
            if not edit.is_duplicate:
                for key in (one.trade_id, one.timestamp_ms, *edit.later_ids):
                    known_as[one.instrument, key].append(one)
        changes, unmatched = {}, []
        for pending, earliest_ms in zip(self._pending, from_ms, strict=True):
            amendment = pending.amendment
            named = known_as[amendment.instrument, _key_of(amendment)]
            earlier = [one for one in named if one.position < pending.position]
            if not (meant := self._meant(pending, earliest_ms, earlier, edits)):
                unmatched.append(pending)
            for one in meant:
                if (edit := _amended(edits[one], amendment)) != edits[one]:
                    changes[one] = edits[one] = edit
                if amendment.new_trade_id:
                    known_as[one.instrument, amendment.new_trade_id].append(one)
        return changes, unmatched

    def _meant(
        self, pending: Sought, from_ms: int, named: list[Candidate], edits: dict[Candidate, Edit]
    ) -> list[Candidate]:
        if pending.amendment.trade_id is None:
            # Always the first, cancelled or not, so that a second such cancel changes nothing.
            prices = [one.price if edits[one].price is None else edits[one].price for one in named]
            priced = zip(named, prices, strict=True)
            return [one for one, price in priced if price == pending.amendment.price][:1]
        timely = [one for one in named if from_ms <= one.timestamp_ms <= pending.to_ms]
        latest_ms = max((one.timestamp_ms for one in timely), default=None)
        if latest_ms is None:
            return []
        # Of a second's duplicates only the first has counted, whichever millisecond is named.
        length_ms = 1_000 if self._dedupes else 1
        return [one for one in named if one.timestamp_ms // length_ms == latest_ms // length_ms]


def _key_of(amendment: Amendment) -> str | int:
    return amendment.timestamp_ms if amendment.trade_id is None else amendment.trade_id


def _amended(edit: Edit, amendment: Amendment) -> Edit:
    if amendment.new_price is None:
        return edit._replace(is_cancelled=True)
    size = edit.size if amendment.new_size is None else amendment.new_size
    ids = dict.fromkeys(filter(None, (*edit.later_ids, amendment.new_trade_id)))
    return edit._replace(price=amendment.new_price, size=size, later_ids=tuple(ids))
