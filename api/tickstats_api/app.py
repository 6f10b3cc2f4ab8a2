"""Builds the Starlette app from the routes' declarations, with the dashboard's files."""

import functools
import mimetypes
import time
from collections.abc import Awaitable, Callable, Sequence

from starlette.applications import Starlette
from starlette.convertors import PathConvertor, register_url_convertor
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Receive, Scope, Send

from tickstats._interface import PEER_PATH, SIGNATURE_HEADER, UntrustedError
from tickstats_api import guards, problems
from tickstats_api.backend import Backend
from tickstats_api.docs import render_docs
from tickstats_api.operations import Operation, Reply, describe, with_description
from tickstats_api.parameters import Query, parse_query
from tickstats_api.problems import ProblemError
from tickstats_api.reads import ANSWER_HEADERS, Reads
from tickstats_api.status import Metrics, status_operations
from tickstats_api.stream import Streams
from tickstats_api.writes import write_operations

# A watchlist at its longest, with room to spare.
_MAX_PEER_REQUEST_BYTES = 262_144
_DASHBOARD_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # An upgrade must never mix old modules with new.
}


class _AnyText(PathConvertor):
    regex = r"[\s\S]*"  # An instrument's name may hold slashes, and even line breaks.


register_url_convertor("any_text", _AnyText())


def create_app(backend: Backend, cors_origins: Sequence[str] = ()) -> Starlette:
    """`app.state.streams.closed.set()` ends the open streams."""
    reads, dashboard = Reads(backend), _dashboard()
    streams = Streams(reads)
    metrics = Metrics(backend, streams)
    page = {200: Reply("A web page", str, "text/html")}

    async def docs(request: Request, query: Query) -> Response:
        return HTMLResponse(docs_page, headers=_DASHBOARD_HEADERS)

    operations = with_description(
        [
            *reads.operations(),
            streams.operation(),
            *write_operations(backend),
            *status_operations(backend),
            metrics.operation(),
            Operation("GET", "/", "The dashboard", dashboard, page),
            Operation("GET", "/docs", "The API, for people to read", docs, page),
        ]
    )
    docs_page = render_docs(describe(operations), backend)
    # These are no part of the public API, so the description leaves them out.
    operations.append(Operation("GET", "/static/{name}", "The dashboard's files", dashboard, {}))
    if backend.service.is_in_group:
        answer = functools.partial(_answer_peer, backend.service.answer_peer)
        # Its questions are signed with the group's secret, and need no token.
        operations.append(
            Operation("POST", PEER_PATH, "A member's question", answer, {}, access="open")
        )
    by_path: dict[str, dict[str, Operation]] = {}
    for operation in operations:
        by_path.setdefault(operation.path, {})[operation.method] = operation
    routes = [
        Route(path.replace("}", ":any_text}"), _Endpoint(methods, backend, metrics))
        for path, methods in by_path.items()
    ]
    app = Starlette(routes=routes)
    app.router.default = _Endpoint({}, backend, metrics)
    # Endpoints answer their own errors, and Starlette's two layers for that slow every request.
    app.middleware_stack = _CorsForReads(app.router, cors_origins) if cors_origins else app.router
    app.router.redirect_slashes = False
    app.state.streams = streams
    return app


class _Endpoint:
    """What every route does around its handler: the token, parameters, errors and timing."""

    def __init__(self, methods: dict[str, Operation], backend: Backend, metrics: Metrics) -> None:
        self._methods = methods
        self._backend = backend
        self._metrics = metrics
        self._observers: dict[tuple[str, int], Callable[[float], None]] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        began = time.perf_counter()
        request = Request(scope, receive)
        operation = self._methods.get("GET" if scope["method"] == "HEAD" else scope["method"])
        if operation is None:
            await self._refusal(request).response()(scope, receive, send)
            return
        try:
            _check_access(self._backend, request, operation.access)
            query_string = scope["query_string"] if operation.checks_query else b""
            query = parse_query(query_string, operation.parameters)
            response = await operation.handle(request, query)
        except ProblemError as problem:
            response = problem.response()
        except Exception:
            self._observe(operation, 500, began)
            failure = ProblemError(problems.INTERNAL, "the service's log has the cause")
            await failure.response()(scope, receive, send)
            raise  # for the server to log
        self._observe(operation, response.status_code, began)
        await response(scope, receive, send)

    def _refusal(self, request: Request) -> ProblemError:
        try:
            _check_access(self._backend, request, "read")
        except ProblemError as problem:
            return problem
        if not self._methods:
            return ProblemError(problems.NOT_FOUND, "/docs and /openapi.json list the routes")
        allow = ", ".join(self._methods).replace("GET", "GET, HEAD")
        return ProblemError(problems.WRONG_METHOD, f"this route takes {allow}", {"Allow": allow})

    def _observe(self, operation: Operation, status: int, began: float) -> None:
        key = (operation.method, status)
        if key not in self._observers:
            self._observers[key] = self._metrics.latency_observer(key[0], operation.path, status)
        self._observers[key](time.perf_counter() - began)


def _check_access(backend: Backend, request: Request, access: str) -> None:
    if access == "write" and backend.token:
        guards.require_write_token(request, backend.token)
    elif access != "open" and backend.read_token:
        guards.require_read_token(request, backend.read_token, backend.token)


class _CorsForReads:
    def __init__(self, app: ASGIApp, origins: Sequence[str]) -> None:
        self._app = app
        self._with_cors = CORSMiddleware(
            app,
            origins,
            allow_methods=["GET", "HEAD"],
            allow_headers=["Authorization", "Cache-Control", "Last-Event-ID"],
            # An EventSource can send no header, only the password that the browser remembers.
            # With `*`, that would lend the password to every page.
            allow_credentials="*" not in origins,
            expose_headers=[*ANSWER_HEADERS, "Retry-After"],
        )

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        is_read = scope.get("method") in ("GET", "HEAD", "OPTIONS")
        await (self._with_cors if is_read else self._app)(scope, receive, send)


def _dashboard() -> Callable[[Request, Query], Awaitable[Response]]:
    # The system's table of types cannot be trusted to know JavaScript.
    mimetypes.add_type("text/javascript", ".js")
    files = StaticFiles(packages=[("tickstats_api", "static")])

    async def handle(request: Request, query: Query) -> Response:
        name = request.path_params.get("name", "index.html")
        try:
            response = await files.get_response(name, request.scope)
        except HTTPException:
            raise ProblemError(problems.NOT_FOUND, "the dashboard has no such file") from None
        response.headers.update(_DASHBOARD_HEADERS)
        return response

    return handle


async def _answer_peer(
    answer: Callable[[bytes, str], Awaitable[tuple[bytes, str]]], request: Request, query: Query
) -> Response:
    body = await guards.read_body(request, _MAX_PEER_REQUEST_BYTES)
    try:
        reply, signature = await answer(body, request.headers.get(SIGNATURE_HEADER, ""))
    except UntrustedError as error:
        raise ProblemError(problems.UNAUTHORIZED, str(error)) from None
    return Response(reply, 200, {SIGNATURE_HEADER: signature}, "application/msgpack")
