"""Answers a question about this member's own partitions, for a peer or for itself."""

from typing import Any

from tickstats._service.ingest import Ingest
from tickstats._service.market import LocalMarket
from tickstats._service.turns import TooBusyError
from tickstats._shard import wire
from tickstats._shard.trust import Trust, disagreement, terms_of
from tickstats._shard.wire import Claim, Question, Reply, Summaries
from tickstats._units import format_duration
from tickstats._window.partial import Partial
from tickstats._window.ranking import all_with_prefix
from tickstats._window.steps import Steps
from tickstats._window.view import View


class _RefusedError(Exception):
    pass


class Member:
    def __init__(self, ingest: Ingest, trust: Trust) -> None:
        self._follower = ingest.follower
        self._turns = ingest.turns
        self._local = LocalMarket(ingest)
        self._trust = trust
        self._terms = terms_of(ingest.follower.settings)

    async def answer_signed(self, body: bytes, signature: str) -> tuple[bytes, str]:
        self._trust.check("question", body, signature)
        reply = wire.encode(await self.answer(wire.decode_question(body)))
        return reply, self._trust.sign(f"reply to {signature}", reply)

    async def answer(self, question: Question) -> Reply:
        if question.terms != self._terms:
            return Reply(disagreement(self._terms, question.terms))
        try:
            self._check_instant(question.as_of_ms)
            match question.ask:
                case wire.AskApplied() as ask:
                    return await self._confirm(ask)
                case wire.AskRejects():
                    return Reply(rejects=await self._local.rejects())
                case wire.AskStatus():
                    claim = self._open(question)[1]
                    return Reply(claim=claim, status=await self._local.status())
                case wire.AskPrefix():
                    return await self._turns.long_read(lambda: self._summarise(question))
                case _:
                    return await self._turns.brief_read(lambda: self._summarise(question))
        except (_RefusedError, TooBusyError) as error:
            return Reply(str(error))

    def _summarise(self, question: Question) -> Steps[Reply]:
        view, claim = self._open(question)
        found: Partial[Any]
        match question.ask:
            case wire.AskInstruments(instruments):
                found = yield from view.of_instruments(instruments)
            case wire.AskPrefix(prefix):
                found = yield from all_with_prefix(view, prefix)
            case wire.AskSeconds(instrument):
                found = view.by_second(instrument)
            case _:
                found = view.market_by_source()
        return Reply(claim=claim, summaries=Summaries.pack(found))

    def _open(self, question: Question) -> tuple[View, Claim]:
        self._check_instant(question.as_of_ms)  # Again, as it may have waited for its turn.
        view, standing = self._local.open(question.window_ms, question.as_of_ms)
        partitions = self._follower.partitions.values()
        return view, Claim(
            standing,
            served=[progress.source for progress in partitions if not progress.replaying],
            replaying=[progress.source for progress in partitions if progress.replaying],
            topics={n: (t.identity, t.partition_count) for n, t in self._follower.topics.items()},
        )

    def _check_instant(self, as_of_ms: int) -> None:
        settings = self._follower.settings
        age_ms = self._follower.now().wall_ms - as_of_ms
        if age_ms > settings.grace_ms:
            raise _RefusedError(
                f"the instant asked about is {format_duration(age_ms)} behind its clock, "
                "and it keeps no ticks that old; do the members' clocks agree?"
            )
        if -age_ms > settings.grace_ms:
            raise _RefusedError(f"its clock is {format_duration(-age_ms)} behind ours")

    async def _confirm(self, ask: wire.AskApplied) -> Reply:
        ours = {p: offset for p, offset in ask.offsets if p in self._follower.partitions}
        counted = await self._local.has_counted(ours, ask.timestamp_ms, ask.wait_s)
        return Reply(applied=list(ours) if counted else [])
