"""The decoder for any list of mappings. Each message goes to the first that finds a trade in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tickstats._decode.mapping import Mapping
from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Rows
from tickstats._decode.protocol import Decoded, Identity, Reason, Record, Refusal, merge, nothing
from tickstats._decode.trades import TradeReader


class MappedDecoder:
    def __init__(self, mappings: Sequence[Mapping], identity: Identity | None = None) -> None:
        """Raises ValueError for a path that cannot be followed."""
        self._identity = identity
        self._readers = [TradeReader(mapping, identity) for mapping in mappings]
        # Change-data topics follow each delete with a tombstone. Our own have no use for one.
        self._skips_tombstones = list(mappings) != [Mapping()]
        self.messages = MessageReader([route for each in self._readers for route in each.routes()])

    def recoveries(self) -> int:
        return 0

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        messages = self.messages.read_all(values)
        if messages is None:
            return self.decode_read(records, list(map(self.messages.read, values)))
        return merge(self._read_trades(Rows(records, messages, messages, np.arange(len(values)))))

    def decode_read(self, records: Sequence[Record], messages: list[Any]) -> Decoded:
        """Takes each record's message, or an Unreadable in its place."""
        is_readable = [type(message) is not Unreadable for message in messages]
        rows = Rows(records, messages, messages, np.arange(len(messages))).where(is_readable)
        unreadable = [
            Refusal(place, message.reason, message.detail)
            for place, message in enumerate(messages)
            if not is_readable[place]
        ]
        unread = nothing(self._identity)
        unread.refusals = unreadable
        if self._skips_tombstones:
            unread.refusals = [each for each in unreadable if each.reason is not Reason.NULL_VALUE]
            unread.skipped = len(unreadable) - len(unread.refusals)
        return merge([unread, *self._read_trades(rows)]) if rows else unread

    def _read_trades(self, rows: Rows) -> list[Decoded]:
        claims, skipped = self._claim(rows)
        parts = [reader.read(trades) for reader, trades in claims] or [nothing(self._identity)]
        parts[0].skipped = skipped
        return parts

    def _claim(self, unclaimed: Rows) -> tuple[list[tuple[TradeReader, Rows]], int]:
        """The trades that each mapping takes, and how much was skipped."""
        claims = []
        record_count = len(unclaimed.messages)
        # A message has one outcome for each trade in it, and one if there is none.
        outcomes = np.bincount(unclaimed.places, minlength=record_count)
        for reader in self._readers:
            found = reader.selection.find(unclaimed)
            if not found:
                continue
            outcomes = np.maximum(outcomes, np.bincount(found.places, minlength=record_count))
            if kept := reader.selection.keep(found):
                claims.append((reader, kept))
                is_unclaimed = np.bincount(kept.places, minlength=record_count) == 0
                if not is_unclaimed.any():
                    break
                unclaimed = unclaimed.where(is_unclaimed[unclaimed.places].tolist())
        return claims, int(outcomes.sum()) - sum(len(kept) for _, kept in claims)
