"""Summaries that are still apart by source, as one engine gives them, and how they are merged.

Long work is a generator that pauses every millisecond or two, so that its caller can too.
"""

from collections.abc import Collection, Generator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any, TypeVar

import numpy as np

from tickstats._engine import summaries
from tickstats._ticks import Floats, Ints

T = TypeVar("T")
Steps = Generator[None, None, T]

SUMMARIES_PER_STEP = 16_384


def finish(steps: Steps[T]) -> T:
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result


def slices(length: int) -> list[slice]:
    """A step's worth each."""
    return [slice(at, at + SUMMARIES_PER_STEP) for at in range(0, length, SUMMARIES_PER_STEP)]


@dataclass(slots=True)
class Partial:
    labels: list[Any]  # what each summary is of: an instrument's name, or a bar's start
    sources: Ints
    values: Floats
    previous_from_ms: int = 0  # Before this, the engine does not know what it may have missed.
    total: int | None = None  # of a ranking's instruments, if only its page is here

    @staticmethod
    def join(partials: Sequence["Partial"]) -> "Partial":
        if not partials:
            return Partial([], np.empty(0, np.int64), summaries.empty(0, summaries.ANSWER_HEIGHT))
        return Partial(
            [label for partial in partials for label in partial.labels],
            np.concatenate([partial.sources for partial in partials]),
            np.concatenate([partial.values for partial in partials], axis=1),
            max(partial.previous_from_ms for partial in partials),
        )

    def only(self, sources: Collection[int]) -> "Partial":
        """Totals are of all an engine's sources at once, and so are left out."""
        keep = np.isin(self.sources, list(sources))
        labels = list(compress(self.labels, keep.tolist()))
        return Partial(labels, self.sources[keep], self.values[:, keep], self.previous_from_ms)

    def lacks_previous(self) -> bool:
        return bool((self.values[summaries.PREVIOUS_MS] == -np.inf).any())

    def merged(self) -> Steps[tuple[dict[Any, int], Floats]]:
        """One summary for each label, and the column in which each label's stands."""
        columns: dict[Any, int] = {}
        groups = np.empty(len(self.labels), np.int64)
        for rows in slices(len(self.labels)):
            groups[rows] = [columns.setdefault(label, len(columns)) for label in self.labels[rows]]
            yield
        values = self.values
        if len(columns) < len(self.labels):
            values = yield from across_sources(values, self.sources, groups, len(columns))
        if len(values) == summaries.ANSWER_HEIGHT:
            times_ms = values[summaries.PREVIOUS_MS]
            times_ms[times_ms < self.previous_from_ms] = -np.inf
        return columns, values


def across_sources(
    values: Floats,
    sources: Ints,
    groups: Ints,
    group_count: int,
    parts: Sequence[summaries.Part] | None = None,
) -> Steps[Floats]:
    """Merges each group in order of source, which settles open and last among equal timestamps."""
    merged = summaries.empty(group_count, len(values))
    (grouped,) = (groups >= 0).nonzero()
    order = grouped.take(sources.take(grouped).astype(np.uint32).argsort(kind="stable"))
    for rows in slices(len(order)):
        targets, incoming = groups.take(order[rows]), values.take(order[rows], axis=1)
        summaries.merge_filled(merged, targets, incoming, parts)
        if len(values) == summaries.ANSWER_HEIGHT:
            summaries.previous(merged, targets, incoming)
        yield
    return merged
