"""How instruments are chosen and put in order: `where`, `search` and `sort`."""

import heapq
import operator
import re
from collections.abc import Callable, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tickstats._engine.figures import FIGURES, InstrumentStatistics
from tickstats._engine.partial import Steps, slices
from tickstats._ticks import Floats, Ints, Mask

SORT_FIELDS = ["instrument", *FIGURES]
SORTS = [
    sign + term for term in [*SORT_FIELDS, *map("abs({})".format, FIGURES)] for sign in ("", "-")
]
_NAMES_PER_STEP = 4_096
_COMPARISONS = {
    "!=": operator.ne,
    "<=": operator.le,
    ">=": operator.ge,
    "=": operator.eq,
    "<": operator.lt,
    ">": operator.gt,
}
_NUMBER = r"[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?"
_TERMS = "|".join(FIGURES)
FILTER_PATTERN = rf" *({_TERMS}|abs\((?:{_TERMS})\)) *({'|'.join(_COMPARISONS)}) *({_NUMBER}) *"
_NO_LETTER_OR_DIGIT = re.compile(r"[\W_]+")


class Term(NamedTuple):
    """A field, or its magnitude."""

    field: str = "instrument"
    absolute: bool = False

    @classmethod
    def parse(cls, text: str) -> "Term | None":
        if found := re.fullmatch(r"abs\((.*)\)", text):
            return cls(found[1], True) if found[1] in FIGURES else None
        return cls(text) if text in SORT_FIELDS else None

    def of(self, values: Floats) -> Floats:
        figures = FIGURES[self.field].of(values)
        return abs(figures) if self.absolute else figures


class Filter(NamedTuple):
    term: Term
    comparison: str
    number: float

    @classmethod
    def parse(cls, text: str) -> "Filter":
        found = re.fullmatch(FILTER_PATTERN, text[:200]) if len(text) <= 200 else None
        if not found or not (term := Term.parse(found[1])):
            raise ValueError(
                f"where must be like count>=100 or abs(change_pct)>2, not {text[:40]!r}: one of "
                f"{', '.join(FIGURES)}, then one of {' '.join(_COMPARISONS)}, then a number"
            )
        return cls(term, found[2], float(found[3]))

    def holds(self, values: Floats) -> Mask:
        """Never for a figure that is undefined."""
        figures = self.term.of(values)
        holds: Mask = _COMPARISONS[self.comparison](figures, self.number) & ~np.isnan(figures)
        return holds


class Order(NamedTuple):
    """Undefined figures come last, and ties go by name."""

    term: Term = Term()
    descending: bool = False

    @classmethod
    def parse(cls, text: str) -> "Order":
        if term := Term.parse(text.removeprefix("-")):
            return cls(term, text.startswith("-"))
        raise ValueError(
            f"sort must be one of {', '.join(SORT_FIELDS)}, or a number's abs(), "
            "with - before it for descending"
        )

    def first(
        self, count: int, names: Sequence[str], values: Floats, candidates: Ints
    ) -> Steps[Ints]:
        """So many of `candidates`, in order."""
        count = min(count, len(candidates))
        if not count:
            return candidates[:0]
        keys = (yield from self._ascending_keys(values)).take(candidates)
        # Only those at or before the last one's key need their names compared.
        near = keys <= np.partition(keys, count - 1)[count - 1]
        candidates, keys = candidates[near], keys[near]
        backwards = self.descending and self.term.field not in FIGURES
        runs = []
        for start in range(0, len(candidates), _NAMES_PER_STEP):
            rows = slice(start, start + _NAMES_PER_STEP)
            some = candidates[rows].tolist()
            entries = zip(keys[rows].tolist(), [names[one] for one in some], some, strict=True)
            runs.append(sorted(entries, reverse=backwards)[:count])
            yield
        ordered = heapq.merge(*runs, reverse=backwards)
        chosen: list[int] = []
        while len(chosen) < count:
            chosen += [one[2] for one in islice(ordered, min(_NAMES_PER_STEP, count - len(chosen)))]
            yield
        return np.array(chosen, np.int64)

    def sort_rows(self, rows: list[InstrumentStatistics]) -> list[InstrumentStatistics]:
        """Rows are added up in another order than keys, and may differ in the last digit."""
        if self.term.field not in FIGURES:
            return sorted(rows, key=lambda row: row.instrument, reverse=self.descending)

        def key(row: InstrumentStatistics) -> tuple[Any, str]:
            figure = getattr(row, self.term.field)
            if figure is None:
                return np.inf, row.instrument
            figure = abs(figure) if self.term.absolute else figure
            return -figure if self.descending else figure, row.instrument

        return sorted(rows, key=key)

    def _ascending_keys(self, values: Floats) -> Steps[Floats]:
        keys = np.zeros(values.shape[1])
        if self.term.field in FIGURES:
            for rows in slices(len(keys)):
                figures = self.term.of(values[:, rows]) * (-1 if self.descending else 1)
                keys[rows] = np.where(np.isnan(figures), np.inf, figures)
                yield
        return keys


def name_test(prefix: str, search: str) -> Callable[[str], bool]:
    """A search ignores letter case and punctuation, unless it is nothing but punctuation."""
    if not (bare := _bare(search)):
        return lambda name: name.startswith(prefix) and search in name
    return lambda name: name.startswith(prefix) and bare in _bare(name)


def _bare(text: str) -> str:
    return (text if text.isalnum() else _NO_LETTER_OR_DIGIT.sub("", text)).casefold()
