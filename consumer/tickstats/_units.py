"""Durations and sizes as people write them."""

import re
from decimal import Decimal

_MS_PER_UNIT = {"ms": 1, "s": 1_000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_BYTES_PER_UNIT = {"kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 2**10, "mib": 2**20, "gib": 2**30}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
DURATION_PATTERN = rf"^({_NUMBER})({'|'.join(_MS_PER_UNIT)})$"


def parse_duration_ms(text: str) -> int:
    match = re.fullmatch(DURATION_PATTERN, text)
    if not match:
        raise ValueError(f"{text[:40]!r} is not a duration such as 500ms, 60s or 5m")
    milliseconds = Decimal(match[1]) * _MS_PER_UNIT[match[2]]
    if milliseconds != int(milliseconds):
        raise ValueError(f"{text!r} is not a whole number of milliseconds")
    return int(milliseconds)


def format_duration(milliseconds: int) -> str:
    if milliseconds < 1_000:
        return f"{milliseconds}ms"
    if milliseconds > 60_000 and milliseconds % 60_000 == 0:
        return f"{milliseconds // 60_000}m"
    return f"{Decimal(milliseconds) / 1_000}s"


def parse_bytes(text: str) -> int:
    match = re.fullmatch(rf"({_NUMBER}) ?({'|'.join(_BYTES_PER_UNIT)})", text.lower())
    if not match:
        raise ValueError(f"{text[:40]!r} is not a size such as 512MB or 2GB")
    return int(Decimal(match[1]) * _BYTES_PER_UNIT[match[2]])
