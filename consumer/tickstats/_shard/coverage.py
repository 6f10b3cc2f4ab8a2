"""Decides whose summaries count for each partition, and whether together they are complete."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from tickstats._service.log import Partition
from tickstats._service.settings import Settings
from tickstats._service.standing import Standing
from tickstats._shard.wire import Claim


class Coverage(NamedTuple):
    standing: Standing
    sources: dict[str, list[int]]  # for each member, those to take from it; none appears twice


def cover(
    claims: Mapping[str, Claim], own: Standing, troubles: list[str], settings: Settings
) -> Coverage:
    """`claims` are by member. `troubles` say why some member gave none."""
    # A member without partitions adds nothing, so its lag cannot make an answer incomplete.
    holders = {url: claim for url, claim in claims.items() if claim.served or claim.replaying}
    claimants: dict[int, list[str]] = defaultdict(list)
    for url, claim in sorted(holders.items(), key=lambda item: item[1].standing.lag_ms):
        for source in claim.served:
            claimants[source].append(url)
    sources: dict[str, list[int]] = {url: [] for url in claims}
    for source, urls in claimants.items():
        sources[urls[0]].append(source)

    standings = [claim.standing for claim in holders.values()] or [own]
    standing = msgspec.structs.replace(
        max(standings, key=lambda one: one.lag_ms),
        silence_ms=min(one.silence_ms for one in standings),
    )
    if faulty := next((one for one in standings if one.fault), None):
        standing.fault, standing.phase = faulty.fault, faulty.phase
    # A partition that is being replayed is missing too, but the replay explains it better.
    if standing.phase == "following" and (fault := _fault(holders, claimants, troubles, settings)):
        standing.fault, standing.phase = fault, "waiting"
    return Coverage(standing, sources)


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
