"""What a run of records says beyond its ticks: resets, positions, and times not to be believed."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from tickstats._decode.protocol import Decoded, Record
from tickstats._engine.batch import PLACE_BITS
from tickstats._service.log import RESET_HEADER, RESET_KEY
from tickstats._ticks import Ints, Mask

BROKER_STAMPED = 2  # Kafka's number for LogAppendTime


def is_reset(record: Record) -> bool:
    return (
        record.value() is None
        and record.key() == RESET_KEY
        and RESET_HEADER in (record.headers() or ())
    )


def not_yet_applied(run: Sequence[Record], position: int) -> Sequence[Record]:
    """Leaves out records that are delivered a second time. Most runs are plainly all new."""
    first = run[0].offset()
    if first >= position and run[-1].offset() - first == len(run) - 1:
        return run
    offsets = np.array([position - 1, *[record.offset() for record in run]])
    is_new = offsets[1:] > np.maximum.accumulate(offsets[:-1])
    return run if is_new.all() else list(compress(run, is_new))


def positions_of(records: Sequence[Record], decoded: Decoded) -> Ints:
    """Each tick's record's offset, and its place among that record's ticks, as one number."""
    first, step, places = records[0].offset(), 1 << PLACE_BITS, decoded.places
    if records[-1].offset() - first == len(records) - 1:
        starts = np.arange(first * step, (first + len(records)) * step, step)
    else:
        starts = np.array([record.offset() * step for record in records], np.int64)
    if places is None:
        return starts[: len(decoded.ticks)]
    counts = np.bincount(places, minlength=len(records))
    positions: Ints = (starts + counts - counts.cumsum()).take(places) + np.arange(len(places))
    return positions


def records_ms_of(records: Sequence[Record], decoded: Decoded) -> Ints:
    """The time of each tick's record."""
    times_ms = np.array([record.timestamp()[1] for record in records], np.int64)
    return times_ms[: len(decoded.ticks)] if decoded.places is None else times_ms[decoded.places]


class RecordTimes:
    """Tells which ticks of one partition are too far ahead of their records to be believed.

    A tick that is ahead of both its record and the clock never is. Once the clock has caught up,
    as in a replay, a wild tick looks like a sound one in a record with a wrong time. It is then
    taken for wild if the broker stamps the records, or if most of them have their ticks' time.
    """

    def __init__(self, margin_ms: int) -> None:
        self._margin_ms = margin_ms
        self._is_broker_stamped = False
        self._agreement = 0  # ticks that have their record's time, less those that are ahead of it
        self._newest_record_ms = -1

    def wild(
        self, records: Sequence[Record], decoded: Decoded, now_ms: int, *, is_fresh: bool
    ) -> Mask | None:
        """None if no tick is."""
        times_ms, (kind, first_ms) = decoded.ticks.timestamps_ms, records[0].timestamp()
        margin_ms, newest_ms = self._margin_ms, int(times_ms.max())
        self._is_broker_stamped |= kind == BROKER_STAMPED
        self._newest_record_ms = max(self._newest_record_ms, first_ms)
        if newest_ms <= self._newest_record_ms + margin_ms:
            self._agreement += len(times_ms) * (times_ms.item(0) >= first_ms - margin_ms)
            return None
        # The newest so far, which keeps one producer's slow clock from counting against its ticks.
        records_ms = np.maximum.accumulate(records_ms_of(records, decoded))
        records_ms = np.maximum(records_ms, self._newest_record_ms)
        self._newest_record_ms = int(records_ms[-1])
        leads_ms = times_ms - records_ms
        is_wild: Mask = leads_ms > margin_ms
        self._agreement += int((abs(leads_ms) <= margin_ms).sum() - is_wild.sum())
        if is_fresh or not (self._is_broker_stamped or self._agreement > 0):
            is_wild &= times_ms > now_ms + margin_ms
        return is_wild if is_wild.any() else None
