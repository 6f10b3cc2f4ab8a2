"""The dashboard's files, read once from the package."""

from importlib.resources import files
from pathlib import PurePath

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tickstats_api.operation import Operation, Reply
from tickstats_api.parameters import Query
from tickstats_api.problems import NOT_FOUND, ProblemError

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",  # An upgrade must never mix old modules with new.
}
# The system's table of types cannot be trusted to know JavaScript.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


class Dashboard:
    def __init__(self) -> None:
        self._files = {
            file.name: file.read_bytes()
            for file in (files("tickstats_api") / "static").iterdir()
            if PurePath(file.name).suffix in _MEDIA_TYPES
        }

    def operation(self) -> Operation:
        reply = Reply("A web page", str, "text/html")
        return Operation("GET", "/", "The dashboard", self._page, {200: reply})

    def static_route(self) -> Route:
        return Route("/static/{name}", self._static)

    async def _page(self, request: Request, query: Query) -> Response:
        return self._file("index.html")

    async def _static(self, request: Request) -> Response:
        return self._file(request.path_params["name"])

    def _file(self, name: str) -> Response:
        if name not in self._files:
            return ProblemError(NOT_FOUND, "the dashboard has no such file").response()
        return Response(self._files[name], 200, _HEADERS, _MEDIA_TYPES[PurePath(name).suffix])
