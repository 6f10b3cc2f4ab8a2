"""What a cell looks like. Only for finding a file's layout; values are read elsewhere."""

import re
from collections import Counter
from collections.abc import Iterable
from enum import Enum, auto

from tickstats._files.calendar import CLOCK, DATE, ZONE
from tickstats._files.numbers import MISSING


class Kind(Enum):
    EMPTY = auto()
    TEXT = auto()
    NUMBER = auto()
    EPOCH = auto()  # a number with the digits of a recent epoch time or of a compact date and time
    DATE = auto()  # with no time of day
    CLOCK = auto()  # with no date
    INSTANT = auto()


# Digits in threes. `100 200` may be two columns, so one plain space counts only before a fraction.
_GROUPED = r"\d{1,3}(([\u00a0\u202f'\u2019]\d{3})+([.,]\d+)?|( \d{3})+([.,]\d+| \d{3}))"
_GROUPED_EPOCH = r"[12]([ \u00a0\u202f'\u2019.,]\d{3}){3,6}([.,]\d+)?"
_UNSIGNED = rf"[$€£¥]?(\d[\d.,]*|[.,]\d+|{_GROUPED})(e[-+]?\d+)?(\s?[$€£¥])?"
_PATTERNS = {
    Kind.EPOCH: r"[12]\d{9}(\d{3}){0,3}([.,]\d+)?|(19|20)\d\d[01]\d[0-3]\d{5,}(\.\d+)?|"
    + _GROUPED_EPOCH,
    Kind.DATE: r"(19|20)\d\d(0[1-9]|1[0-2])[0-3]\d|\d{1,4}\.\d\d?\.\d{1,4}",
    Kind.NUMBER: rf"[-+\u2212]?{_UNSIGNED}|\({_UNSIGNED}\)|{_UNSIGNED}-",
    Kind.CLOCK: rf"{CLOCK}{ZONE}",
}


def kind_of(cell: str) -> Kind:
    cell = cell.strip()
    if cell.lower() in MISSING:
        return Kind.EMPTY
    for kind, pattern in _PATTERNS.items():
        if re.fullmatch(pattern, cell, re.IGNORECASE):
            return kind
    if date := re.match(DATE, cell):
        if date.end() == len(cell):
            return Kind.DATE
        if re.match(r"[TD ,_-]+\d\d?:?\d\d", cell[date.end() :], re.IGNORECASE):
            return Kind.INSTANT
    return Kind.TEXT


def is_data(cell: str) -> bool:
    return kind_of(cell) not in (Kind.EMPTY, Kind.TEXT)


def usual_kind(cells: Iterable[str]) -> Kind:
    kinds = Counter(map(kind_of, cells))
    del kinds[Kind.EMPTY]
    return kinds.most_common(1)[0][0] if kinds else Kind.EMPTY
