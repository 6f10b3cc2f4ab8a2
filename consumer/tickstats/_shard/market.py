"""The whole market's answers, merged from every member's summaries."""

import asyncio
import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tickstats._service.assessment import assess
from tickstats._service.follower import Follower
from tickstats._service.log import Partition
from tickstats._service.market import Answer, Status
from tickstats._service.outcomes import MAX_REJECTS, LatestRejects
from tickstats._service.turns import run_in_slices
from tickstats._shard import wire
from tickstats._shard.coverage import Coverage, cover
from tickstats._shard.member import Member
from tickstats._shard.peers import Peers
from tickstats._shard.wire import AnyAsk, Question, Reply
from tickstats._ticks import Floats
from tickstats._window import figures, summaries
from tickstats._window.figures import Bar, InstrumentStatistics
from tickstats._window.partial import Partial
from tickstats._window.ranking import Page, Ranking, rank_partial

_DEADLINE_S = 1.0
_RANKING_DEADLINE_S = 3.0
# Beyond the skew of their clocks, members keep ticks for as long as a question may be under way.
GRACE_MS = int(_RANKING_DEADLINE_S * 1_000)
_ASK_AGAIN_S = 0.05


class GroupMarket:
    def __init__(self, follower: Follower, member: Member, peers: Peers) -> None:
        self._follower = follower
        self._member = member
        self._peers = peers
        self._window_ms = follower.settings.span.window_ms

    async def status(self) -> Status:
        question = self._question(wire.AskStatus(), self._window_ms)
        replies = await self._ask_all(question, _DEADLINE_S)
        found = [reply.status for reply in replies.values() if reply.status]
        partitions = [report for status in found for report in status.partitions]
        # Members word one cause with different numbers.
        warnings = {text.partition("(")[0]: text for status in found for text in status.warnings}
        return Status(
            self._cover(question, replies).standing,
            list(warnings.values()),
            sorted(partitions, key=lambda report: (report.topic, report.partition)),
        )

    async def rejects(self) -> LatestRejects:
        question = self._question(wire.AskRejects(), self._window_ms)
        replies = await self._ask_all(question, _DEADLINE_S)
        found = [reply.rejects for reply in replies.values() if reply.rejects]
        rejects = [reject for latest in found for reject in latest.rejects]
        rejects.sort(key=lambda reject: reject.refused_at, reverse=True)
        return LatestRejects(sum(latest.total for latest in found), rejects[:MAX_REJECTS])

    async def totals(self, instrument: str | None, window_ms: int) -> Answer[Floats]:
        if instrument is None:
            found, standing = await self._gather(wire.AskMarket(), window_ms)
        else:
            found, standing = await self._gather(wire.AskInstruments([instrument]), window_ms)
        return Answer(summaries.total(found.values), standing)

    async def watchlist(
        self, instruments: Sequence[str], window_ms: int
    ) -> Answer[list[InstrumentStatistics]]:
        found, standing = await self._gather(wire.AskInstruments(list(instruments)), window_ms)
        return Answer(await run_in_slices(figures.watchlist_of(instruments, found)), standing)

    async def ranking(self, ranking: Ranking, window_ms: int) -> Answer[Page]:
        # An instrument may be on several members, so none can tell alone whether it is on the page.
        ask = wire.AskPrefix(ranking.prefix)
        found, standing = await self._gather(ask, window_ms, _RANKING_DEADLINE_S)
        return Answer(await run_in_slices(rank_partial(found, ranking)), standing)

    async def bars(self, instrument: str, window_ms: int) -> Answer[list[Bar]]:
        found, standing = await self._gather(wire.AskSeconds(instrument), window_ms)
        return Answer(await run_in_slices(figures.bars_of(found)), standing)

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        unconfirmed = dict(offsets)

        async def confirm_with(url: str) -> None:
            # Over and over, as a partition may be on its way from one member to another.
            while unconfirmed:
                ask = wire.AskApplied(list(unconfirmed.items()), timestamp_ms, _DEADLINE_S / 2)
                reply = await self._ask(url, self._question(ask, self._window_ms), _DEADLINE_S)
                for partition in reply.applied:
                    unconfirmed.pop(partition, None)
                if unconfirmed:
                    await asyncio.sleep(_ASK_AGAIN_S)

        is_ours = offsets.keys() <= self._follower.partitions.keys()
        urls = [self._peers.own.url, *([] if is_ours else self._peers.urls)]
        tasks = [asyncio.create_task(confirm_with(url)) for url in urls]
        try:
            with contextlib.suppress(TimeoutError):
                await next(asyncio.as_completed(tasks, timeout=timeout_s))
        finally:
            for task in tasks:
                task.cancel()
        return not unconfirmed

    async def _gather(
        self, ask: AnyAsk, window_ms: int, timeout_s: float = _DEADLINE_S
    ) -> Answer[Partial[Any]]:
        question = self._question(ask, window_ms)
        replies = await self._ask_all(question, timeout_s)
        coverage = self._cover(question, replies)
        found = [
            reply.summaries.unpack().only(coverage.sources[url])
            for url, reply in replies.items()
            if reply.summaries
        ]
        return Answer(Partial.join(found), coverage.standing)

    def _question(self, ask: AnyAsk, window_ms: int) -> Question:
        now_ms = self._follower.now().wall_ms
        return Question(ask, now_ms, window_ms, self._peers.own.terms, os.urandom(12))

    async def _ask(self, url: str, question: Question, timeout_s: float) -> Reply:
        if url == self._peers.own.url:
            return await self._member.answer(question)
        # Cancelling a call would cost its pooled connection, and it ends by its deadline anyway.
        return await asyncio.shield(self._peers.ask(url, question, timeout_s))

    async def _ask_all(self, question: Question, timeout_s: float) -> dict[str, Reply]:
        urls = [*self._peers.urls, self._peers.own.url]
        replies = await asyncio.gather(*(self._ask(url, question, timeout_s) for url in urls))
        return dict(zip(urls, replies, strict=True))

    def _cover(self, question: Question, replies: Mapping[str, Reply]) -> Coverage:
        follower = self._follower
        return cover(
            {url: reply.claim for url, reply in replies.items() if reply.claim},
            assess(follower, follower.now(), question.as_of_ms, question.window_ms),
            self._peers.troubles
            + [f"member {url}: {reply.refusal}" for url, reply in replies.items() if reply.refusal],
            follower.settings,
        )
