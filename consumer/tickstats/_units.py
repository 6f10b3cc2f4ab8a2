"""Durations, sizes and instants as people write them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

_MS_PER_UNIT = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BYTES_PER_UNIT = {"k": 10**3, "m": 10**6, "g": 10**9, "ki": 2**10, "mi": 2**20, "gi": 2**30}
# Always a whole number of milliseconds.
DURATION_PATTERN = r"[0-9]{1,12}(ms|(\.[0-9]{1,3})?[smhd])"
# In a URL, an unescaped + arrives as a space.
INSTANT_PATTERN = (
    r"[0-9]{1,15}|[0-9]{4}-[0-9-]{5}[Tt ][0-9:]{8}(\.[0-9]{1,12})?([Zz]|[ +-][0-9:]{5})"
)
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def parse_duration_ms(text: str) -> int:
    if not re.fullmatch(DURATION_PATTERN, text):
        raise ValueError(f"{text[:40]!r} is not a duration such as 500ms, 1.5s or 5m")
    number = text.rstrip("smhd")
    return int(Decimal(number) * _MS_PER_UNIT[text.removeprefix(number)])


def format_duration(milliseconds: int) -> str:
    if milliseconds < 1_000:
        return f"{milliseconds}ms"
    if milliseconds > 86_400_000 and milliseconds % 86_400_000 == 0:
        return f"{milliseconds // 86_400_000}d"
    if milliseconds % 3_600_000 == 0:
        return f"{milliseconds // 3_600_000}h"
    if milliseconds > 60_000 and milliseconds % 60_000 == 0:
        return f"{milliseconds // 60_000}m"
    return f"{Decimal(milliseconds) / 1_000}s"


def parse_bytes(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,12}(?:\.[0-9]{1,9})?) ?([kmg]i?)b?", text.lower())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a size such as 512MB or 2GB")
    return int(Decimal(match[1]) * _BYTES_PER_UNIT[match[2]])


def parse_instant_ms(text: str) -> int:
    if not re.fullmatch(INSTANT_PATTERN, text):
        raise ValueError(
            f"{text[:40]!r} is neither epoch milliseconds nor a time such as 2026-03-02T14:30:00Z"
        )
    if text.isdigit():
        return int(text)
    when = datetime.fromisoformat(text[:19].upper() + text[19:].upper().replace(" ", "+"))
    return (when - _EPOCH) // timedelta(milliseconds=1)


def format_instant(epoch_ms: int) -> str:
    when = (_EPOCH + timedelta(milliseconds=epoch_ms)).replace(tzinfo=None)
    return when.isoformat(timespec="milliseconds" if epoch_ms % 1_000 else "seconds") + "Z"
