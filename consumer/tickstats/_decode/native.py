"""Our own format: a strict decoder for the usual spelling, with the general one behind it."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import iadd
from typing import Annotated, Any

import msgspec
import numpy as np

from tickstats._decode.mapped import MappedDecoder
from tickstats._decode.mapping import Mapping
from tickstats._decode.messages import (
    DECODE_ERRORS,
    MAX_MESSAGE_BYTES,
    all_small,
)
from tickstats._decode.protocol import Decoded, Identity, Record, by_time, by_trade_id, merge
from tickstats._decode.times import MAX_NS, NS_PER_MS, SMALLEST_GUESSED_MS
from tickstats._decode.trades import Amount, Instrument, Size, TradeId
from tickstats._ticks import Ticks, floats, ints

# Once this many messages of a run have failed the strict decoder, and they are a third of those
# tried, the rest go straight to the general one rather than being decoded twice.
_STRICT_PATIENCE = 8


class _UsualTick(msgspec.Struct, gc=False):
    instrument: Instrument
    amount: Amount
    timestamp: Annotated[int, msgspec.Meta(ge=SMALLEST_GUESSED_MS, le=MAX_NS // NS_PER_MS)]
    size: Size | None = None
    trade_id: TradeId = None
    price: None = None  # declared so that a tick with both names fails here


_decode_usual: Callable[[Any], Any] = msgspec.json.Decoder(_UsualTick | list[_UsualTick]).decode


class NativeDecoder:
    def __init__(self, identity: Identity | None = None) -> None:
        self._identity = identity
        self._general = MappedDecoder([Mapping()], identity)

    def recoveries(self) -> int:
        return 0

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        messages, unusual = _decode_strictly(values)
        if not unusual:
            return self._columns(messages)
        if not messages:
            return self._general.decode(records, values)
        usual = self._columns(messages)
        places = np.delete(np.arange(len(values)), unusual)
        usual.places = places if usual.places is None else places[usual.places]
        rest = self._general.decode([records[i] for i in unusual], [values[i] for i in unusual])
        rest.places = np.array(unusual)[rest.places]
        for refusal in rest.refusals:
            refusal.place = unusual[refusal.place]
        return merge([usual, rest])

    def _columns(self, messages: list[Any]) -> Decoded:
        try:
            return self._tick_columns(messages)
        except AttributeError:  # some are arrays, which is cheaper to find out than to ask
            groups = [message if type(message) is list else (message,) for message in messages]
        lengths = list(map(len, groups))
        decoded = self._tick_columns(reduce(iadd, groups, []))
        decoded.places = np.repeat(np.arange(len(groups)), lengths)
        decoded.skipped = lengths.count(0)
        return decoded

    def _tick_columns(self, usual: list[_UsualTick]) -> Decoded:
        instruments = [tick.instrument for tick in usual]
        ticks = Ticks(
            instruments,
            floats([tick.amount for tick in usual]),
            ints([tick.timestamp for tick in usual]),
            floats([tick.size or 0.0 for tick in usual]),
        )
        if self._identity is None:
            return Decoded(ticks)
        if self._identity == "timestamp":
            return Decoded(ticks, identities=by_time(instruments, ticks.timestamps_ms * NS_PER_MS))
        return Decoded(ticks, identities=by_trade_id(instruments, [t.trade_id for t in usual]))


def _decode_strictly(values: list[bytes | None]) -> tuple[list[Any], list[int]]:
    """The messages in the usual spelling, and the places of the others."""
    if not all_small(values):
        values = [value if value and len(value) <= MAX_MESSAGE_BYTES else None for value in values]
    messages: list[Any] = []
    unusual: list[int] = []
    attempts = map(_decode_usual, values)
    while True:
        try:
            messages.extend(attempts)  # keeps what came before a failure, and resumes after it
            return messages, unusual
        except DECODE_ERRORS:
            unusual.append(len(messages) + len(unusual))
        if len(unusual) >= _STRICT_PATIENCE and 2 * len(unusual) >= len(messages):
            return messages, [*unusual, *range(unusual[-1] + 1, len(values))]
