"""Reads the tick, cancel or correction in a request's body, and spells it for the topic."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar, cast
from zoneinfo import ZoneInfo

import msgspec

from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Marker, follow
from tickstats._decode.protocol import Identity
from tickstats._decode.times import NS_PER_MS, read_time_ns
from tickstats._decode.trades import AMBIGUOUS
from tickstats._decode.values import (
    SIDE_SIGNS,
    BadField,
    MissingField,
    is_unicode,
    read_instrument,
    read_price,
    read_size,
    read_trade_id,
    show,
)
from tickstats._ticks import Amendment, Tick

_NEEDED = ("instrument", "amount", "price", "timestamp", "size", "trade_id")
_OPTIONAL = ("side", "action")
_reader = MessageReader(
    [*((name,) for name in _NEEDED), ("timestamp", Marker.DIGITS)],
    optional=[(name,) for name in _OPTIONAL],
)

T = TypeVar("T")


class NotAnObject(ValueError):
    """A request's body is not a JSON object."""


class Posted(NamedTuple):
    event: Tick | Amendment
    message: bytes  # the record for the topic


def parse_posted(
    body: bytes,
    default_instrument: str | None = None,
    identity: Identity | None = None,
    timezone: ZoneInfo | None = None,
) -> Posted:
    """Raises NotAnObject or BadField."""
    sent = _fields(body)
    action = sent["action"] if sent["action"] in ("cancel", "correct") else None
    # A bad id spoils nothing until something depends on it.
    trade_id = _trade_id(sent["trade_id"], is_needed=bool(action) or identity == "trade_id")
    if sent["instrument"] is None:
        sent["instrument"] = default_instrument
    instrument = _read("instrument", sent["instrument"], read_instrument)
    is_cancel_by_id = action == "cancel" and trade_id is not None
    price = None if is_cancel_by_id else _price(sent["amount"], sent["price"], action)
    time_ns = _read("timestamp", sent["timestamp"], partial(read_time_ns, zone=timezone))
    time_ms = time_ns // NS_PER_MS
    has_size = sent["size"] is not None and action != "cancel"
    size = _read("size", sent["size"], read_size) if has_size else None
    side = sent["side"] if sent["side"] in tuple(SIDE_SIGNS) and not action else None

    id_text = None if trade_id is None else str(trade_id)
    event: Tick | Amendment
    if action == "cancel":
        event = Amendment(instrument, time_ms, id_text, price)
    elif action and id_text is None:
        raise MissingField("trade_id: missing in a correction")
    elif action:
        event = Amendment(instrument, time_ms, id_text, None, price, size)
    else:
        event = Tick(instrument, cast(float, price), time_ms, size, trade_id, side)
    is_finer = identity == "timestamp" and time_ns % NS_PER_MS
    record = {
        "action": action,
        "instrument": instrument,
        "amount": price,
        "timestamp": time_ns if is_finer else time_ms,
        "size": size,
        "trade_id": id_text if identity == "trade_id" else trade_id,
        "side": side,
    }
    given = {name: value for name, value in record.items() if value is not None}
    return Posted(event, msgspec.json.encode(given))


def _price(amount: object, price: object, action: str | None) -> float:
    if amount is not None and price is not None:
        raise BadField(f"{AMBIGUOUS}; send the price in one of them, and the quantity in size")
    name, value = ("amount", amount) if price is None else ("price", price)
    if action == "cancel":
        name = f"a cancel without a trade_id: {name}"
    return _read(name, value, read_price)


def _trade_id(value: object, *, is_needed: bool) -> int | str | None:
    if value is None or value == "":
        return None
    try:
        text = _read("trade_id", value, read_trade_id)
        if not is_unicode(text):
            raise BadField("trade_id: has a lone surrogate, so it is not valid Unicode")
    except BadField:
        if is_needed:
            raise
        return None
    return value if type(value) is int and abs(value) < 2**63 else text


def _fields(body: bytes) -> dict[str, Any]:
    message = _reader.read(body)
    if isinstance(message, Unreadable):
        raise NotAnObject(f"the body must be a JSON object; {message.detail}")
    if not isinstance(message, msgspec.Struct):
        raise NotAnObject(f"the body must be a JSON object, not {show(message)}")
    return {name: follow([message], [name])[0] for name in _NEEDED + _OPTIONAL}


def _read(name: str, value: object, read: Callable[[object], T]) -> T:
    if value is None:
        raise MissingField(f"{name}: missing")
    try:
        return read(value)
    except BadField as error:
        raise type(error)(f"{name}: {error}") from None
