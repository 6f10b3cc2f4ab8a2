"""The questions that the API asks, and their answers from this process's own window."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from typing import Generic, NamedTuple, Protocol, TypeVar

from tickstats._service.assessment import assess, list_warnings, report_partitions
from tickstats._service.ingest import Ingest
from tickstats._service.log import Partition
from tickstats._service.outcomes import LatestRejects
from tickstats._service.standing import PartitionReport, Standing
from tickstats._ticks import Floats
from tickstats._window import figures
from tickstats._window.figures import Bar, InstrumentStatistics
from tickstats._window.ranking import Page, Ranking, rank_view
from tickstats._window.steps import Steps, finish
from tickstats._window.view import View

T = TypeVar("T")

# The same question within one millisecond, with no tick between, has the same answer.
_MAX_REMEMBERED = 256


class Answer(NamedTuple, Generic[T]):
    value: T
    standing: Standing


class Status(NamedTuple):
    standing: Standing
    warnings: list[str]
    partitions: list[PartitionReport]


class Market(Protocol):
    """This process's window, or those of a whole group. `window_ms` has been checked."""

    async def status(self) -> Status: ...

    async def rejects(self) -> LatestRejects: ...

    async def totals(self, instrument: str | None, window_ms: int) -> Answer[Floats]: ...

    async def watchlist(
        self, instruments: Sequence[str], window_ms: int
    ) -> Answer[list[InstrumentStatistics]]: ...

    async def ranking(self, ranking: Ranking, window_ms: int) -> Answer[Page]: ...

    async def bars(self, instrument: str, window_ms: int) -> Answer[list[Bar]]: ...

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        """Waits until the records at `offsets` are applied. False if a tick of then was shed."""
        ...


class LocalMarket:
    def __init__(self, ingest: Ingest) -> None:
        self._ingest = ingest
        self._follower = ingest.follower
        self._store = ingest.follower.intake.store
        self._span = ingest.follower.settings.span
        self._remembered: dict[tuple[str | None, int], Answer[Floats]] = {}
        self._remembered_at = (0, 0, 0)

    def open(self, window_ms: int, as_of_ms: int | None = None) -> Answer[View]:
        now = self._follower.now()
        as_of_ms = now.wall_ms if as_of_ms is None else as_of_ms
        view = self._store.view(self._span.start_ms(as_of_ms, window_ms))
        return Answer(view, assess(self._follower, now, as_of_ms, window_ms))

    async def status(self) -> Status:
        standing = self.open(self._span.window_ms).standing
        return Status(standing, list_warnings(self._follower), report_partitions(self._follower))

    async def rejects(self) -> LatestRejects:
        return self._follower.intake.rejects.latest()

    async def totals(self, instrument: str | None, window_ms: int) -> Answer[Floats]:
        now = self._follower.now()
        moment = (*now, self._store.version)
        if moment != self._remembered_at or len(self._remembered) >= _MAX_REMEMBERED:
            self._remembered, self._remembered_at = {}, moment
        answer = self._remembered.get((instrument, window_ms))
        if answer is None:
            totals = self._store.totals(instrument, self._span.start_ms(now.wall_ms, window_ms))
            answer = Answer(totals, assess(self._follower, now, now.wall_ms, window_ms))
            self._remembered[instrument, window_ms] = answer
        return answer

    async def watchlist(
        self, instruments: Sequence[str], window_ms: int
    ) -> Answer[list[InstrumentStatistics]]:
        def read(view: View) -> Steps[list[InstrumentStatistics]]:
            found = yield from view.of_instruments(instruments)
            return finish(figures.watchlist_of(instruments, found))

        return await self._ingest.turns.brief_read(lambda: self._answer(read, window_ms))

    async def ranking(self, ranking: Ranking, window_ms: int) -> Answer[Page]:
        return await self._ingest.turns.long_read(
            lambda: self._answer(lambda view: rank_view(view, ranking), window_ms)
        )

    async def bars(self, instrument: str, window_ms: int) -> Answer[list[Bar]]:
        view, standing = self.open(window_ms)
        return Answer(finish(figures.bars_of(view.by_second(instrument))), standing)

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        try:
            async with asyncio.timeout(timeout_s):
                await self._ingest.wait_applied(offsets)
        except TimeoutError:
            return False
        if timestamp_ms is None:
            return True
        self._store.settle()
        sources = map(self._follower.settings.source_of, offsets)
        shed_until_ms = self._store.shed_until_ms
        return all(shed_until_ms.get(source, timestamp_ms - 1) < timestamp_ms for source in sources)

    def _answer(self, read: Callable[[View], Steps[T]], window_ms: int) -> Steps[Answer[T]]:
        view, standing = self.open(window_ms)
        return Answer((yield from read(view)), standing)
