"""The route on which the members of a group ask one another. It is no part of the public API."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from tickstats._shard.trust import PEER_PATH, SIGNATURE_HEADER, UntrustedError
from tickstats_api.backend import Backend
from tickstats_api.guards import read_body
from tickstats_api.problems import UNAUTHORIZED, ProblemError

# A watchlist at its longest, with room to spare.
_MAX_REQUEST_BYTES = 262_144


def peer_routes(backend: Backend) -> list[Route]:
    answer = backend.answer_peer
    if answer is None:
        return []

    async def handle(request: Request) -> Response:
        try:
            body = await read_body(request, _MAX_REQUEST_BYTES)
            reply, signature = await answer(body, request.headers.get(SIGNATURE_HEADER, ""))
        except UntrustedError as error:
            return ProblemError(UNAUTHORIZED, str(error)).response()
        except ProblemError as problem:
            return problem.response()
        return Response(reply, 200, {SIGNATURE_HEADER: signature}, "application/msgpack")

    return [Route(PEER_PATH, handle, methods=["POST"])]
