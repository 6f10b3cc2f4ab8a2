"""Who may read, who may write, and how much."""

import asyncio
import base64
import hashlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.requests import ClientDisconnect, Request

from tickstats_api.problems import CROSS_ORIGIN, TOO_LARGE, TOO_SLOW, UNAUTHORIZED, ProblemError

MAX_BODY_BYTES = 65_536
_BODY_TIMEOUT_S = 10


def require_write_token(request: Request, token: str) -> None:
    """Never as a password, which a browser would attach to any page's request."""
    scheme, offered = _credentials(request)
    if scheme != "bearer" or not _matches(offered, token):
        raise ProblemError(
            UNAUTHORIZED,
            "Authorization must be `Bearer` and the service's --token",
            {"WWW-Authenticate": "Bearer"},
        )


def require_read_token(request: Request, read_token: str, token: str | None) -> None:
    scheme, offered = _credentials(request)
    if scheme == "basic":
        try:
            offered = base64.b64decode(offered).partition(b":")[2]
        except ValueError:
            offered = b""
    is_known = _matches(offered, read_token) or (token is not None and _matches(offered, token))
    if scheme not in ("bearer", "basic") or not is_known:
        raise ProblemError(
            UNAUTHORIZED,
            "send the service's --read-token as a bearer token, or as the password of HTTP Basic",
            {"WWW-Authenticate": 'Basic realm="tickstats"'},  # A browser then asks for it.
        )


def _credentials(request: Request) -> tuple[str, bytes]:
    scheme, _, offered = request.headers.get("authorization", "").partition(" ")
    return scheme.lower(), offered.strip().encode("latin-1")


def _matches(offered: bytes, token: str) -> bool:
    # Digests have one length, so not even the token's length shows in the time taken.
    return hmac.compare_digest(
        hashlib.sha256(offered).digest(), hashlib.sha256(token.encode()).digest()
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
    except asyncio.CancelledError:  # Only a shutdown cancels a request.
        raise ProblemError(TOO_SLOW, "the service stopped before the body arrived") from None
    raise ProblemError(TOO_LARGE, f"the body may have at most {max_bytes:,} bytes")
