"""Finds where each partition's replay starts, and whether records before that are missing.

The log's look-up goes by the records' times, which producers may have set to anything, so its
answer is checked against the ticks that lie before it:

    first                                               at_time          end
      |.........[ probe ]........[ probe ]...[ probe ][ probe ]|..........|
                 4 lengths back   2 back      1 back    0 back
"""

import time
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from tickstats._decode.protocol import Decoder, Record
from tickstats._service.log import Bounds, Log, LogError, Lookup, Partition
from tickstats._service.records import BROKER_STAMPED, records_ms_of
from tickstats._service.settings import SLACK_MS, Settings
from tickstats._ticks import Ints

_PROBE_RECORDS = 128
# How far back to look while probes neither find a live tick nor vouch for the records' times.
_DOUBT_RECORDS = 16_384
_SCHEMA_WAIT_S = 2.0
# So many records vouch for the time of a cut, as the first may be a late one with an old stamp.
_WITNESSES = 8


class Start(NamedTuple):
    offset: int
    first_offset: int
    # Records that were removed from the log may have held ticks up to this timestamp.
    missing_until_ms: int | None


class _Times(NamedTuple):
    ticks_ms: Ints
    records_ms: Ints  # of each tick's record


@dataclass(slots=True)
class _Search:
    bounds: Bounds
    start: int
    distance: int = 0  # from the look-up's answer back to the end of the next probe
    reach: int = _DOUBT_RECORDS
    found_live: bool = False  # in the previous probe
    done: bool = False

    def next_probe(self) -> range:
        first = self.bounds.first
        start = max(first, self.bounds.at_time - self.distance - _PROBE_RECORDS)
        return range(start, min(start + _PROBE_RECORDS, self.bounds.at_time))

    def learn(self, probe: range, times: _Times, oldest_ms: int, newest_ms: int) -> None:
        live = bool(((times.ticks_ms >= oldest_ms) & (times.ticks_ms <= newest_ms)).any())
        trusted = len(times.ticks_ms) > 0 and (times.records_ms >= times.ticks_ms - SLACK_MS).all()
        if live or self.found_live:
            self.start = probe.start
        if live:
            self.reach = max(self.reach, 4 * self.distance)
        self.found_live = live
        self.distance = max(_PROBE_RECORDS, 2 * self.distance)
        self.done = (
            probe.start == self.bounds.first
            or self.distance > self.reach
            or (bool(trusted) and not live and self.start == self.bounds.at_time)
        )


def find_starts(
    log: Log, settings: Settings, partitions: Collection[Partition], oldest_ms: int, now_ms: int
) -> dict[Partition, Start]:
    """For ticks from `oldest_ms` on. It blocks, and leaves out a partition that fails."""
    with log.lookup() as lookup:
        return _search(lookup, settings, partitions, oldest_ms, now_ms + settings.margin_ms)


def _search(
    lookup: Lookup,
    settings: Settings,
    partitions: Collection[Partition],
    oldest_ms: int,
    newest_ms: int,
) -> dict[Partition, Start]:
    decoders = {topic: settings.format_of(topic).decoder() for topic in settings.topics}
    bounds = lookup.bounds(partitions, max(0, oldest_ms - settings.margin_ms))
    searches = {p: _Search(b, b.at_time, done=b.at_time <= b.first) for p, b in bounds.items()}
    while probes := {p: search.next_probe() for p, search in searches.items() if not search.done}:
        found = lookup.read(probes)
        for partition in probes.keys() - found.keys():
            del searches[partition]  # It failed, and is sought again later.
        for partition, records in found.items():
            times = _times_of(records, decoders[partition.topic])
            searches[partition].learn(probes[partition], times, oldest_ms, newest_ms)

    at_cut = {
        partition: range(search.start, min(search.start + _PROBE_RECORDS, search.bounds.end))
        for partition, search in searches.items()
        if search.start == search.bounds.first > 0
    }
    survivors = lookup.read({partition: probe for partition, probe in at_cut.items() if probe})
    for partition, probe in at_cut.items():
        if probe and partition not in survivors:
            del searches[partition]
    missing_until_ms = {
        p: _cut_time_ms(survivors.get(p, []), decoders[p.topic], newest_ms) for p in at_cut
    }
    return {
        partition: Start(search.start, search.bounds.first, missing_until_ms.get(partition))
        for partition, search in searches.items()
    }


def _cut_time_ms(survivors: Sequence[Record], decoder: Decoder, newest_ms: int) -> int:
    """What was removed is no newer than the first records left. With none left, it may be new."""
    is_in_order = survivors and survivors[0].timestamp()[0] == BROKER_STAMPED
    times = _times_of(survivors[: 1 if is_in_order else _WITNESSES], decoder)
    if not len(times.ticks_ms):
        times = _times_of(survivors, decoder)
    if not len(times.ticks_ms):
        return newest_ms
    # Our own clock may be slow, so it only stands in for a tick that may be wild.
    return int(max(min(times.ticks_ms.max(), newest_ms), times.records_ms.max())) + SLACK_MS


def _times_of(records: Sequence[Record], decoder: Decoder) -> _Times:
    if not records:
        return _Times(np.empty(0, np.int64), np.empty(0, np.int64))
    values = [record.value() for record in records]
    deadline = time.monotonic() + _SCHEMA_WAIT_S
    while (decoded := decoder.decode(records, values)).held_from is not None:
        if time.monotonic() > deadline:
            raise LogError(decoded.waiting)
        time.sleep(0.02)
    return _Times(decoded.ticks.timestamps_ms, records_ms_of(records, decoded))
