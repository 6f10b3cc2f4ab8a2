"""Joins the group once it is safe to, knows the other members' addresses, and calls them."""

import asyncio
import logging
import ssl
from collections.abc import Callable, Sequence

import httpx

from tickstats._service.coverage import Question, Reply, decode_reply, encode
from tickstats._service.log import LogError, Membership, Partition
from tickstats._service.trust import (
    PEER_PATH,
    SIGNATURE_HEADER,
    Card,
    Trust,
    UntrustedError,
    disagreement,
)

# For each peer. Further calls wait for a connection, within their deadline.
_MAX_CONNECTIONS = 16
_LIST_EVERY_S = 0.25

logger = logging.getLogger("tickstats")


class _Line:
    """Pooled connections to one peer."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        self.client = httpx.AsyncClient(
            limits=limits, timeout=None, trust_env=False, verify=tls or True
        )
        # Waits for a write or for Kafka are long, and must not use up the connections of reads.
        self.reads = asyncio.Semaphore(_MAX_CONNECTIONS)
        self.waits = asyncio.Semaphore(_MAX_CONNECTIONS)


class Peers:
    def __init__(self, trust: Trust, own: Card, tls: ssl.SSLContext | None = None) -> None:
        self._tls = tls
        self.own = own
        # What keeps the group from being whole, as far as its list of members shows.
        self.troubles = ["the group's members are not known yet"]
        self._trust = trust
        self._lines: dict[str, _Line] = {}

    @property
    def urls(self) -> list[str]:
        return list(self._lines)

    async def keep_membership(
        self, membership: Membership, own: Callable[[frozenset[Partition]], None]
    ) -> None:
        """`own` gets all our partitions after each change."""
        loop, has_joined, owned = asyncio.get_running_loop(), False, frozenset[Partition]()

        def follow(partitions: frozenset[Partition]) -> None:
            nonlocal owned
            own(partitions)
            if partitions != owned:
                names = ", ".join(f"{topic}[{number}]" for topic, number in sorted(partitions))
                logger.info("Partitions of this member: %s", names or "none")
            owned = partitions

        while not membership.has_failed:
            try:
                await self.meet(await asyncio.to_thread(membership.client_ids))
            except LogError as error:
                self.troubles = [str(error)]
            # Among members that we cannot add up with, our partitions would be lost to them.
            if not has_joined and not self.troubles:
                client_id = self._trust.client_id(self.own)
                membership.join(client_id, lambda now: loop.call_soon_threadsafe(follow, now))
                has_joined = True
            await asyncio.sleep(_LIST_EVERY_S)
        raise RuntimeError("the group's consumer has failed")

    async def meet(self, client_ids: Sequence[str]) -> None:
        """Takes the group's current members. Only an address with a valid signature is called."""
        urls, troubles = [], []
        for client_id in client_ids:
            try:
                card = self._trust.read_card(client_id)
            except UntrustedError:
                troubles.append("a member of the group does not hold our --shard-secret")
                continue
            if card.terms != self.own.terms:
                troubles.append(f"member {card.url}: {disagreement(card.terms, self.own.terms)}")
            elif card.url in urls:
                troubles.append(
                    f"two members --advertise {card.url}: each needs an address of its own, "
                    "unless one was just restarted"
                )
            else:
                urls.append(card.url)
        self.troubles = sorted(set(troubles))
        for url in set(urls) - self._lines.keys() - {self.own.url}:
            # Making a client loads certificates, which takes tens of milliseconds.
            self._lines[url] = await asyncio.to_thread(_Line, self._tls)
        for url in self._lines.keys() - urls:
            await self._lines.pop(url).client.aclose()

    async def ask(self, url: str, question: Question, timeout_s: float) -> Reply:
        """A failure comes back as a refusal."""
        line = self._lines.get(url)
        if line is None:
            return Reply("it has left the group")
        body = encode(question)
        signature = self._trust.sign("question", body)
        turn = line.waits if question.may_wait else line.reads
        try:
            async with asyncio.timeout(timeout_s), turn:
                if line.client.is_closed:
                    return Reply("it has left the group")
                response = await line.client.post(
                    url + PEER_PATH, content=body, headers={SIGNATURE_HEADER: signature}
                )
            if response.status_code != 200:
                return Reply(f"it answered with status {response.status_code}")
            signed = response.headers.get(SIGNATURE_HEADER, "")
            self._trust.check(f"reply to {signature}", response.content, signed)
        except TimeoutError:
            return Reply(f"it did not answer within {timeout_s:.3g}s")
        except (httpx.HTTPError, UntrustedError) as error:
            return Reply(str(error) or type(error).__name__)
        return decode_reply(response.content)
