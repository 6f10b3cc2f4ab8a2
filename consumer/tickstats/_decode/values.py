"""What a valid name, price, size and id are, and the words for a value that is none.

The library, the decoders, POST and the file commands all take their rules from here.
"""

import re
from decimal import Decimal
from uuid import UUID

import numpy as np

from tickstats._decode.protocol import Reason
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE, Floats

MAX_TRADE_ID_CHARS = 256
MAX_SHOWN_CHARS = 40
SIDE_SIGNS = {"buy": 1, "sell": -1}

DECIMAL_TEXT = re.compile(r"[+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# A few bytes in base64. With neither padding nor a capital it is more likely to be a word.
_BASE64 = re.compile(r"(?=.{4,48}$)(?=.*[A-Z=])(?:[\w+/]{4})*(?:[\w+/]{2}==|[\w+/]{3}=)?", re.ASCII)
_BINARY_DECIMAL_ADVICE = (
    "if it is an encoded decimal, set decimal.handling.mode=string in Debezium"
    " or decimal.format=NUMERIC in Kafka Connect's JsonConverter"
)
_SURROGATE = re.compile("[\ud800-\udfff]")


class BadField(ValueError):
    """A field gives no usable value. The message says why."""

    reason = Reason.BAD_FIELD


class MissingField(BadField):
    reason = Reason.MISSING_FIELD


class FarFuture(BadField):
    reason = Reason.TOO_FAR_AHEAD


def show(value: object) -> str:
    """A short, printable stand-in for any value that a producer can send."""
    if isinstance(value, str):
        return repr(value[:MAX_SHOWN_CHARS]) + "..." * (len(value) > MAX_SHOWN_CHARS)
    if value is None or isinstance(value, bool):
        return "null" if value is None else str(value).lower()
    if isinstance(value, int | float | Decimal):
        too_long = isinstance(value, int) and abs(value) >= 10**MAX_SHOWN_CHARS
        return "a huge number" if too_long else str(value)[:MAX_SHOWN_CHARS]
    if isinstance(value, bytes):
        return "binary data"
    return "an array" if isinstance(value, list) else "an object"


def is_unicode(text: str) -> bool:
    return text.isascii() or not _SURROGATE.search(text)


def read_instrument(value: object) -> str:
    if not isinstance(value, str):
        raise BadField(f"must be text, not {show(value)}")
    if not value:
        raise BadField("must not be empty")
    if len(value) > MAX_INSTRUMENT_CHARS:
        raise BadField(f"has {len(value)} characters; the limit is {MAX_INSTRUMENT_CHARS}")
    if not is_unicode(value):
        raise BadField("has a lone surrogate, so it is not valid Unicode")
    return value


def read_instrument_or_id(value: object) -> str:
    """Other people's feeds may number their instruments."""
    return read_instrument(str(value) if _is_id(value) else value)


def read_key(value: object) -> object:
    """A record's key as text. Anything that is not bytes passes through."""
    if not isinstance(value, bytes):
        return value
    if value.startswith(b"\0"):
        raise BadField("the record's key is binary, not text")
    try:
        return value.decode()
    except UnicodeDecodeError:
        raise BadField("the record's key is not UTF-8") from None


def read_price(value: object) -> float:
    if isinstance(value, str):
        if not DECIMAL_TEXT.fullmatch(value):
            advice = f"; {_BINARY_DECIMAL_ADVICE}" if _BASE64.fullmatch(value) else ""
            raise BadField(f"{show(value)} is not a decimal number{advice}")
    elif isinstance(value, bool) or not isinstance(value, float | int | Decimal):
        encoded = isinstance(value, bytes) or (isinstance(value, dict) and "scale" in value)
        advice = f"; {_BINARY_DECIMAL_ADVICE}" if encoded else ""
        raise BadField(f"must be a number, not {show(value)}{advice}")
    try:
        number = float(value)
    except OverflowError:
        number = float("inf")
    if not abs(number) <= MAX_MAGNITUDE:
        raise BadField(f"must be finite and within ±1e100, not {show(value)}")
    return number


def scale_prices(prices: Floats, scale: Decimal) -> Floats:
    """As a producer would have sent them: 1234 and 0.01 give 12.34, and 1.1 and 100 give 110."""
    numerator, denominator = scale.as_integer_ratio()
    with np.errstate(all="ignore"):
        scaled = prices * float(numerator) / float(denominator)
        # That is already right for a whole price. Any other was rounded once before, so a result
        # that is within that error of a decimal of 15 digits is that decimal.
        power = 10.0 ** np.clip(14 - np.floor(np.log10(np.abs(scaled))), 0, 22)
        rounded = np.rint(scaled * power) / power
        is_noise = (prices % 1 != 0) & (np.abs(rounded - scaled) <= 4e-16 * np.abs(scaled))
    return np.where(is_noise, rounded, scaled)


def read_size(value: object) -> float:
    size = read_price(value)
    if size < 0:
        raise BadField(f"must not be negative, but is {show(value)}")
    return size


def read_trade_id(value: object) -> str:
    """As text, so that 7 and "7" are one trade."""
    if _is_id(value):
        return str(value)
    if not isinstance(value, str) or len(value) > MAX_TRADE_ID_CHARS:
        limit = f"text of up to {MAX_TRADE_ID_CHARS} characters"
        raise BadField(f"must be a whole number or {limit}, not {show(value)}")
    return value


def _is_id(value: object) -> bool:
    return (type(value) is int and abs(value) < 2**128) or isinstance(value, UUID)
