"""Reads the tick in a request's body, and spells it for the topic."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import msgspec

from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Marker, follow
from tickstats._decode.protocol import Identity
from tickstats._decode.times import NS_PER_MS, read_time_ns
from tickstats._decode.trades import AMBIGUOUS
from tickstats._decode.values import (
    BadField,
    MissingField,
    read_amount,
    read_instrument,
    read_size,
    read_trade_id,
    show,
)
from tickstats._ticks import Amendment, Tick

_FIELDS = ("instrument", "amount", "price", "timestamp", "size", "trade_id")
_reader = MessageReader([*((name,) for name in _FIELDS), ("timestamp", Marker.DIGITS)])

T = TypeVar("T")


class NotAnObject(ValueError):
    """A request's body is not a JSON object."""


class Posted(NamedTuple):
    event: Tick | Amendment
    message: bytes  # the tick, and whatever tells it from a duplicate


def parse_posted(
    body: bytes, default_instrument: str | None = None, identity: Identity | None = None
) -> Posted:
    """Raises NotAnObject or BadField."""
    instrument, amount, price, timestamp, size, trade_id = _fields(body)
    if amount is not None and price is not None:
        raise BadField(f"{AMBIGUOUS}; send the price in one of them, and the quantity in size")
    instrument = default_instrument if instrument is None else instrument
    priced_by = ("amount", amount) if price is None else ("price", price)
    tick = Tick(
        _read("instrument", instrument, read_instrument),
        _read(*priced_by, read_amount),
        (time_ns := _read("timestamp", timestamp, read_time_ns)) // NS_PER_MS,
        None if size is None else _read("size", size, read_size),
    )
    message = msgspec.to_builtins(tick)
    if identity == "timestamp" and time_ns % NS_PER_MS:
        message["timestamp"] = time_ns
    if identity == "trade_id" and trade_id is not None:
        message["trade_id"] = _read("trade_id", trade_id, read_trade_id)
    return Posted(tick, msgspec.json.encode(message))


def _fields(body: bytes) -> list[object]:
    message = _reader.read(body)
    if isinstance(message, Unreadable):
        raise NotAnObject(f"the body must be a JSON object; {message.detail}")
    if not isinstance(message, msgspec.Struct):
        raise NotAnObject(f"the body must be a JSON object, not {show(message)}")
    return [follow([message], [name])[0] for name in _FIELDS]


def _read(name: str, value: object, read: Callable[[object], T]) -> T:
    if value is None:
        raise MissingField(f"{name}: missing")
    try:
        return read(value)
    except BadField as error:
        raise type(error)(f"{name}: {error}") from None
