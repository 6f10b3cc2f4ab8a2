"""Brute force in exact arithmetic: keeps every row and recomputes."""

import math
from fractions import Fraction


def exact(number):
    return Fraction(str(number))


def aggregate(events, keep_duplicates=False, allow_negative=False):
    """{id: (count, min timestamp, max timestamp, average)}"""
    kept = {}
    for key, timestamp, value in events:
        if value is None or not math.isfinite(value) or (value < 0 and not allow_negative):
            continue
        earlier = kept.setdefault(key, [])
        if keep_duplicates or all(timestamp != other for other, _ in earlier):
            earlier.append((timestamp, value))
    return {
        key: (
            len(rows),
            min(timestamp for timestamp, _ in rows),
            max(timestamp for timestamp, _ in rows),
            float(sum(exact(value) for _, value in rows) / len(rows)),
        )
        for key, rows in kept.items()
    }


def rolling(rows, window, closed="both"):
    """For each (instrument, time, value): its (count, sum, min, max)."""
    results = []
    for at, (instrument, time, _) in enumerate(rows):
        values = [
            value
            for other, then, value in rows[: at + 1]
            if other == instrument
            and (time - then <= window if closed == "both" else time - then < window)
        ]
        results.append((len(values), float(sum(map(exact, values))), min(values), max(values)))
    return results
