"""Server-sent events: the newest /instruments document, over and over."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import msgspec
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tickstats_api.operations import Operation, Reply
from tickstats_api.parameters import DEFAULT_LIMIT, INTERVAL, LISTING, MAX_NAMES, WINDOWED, Query
from tickstats_api.problems import BUSY, INTERNAL, ProblemError
from tickstats_api.reads import ANSWER_HEADERS, Instruments, Listing, Reads
from tickstats_api.server import connection_limit

MAX_SUBSCRIBERS = 500
MEDIA_TYPE = "text/event-stream"
# A newcomer is not greeted with a snapshot older than this.
_FRESH_S = 1.0
# A snapshot that is this late is announced as delayed, and again as often.
_OVERDUE_S = 2.0
_RETRY_S = 1.0
_STALLED_READER_S = 30.0

logger = logging.getLogger("tickstats")


class _Channel:
    """The newest event for all who follow one query."""

    def __init__(self, query: Query, queue: "_Queue") -> None:
        self.subscribers = 0
        self.event = b""
        self.problem: ProblemError | None = None
        self.question, self.rows = _shared_question(query)
        self._interval_s = (query.interval or 1_000) / 1_000
        self._queue = queue
        self._page: Instruments | None = None
        self._headers: dict[str, str] = {}
        self._computed_at = 0.0
        self._changed = asyncio.Event()
        self._timers: dict[str, asyncio.TimerHandle] = {}

    async def fresh_headers(self) -> dict[str, str] | None:
        """Those of a fresh snapshot, or None if there is none soon."""
        if not self._is_fresh():
            self._queue.add(self)
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_OVERDUE_S):
                    await self._changed.wait()
        if self._is_fresh():
            return self._headers
        if self.problem and self.problem.kind is not BUSY:
            raise self.problem
        return None

    async def newer_than(self, event: bytes) -> None:
        while self.event is event:
            await self._changed.wait()

    def deliver(self, outcome: Listing | ProblemError, began: float) -> None:
        if not self.subscribers:
            return
        if isinstance(outcome, ProblemError):
            self.problem = outcome
            self._after("due", _RETRY_S, lambda: self._queue.add(self))
            self.announce_delay()
            return
        next_in_s = max(0, began + self._interval_s - time.monotonic())
        self._after("due", next_in_s, lambda: self._queue.add(self))
        page, self._headers = outcome
        self._page = msgspec.structs.replace(page, instruments=page.instruments[self.rows])
        self.problem, self._computed_at = None, time.monotonic()
        self._publish(_event(self._page), next_in_s + _OVERDUE_S)

    def delay_notice(self) -> bytes:
        """A comment, and the last snapshot marked incomplete, so it suits every client's parser."""
        cause = self.problem or "the snapshot is waiting for its turn"
        comment = f": delayed: {' '.join(str(cause).split())}\n\n".encode()
        if self._page is None:
            return comment
        lag_ms = self._page.lag_ms + round((time.monotonic() - self._computed_at) * 1_000)
        return comment + _event(msgspec.structs.replace(self._page, complete=False, lag_ms=lag_ms))

    def announce_delay(self) -> None:
        self._publish(self.delay_notice(), _OVERDUE_S)

    def close(self) -> None:
        self._queue.discard(self)
        for timer in self._timers.values():
            timer.cancel()

    def _is_fresh(self) -> bool:
        return self._page is not None and time.monotonic() - self._computed_at <= _FRESH_S

    def _publish(self, event: bytes, overdue_in_s: float) -> None:
        self.event = event
        self._changed.set()
        self._changed.clear()
        self._after("overdue", overdue_in_s, self.announce_delay)

    def _after(self, name: str, delay_s: float, action: Callable[[], None]) -> None:
        if name in self._timers:
            self._timers[name].cancel()
        self._timers[name] = asyncio.get_running_loop().call_later(delay_s, action)


def _event(page: Instruments) -> bytes:
    return b"data: " + msgspec.json.encode(page) + b"\n\n"


def _shared_question(query: Query) -> tuple[Query, slice]:
    """Early pages of one ranking are cut from one computation, whatever their intervals."""
    question = replace(query, interval=0, allow_stale=False)
    start = query.offset or 0
    stop = start + (DEFAULT_LIMIT if query.limit is None else query.limit)
    if query.instrument or stop > MAX_NAMES:
        return question, slice(None)
    return replace(question, offset=None, limit=None), slice(start, stop)


class _Queue:
    """Computes the snapshots that are due, a few at a time, so that other requests get a turn."""

    def __init__(self, reads: Reads, workers: int) -> None:
        self._reads = reads
        self._max_workers = workers
        self._workers: set[asyncio.Task[None]] = set()
        self._due: dict[Query, set[_Channel]] = {}  # by question, longest waiting first
        self._under_way: set[_Channel] = set()

    def add(self, channel: _Channel) -> None:
        if channel in self._under_way:
            return
        self._due.setdefault(channel.question, set()).add(channel)
        self._workers = {worker for worker in self._workers if not worker.done()}
        if len(self._workers) < self._max_workers:
            self._workers.add(asyncio.create_task(self._work()))

    def discard(self, channel: _Channel) -> None:
        if channels := self._due.get(channel.question):
            channels.discard(channel)
            if not channels:
                del self._due[channel.question]

    async def _work(self) -> None:
        while self._due:
            question = next(iter(self._due))
            channels = self._due.pop(question)
            if stops := [channel.rows.stop for channel in channels if channel.rows != slice(None)]:
                question = replace(question, limit=max(stops))
            self._under_way |= channels
            began = time.monotonic()
            outcome = await self._compute(question)
            for channel in channels:
                self._under_way.remove(channel)
                channel.deliver(outcome, began)
                await asyncio.sleep(0)

    async def _compute(self, question: Query) -> Listing | ProblemError:
        try:
            return await self._reads.snapshot(question)
        except ProblemError as problem:
            return problem
        except Exception:
            logger.exception("A stream's snapshot failed")
            return ProblemError(INTERNAL, "the snapshot failed; see the log")


class Streams:
    def __init__(self, reads: Reads) -> None:
        self.subscribers = 0
        self.closed = asyncio.Event()
        self._reads = reads
        self._channels: dict[Query, _Channel] = {}
        # Watchlists are quick, and must not wait behind rankings.
        self._rankings, self._watchlists = _Queue(reads, workers=1), _Queue(reads, workers=8)
        self._connections = connection_limit() * 3 // 4  # The rest are for probes and requests.

    def operation(self) -> Operation:
        description = (
            "Events whose data is the document of /instruments, also when it is incomplete"
        )
        return Operation(
            "GET",
            "/stream",
            "Follow a ranking or a watchlist",
            self._subscribe,
            {200: Reply(description, str, MEDIA_TYPE, ANSWER_HEADERS)},
            (*WINDOWED, *LISTING, INTERVAL),
            (BUSY,),
        )

    @contextlib.contextmanager
    def _subscription(self, query: Query) -> Iterator[_Channel]:
        if self.subscribers >= min(MAX_SUBSCRIBERS, self._connections):
            raise ProblemError(BUSY, f"{self.subscribers} streams are already open")
        if query not in self._channels:
            queue = self._watchlists if query.instrument else self._rankings
            self._channels[query] = _Channel(query, queue)
        channel = self._channels[query]
        channel.subscribers += 1
        self.subscribers += 1
        try:
            yield channel
        finally:
            channel.subscribers -= 1
            self.subscribers -= 1
            if not channel.subscribers:
                self._channels.pop(query).close()

    async def _subscribe(self, request: Request, query: Query) -> Response:
        present = await self._reads.headers_before_snapshot(query)
        with contextlib.ExitStack() as subscription:
            channel = subscription.enter_context(self._subscription(query))
            fresh = await channel.fresh_headers()
            if not channel.event:
                channel.announce_delay()
            greeting = channel.event if fresh else channel.delay_notice()
            return _EventStream(
                channel, greeting, fresh or present, subscription.pop_all(), self.closed
            )


class _EventStream(Response):
    media_type = MEDIA_TYPE
    status_code = 200

    def __init__(
        self,
        channel: _Channel,
        greeting: bytes,
        headers: Mapping[str, str],
        subscription: contextlib.ExitStack,
        closed: asyncio.Event,
    ) -> None:
        self._channel = channel
        self._greeting = greeting
        self._sent = channel.event
        self._subscription = subscription
        self._closed = closed
        # The last header keeps nginx from collecting events into a backlog.
        self.init_headers({**headers, "X-Accel-Buffering": "no"})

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
        await send({"type": "http.response.body", "body": self._greeting, "more_body": True})
        with contextlib.suppress(TimeoutError):
            while True:
                await self._channel.newer_than(self._sent)
                async with asyncio.timeout(_STALLED_READER_S):
                    # Waits until the reader has room, and only then picks what to send.
                    await send({"type": "http.response.body", "body": b"", "more_body": True})
                    event = self._sent = self._channel.event
                    await send({"type": "http.response.body", "body": event, "more_body": True})


async def _disconnection(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
