"""How a route is declared, and the OpenAPI 3.1 description that is made from the declarations."""

import re
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any, Literal, NamedTuple, get_args

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from tickstats_api import problems
from tickstats_api.parameters import NAME_SCHEMA, Parameter, Query
from tickstats_api.problems import Kind

Json = dict[str, Any]

_HEADERS = {
    "Tickstats-Complete": ("boolean", "Whether the answer is complete."),
    "Tickstats-As-Of": ("integer", "The instant at which the window ends, in epoch milliseconds."),
    "Tickstats-From": ("integer", "The oldest timestamp that the answer covers."),
    "Tickstats-Lag-Ms": ("integer", "The age of the newest end offsets that have been applied."),
    "Tickstats-Closed": ("boolean", "With `as_of`: whether a bar that ends there is closed."),
    "Tickstats-Offsets": ("string", "With `offsets=true`: where the answer stood in the log."),
    "Tickstats-Age-Ms": ("integer", "The tick's age."),
    "Retry-After": ("integer", "Seconds to wait."),
}


class Reply(NamedTuple):
    description: str
    body: Any = None  # a type, or None for no body
    media_type: str = "application/json"
    headers: Sequence[str] = ()


@dataclass(frozen=True, slots=True)
class Operation:
    method: str
    path: str
    summary: str
    handle: Callable[[Request, Query], Awaitable[Response]]
    replies: Mapping[int, Reply]
    parameters: Sequence[Parameter] = ()
    problems: Sequence[Kind] = ()
    body_schema: Mapping[str, Any] = field(default_factory=dict)
    # Which token it asks for, if the service has that token: none, --read-token or --token.
    access: Literal["open", "read", "write"] = "read"

    @property
    def checks_query(self) -> bool:
        """`DELETE /ticks?instrument=A` must not forget everything. Probes and pages may be lax."""
        return bool(self.parameters) or self.method != "GET"


def json_response(
    document: msgspec.Struct, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    return Response(msgspec.json.encode(document), status, headers, "application/json")


def with_description(operations: Sequence[Operation]) -> list[Operation]:
    """Adds the route that describes them all, and itself."""

    async def handle(request: Request, query: Query) -> Response:
        return Response(document, media_type="application/json")

    reply = Reply("An OpenAPI 3.1 document", dict)
    described = [
        *operations,
        Operation("GET", "/openapi.json", "The API, for programs to read", handle, {200: reply}),
    ]
    document = msgspec.json.encode(describe(described))
    return described


def describe(operations: Sequence[Operation]) -> Json:
    return _Describer().describe(operations)


class _Describer:
    def __init__(self) -> None:
        self._schemas: Json = {}

    def describe(self, operations: Sequence[Operation]) -> Json:
        paths: dict[str, Json] = {}
        for operation in operations:
            methods = paths.setdefault(operation.path, {})
            methods[operation.method.lower()] = self._operation(operation)
        return {
            "openapi": "3.1.0",
            "info": {
                "title": "tickstats",
                "version": version("tickstats"),
                "summary": "Exact VWAP, highs, lows and candles over any window of trades",
                "description": "All times are epoch milliseconds.",
                "license": {"name": "MIT", "identifier": "MIT"},
            },
            "paths": paths,
            "components": {
                "schemas": self._schemas,
                "securitySchemes": {
                    "token": {"type": "http", "scheme": "bearer"},
                    "password": {"type": "http", "scheme": "basic"},
                },
            },
        }

    def _operation(self, operation: Operation) -> Json:
        words = re.findall(r"\w+", operation.path.replace("{", "by_")) or ["dashboard"]
        described: Json = {
            "operationId": "_".join([operation.method.lower(), *words]),
            "summary": operation.summary,
            "parameters": _parameters(operation),
            "responses": {
                **{str(status): self._reply(reply) for status, reply in operation.replies.items()},
                **self._problems(operation),
            },
        }
        if operation.body_schema:
            content = {"application/json": {"schema": operation.body_schema}}
            described["requestBody"] = {"required": True, "content": content}
        if operation.access != "open":
            basic: list[Json] = [{"password": []}] if operation.access == "read" else []
            described["security"] = [{"token": []}, *basic, {}]  # A service may have no token.
        return described

    def _problems(self, operation: Operation) -> Json:
        kinds = [*operation.problems, problems.URL_TOO_LONG, problems.HEAD_TOO_LARGE]
        if operation.checks_query:
            kinds.append(problems.BAD_PARAMETER)
        if operation.access != "open":
            kinds.append(problems.UNAUTHORIZED)
        replies = {}
        for status in sorted({kind.status for kind in kinds}):
            text = " ".join(f"`{k.type}`: {k.title}." for k in kinds if k.status == status)
            headers = ["Retry-After"] if status == 503 else []
            reply = Reply(text, problems.Problem, problems.MEDIA_TYPE, headers)
            replies[str(status)] = self._reply(reply)
        return replies

    def _reply(self, reply: Reply) -> Json:
        described: Json = {"description": reply.description}
        if reply.body is not None:
            described["content"] = {reply.media_type: {"schema": self._schema(reply.body)}}
        if reply.headers:
            described["headers"] = {name: _header(name) for name in reply.headers}
        return described

    def _schema(self, body: Any) -> Json:
        schemas, components = msgspec.json.schema_components(
            get_args(body) or [body], ref_template="#/components/schemas/{name}"
        )
        self._schemas.update(components)
        return schemas[0] if len(schemas) == 1 else {"oneOf": schemas}


def _header(name: str) -> Json:
    kind, description = _HEADERS[name]
    is_always_there = name not in ("Tickstats-Closed", "Tickstats-Offsets")
    return {"description": description, "required": is_always_there, "schema": {"type": kind}}


def _parameters(operation: Operation) -> list[Json]:
    described: list[Json] = [
        {
            "name": parameter.name,
            "in": "query",
            "description": parameter.description,
            "required": parameter.required,
            "schema": parameter.schema,
        }
        for parameter in operation.parameters
    ]
    if "{instrument}" in operation.path:
        in_path = {"name": "instrument", "in": "path", "required": True, "schema": NAME_SCHEMA}
        described.insert(0, in_path | {"description": "Its name. A slash may be raw or `%2F`."})
    return described
