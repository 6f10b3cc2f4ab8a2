"""The stretches of time of which a source's ticks may be missing. A loss is never silent."""

from collections.abc import Iterator
from enum import Enum, auto
from typing import NamedTuple

FOREVER_MS = 2**62
EVERY_SOURCE = -1
# For each source and cause. Past it the two oldest become one, which can only overstate the loss.
_MAX_GAPS = 8


class Cause(Enum):
    UNREAD = auto()  # history that has not been read yet
    SHED = auto()  # at the memory limit
    REMOVED = auto()  # from the log, before they were read
    UNAMENDED = auto()  # a cancel or a duplicate could not be taken out


class Gap(NamedTuple):
    source: int
    cause: Cause
    from_ms: int
    to_ms: int


class Gaps:
    def __init__(self) -> None:
        self._gaps: dict[tuple[int, Cause], list[Gap]] = {}

    def __bool__(self) -> bool:
        return bool(self._gaps)

    def add(self, gap: Gap) -> None:
        merged: list[Gap] = []
        for one in sorted([*self._gaps.get(gap[:2], ()), gap]):
            if merged and one.from_ms <= merged[-1].to_ms + 1_000:
                merged[-1] = merged[-1]._replace(to_ms=max(merged[-1].to_ms, one.to_ms))
            else:
                merged.append(one)
        if len(merged) > _MAX_GAPS:
            merged[:2] = [merged[0]._replace(to_ms=merged[1].to_ms)]
        self._gaps[gap[:2]] = merged

    def of(self, source: int, cause: Cause) -> list[Gap]:
        return self._gaps.get((source, cause), [])

    def close(self, source: int, *causes: Cause) -> None:
        for cause in causes:
            self._gaps.pop((source, cause), None)

    def close_removed_before(self, source: int, time_ms: int) -> None:
        if all(gap.to_ms < time_ms for gap in self.of(source, Cause.REMOVED)):
            self.close(source, Cause.REMOVED)

    def within(self, from_ms: int, to_ms: int) -> Iterator[Gap]:
        for gaps in self._gaps.values():
            yield from (gap for gap in gaps if gap.from_ms <= to_ms and from_ms <= gap.to_ms)

    def whole_from_ms(self, oldest_ms: int, to_ms: int) -> int:
        """From when on, up to `to_ms`, nothing is missing."""
        return max((gap.to_ms + 1 for gap in self.within(oldest_ms, to_ms)), default=oldest_ms)

    def expire(self, oldest_ms: int) -> None:
        for key, gaps in list(self._gaps.items()):
            if gaps[0].to_ms < oldest_ms and gaps[0].cause is not Cause.UNREAD:
                del gaps[0]
            if not gaps:
                del self._gaps[key]
