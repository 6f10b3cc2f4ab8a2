"""A Starlette route that does nothing, served as the service is: the ceiling on requests."""

import sys

import uvicorn
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route


async def nothing(request: Request) -> Response:
    return Response()


if __name__ == "__main__":
    app = Starlette(routes=[Route("/statistics", nothing)])
    uvicorn.run(app, port=int(sys.argv[1]), access_log=False, proxy_headers=False)
