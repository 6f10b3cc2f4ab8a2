"""A partitioned log in memory, which the service reads as it would Kafka."""

import contextlib
import json
import time
import zlib
from dataclasses import dataclass, field

from tickstats._service.log import (
    RESET_HEADER,
    RESET_KEY,
    Batch,
    Bounds,
    End,
    Incident,
    Layout,
    LogError,
    Loss,
    Partition,
    Survey,
)
from tickstats._service.writes import MaybeWrittenError, Receipt

TOPIC = "ticks"
OUTAGE = "Kafka is not answering"


def message_of(trade):
    fields = {name: getattr(trade, name) for name in ("instrument", "amount", "timestamp", "size")}
    return {name: value for name, value in fields.items() if value is not None}


@dataclass
class MemoryRecord:
    number: int
    place: int
    payload: bytes | None
    time_ms: int
    acknowledged_ms: int
    trades: list = field(default_factory=list)  # what it should count as
    is_marker: bool = False
    is_aborted: bool = False

    def topic(self):
        return TOPIC

    def partition(self):
        return self.number

    def offset(self):
        return self.place

    def key(self):
        return RESET_KEY if self.is_marker else None

    def value(self):
        return self.payload

    def headers(self):
        return [RESET_HEADER] if self.is_marker else None

    def timestamp(self):
        return 1, self.time_ms


class MemoryLog:
    def __init__(self, clock, partitions=2, stamp=lambda now_ms: now_ms):
        self._clock, self._stamp = clock, stamp
        self.identity = 0
        self.is_down = False
        self.is_stalled = False  # surveys go on, but no record can be read
        self.create(partitions)

    def create(self, partitions):
        self.identity += 1
        self.records = [[] for _ in range(partitions)]
        self.firsts = [0] * partitions

    def add_partition(self):
        self.records.append([])
        self.firsts.append(0)

    def append(self, number, payload, **facts):
        now_ms, records = self._clock.true_ms, self.records[number]
        records.append(
            MemoryRecord(number, len(records), payload, self._stamp(now_ms), now_ms, **facts)
        )
        return Partition(TOPIC, number), len(records) - 1

    def append_trades(self, number, trades, **facts):
        messages = [message_of(trade) for trade in trades]
        payload = json.dumps(messages[0] if len(messages) == 1 else messages).encode()
        trades = [trade._replace(partition=number) for trade in trades]
        return self.append(number, payload, trades=trades, **facts)

    def trades(self, ends=None):
        """What counts of the records before `ends`, removed ones included."""
        trades = []
        for number, records in enumerate(self.records):
            counted = []
            for record in records[: None if ends is None else ends.get(number, 0)]:
                if record.is_marker:
                    counted = []
                elif not record.is_aborted:
                    counted += record.trades
            trades += counted
        return trades

    def survey(self):
        now = self._clock.now()
        if self.is_down:
            return Survey(now, problem=OUTAGE)
        ends = {Partition(TOPIC, n): End(len(held), now) for n, held in enumerate(self.records)}
        return Survey(now, {TOPIC: Layout(str(self.identity), len(ends))}, ends=ends)

    def lookup(self):
        if self.is_down:
            raise LogError(OUTAGE)
        return contextlib.nullcontext(self)

    def bounds(self, partitions, time_ms):
        found = {}
        for partition in partitions:
            first, records = self.firsts[partition.number], self.records[partition.number]
            later = (record.place for record in records[first:] if record.time_ms >= time_ms)
            found[partition] = Bounds(first, next(later, len(records)), len(records))
        return found

    def read(self, ranges):
        return {
            p: self.records[p.number][wanted.start : wanted.stop] for p, wanted in ranges.items()
        }

    def reader(self, background=False):
        return MemoryReader(self)

    async def write_tick(self, instrument, message):
        if self.is_down:
            raise MaybeWrittenError("timed out")
        from_name = zlib.crc32(instrument.encode()) % len(self.records)
        return Receipt(dict([self.append(from_name, message)]), False)

    async def write_reset(self):
        markers = [self.append(n, None, is_marker=True) for n in range(len(self.records))]
        return Receipt(dict(markers), False)


class MemoryReader:
    def __init__(self, log):
        self._log, self._identity = log, log.identity
        self.next = {}

    def assign(self, offsets):
        self._identity = self._log.identity
        self.next |= offsets

    def unassign(self, partitions):
        self.next = {p: offset for p, offset in self.next.items() if p not in partitions}

    def take(self, limit, partitions=None):
        log = self._log
        if log.is_down or log.is_stalled or log.identity != self._identity:
            return Batch([])
        runs, incidents = [], []
        for partition in partitions or list(self.next):
            offset = self.next[partition]
            if offset < log.firsts[partition.number]:
                incidents.append(Incident(partition, Loss.OUT_OF_RANGE, "offset out of range"))
                continue
            records = log.records[partition.number][offset : offset + limit]
            self.next[partition] += len(records)
            if run := [record for record in records if not record.is_aborted]:
                runs.append(run)
        return Batch(runs, incidents)

    def wait(self, limit, timeout_s):
        time.sleep(0.002)
        return self.take(limit)

    def positions(self):
        return dict(self.next)

    def close(self):
        self.next.clear()
