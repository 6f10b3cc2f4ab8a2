"""Summaries that are still apart by source, as one store or one member of a group gives them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Generic, TypeVar

import numpy as np

from tickstats._ticks import Floats, Ints
from tickstats._window import summaries
from tickstats._window.steps import SUMMARIES_PER_STEP, Steps

Label = TypeVar("Label", str, int)


@dataclass(slots=True)
class Partial(Generic[Label]):
    labels: list[Label]  # what each summary is of: an instrument or a second
    sources: Ints
    values: Floats

    @staticmethod
    def join(partials: Sequence["Partial[Label]"]) -> "Partial[Label]":
        if not partials:
            return Partial([], np.empty(0, np.int64), summaries.empty(0))
        return Partial(
            [label for partial in partials for label in partial.labels],
            np.concatenate([partial.sources for partial in partials]),
            np.concatenate([partial.values for partial in partials], axis=1),
        )

    def only(self, sources: Collection[int]) -> "Partial[Label]":
        keep = np.isin(self.sources, list(sources))
        if keep.all():
            return self
        labels = list(compress(self.labels, keep.tolist()))
        return Partial(labels, self.sources[keep], self.values[:, keep])

    def merged(self) -> Steps[tuple[dict[Label, int], Floats]]:
        """One summary for each label, and the column in which each label's stands."""
        columns: dict[Label, int] = {}
        groups = np.empty(len(self.labels), np.int64)
        for start in range(0, len(self.labels), SUMMARIES_PER_STEP):
            rows = slice(start, start + SUMMARIES_PER_STEP)
            groups[rows] = [columns.setdefault(label, len(columns)) for label in self.labels[rows]]
            yield
        if len(columns) == len(self.labels):
            return columns, self.values
        return columns, (yield from across_sources(self.values, self.sources, groups, len(columns)))


def across_sources(
    values: Floats,
    sources: Ints,
    groups: Ints,
    group_count: int,
    parts: Sequence[summaries.Part] | None = None,
) -> Steps[Floats]:
    """Merges each group in order of source, which settles open and last among equal timestamps."""
    merged = summaries.empty(group_count, len(values))
    (filled,) = ((values[summaries.COUNT] > 0) & (groups >= 0)).nonzero()
    order = filled.take(sources.take(filled).astype(np.uint32).argsort(kind="stable"))
    for start in range(0, len(order), SUMMARIES_PER_STEP):
        rows = order[start : start + SUMMARIES_PER_STEP]
        summaries.merge(merged, groups.take(rows), values.take(rows, axis=1), parts)
        yield
    return merged
