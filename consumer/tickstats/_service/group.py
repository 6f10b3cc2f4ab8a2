"""The whole market's answers: every member reads the same query, and the one asked merges."""

import asyncio
import contextlib
import os
import ssl
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tickstats._engine.partial import Partial
from tickstats._engine.queries import Query, Ranking
from tickstats._service import coverage
from tickstats._service.consumer import Consumer
from tickstats._service.coverage import (
    Ask,
    AskApplied,
    AskQuery,
    AskRejects,
    AskStatus,
    Claim,
    Coverage,
    Question,
    Reply,
    Summaries,
)
from tickstats._service.log import Membership, Partition
from tickstats._service.market import RECALL_WAIT_S, LocalMarket, Read, Status
from tickstats._service.offsets import Prefix, digest
from tickstats._service.outcomes import MAX_REJECTS, LatestRejects
from tickstats._service.progress import Completeness
from tickstats._service.recalls import TooBusyError
from tickstats._service.trust import Card, Trust, disagreement, terms_of
from tickstats._units import format_duration

_DEADLINE_S = 1.0
_RANKING_DEADLINE_S = 3.0
# Beyond the skew of their clocks, members keep ticks for as long as a question may be under way.
UNDER_WAY_MS = int(_RANKING_DEADLINE_S * 1_000)
_ASK_AGAIN_S = 0.05


class Group(NamedTuple):
    name: str
    url: str  # where the other members reach this one
    secret: str
    tls: ssl.SSLContext | None = None  # for calling them


class _RefusedError(Exception):
    pass


def _prefix_of(replies: Mapping[str, Reply]) -> Prefix:
    """Of replies that cover every partition once."""
    prefix = Prefix({}, {})
    for reply in replies.values():
        if reply.claim and reply.offsets:
            prefix.ends.update(reply.offsets)
            prefix.identities.update({n: digest(one[0]) for n, one in reply.claim.topics.items()})
    return prefix


class Member:
    """Answers a question about this process's own partitions, for a peer or for itself."""

    def __init__(self, consumer: Consumer, local: LocalMarket, trust: Trust) -> None:
        self._consumer = consumer
        self._local = local
        self._trust = trust
        self._terms = terms_of(consumer.settings)

    async def answer_signed(self, body: bytes, signature: str) -> tuple[bytes, str]:
        self._trust.check("question", body, signature)
        reply = coverage.encode(await self.answer(coverage.decode_question(body)))
        return reply, self._trust.sign(f"reply to {signature}", reply)

    async def answer(self, question: Question) -> Reply:
        if question.terms != self._terms:
            return Reply(disagreement(self._terms, question.terms))
        try:
            self._check_clocks(question)
            match question.ask:
                case AskQuery(query):
                    return await self._read(question, query)
                case AskStatus():
                    status = await self._local.status()
                    return Reply(claim=self._claim(status.completeness), status=status)
                case AskRejects():
                    return Reply(rejects=await self._local.rejects())
                case AskApplied(offsets, timestamp_ms, wait_s):
                    ours = {p: offset for p, offset in offsets if p in self._consumer.partitions}
                    counted = await self._local.has_counted(ours, timestamp_ms, wait_s)
                    return Reply(applied=list(ours) if counted else [])
        except (_RefusedError, TooBusyError) as error:
            return Reply(str(error))

    async def _read(self, question: Question, query: Query) -> Reply:
        def checked() -> Query:
            if not question.may_wait:  # Its turn may have come after its ticks have gone.
                self._check_clocks(question)
            return query

        def reply(read: Read) -> Reply:
            return Reply(
                claim=self._claim(read.completeness),
                summaries=Summaries.pack(read.found),
                offsets=list(read.prefix.ends.items()) if read.prefix else [],
            )

        return await self._local.read_then(checked, reply, is_alone=False)

    def _claim(self, completeness: Completeness) -> Claim:
        partitions, topics = self._consumer.partitions.values(), self._consumer.topics
        return Claim(
            completeness,
            served=[progress.source for progress in partitions if not progress.replaying],
            replaying=[progress.source for progress in partitions if progress.replaying],
            topics={name: (one.identity, one.partition_count) for name, one in topics.items()},
        )

    def _check_clocks(self, question: Question) -> None:
        age_ms = self._consumer.now().wall_ms - question.now_ms
        if age_ms > self._consumer.settings.linger_ms:
            raise _RefusedError(
                f"the instant asked about is {format_duration(age_ms)} behind its clock, "
                "and it keeps no ticks that old; do the members' clocks agree?"
            )
        if -age_ms > self._consumer.settings.linger_ms:
            raise _RefusedError(f"its clock is {format_duration(-age_ms)} behind ours")


class GroupMarket:
    def __init__(self, consumer: Consumer, local: LocalMarket, group: Group) -> None:
        from tickstats._service.peers import Peers  # loads httpx, which only a group needs

        trust = Trust(group.name, group.secret)
        self.member = Member(consumer, local, trust)
        self._peers = Peers(trust, Card(group.url, terms_of(consumer.settings)), group.tls)
        self._consumer = consumer
        self._local = local
        consumer.own(())

    async def keep_membership(self, membership: Membership) -> None:
        await self._peers.keep_membership(membership, self._consumer.own)

    async def read(self, make_query: Callable[[], Query]) -> Read:
        query = make_query()
        question = self._question(AskQuery(query))
        is_long = isinstance(query.subject, Ranking) or query.with_offsets or question.may_wait
        timeout_s = _RANKING_DEADLINE_S if is_long else _DEADLINE_S
        replies = await self._ask_all(question, timeout_s + RECALL_WAIT_S * question.may_wait)
        completeness, sources = self._cover(replies)
        found = []
        for url, reply in replies.items():
            if reply.claim and reply.summaries:
                partial = reply.summaries.unpack()
                # Even an incomplete answer counts no tick twice.
                is_doubled = not {*reply.claim.served, *reply.claim.replaying}.isdisjoint(
                    source for other in sources.keys() - {url} for source in sources[other]
                )
                found.append(partial.only(sources[url]) if is_doubled else partial)
        prefix = _prefix_of(replies) if query.with_offsets and not completeness.fault else None
        return Read(query, Partial.join(found), completeness, prefix)

    async def status(self) -> Status:
        replies = await self._ask_all(self._question(AskStatus()), _DEADLINE_S)
        found = [reply.status for reply in replies.values() if reply.status]
        partitions = [report for status in found for report in status.partitions]
        # Members word one cause with different numbers.
        warnings = {text.partition("(")[0]: text for status in found for text in status.warnings}
        return Status(
            self._cover(replies).completeness,
            list(warnings.values()),
            sorted(partitions, key=lambda report: (report.topic, report.partition)),
            max((status.history_from_ms for status in found), default=0),
        )

    async def rejects(self) -> LatestRejects:
        replies = await self._ask_all(self._question(AskRejects()), _DEADLINE_S)
        found = [reply.rejects for reply in replies.values() if reply.rejects]
        rejects = [reject for latest in found for reject in latest.rejects]
        rejects.sort(key=lambda reject: reject.refused_at, reverse=True)
        return LatestRejects(sum(latest.total for latest in found), rejects[:MAX_REJECTS])

    async def has_counted(
        self, offsets: Mapping[Partition, int], timestamp_ms: int | None, timeout_s: float
    ) -> bool:
        unconfirmed = dict(offsets)

        async def confirm_with(url: str) -> None:
            # Over and over, as a partition may be on its way from one member to another.
            while unconfirmed:
                ask = AskApplied(list(unconfirmed.items()), timestamp_ms, _DEADLINE_S / 2)
                for partition in (await self._ask(url, self._question(ask), _DEADLINE_S)).applied:
                    unconfirmed.pop(partition, None)
                if unconfirmed:
                    await asyncio.sleep(_ASK_AGAIN_S)

        is_ours = offsets.keys() <= self._consumer.partitions.keys()
        urls = [self._peers.own.url, *([] if is_ours else self._peers.urls)]
        tasks = [asyncio.create_task(confirm_with(url)) for url in urls]
        try:
            with contextlib.suppress(TimeoutError):
                await next(asyncio.as_completed(tasks, timeout=timeout_s))
        finally:
            for task in tasks:
                task.cancel()
        return not unconfirmed

    def _question(self, ask: Ask) -> Question:
        return Question(ask, self._consumer.now().wall_ms, self._peers.own.terms, os.urandom(12))

    async def _ask(self, url: str, question: Question, timeout_s: float) -> Reply:
        if url == self._peers.own.url:
            return await self.member.answer(question)
        # Cancelling a call would cost its pooled connection, and it ends by its deadline anyway.
        return await asyncio.shield(self._peers.ask(url, question, timeout_s))

    async def _ask_all(self, question: Question, timeout_s: float) -> dict[str, Reply]:
        urls = [*self._peers.urls, self._peers.own.url]
        replies = await asyncio.gather(*(self._ask(url, question, timeout_s) for url in urls))
        return dict(zip(urls, replies, strict=True))

    def _cover(self, replies: Mapping[str, Reply]) -> Coverage:
        return coverage.cover(
            {url: reply.claim for url, reply in replies.items() if reply.claim},
            self._local.completeness(),
            self._peers.troubles
            + [f"member {url}: {reply.refusal}" for url, reply in replies.items() if reply.refusal],
            self._consumer.settings,
        )
