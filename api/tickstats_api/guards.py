"""Who may write, and how much."""

import asyncio
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request

from tickstats_api.problems import CROSS_ORIGIN, TOO_LARGE, TOO_SLOW, UNAUTHORIZED, ProblemError

MAX_BODY_BYTES = 65_536
_BODY_TIMEOUT_S = 10


def require_token(request: Request, token: str | None) -> None:
    if token is None:
        return
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    # Digests have one length, so not even the token's length shows in the time taken.
    matches = hmac.compare_digest(
        hashlib.sha256(offered.strip().encode("latin-1")).digest(),
        hashlib.sha256(token.encode()).digest(),
    )
    if scheme.lower() != "bearer" or not matches:
        raise ProblemError(
            UNAUTHORIZED,
            "Authorization must be `Bearer` and the service's --token",
            {"WWW-Authenticate": "Bearer"},
        )


def refuse_other_origins(request: Request) -> None:
    """Browsers name the page behind every write, and send some without asking first."""
    origin = request.headers.get("origin")
    if origin is not None and not _is_our_page(origin, request.headers.get("host", "")):
        raise ProblemError(CROSS_ORIGIN, "Origin: writes from web pages are refused")


def _is_our_page(origin: str, host: str) -> bool:
    try:
        page = urlsplit(origin)
        # Anyone can point a DNS name of theirs at us, so only an address proves the origin.
        if page.hostname != "localhost":
            ipaddress.ip_address(page.hostname or "")
    except ValueError:
        return False
    return page.netloc == host


async def read_body(request: Request, max_bytes: int = MAX_BODY_BYTES) -> bytes:
    declared = request.headers.get("content-length", "")
    body = bytearray()
    try:
        if not (declared.isdecimal() and int(declared) > max_bytes):
            async with asyncio.timeout(_BODY_TIMEOUT_S):
                async for chunk in request.stream():
                    body += chunk
                    if len(body) > max_bytes:
                        break
                else:
                    return bytes(body)
    except (TimeoutError, ClientDisconnect):
        detail = f"the whole body must arrive within {_BODY_TIMEOUT_S} s"
        raise ProblemError(TOO_SLOW, detail, {"Connection": "close"}) from None
    raise ProblemError(TOO_LARGE, f"the body may have at most {max_bytes:,} bytes")
