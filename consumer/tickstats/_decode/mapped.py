"""The decoder for any list of mappings, and a way to keep slow messages off the event loop."""

import gc
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import groupby
from typing import Any

import numpy as np

from tickstats._decode.mapping import OWN_FORMAT, PRESETS, Mapping
from tickstats._decode.messages import MessageReader, Unreadable, is_json_text
from tickstats._decode.paths import Rows
from tickstats._decode.protocol import Decoded, Decoder, Reason, Record, Refusal, merge, moved
from tickstats._decode.trades import Reading, TradeReader
from tickstats._ticks import Mask

# Whatever a smaller message holds, it is decoded in a few milliseconds.
LARGE_MESSAGE_BYTES = 16_000
_LARGE_MESSAGE_WAIT_S = 0.015


class MappedDecoder:
    """Each trade goes to the first mapping that keeps it.

    Mappings may look for trades in different parts of a message. The first part that yields one
    is the only part that is read.
    """

    def __init__(self, mappings: Sequence[Mapping], reading: Reading) -> None:
        """Raises ValueError for a path that cannot be followed."""
        self._reading = reading
        readers = [TradeReader(mapping, reading) for mapping in mappings]
        self._by_search: dict[object, list[TradeReader]] = defaultdict(list)
        for reader in readers:
            self._by_search[reader.selection.search].append(reader)
        # Change-data topics follow each delete with a tombstone. Our own have no use for one.
        self._skips_tombstones = tuple(mappings) != PRESETS[OWN_FORMAT]
        self.messages = MessageReader(
            [route for each in readers for route in each.needed_routes()],
            optional=[route for each in readers for route in each.routes()],
        )

    def recoveries(self) -> int:
        return 0

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        messages = self.messages.read_all(values)
        if messages is None:
            return self.decode_read(records, list(map(self.messages.read, values)))
        return self._read_messages(Rows(records, messages, messages, np.arange(len(values))))

    def decode_read(self, records: Sequence[Record], messages: list[Any]) -> Decoded:
        """Takes each record's message, or an Unreadable in its place."""
        is_readable = [type(message) is not Unreadable for message in messages]
        rows = Rows(records, messages, messages, np.arange(len(messages))).where(is_readable)
        unreadable = [
            Refusal(place, message.reason, message.detail)
            for place, message in enumerate(messages)
            if not is_readable[place]
        ]
        unread = self._reading.nothing()
        unread.refusals = unreadable
        if self._skips_tombstones:
            unread.refusals = [each for each in unreadable if each.reason is not Reason.NULL_VALUE]
            unread.skipped = len(unreadable) - len(unread.refusals)
        return merge([unread, self._read_messages(rows)]) if rows else unread

    def _read_messages(self, unclaimed: Rows) -> Decoded:
        parts, taken_count = [], 0
        record_count = len(unclaimed.messages)
        # A message has one outcome for each trade in it, and one if there is none.
        outcomes = np.bincount(unclaimed.places, minlength=record_count)
        for readers in self._by_search.values():
            found = readers[0].selection.find(unclaimed)
            if not found:
                continue
            outcomes = np.maximum(outcomes, np.bincount(found.places, minlength=record_count))
            results, is_taken = _read_found(readers, found)
            if results:
                parts.append(moved(merge(results), found.places))
                taken_count += int(is_taken.sum())
                is_unclaimed = np.bincount(found.places[is_taken], minlength=record_count) == 0
                if not is_unclaimed.any():
                    break
                unclaimed = unclaimed.where(is_unclaimed[unclaimed.places].tolist())
        decoded = merge(parts or [self._reading.nothing()])
        decoded.skipped = int(outcomes.sum()) - taken_count
        return decoded


def _read_found(readers: list[TradeReader], found: Rows) -> tuple[list[Decoded], Mask]:
    """The results, and which rows they account for."""
    results: list[Decoded] = []
    is_taken = np.zeros(len(found), np.bool_)
    for reader in readers:
        trades, cancels, corrections = reader.selection.sort(found)
        for read, some in [
            *([(reader.read, trades)] if trades else []),
            *((reader.read_cancels, some) for some in cancels),
            *((reader.read_corrections, some) for some in corrections),
        ]:
            results.append(read(some))
            is_taken[some.numbers] = True
        if is_taken.all():
            return results, is_taken
        if results:
            found = found.where((~is_taken[found.numbers]).tolist())
    # No condition holds for a trade that was encoded twice, and it must not pass for chatter.
    if str in set(map(type, found.nodes)) and (
        texts := found.where(list(map(is_json_text, found.nodes)))
    ):
        results.append(readers[0].read(texts))
        is_taken[texts.numbers] = True
    return results, is_taken


class BackgroundDecoder:
    """Decodes each large message in a thread, and holds its partition back if that takes long."""

    def __init__(self, decoder: Decoder) -> None:
        self._decoder = decoder
        self._thread = ThreadPoolExecutor(1, "decode")
        # For each partition that is held back: what it waits for, and the work on that.
        self._started: dict[tuple[str, int], tuple[object, Future[Decoded]]] = {}

    def recoveries(self) -> int:
        return self._decoder.recoveries()

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        if max(map(len, filter(None, values)), default=0) <= LARGE_MESSAGE_BYTES:
            return self._decoder.decode(records, values)
        parts, start = [], 0
        for is_large, group in groupby(values, lambda one: len(one or b"") > LARGE_MESSAGE_BYTES):
            run = list(group)
            for some in [[value] for value in run] if is_large else [run]:
                end = start + len(some)
                decode = self._decode_large if is_large else self._decoder.decode
                parts.append(moved(decode(records[start:end], some), np.arange(start, end)))
                if parts[-1].held_from is not None:
                    return merge(parts)
                start = end
        return merge(parts)

    def _decode_large(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        (record,) = records
        partition = (record.topic(), record.partition())
        subject = (record.offset(), record.key(), record.timestamp(), values, self.recoveries())
        started_on, work = self._started.pop(partition, (None, None))
        if work is None or started_on != subject:
            work = self._thread.submit(self._decode_uncollected, records, values)
            wait([work], _LARGE_MESSAGE_WAIT_S)
        if work.done():
            return work.result()
        self._started[partition] = (subject, work)
        held = self._decoder.decode([], [])
        held.held_from, held.waiting = 0, "a large message is being decoded"
        return held

    def _decode_uncollected(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        """A flood of small arrays sets the collector off inside one call that keeps the GIL."""
        was_enabled = gc.isenabled()
        gc.disable()
        try:
            return self._decoder.decode(records, values)
        finally:
            if was_enabled:
                gc.enable()
