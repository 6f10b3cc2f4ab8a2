"""Every kind of error that the API gives."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from starlette.responses import Response

from tickstats._interface import Loading

MEDIA_TYPE = "application/problem+json"


class Kind(NamedTuple):
    status: int
    name: str
    title: str

    @property
    def type(self) -> str:
        return f"urn:tickstats:{self.name}"


NOT_HTTP = Kind(400, "not-http", "The request is not valid HTTP")
NOT_AN_OBJECT = Kind(400, "not-an-object", "The body is not a JSON object")
UNAUTHORIZED = Kind(401, "unauthorized", "The token is missing or wrong")
WRITES_OFF = Kind(403, "writes-off", "This service takes no writes")
CROSS_ORIGIN = Kind(403, "cross-origin", "A web page on another origin may not write")
NOT_FOUND = Kind(404, "not-found", "No such route")
WRONG_METHOD = Kind(405, "wrong-method", "The route does not take this method")
TOO_SLOW = Kind(408, "too-slow", "The request did not arrive in time")
TOO_LARGE = Kind(413, "too-large", "The body is too large")
URL_TOO_LONG = Kind(414, "url-too-long", "The URL is too long")
BAD_FIELD = Kind(422, "bad-field", "A field of the tick is bad, or its time is too far ahead")
BAD_PARAMETER = Kind(422, "bad-parameter", "A parameter is bad")
HEAD_TOO_LARGE = Kind(431, "head-too-large", "The headers are too large")
INTERNAL = Kind(500, "internal", "The service failed")
INCOMPLETE = Kind(503, "incomplete", "The answer would be incomplete")
BUSY = Kind(503, "busy", "Too many such requests are under way")
STUCK = Kind(503, "stuck", "The consumer loop is not turning")
NOT_WRITTEN = Kind(503, "not-written", "Nothing was written, so it is safe to retry")
MAY_BE_WRITTEN = Kind(503, "may-be-written", "It may or may not have been written")


class Problem(msgspec.Struct, omit_defaults=True):
    """An error, after RFC 9457.

    An incomplete answer has `lost` if ticks of its window are gone for good, and `loading` if it
    waits for the history to be read.
    """

    type: str
    title: str
    status: int
    detail: str
    lost: bool = False
    loading: Loading | None = None


class ProblemError(Exception):
    def __init__(
        self, kind: Kind, detail: str, headers: Mapping[str, str] | None = None, **fields: Any
    ) -> None:
        super().__init__(detail)
        self.kind = kind
        self._problem = Problem(kind.type, kind.title, kind.status, detail, **fields)
        self._headers = dict(headers or {}) | ({"Retry-After": "1"} if kind.status == 503 else {})

    def response(self) -> Response:
        body = msgspec.json.encode(self._problem)
        return Response(body, self.kind.status, self._headers, MEDIA_TYPE)
