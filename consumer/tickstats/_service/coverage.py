"""What members ask one another and reply, and whether their replies cover every partition once."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tickstats._engine.partial import Partial
from tickstats._engine.queries import Query
from tickstats._service.log import Partition
from tickstats._service.market import Status
from tickstats._service.outcomes import LatestRejects
from tickstats._service.progress import Completeness
from tickstats._service.settings import Settings


class AskQuery(msgspec.Struct, tag=True):
    query: Query


class AskStatus(msgspec.Struct, tag=True):
    pass


class AskRejects(msgspec.Struct, tag=True):
    pass


class AskApplied(msgspec.Struct, tag=True):
    offsets: list[tuple[Partition, int]]
    timestamp_ms: int | None
    wait_s: float


Ask = AskQuery | AskStatus | AskRejects | AskApplied


class Question(msgspec.Struct):
    ask: Ask
    now_ms: int  # on the asker's clock
    terms: str
    nonce: bytes  # makes each question's signature new, and so each reply's

    @property
    def may_wait(self) -> bool:
        """For Kafka."""
        if isinstance(self.ask, AskQuery):
            return self.ask.query.edges.from_ms < self.ask.query.edges.retained_from_ms
        return isinstance(self.ask, AskApplied)


class Summaries(msgspec.Struct):
    labels: list[Any]
    sources: bytes
    values: bytes
    height: int
    previous_from_ms: int

    @staticmethod
    def pack(found: Partial) -> "Summaries":
        sources = found.sources.astype("<i8", copy=False).tobytes()
        values = found.values.astype("<f8", copy=False).tobytes()
        return Summaries(found.labels, sources, values, len(found.values), found.previous_from_ms)

    def unpack(self) -> Partial:
        values = np.frombuffer(self.values, "<f8").reshape(self.height, len(self.labels))
        sources = np.frombuffer(self.sources, "<i8")
        return Partial(self.labels, sources, values, self.previous_from_ms)


class Claim(msgspec.Struct):
    """What a member's summaries cover."""

    completeness: Completeness
    served: list[int]  # the sources that it has replayed
    replaying: list[int]
    topics: dict[str, tuple[str, int]]  # each topic's id and partition count, as it sees them


class Reply(msgspec.Struct):
    refusal: str = ""  # why the rest is empty
    claim: Claim | None = None
    summaries: Summaries | None = None
    offsets: list[tuple[Partition, int]] = []  # of those summaries, if the query asks for them
    status: Status | None = None
    rejects: LatestRejects | None = None
    applied: list[Partition] = []


encode = msgspec.msgpack.Encoder().encode
decode_question = msgspec.msgpack.Decoder(Question).decode
decode_reply = msgspec.msgpack.Decoder(Reply).decode


class Coverage(NamedTuple):
    completeness: Completeness
    sources: dict[str, list[int]]  # for each member, those to take from it; none appears twice


def cover(
    claims: Mapping[str, Claim], own: Completeness, troubles: list[str], settings: Settings
) -> Coverage:
    """`claims` are by member. `troubles` say why some member gave none."""
    # A member without partitions adds nothing, so its lag cannot make an answer incomplete.
    holders = {url: claim for url, claim in claims.items() if claim.served or claim.replaying}
    claimants: dict[int, list[str]] = defaultdict(list)
    for url, claim in sorted(holders.items(), key=lambda item: item[1].completeness.lag_ms):
        for source in claim.served:
            claimants[source].append(url)
    sources: dict[str, list[int]] = {url: [] for url in claims}
    for source, urls in claimants.items():
        sources[urls[0]].append(source)

    verdicts = [claim.completeness for claim in holders.values()] or [own]
    verdict = msgspec.structs.replace(
        max(verdicts, key=lambda one: one.lag_ms),
        silence_ms=min(one.silence_ms for one in verdicts),
    )
    # A member that has lost a topic, or is replaying, says more than one with a gap.
    faults = sorted(
        (one for one in verdicts if one.fault), key=lambda one: one.phase == "following"
    )
    for faulty in faults[:1]:
        verdict.fault, verdict.phase = faulty.fault, faulty.phase
        verdict.is_lost, verdict.loading = faulty.is_lost, faulty.loading
    # A partition that is being replayed is missing too, but the replay explains it better.
    if verdict.phase == "following" and (fault := _fault(holders, claimants, troubles, settings)):
        verdict = Completeness(
            verdict.lag_ms, verdict.lag_cause, verdict.silence_ms, fault, "waiting"
        )
    return Coverage(verdict, sources)


def _fault(
    holders: Mapping[str, Claim],
    claimants: Mapping[int, list[str]],
    troubles: list[str],
    settings: Settings,
) -> str:
    why = "; ".join(troubles) or "the group is rebalancing"
    if not holders:
        return f"no member has answered for any partition: {why}"
    for topic in settings.topics:
        # Each holder's view is no older than its lag, so the highest count misses no partition.
        layouts = [claim.topics[topic] for claim in holders.values()]
        if len({identity for identity, _ in layouts}) > 1:
            return f"topic {topic!r} was created anew, and not every member has noticed"
        for number in range(max(count for _, count in layouts)):
            partition = Partition(topic, number)
            urls = claimants.get(settings.source_of(partition), [])
            if not urls:
                return f"no member has answered for {partition}: {why}"
            if len(urls) > 1:
                return f"{partition} is claimed by both {urls[0]} and {urls[1]}"
    return ""
