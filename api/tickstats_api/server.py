"""Runs the app on uvicorn, inside the caller's event loop."""

import asyncio
import contextlib
import socket
from collections.abc import Generator

import uvicorn
from starlette.applications import Starlette

from tickstats._errors import TickstatsError
from tickstats_api.connection import BoundedHttp

# How long requests under way get to finish at a stop.
_GRACE_S = 2
# Left to itself the kernel would queue megabytes of old events for a slow reader of a stream.
_UNSENT_BYTES = 16_384


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2_048)
    except OSError as error:
        cause = (error.strerror or str(error)).partition(" (while")[0]
        raise TickstatsError(
            f"cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
    if hasattr(socket, "TCP_NOTSENT_LOWAT"):
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NOTSENT_LOWAT, _UNSENT_BYTES)
    return listener


class _Server(uvicorn.Server):
    @contextlib.contextmanager
    def capture_signals(self) -> Generator[None, None, None]:
        """The caller handles signals, as it has more than the server to stop."""
        yield


async def serve_until(stop: asyncio.Event, app: Starlette, listener: socket.socket) -> None:
    server = _Server(
        uvicorn.Config(
            app,
            http=BoundedHttp,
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

    async def relay_stop() -> None:
        await stop.wait()
        app.state.streams.closed.set()
        server.should_exit = True

    relay = asyncio.create_task(relay_stop())
    try:
        await server.serve([listener])
    finally:
        relay.cancel()
    # Requests that were cancelled at the end of the grace period still send their answers.
    if server.server_state.tasks:
        await asyncio.wait(server.server_state.tasks, timeout=0.2)
