"""Turns each message's bytes into objects, or says why it cannot."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tickstats._decode.paths import Route, message_type
from tickstats._decode.protocol import Reason

# Kafka's own default limit. It bounds the time that one message can hold the event loop.
MAX_MESSAGE_BYTES = 1_000_000
# msgspec raises all of these: for bad JSON, bad UTF-8, no bytes at all and deep nesting.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

# What Python's and Windows' writers put into otherwise sound JSON.
_NEARLY_JSON = re.compile(rb"NaN|Infinity|\\u[dD]|\xef\xbb\xbf")
_decode_nearly_json = json.JSONDecoder(parse_float=Decimal).decode


class Unreadable(Exception):
    """A whole message gives nothing."""

    args: tuple[Reason, str]


def check_size(value: bytes | None) -> bytes:
    if value is None:
        raise Unreadable(Reason.NULL_VALUE, "the record has no value")
    if len(value) > MAX_MESSAGE_BYTES:
        raise Unreadable(Reason.TOO_LARGE, f"{len(value)} bytes; the limit is {MAX_MESSAGE_BYTES}")
    return value


def all_small(values: Sequence[Any]) -> bool:
    """Whether `check_size` would pass every one."""
    try:
        return sum(map(len, values)) <= MAX_MESSAGE_BYTES or (
            max(map(len, values)) <= MAX_MESSAGE_BYTES
        )
    except TypeError:
        return False


class MessageReader:
    """Reads the parts of a message that the routes lead to."""

    def __init__(self, routes: Sequence[Route]) -> None:
        # `convert` compiles a bare union on every call, but a struct only once.
        holds = [("message", message_type(routes, from_json=False))]
        self._holder_type: Any = msgspec.defstruct("Holder", holds, array_like=True)
        json_type = message_type(routes, from_json=True)
        self._decode = msgspec.json.Decoder(json_type, float_hook=str).decode

    def read_all(self, values: Sequence[Any]) -> list[Any] | None:
        """The usual case, at speed. None: some message needs `read`."""
        try:
            return list(map(self._decode, values)) if all_small(values) else None
        except DECODE_ERRORS:
            return None

    def read(self, value: bytes | None) -> Any:
        value = check_size(value)
        try:
            return self._decode(value)
        except msgspec.ValidationError:  # the type admits everything but numbers like 1e999
            detail = "a number is out of range"
        except RecursionError:
            raise Unreadable(Reason.MALFORMED, "JSON is nested too deeply") from None
        except DECODE_ERRORS as error:
            if len(value) >= 5 and value[0] == 0 and value[1] < 0x20:
                detail = "starts like a Schema Registry message; set --schema-registry"
                raise Unreadable(Reason.REGISTRY_FRAMING, detail) from None
            detail = f"not JSON: {str(error).removeprefix('JSON is malformed: ')}"
            if not _NEARLY_JSON.search(value):
                raise Unreadable(Reason.MALFORMED, detail) from None
        # The standard library lets these through, so that they cost only the trade they are in.
        try:
            return self.adopt(_decode_nearly_json(value.removeprefix(BOM_UTF8).decode()))
        except (ValueError, ArithmeticError, RecursionError):
            raise Unreadable(Reason.MALFORMED, detail) from None

    def adopt(self, message: object) -> Any:
        """The same for a message that is already dicts and lists."""
        try:
            return msgspec.convert([message], self._holder_type).message
        except DECODE_ERRORS as error:
            detail = f"not shaped as the mapping says: {str(error).partition(' - at ')[0][:100]}"
            raise Unreadable(Reason.MALFORMED, detail) from None
