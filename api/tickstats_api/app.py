"""Builds the Starlette app from the routes' declarations."""

import time
from collections.abc import Callable, Sequence

from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Receive, Scope, Send

from tickstats_api import problems
from tickstats_api.backend import Backend
from tickstats_api.dashboard import Dashboard
from tickstats_api.guards import require_token
from tickstats_api.metrics import Metrics
from tickstats_api.openapi import with_description
from tickstats_api.operation import Operation
from tickstats_api.parameters import parse_query
from tickstats_api.peers import peer_routes
from tickstats_api.problems import ProblemError
from tickstats_api.reads import STANDING_HEADERS, Reads
from tickstats_api.status import status_operations
from tickstats_api.stream import Streams
from tickstats_api.writes import write_operations


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"  # An instrument's name may hold slashes, and even line breaks.


register_url_convertor("any_text", _AnyText())


def create_app(backend: Backend, cors_origins: Sequence[str] = ()) -> Starlette:
    """`app.state.streams.closed.set()` ends the open streams."""
    reads, dashboard = Reads(backend), Dashboard()
    streams = Streams(reads)
    metrics = Metrics(backend, streams)
    operations = with_description(
        [
            *reads.operations(),
            streams.operation(),
            *write_operations(backend),
            *status_operations(backend),
            metrics.operation(),
            dashboard.operation(),
        ]
    )
    by_path: dict[str, dict[str, Operation]] = {}
    for operation in operations:
        by_path.setdefault(operation.path, {})[operation.method] = operation
    routes = [
        Route(
            path.replace("}", ":any_text}"), _Endpoint(methods, backend, metrics), methods=methods
        )
        for path, methods in by_path.items()
    ]
    app = Starlette(
        routes=[*routes, *peer_routes(backend), dashboard.static_route()],
        middleware=[Middleware(_CorsForReads, cors_origins)] if cors_origins else [],
        exception_handlers={HTTPException: _no_such_route, Exception: _failure},
    )
    app.router.redirect_slashes = False
    app.state.streams = streams
    return app


class _Endpoint:
    """What every route does around its handler: the token, parameters, errors and timing."""

    def __init__(self, methods: dict[str, Operation], backend: Backend, metrics: Metrics) -> None:
        self._methods = methods
        self._token = backend.token
        self._metrics = metrics
        self._observers: dict[tuple[str, int], Callable[[float], None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        operation = self._methods.get(scope["method"]) or self._methods["GET"]  # for HEAD
        request = Request(scope, receive)
        try:
            if operation.needs_token:
                require_token(request, self._token)
            query_string = scope["query_string"] if operation.checks_query else b""
            query = parse_query(query_string, operation.parameters)
            response = await operation.handle(request, query)
        except ProblemError as problem:
            response = problem.response()
        key = (operation.method, response.status_code)
        if key not in self._observers:
            self._observers[key] = self._metrics.latency_observer(key[0], operation.path, key[1])
        self._observers[key](time.perf_counter() - began)
        await response(scope, receive, send)


class _CorsForReads:
    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._with_cors = CORSMiddleware(
            app,
            origins,
            allow_methods=["GET", "HEAD"],
            allow_headers=["Cache-Control", "Last-Event-ID"],
            expose_headers=[*STANDING_HEADERS, "Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_read = scope.get("method") in ("GET", "HEAD", "OPTIONS")
        await (self._with_cors if is_read else self._app)(scope, receive, send)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    if error.status_code == 405 and error.headers:
        detail = f"this route takes {error.headers['Allow']}"
        return ProblemError(problems.WRONG_METHOD, detail, error.headers).response()
    return ProblemError(problems.NOT_FOUND, "/openapi.json lists the routes").response()


async def _failure(request: Request, error: Exception) -> Response:
    return ProblemError(problems.INTERNAL, "the service's log has the cause").response()
