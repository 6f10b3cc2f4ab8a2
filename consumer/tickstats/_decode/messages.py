"""Turns each message's bytes into objects, or says why it cannot."""

import json
import re
from codecs import BOM_UTF8
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import Any

import msgspec

from tickstats._decode.paths import Route, message_type
from tickstats._decode.protocol import Reason

# Kafka's own default limit. It bounds the time that one message takes.
MAX_MESSAGE_BYTES = 1_000_000
_LONG_MESSAGE_BYTES = 200_000
# msgspec raises all of these: for bad JSON, bad UTF-8, no bytes at all and deep nesting.
DECODE_ERRORS = (msgspec.DecodeError, ValueError, TypeError, RecursionError)

# What Python's and Windows' writers put into otherwise sound JSON.
_NEARLY_JSON = re.compile(rb"NaN|Infinity|\\u[dD]|\xef\xbb\xbf")
_ENDLESS_DIGITS = re.compile(rb"(?<![0-9.])[0-9]{4300,}+(?![.eE])")  # more than Python reads
_BARE_NAN = re.compile(rb"NaN[,}\]]")
# By way of Python code, so that other threads get their turn during a long message.
_decode_nearly_json = json.JSONDecoder(parse_float=lambda text: Decimal(text)).raw_decode


class Unreadable(msgspec.Struct, gc=False):
    """Stands in for a message that gives nothing. Raising it would slow a flood of them."""

    reason: Reason
    detail: str


ENCODED_TWICE = Unreadable(
    Reason.MALFORMED, "JSON inside a JSON string: the producer encodes its messages twice"
)


def is_json_text(node: object) -> bool:
    return type(node) is str and node.lstrip().startswith(("{", "["))


def check_size(value: bytes | None) -> bytes | Unreadable:
    if value is None:
        return Unreadable(Reason.NULL_VALUE, "the record has no value")
    if len(value) > MAX_MESSAGE_BYTES:
        return Unreadable(Reason.TOO_LARGE, f"{len(value)} bytes; the limit is {MAX_MESSAGE_BYTES}")
    return value


def all_small(values: Sequence[Any]) -> bool:
    """Whether `check_size` would pass every one."""
    try:
        # Joining is the quickest way to add up the lengths.
        return len(b"".join(values)) <= MAX_MESSAGE_BYTES or (
            max(map(len, values)) <= MAX_MESSAGE_BYTES
        )
    except TypeError:
        return False


class MessageReader:
    """Reads the parts of a message that the routes lead to.

    `optional` routes are read too, but nothing at their ends makes a message unreadable.
    """

    def __init__(
        self,
        routes: Sequence[Route],
        max_bytes: int = MAX_MESSAGE_BYTES,
        optional: Sequence[Route] = (),
    ) -> None:
        self._max_bytes = max_bytes
        self._essential = MessageReader(routes, max_bytes) if optional else None
        routes = [*routes, *optional]
        # `convert` compiles a bare union on every call, but a struct only once.
        holds = [("message", message_type(routes, from_json=False))]
        self._holder_type: Any = msgspec.defstruct("Holder", holds, array_like=True)
        json_type = message_type(routes, from_json=True)
        self._decode = msgspec.json.Decoder(json_type, float_hook=str).decode
        sharing_type = message_type(routes, from_json=True, shares_gil=True)
        self._decode_long = msgspec.json.Decoder(sharing_type, float_hook=str).decode

    def read_all(self, values: Sequence[Any]) -> list[Any] | None:
        """The usual case, at speed. None: some message needs `read`."""
        try:
            decode = self._decode_for(values[0]) if len(values) == 1 else self._decode
            messages = list(map(decode, values)) if all_small(values) else None
        except DECODE_ERRORS:
            return None
        return None if messages and str in set(map(type, messages)) else messages

    def read(self, value: bytes | None) -> Any:
        """The message, or an Unreadable."""
        if value is None or len(value) > self._max_bytes:
            return check_size(value)
        # A feed that writes NaN tends to write it often, and failing first would double the cost.
        if _BARE_NAN.search(value) and (message := self._read_nearly_json(value)) is not None:
            return message
        try:
            message = self._decode_for(value)(value)
            return ENCODED_TWICE if is_json_text(message) else message
        except msgspec.ValidationError:  # the type admits everything but numbers like 1e999
            detail = "a number is out of range"
        except RecursionError:
            return Unreadable(Reason.MALFORMED, "JSON is nested too deeply")
        except DECODE_ERRORS as error:
            if len(value) >= 5 and value[0] == 0 and value[1] < 0x20:
                detail = "starts like a Schema Registry message; set --schema-registry"
                return Unreadable(Reason.REGISTRY_FRAMING, detail)
            detail = f"not JSON: {str(error).removeprefix('JSON is malformed: ')}"
            if "UTF-8" not in detail.upper() and not _NEARLY_JSON.search(value):
                return Unreadable(Reason.MALFORMED, detail)
        message = self._read_nearly_json(value)
        if (
            message is None
            and self._essential
            and type(self._essential.read(value)) is not Unreadable
        ):
            mended = _ENDLESS_DIGITS.sub(b"1e999", value.decode(errors="replace").encode())
            message = self._read_nearly_json(mended)
        return Unreadable(Reason.MALFORMED, detail) if message is None else message

    def _decode_for(self, value: bytes) -> Callable[[bytes], Any]:
        return self._decode_long if len(value) > _LONG_MESSAGE_BYTES else self._decode

    def _read_nearly_json(self, value: bytes) -> Any:
        """The standard library lets NaN and its like through, so they cost only their own trade."""
        try:
            text = value.removeprefix(BOM_UTF8).strip(b" \t\r\n").decode()
            message, end = _decode_nearly_json(text)
        except (ValueError, ArithmeticError, RecursionError):
            return None
        return self.adopt(message) if end == len(text) else None

    def adopt(self, message: object) -> Any:
        """The same for a message that is already dicts and lists."""
        try:
            return msgspec.convert([message], self._holder_type).message
        except DECODE_ERRORS as error:
            detail = f"not shaped as the mapping says: {str(error).partition(' - at ')[0][:100]}"
            return Unreadable(Reason.MALFORMED, detail)
