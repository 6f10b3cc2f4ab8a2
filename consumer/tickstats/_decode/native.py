"""Our own format: a strict decoder for the usual spelling, with the general one behind it."""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, reduce
from operator import iadd
from typing import Annotated, Any

import msgspec
import numpy as np

from tickstats._decode.columns import Instrument, Price, Size, TradeId
from tickstats._decode.messages import DECODE_ERRORS, MAX_MESSAGE_BYTES, all_small
from tickstats._decode.protocol import (
    Decoded,
    Decoder,
    Record,
    by_time,
    by_trade_id,
    id_texts,
    merge,
    moved,
)
from tickstats._decode.times import MAX_NS, NS_PER_MS, UNIT_LIMITS
from tickstats._decode.trades import Reading
from tickstats._decode.values import SIDE_SIGNS
from tickstats._ticks import Floats, Side, Sides, Ticks, floats, ints

# Once this many messages of a run have failed the strict decoder, and they are a third of those
# tried, the rest go straight to the general one rather than being decoded twice.
_STRICT_PATIENCE = 8
_SIDE_BYTES = {None: 0} | {side: sign % 256 for side, sign in SIDE_SIGNS.items()}


_REQUIRED_FIELDS: list[Any] = [
    ("instrument", Instrument),
    ("price", Price),
    ("timestamp", Annotated[int, msgspec.Meta(ge=UNIT_LIMITS["s"], le=MAX_NS // NS_PER_MS)]),
]


@cache
def _bare_decoder(price_key: str) -> Callable[[Any], Any]:
    """For ticks with no optional field, each of which would cost a pass over them."""
    tick: Any = msgspec.defstruct(
        "BareTick",
        _REQUIRED_FIELDS,
        rename={"price": price_key},
        forbid_unknown_fields=True,
        gc=False,
    )
    return msgspec.json.Decoder(tick | list[tick]).decode


@cache
def _strict_decoder(
    price_key: str, has_our_sides: bool, with_trade_id: bool
) -> Callable[[Any], Any]:
    fields: list[Any] = [
        *_REQUIRED_FIELDS,
        ("size", Size | None, 0.0),
        # A literal is read without building a string.
        ("side", (Side if has_our_sides else str) | int | None, None),
        # Declared so that a tick with both names for its price, and any amendment, fails here.
        ("other_price", None, None),
        ("action", None, None),
        *[("trade_id", TradeId, None)] * with_trade_id,
    ]
    keys = {"price": price_key, "other_price": "price" if price_key == "amount" else "amount"}
    tick: Any = msgspec.defstruct("UsualTick", fields, rename=keys, gc=False)
    return msgspec.json.Decoder(tick | list[tick]).decode


class NativeDecoder:
    def __init__(self, general: Decoder, reading: Reading) -> None:
        self._general, self._reading = general, reading

    def recoveries(self) -> int:
        return 0

    def decode(self, records: Sequence[Record], values: list[bytes | None]) -> Decoded:
        # The first message stands for all. A wrong guess costs only time.
        opening = (values[0] or b"")[:500] if values else b""
        price_key = "price" if b'"price"' in opening else "amount"
        has_our_sides = b'"side"' not in opening or b'"buy"' in opening or b'"sell"' in opening
        needs_ids = self._reading.with_trade_ids or self._reading.identity == "trade_id"
        are_small = all_small(values)
        if are_small and not needs_ids:
            with suppress(*DECODE_ERRORS):
                return self._columns(list(map(_bare_decoder(price_key), values)))
        fitting = values if are_small else [_if_small(value) for value in values]
        decode = _strict_decoder(price_key, has_our_sides, needs_ids)
        messages, unusual = _decode_strictly(decode, fitting)
        if not unusual:
            return self._columns(messages)
        if not messages:
            return self._general.decode(records, values)
        rest = self._general.decode([records[i] for i in unusual], [values[i] for i in unusual])
        if rest.held_from is not None:
            del messages[unusual[rest.held_from] - rest.held_from :]
        places = np.delete(np.arange(len(values)), unusual)
        return merge([moved(self._columns(messages), places), moved(rest, np.array(unusual))])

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

    def _tick_columns(self, usual: list[Any]) -> Decoded:
        instruments = [tick.instrument for tick in usual]
        is_bare = not (usual and hasattr(usual[0], "size"))
        ticks = Ticks(
            instruments,
            floats([tick.price for tick in usual]),
            ints([tick.timestamp for tick in usual]),
            np.zeros(len(usual)) if is_bare else _sizes(usual),
            None if is_bare else _sides(usual),
        )
        decoded = Decoded(ticks)
        if self._reading.identity == "timestamp":
            decoded.identities = by_time(instruments, ticks.timestamps_ms * NS_PER_MS)
        elif self._reading.identity == "trade_id":
            decoded.identities = by_trade_id(instruments, [tick.trade_id for tick in usual])
        if self._reading.with_trade_ids:
            decoded.trade_ids = id_texts([tick.trade_id for tick in usual])
        return decoded


def _sizes(usual: list[Any]) -> Floats:
    try:
        return floats([tick.size for tick in usual])
    except struct.error:  # a null
        return floats([tick.size or 0.0 for tick in usual])


def _sides(usual: list[Any]) -> Sides | None:
    if not (usual and usual[0].side) and not [tick for tick in usual if tick.side is not None]:
        return None
    try:
        signs = bytearray([_SIDE_BYTES[tick.side] for tick in usual])
    except KeyError:
        signs = bytearray([_SIDE_BYTES.get(tick.side, 0) for tick in usual])
    return np.frombuffer(signs, np.int8) if any(signs) else None


def _if_small(value: bytes | None) -> bytes | None:
    return value if value and len(value) <= MAX_MESSAGE_BYTES else None


def _decode_strictly(
    decode: Callable[[Any], Any], values: list[bytes | None]
) -> tuple[list[Any], list[int]]:
    """The messages in the usual spelling, and the places of the others."""
    messages: list[Any] = []
    unusual: list[int] = []
    attempts = map(decode, values)
    while True:
        try:
            messages.extend(attempts)  # keeps what came before a failure, and resumes after it
            return messages, unusual
        except DECODE_ERRORS:
            unusual.append(len(messages) + len(unusual))
        if len(unusual) >= _STRICT_PATIENCE and 2 * len(unusual) >= len(messages):
            return messages, [*unusual, *range(unusual[-1] + 1, len(values))]
