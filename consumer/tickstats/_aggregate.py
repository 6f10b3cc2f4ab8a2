"""Count, time span and average of each id's valid, distinct events."""

from collections.abc import Hashable, Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np

from tickstats._aggregate_store import EventStore, Timestamps, is_valid

Event = tuple[Hashable, Any, float | None]  # id, timestamp, value

MAX_PENDING_EVENTS = 1 << 14


@dataclass(frozen=True, slots=True)
class Aggregate:
    count: int
    min_timestamp: Any
    max_timestamp: Any
    average: float

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


class Aggregator:
    """`aggregate`, a part at a time. Picklable. Give each thread or process one of its own."""

    def __init__(self, *, keep_duplicates: bool = False, allow_negative: bool = False) -> None:
        self._keep_duplicates = keep_duplicates
        self._allow_negative = allow_negative
        self._codes: dict[Hashable, int] = {}
        self._pending: list[tuple[int, Any, float]] = []
        self._store = EventStore(keep_duplicates)

    def update(self, events: Iterable[Event]) -> Self:
        """Takes in events that come after all those taken in so far."""
        codes, pending = self._codes, self._pending
        for key, timestamp, value in events:
            if value is None or timestamp is None or timestamp != timestamp:
                continue
            if is_valid(value := float(value), self._allow_negative):
                pending.append((codes.setdefault(key, len(codes)), timestamp, value))
                if len(pending) >= MAX_PENDING_EVENTS:
                    self._store_pending()
        return self

    def merge(self, later: "Aggregator") -> Self:
        """Takes in a part that comes later in the stream. `later` keeps its own result."""
        options = (self._keep_duplicates, self._allow_negative)
        if options != (later._keep_duplicates, later._allow_negative):
            raise ValueError("only parts with the same keep_duplicates and allow_negative merge")
        self._store_pending()
        later._store_pending()
        our_codes = [self._codes.setdefault(key, len(self._codes)) for key in later._codes]
        self._store.extend(later._store, np.array(our_codes, np.uint32))
        return self

    def result(self) -> dict[Any, Aggregate]:
        """The result so far, in the order of each id's first valid event."""
        self._store_pending()
        totals = self._store.totals()
        arrays = (totals.counts, totals.earliest, totals.latest, totals.averages)
        columns = [array.tolist() for array in arrays]
        return dict(zip(self._codes, map(Aggregate, *columns), strict=True))

    def _store_pending(self) -> None:
        if self._pending:
            codes, timestamps, values = zip(*self._pending, strict=True)
            self._pending.clear()
            self._store.add(np.array(codes, np.uint32), _as_column(timestamps), np.array(values))


def aggregate(
    events: Iterable[Event], *, keep_duplicates: bool = False, allow_negative: bool = False
) -> dict[Any, Aggregate]:
    """Summarizes (id, timestamp, value) events by id, reading them once.

    An event is invalid if its value is NaN, infinite, None or negative, or it has no timestamp.
    Of the valid events with one id and timestamp, the first counts. An id with none is absent.
    """
    aggregator = Aggregator(keep_duplicates=keep_duplicates, allow_negative=allow_negative)
    return aggregator.update(events).result()


def _as_column(timestamps: tuple[Any, ...]) -> Timestamps:
    """Eight bytes each, wherever that changes none of them."""
    kinds = set(map(type, timestamps))
    if all(issubclass(kind, float) for kind in kinds):
        return np.array(timestamps, np.float64)
    if kinds <= {int, np.int32, np.int64}:
        with suppress(OverflowError):
            return np.array(timestamps, np.int64)
    return np.fromiter(timestamps, object)
