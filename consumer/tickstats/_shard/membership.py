"""Joins the group once it is safe to, and keeps the list of peers current."""

import asyncio
import logging
from collections.abc import Callable
from typing import Protocol

from tickstats._service.follower import Follower
from tickstats._service.log import LogError, Partition
from tickstats._service.worker import Worker
from tickstats._shard.peers import Peers

_LIST_EVERY_S = 0.25

logger = logging.getLogger("tickstats")


class Group(Protocol):
    @property
    def has_failed(self) -> bool: ...

    def client_ids(self) -> list[str]: ...

    def join(self, client_id: str, on_change: Callable[[frozenset[Partition]], object]) -> None: ...


async def keep_membership(group: Group, client_id: str, peers: Peers, follower: Follower) -> None:
    loop = asyncio.get_running_loop()
    worker = Worker("members")
    has_joined = False
    changes: asyncio.Queue[frozenset[Partition]] = asyncio.Queue()
    owned: frozenset[Partition] = frozenset()

    async def follow_assignment() -> None:
        nonlocal owned
        while True:
            before, owned = owned, await changes.get()
            follower.own(owned)
            if owned != before:
                names = ", ".join(f"{topic}[{number}]" for topic, number in sorted(owned))
                logger.info("Partitions of this member: %s", names or "none")

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(follow_assignment())
        while not group.has_failed:
            try:
                await peers.meet(await worker.run(group.client_ids))
            except LogError as error:
                peers.troubles = [str(error)]
            # Among members that we cannot add up with, our partitions would be lost to them.
            if not has_joined and not peers.troubles:
                group.join(
                    client_id, lambda now: loop.call_soon_threadsafe(changes.put_nowait, now)
                )
                has_joined = True
            await asyncio.sleep(_LIST_EVERY_S)
        raise RuntimeError("the group's consumer has failed")
