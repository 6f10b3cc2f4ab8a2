"""Knows the other members' addresses, and calls them."""

import asyncio
from collections.abc import Sequence

import httpx

from tickstats._shard import wire
from tickstats._shard.trust import (
    PEER_PATH,
    SIGNATURE_HEADER,
    Card,
    Trust,
    UntrustedError,
    disagreement,
)
from tickstats._shard.wire import Question, Reply

# For each peer. Further calls wait for a connection, within their deadline.
_MAX_CONNECTIONS = 16


class _Line:
    """Pooled connections to one peer."""

    def __init__(self) -> None:
        limits = httpx.Limits(max_connections=None, keepalive_expiry=30)
        self.client = httpx.AsyncClient(limits=limits, timeout=None, trust_env=False)
        # Waits for a write are long, and must not use up the connections of reads.
        self.reads = asyncio.Semaphore(_MAX_CONNECTIONS)
        self.waits = asyncio.Semaphore(_MAX_CONNECTIONS)


class Peers:
    def __init__(self, trust: Trust, own: Card) -> None:
        self.own = own
        # What keeps the group from being whole, as far as its list of members shows.
        self.troubles = ["the group's members are not known yet"]
        self._trust = trust
        self._lines: dict[str, _Line] = {}

    @property
    def urls(self) -> list[str]:
        return list(self._lines)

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
            self._lines[url] = await asyncio.to_thread(_Line)
        for url in self._lines.keys() - urls:
            await self._lines.pop(url).client.aclose()

    async def ask(self, url: str, question: Question, timeout_s: float) -> Reply:
        """A failure comes back as a refusal."""
        line = self._lines.get(url)
        if line is None:
            return Reply("it has left the group")
        body = wire.encode(question)
        signature = self._trust.sign("question", body)
        turn = line.waits if isinstance(question.ask, wire.AskApplied) else line.reads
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
        return wire.decode_reply(response.content)
