"""Server-sent events: the newest /instruments document, over and over."""

import asyncio
import contextlib
import logging
from collections.abc import Iterator

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tickstats_api import documents
from tickstats_api.operation import Operation, Reply
from tickstats_api.parameters import INTERVAL, LISTING, WINDOWED, Query
from tickstats_api.problems import BUSY, INTERNAL, ProblemError
from tickstats_api.reads import STANDING_HEADERS, Reads, standing_headers

MAX_SUBSCRIBERS = 500
MEDIA_TYPE = "text/event-stream"
# A newcomer is not greeted with a snapshot older than this.
_FRESH_S = 1.0
_STALLED_READER_S = 30.0

logger = logging.getLogger("tickstats")


class _Channel:
    """Computes one query's snapshots for all who follow it, and keeps only the newest."""

    def __init__(self, reads: Reads, query: Query) -> None:
        self.subscribers = 0
        self.event = b""
        self.headers: dict[str, str] = {}
        self._reads = reads
        self._query = query
        self._problem: ProblemError | None = None
        self._computed_at = 0.0
        self._changed = asyncio.Event()
        self._hurry = asyncio.Event()
        self.task = asyncio.create_task(self._run())

    async def refresh(self) -> None:
        """Returns once there is a fresh snapshot, or raises why there is none."""
        if asyncio.get_running_loop().time() - self._computed_at > _FRESH_S or not self.event:
            self._hurry.set()
            await self._changed.wait()
            if self._problem:
                raise self._problem

    async def newer_than(self, event: bytes) -> bytes:
        while self.event is event:
            await self._changed.wait()
        return self.event

    async def _run(self) -> None:
        clock = asyncio.get_running_loop().time
        while True:
            began = clock()
            try:
                page, _ = await self._reads.listing(self._query)
            except ProblemError as problem:
                self._problem = problem
            except Exception:
                logger.exception("A stream's snapshot failed")
                self._problem = ProblemError(INTERNAL, "the snapshot failed; see the log")
            else:
                self._problem, self._computed_at = None, clock()
                self.event = b"data: " + documents.encode(page) + b"\n\n"
                self.headers = standing_headers(page.as_of, page.lag_ms, page.complete)
            self._changed.set()
            self._changed.clear()
            self._hurry.clear()
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout_at(began + self._query.interval / 1_000):
                    await self._hurry.wait()


class Streams:
    def __init__(self, reads: Reads) -> None:
        self.subscribers = 0
        self.closed = asyncio.Event()
        self._reads = reads
        self._channels: dict[Query, _Channel] = {}

    def operation(self) -> Operation:
        description = (
            "Events whose data is the document of /instruments, also when it is incomplete"
        )
        return Operation(
            "GET",
            "/stream",
            "Follow a ranking or a watchlist",
            self._subscribe,
            {200: Reply(description, str, MEDIA_TYPE, STANDING_HEADERS)},
            (*WINDOWED, *LISTING, INTERVAL),
            (BUSY,),
        )

    @contextlib.contextmanager
    def _subscription(self, query: Query) -> Iterator[_Channel]:
        if self.subscribers >= MAX_SUBSCRIBERS:
            raise ProblemError(BUSY, f"{MAX_SUBSCRIBERS} streams are already open")
        if query not in self._channels:
            self._channels[query] = _Channel(self._reads, query)
        channel = self._channels[query]
        channel.subscribers += 1
        self.subscribers += 1
        try:
            yield channel
        finally:
            channel.subscribers -= 1
            self.subscribers -= 1
            if not channel.subscribers:
                self._channels.pop(query).task.cancel()

    async def _subscribe(self, request: Request, query: Query) -> Response:
        with contextlib.ExitStack() as subscription:
            channel = subscription.enter_context(self._subscription(query))
            await channel.refresh()
            return _EventStream(channel, subscription.pop_all(), self.closed)


class _EventStream(Response):
    media_type = MEDIA_TYPE
    status_code = 200

    def __init__(
        self, channel: _Channel, subscription: contextlib.ExitStack, closed: asyncio.Event
    ) -> None:
        self._channel = channel
        self._subscription = subscription
        self._closed = closed
        # The last header keeps nginx from collecting events into a backlog.
        self.init_headers(channel.headers | {"X-Accel-Buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._subscription:
            await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
            if scope["method"] != "HEAD":
                waits = [self._send_events(send), _disconnection(receive), self._closed.wait()]
                tasks = [asyncio.create_task(wait) for wait in waits]
                try:
                    await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                finally:
                    for task in tasks:
                        task.cancel()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(0.1):  # A reader that has stalled gets no goodbye.
                await send({"type": "http.response.body", "body": b""})

    async def _send_events(self, send: Send) -> None:
        event = b""
        with contextlib.suppress(TimeoutError):
            while True:
                await self._channel.newer_than(event)
                async with asyncio.timeout(_STALLED_READER_S):
                    # Waits until the reader has room, and only then picks what to send.
                    await send({"type": "http.response.body", "body": b"", "more_body": True})
                    event = self._channel.event
                    await send({"type": "http.response.body", "body": event, "more_body": True})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
