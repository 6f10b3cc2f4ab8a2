"""The routes that say how the service is doing."""

import functools

from starlette.requests import Request
from starlette.responses import Response

from tickstats._service.outcomes import LatestRejects
from tickstats_api import documents
from tickstats_api.backend import Backend
from tickstats_api.documents import json_response
from tickstats_api.operation import Operation, Reply
from tickstats_api.parameters import SERVING, Query
from tickstats_api.problems import STUCK, ProblemError

_NO_STORE = {"Cache-Control": "no-store"}


def status_operations(backend: Backend) -> list[Operation]:
    return [
        Operation(
            "GET",
            "/healthz",
            "Whether the consumer loop is turning",
            functools.partial(_health, backend),
            {200: Reply("It is, though Kafka may be down", documents.Health)},
            problems=[STUCK],
        ),
        Operation(
            "GET",
            "/readyz",
            "Whether answers are complete",
            functools.partial(_readiness, backend),
            {
                200: Reply("They are", documents.Readiness),
                503: Reply("They are not", documents.Readiness),
            },
            [SERVING],
        ),
        Operation(
            "GET",
            "/rejects",
            "The latest refused messages",
            functools.partial(_rejects, backend),
            {200: Reply("The latest refused messages", LatestRejects)},
            needs_token=True,
        ),
    ]


async def _health(backend: Backend, request: Request, query: Query) -> Response:
    if not backend.ingest.is_turning:
        raise ProblemError(STUCK, "the consumer loop has stopped turning: restart the process")
    return json_response(documents.Health("ok"), 200, _NO_STORE)


async def _readiness(backend: Backend, request: Request, query: Query) -> Response:
    settings = backend.settings
    standing, warnings, partitions = await backend.watch.check()
    reason = standing.shortfall(settings)
    readiness = documents.Readiness(
        ready=reason is None,
        state="live" if not reason else "replaying" if standing.phase == "replaying" else "stale",
        reason=reason,
        warnings=warnings,
        lag_ms=standing.lag_ms,
        window_ms=settings.span.window_ms,
        retain_ms=settings.span.retain_ms,
        topics=list(settings.topics),
        writes="off" if isinstance(backend.writes, str) else "token" if backend.token else "open",
        partitions=partitions,
    )
    if readiness.ready or (query.serving and backend.watch.has_replayed):
        return json_response(readiness, 200, _NO_STORE)
    return json_response(readiness, 503, _NO_STORE | {"Retry-After": "1"})


async def _rejects(backend: Backend, request: Request, query: Query) -> Response:
    document = await backend.market.rejects()
    return json_response(document, 200, _NO_STORE | {"X-Content-Type-Options": "nosniff"})
