"""One route's declaration. Routing, parameter checks and the OpenAPI description all read it."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from starlette.requests import Request
from starlette.responses import Response

from tickstats_api.parameters import Parameter, Query
from tickstats_api.problems import Kind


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
    needs_token: bool = False

    @property
    def checks_query(self) -> bool:
        """`DELETE /ticks?instrument=A` must not forget everything. Probes and pages may be lax."""
        return bool(self.parameters) or self.method != "GET"
