"""Which claims add up to a complete answer, and which instants a member answers for."""

import asyncio

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.clock import FakeClock
from tests.support.memory_log import MemoryLog
from tickstats._engine.queries import Query, Totals
from tickstats._engine.span import Window
from tickstats._service import coverage as wire
from tickstats._service.consumer import Consumer
from tickstats._service.coverage import cover
from tickstats._service.group import Member
from tickstats._service.market import LocalMarket
from tickstats._service.peers import Peers
from tickstats._service.progress import Completeness
from tickstats._service.scheduler import Scheduler
from tickstats._service.settings import Settings
from tickstats._service.trust import Card, Trust, UntrustedError, terms_of

SETTINGS = Settings(linger_ms=5_000, max_silence_ms=10_000)


def claim(*served, lag_ms=0, silence_ms=0, identity="id", partitions=3, fault=""):
    completeness = Completeness(lag_ms, "slow", silence_ms, fault)
    return wire.Claim(completeness, list(served), [], {"ticks": (identity, partitions)})


def claim_without_topic(*served):
    return wire.Claim(Completeness(0, "", 0, "topic is missing", "waiting"), list(served), [], {})


@pytest.mark.parametrize(
    ("claims", "reason"),
    [
        ([claim(0, 1), claim(2)], None),
        ([claim(0, 1, 2), claim(lag_ms=99_000)], None),
        ([claim(0, 1, silence_ms=99_000), claim(2)], None),
        ([claim(0, 1, silence_ms=99_000), claim(2, silence_ms=11_000)], "--max-silence"),
        ([claim(0, 1), claim(2, lag_ms=5_001)], "the lag is 5.001s"),
        ([claim(0, 1), claim(2, fault="ticks were shed")], "ticks were shed"),
        ([claim(0), claim(2)], "no member has answered for partition 1"),
        ([claim(0, 1), claim(2, partitions=4)], "no member has answered for partition 3"),
        ([claim(0, 1), claim(1, 2)], "partition 1 of topic 'ticks' is claimed by both"),
        ([claim(0, 1), claim(2, identity="new")], "created anew"),
        ([claim(0, 1, fault="ticks were shed"), claim_without_topic(2)], "topic is missing"),
        ([claim()], "no member has answered for any partition"),
    ],
)
def test_each_partition_must_be_covered_exactly_once(claims, reason):
    coverage = cover(dict(zip("ab", claims, strict=False)), claim().completeness, [], SETTINGS)
    shortfall = coverage.completeness.shortfall(SETTINGS)
    assert shortfall is None if reason is None else reason in shortfall


def test_a_loss_stays_one_only_while_it_is_the_fault_that_is_named():
    lost = claim(2, fault="ticks were shed")
    lost.completeness.is_lost = True
    for other, is_lost in [(claim(0, 1, lag_ms=9), True), (claim(0), False)]:
        verdict = cover({"a": other, "b": lost}, claim().completeness, [], SETTINGS).completeness
        assert (verdict.is_lost, "shed" in verdict.fault) == (is_lost, is_lost)


def test_a_doubly_claimed_partition_is_taken_from_the_fresher_member():
    claims = {"stale": claim(0, 1, lag_ms=9_000), "fresh": claim(1, 2)}
    assert cover(claims, claim().completeness, [], SETTINGS).sources == {
        "stale": [0],
        "fresh": [1, 2],
    }


@pytest.fixture
def member():
    clock = FakeClock()
    consumer = Consumer(SETTINGS, MemoryLog(clock).client(), clock, lookups=None)
    return Member(consumer, LocalMarket(consumer, Scheduler(consumer)), Trust("group", "secret"))


def question(as_of_ms):
    query = Query(Totals(), SETTINGS.span.edges(Window(), as_of_ms))
    return wire.Question(wire.AskQuery(query), as_of_ms, terms_of(SETTINGS), b"")


@pytest.mark.parametrize(("age_ms", "is_refused"), [(5_000, False), (5_001, True), (-5_001, True)])
def test_an_instant_beyond_the_grace_is_refused(member, age_ms, is_refused):
    reply = asyncio.run(member.answer(question(NOW - age_ms)))
    assert ("clock" in reply.refusal, reply.claim is None) == (is_refused, is_refused)


@pytest.mark.parametrize("signer", [("group", "other"), ("other", "secret")])
def test_a_question_needs_this_groups_signature(member, signer):
    body = wire.encode(question(NOW))
    with pytest.raises(UntrustedError):
        asyncio.run(member.answer_signed(body, Trust(*signer).sign("question", body)))


def test_two_members_with_one_address_are_pointed_out():
    trust, card = Trust("group", "secret"), Card("http://127.0.0.1:1", terms_of(SETTINGS))
    peers = Peers(trust, card)
    asyncio.run(peers.meet([trust.client_id(card)] * 2))
    assert "two members --advertise http://127.0.0.1:1" in peers.troubles[0]
    asyncio.run(peers.meet([trust.client_id(card)]))
    assert peers.troubles == []
