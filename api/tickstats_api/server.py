"""Runs the app on uvicorn, inside the caller's event loop, with limits on its connections."""

import asyncio
import contextlib
import logging
import socket
import ssl
import sys
import time
from collections.abc import Generator

import httptools
import uvicorn
from starlette.applications import Starlette
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from tickstats._errors import TickstatsError
from tickstats_api.problems import HEAD_TOO_LARGE, NOT_HTTP, TOO_SLOW, URL_TOO_LONG, ProblemError

MAX_CONNECTIONS = 10_000
MAX_URL_BYTES = 65_535  # The parser's own limit.
MAX_HEAD_BYTES = 131_072
_HEAD_TIMEOUT_S = 10
_ACCEPTS_PER_TURN = 64
# A client has this long to send its request before a newcomer may take its place.
_PROTECTED_S = 0.5
# How long requests under way get to finish at a stop.
_GRACE_S = 2
# Left to itself the kernel would queue megabytes of old events for a slow reader of a stream.
_UNSENT_BYTES = 16_384

logger = logging.getLogger("tickstats")


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise TickstatsError(
            f"cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
    # Accepted connections inherit these.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return listener


def connection_limit() -> int:
    """Leaves a quarter of the process's descriptors to Kafka, the group and files."""
    if sys.platform == "win32":
        return MAX_CONNECTIONS
    import resource

    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return MAX_CONNECTIONS
    return min(MAX_CONNECTIONS, descriptors * 3 // 4)


async def serve_until(
    stop: asyncio.Event, app: Starlette, listener: socket.socket, tls: ssl.SSLContext | None = None
) -> None:
    server = _Server(
        uvicorn.Config(
            app,
            http=_Connection,
            lifespan="off",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # Longer than the load balancers' usual 60 s.
            timeout_graceful_shutdown=_GRACE_S,
        )
    )

    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(server.serve(sockets=[]))
        accepting = tasks.create_task(_Acceptor(server, tls).run(listener))
        await stop.wait()
        accepting.cancel()
        app.state.streams.closed.set()
        server.should_exit = True
    # Requests that were cancelled at the end of the grace period still send their answers.
    if server.server_state.tasks:
        await asyncio.wait(server.server_state.tasks, timeout=0.2)


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The caller handles signals, as it has more than the server to stop."""
        yield


class _Acceptor:
    """Accepts in uvicorn's place, which would take connections until no descriptor is left.

    At the limit, the connection that has longest kept us waiting makes room for the newcomer.
    """

    def __init__(self, server: uvicorn.Server, tls: ssl.SSLContext | None) -> None:
        self._server = server
        self._tls = tls
        self._limit = connection_limit()
        self._open: dict[_Connection, asyncio.Task[None]] = {}
        self._idle_since: dict[_Connection, float] = {}  # oldest first

    async def run(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        with listener:
            while True:
                try:
                    self._admit((await asyncio.get_running_loop().sock_accept(listener))[0])
                    # One for each turn would keep a crowd waiting while the loop is busy.
                    for _ in range(min(_ACCEPTS_PER_TURN, self._limit - len(self._open))):
                        self._admit(listener.accept()[0])
                except (BlockingIOError, ConnectionError):
                    pass
                except OSError as error:
                    logger.warning("Cannot accept a connection: %s", error)
                    await asyncio.sleep(1)
                await asyncio.sleep(0)
                while len(self._open) >= self._limit:
                    await self._make_room()

    def _admit(self, client: socket.socket) -> None:
        connection = _Connection(self._server, self._idle_since)
        self._open[connection] = asyncio.create_task(self._hold(connection, client))

    async def _make_room(self) -> None:
        oldest = next(iter(self._idle_since), None)
        if oldest is None or time.monotonic() - self._idle_since[oldest] < _PROTECTED_S:
            await asyncio.sleep(0.01)  # Newcomers wait in the kernel's queue.
            return
        self._open[oldest].cancel()
        await asyncio.wait([self._open[oldest]])

    async def _hold(self, connection: "_Connection", client: socket.socket) -> None:
        try:
            transport, _ = await asyncio.get_running_loop().connect_accepted_socket(
                lambda: connection,
                client,
                ssl=self._tls,
                ssl_handshake_timeout=_HEAD_TIMEOUT_S if self._tls else None,
            )
            try:
                await connection.lost.wait()
            except asyncio.CancelledError:
                transport.abort()
                raise
        except OSError:
            pass  # The client has left, or has failed the TLS handshake.
        finally:
            connection.lost.set()
            del self._open[connection]
            self._idle_since.pop(connection, None)


class _Connection(HttpToolsProtocol):
    """uvicorn's protocol, which by itself would buffer any head and wait for it for ever."""

    def __init__(self, server: uvicorn.Server, idle_since: dict["_Connection", float]) -> None:
        super().__init__(server.config, server.server_state, app_state={})
        self.lost = asyncio.Event()
        self.url = b""
        self._idle_since = idle_since
        self._head_bytes: int | None = 0  # None from the end of a head to the start of the next
        self._deadline: asyncio.TimerHandle | None = None
        self._plain_head = b""
        self._set_idle(True)

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._expect_head()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._cancel_deadline()
        self.lost.set()

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        was_head = self._head_bytes is not None
        try:
            self._parse(data)
        except httptools.HttpParserError:
            detail = "the request is malformed; is the URL percent-encoded?"
            self._refuse(ProblemError(NOT_HTTP, detail))
            return
        if self._is_between_requests():
            self._expect_head()
        if was_head and self._head_bytes is not None:
            self._head_bytes += len(data)
            if self._head_bytes > MAX_HEAD_BYTES:
                detail = f"the URL and headers may have at most {MAX_HEAD_BYTES:,} bytes"
                self._refuse(ProblemError(HEAD_TOO_LARGE, detail))

    def _parse(self, data: bytes) -> None:
        """The parser skips the body after an offer to upgrade, so we start again without it."""
        while data:
            try:
                self.parser.feed_data(data)
                return
            except httptools.HttpParserUpgrade as upgrade:
                data, self._plain_head = self._plain_head + data[upgrade.args[0] :], b""
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's

    def on_message_begin(self) -> None:
        self._head_bytes = 0
        super().on_message_begin()

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._cancel_deadline()
        if self.parser.should_upgrade() and b"upgrade" in dict(self.headers):
            version = self.parser.get_http_version().encode()
            start = b"%s %s HTTP/%s\r\n" % (self.parser.get_method(), self.url, version)
            self._plain_head = _head(start, [h for h in self.headers if h[0] != b"upgrade"])
        else:
            super().on_headers_complete()

    def on_message_complete(self) -> None:
        if not self._plain_head:
            super().on_message_complete()
            self._set_idle(self.cycle.response_complete or self.flow.write_paused)

    def on_response_complete(self) -> None:
        self._set_idle(not self.pipeline or self.flow.write_paused or self.transport.is_closing())
        super().on_response_complete()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._set_idle(True)

    def resume_writing(self) -> None:
        super().resume_writing()
        self._set_idle(self._is_between_requests() or self.cycle.more_body)

    def shutdown(self) -> None:
        if self._is_between_requests() and not self.transport.get_write_buffer_size():
            self.transport.abort()  # Closing TLS would wait for a client that is not listening.
        else:
            super().shutdown()

    def _is_between_requests(self) -> bool:
        return self.cycle is None or self.cycle.response_complete

    def _set_idle(self, is_idle: bool) -> None:
        """Idle is when the next move is the client's: to send a request, or to take an answer."""
        self._idle_since.pop(self, None)
        if is_idle and not self.lost.is_set():
            self._idle_since[self] = time.monotonic()

    def _expect_head(self) -> None:
        self._deadline = self._deadline or self.loop.call_later(_HEAD_TIMEOUT_S, self._time_out)

    def _cancel_deadline(self) -> None:
        if self._deadline:
            self._deadline.cancel()
            self._deadline = None

    def _time_out(self) -> None:
        if self.url and self._head_bytes is not None:
            detail = f"the URL and headers must arrive within {_HEAD_TIMEOUT_S} s"
            self._refuse(ProblemError(TOO_SLOW, detail))
        else:
            self.transport.close()  # A pooled client would take a 408 for its next answer.

    def _refuse(self, problem: ProblemError) -> None:
        if self.transport.is_closing():
            return
        if len(self.url) > MAX_URL_BYTES:
            problem = ProblemError(
                URL_TOO_LONG, f"the URL may have at most {MAX_URL_BYTES:,} bytes"
            )
        response = problem.response()
        headers = [*response.raw_headers, (b"connection", b"close")]
        self.transport.write(_head(STATUS_LINE[response.status_code], headers) + response.body)
        self.transport.close()


def _head(start_line: bytes, headers: list[tuple[bytes, bytes]]) -> bytes:
    return start_line + b"".join(b"%s: %s\r\n" % header for header in headers) + b"\r\n"
