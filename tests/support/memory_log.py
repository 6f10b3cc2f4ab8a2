"""A partitioned log in memory, which the service reads as it would Kafka."""

import contextlib
import json
import time
import zlib
from dataclasses import dataclass, field

from tests.support.oracle import amended
from tickstats._service.log import (
    RESET_HEADER,
    RESET_KEY,
    Bounds,
    End,
    Fetched,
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
    names = ("action", "instrument", "amount", "timestamp", "size", "side", "trade_id")
    fields = {name: getattr(trade, name, None) for name in names}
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
    is_broker_stamped: bool = False
    schema: int = 0  # for a decoder that has to know it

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
        return 1 + self.is_broker_stamped, self.time_ms


class MemoryLog:
    def __init__(self, clock, partitions=2, stamp=lambda now_ms: now_ms):
        self.clock, self._stamp = clock, stamp
        self.retention_ms = None
        self.identity = 0
        self.is_down = False
        self.is_stalled = False  # surveys go on, but no record can be read
        self.is_past_stalled = False  # the same, for background readers alone
        self.create(partitions)

    def create(self, partitions):
        self.identity += 1
        self.records = [[] for _ in range(partitions)]
        self.firsts = [0] * partitions

    def add_partition(self):
        self.records.append([])
        self.firsts.append(0)

    def append(self, number, payload, **facts):
        now_ms, records = self.clock.true_ms, self.records[number]
        records.append(
            MemoryRecord(number, len(records), payload, self._stamp(now_ms), now_ms, **facts)
        )
        return Partition(TOPIC, number), len(records) - 1

    def append_trades(self, number, trades, **facts):
        messages = [message_of(trade) for trade in trades]
        payload = json.dumps(messages[0] if len(messages) == 1 else messages).encode()
        trades = [trade._replace(partition=number) for trade in trades]
        return self.append(number, payload, trades=trades, **facts)

    def trades(self, ends=None, counts=lambda record: True, **rules):
        """What counts of the records before `ends`, removed ones included."""
        trades = []
        for number, records in enumerate(self.records):
            events = []
            for record in records[: None if ends is None else ends.get(number, 0)]:
                if record.is_marker:
                    events = []
                elif not record.is_aborted and counts(record):
                    events += record.trades
            trades += amended(events, **rules)
        return trades

    def client(self):
        return MemoryClient(self)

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

    def follow(self, survey):
        pass

    async def write(self, instrument, message, partitions):
        if self.is_down:
            raise MaybeWrittenError("timed out")
        numbers = partitions or [zlib.crc32(instrument.encode()) % len(self.records)]
        return Receipt(dict(self.append(number, message) for number in numbers), False)

    async def write_reset(self):
        markers = [self.append(n, None, is_marker=True) for n in range(len(self.records))]
        return Receipt(dict(markers), False)


class MemoryClient:
    """One service's view of the log."""

    def __init__(self, log):
        self._log = log
        self.readers = []  # the live one first

    def survey(self):
        log = self._log
        now = log.clock.now()
        if log.is_down:
            return Survey(now, problem=OUTAGE)
        ends = {Partition(TOPIC, n): End(len(held), now) for n, held in enumerate(log.records)}
        layout = Layout(str(log.identity), len(ends), retention_ms=log.retention_ms)
        return Survey(now, {TOPIC: layout}, ends=ends, truncated=self.readers[0].truncated())

    def lookup(self):
        if self._log.is_down:
            raise LogError(OUTAGE)
        return contextlib.nullcontext(self._log)

    def reader(self, background=False, prepare=None):
        self.readers.append(MemoryReader(self._log, background))
        return self.readers[-1]


class MemoryReader:
    def __init__(self, log, is_background):
        self._log, self._is_background = log, is_background
        self.next = {}
        self._identities, self._last = {}, {}  # of the topic, and the record that was last passed

    def assign(self, offsets):
        self.next |= offsets
        for partition, offset in offsets.items():
            self._identities[partition] = self._log.identity
            self._pass(partition, offset)

    def unassign(self, partitions):
        self.next = {p: offset for p, offset in self.next.items() if p not in partitions}

    def truncated(self):
        def is_gone(record):
            held = self._log.records[record.number][record.place :][:1]
            return not (held and held[0] is record)

        return {p for p in self._readable() if self._last[p] and is_gone(self._last[p])}

    def take(self, limit):
        log = self._log
        if log.is_down or log.is_stalled or (log.is_past_stalled and self._is_background):
            return Fetched([])
        runs, incidents = [], []
        truncated = self.truncated()
        for partition in self.choose([p for p in self._readable() if p not in truncated]):
            offset = self.next[partition]
            if offset < log.firsts[partition.number]:
                incidents.append(Incident(partition, Loss.OUT_OF_RANGE, "offset out of range"))
                continue
            records = log.records[partition.number][offset : offset + limit]
            self.next[partition] += len(records)
            if records:
                self._last[partition] = records[-1]
            if run := [record for record in records if not record.is_aborted]:
                runs.append(run)
        return Fetched(runs, incidents)

    def choose(self, partitions):
        return partitions

    def wait(self, limit, timeout_s):
        time.sleep(0.002)
        return self.take(limit)

    def positions(self, of=None):
        return {p: offset for p, offset in self.next.items() if of is None or p in of}

    def close(self):
        self.next.clear()

    def _readable(self):
        return [p for p in self.next if self._identities[p] == self._log.identity]

    def _pass(self, partition, offset):
        records = self._log.records[partition.number :][:1] or [[]]
        self._last[partition] = records[0][offset - 1] if 0 < offset <= len(records[0]) else None
