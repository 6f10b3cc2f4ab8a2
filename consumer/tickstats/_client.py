"""The service's queries over HTTP."""

import time
from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self

import httpx
import msgspec

from tickstats._engine.figures import Bar, InstrumentStatistics, Snapshot, Statistics

WindowMs = int | Literal["session"] | None
Parameters = dict[str, Any]

_PASSING_STATUSES = (None, 502, 503, 504)
_PAUSE_S = 0.25
_SHORTEST_REQUEST_S = 1.0
# The service announces a delay within 2 s, so a stream that is silent for longer is dead.
_STREAM_SILENCE_S = 5.0


class ServiceError(Exception):
    """The service gave no complete answer. `status` is HTTP's, or None if there was no reply.

    `is_lost`: ticks of the window are gone for good, so only a window that moves on can be had.
    """

    def __init__(
        self, reason: str, status: int | None = None, pause_s: float = 0, is_lost: bool = False
    ) -> None:
        super().__init__(reason)
        self.status, self.is_lost = status, is_lost
        self._pause_s = max(pause_s, _PAUSE_S)

    @property
    def may_pass(self) -> bool:
        """Whether asking again later could help."""
        return self.status in _PASSING_STATUSES


class _Bars(msgspec.Struct):
    bars: list[Bar]


class Client:
    """`SlidingWindow`'s queries, asked of a service. Thread-safe, and it keeps its connections.

    While the service is away or its answer would be incomplete, a query is tried again for
    `timeout_s`, and then raises ServiceError with the reason. A bad argument raises ValueError.
    """

    def __init__(self, url: str, token: str | None = None, *, timeout_s: float = 30.0) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise ValueError("the URL must start with http:// or https://")
        if token and not (token.isascii() and token.isprintable() and " " not in token):
            raise ValueError("the token must be printable ASCII without spaces")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        try:
            self._http = httpx.Client(base_url=url, headers=headers)
        except httpx.InvalidURL as error:
            raise ValueError(f"the URL is bad: {error}") from None
        self._timeout_s = timeout_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def statistics(
        self,
        instrument: str | None = None,
        *,
        window_ms: WindowMs = None,
        as_of_ms: int | None = None,
    ) -> Statistics:
        """Count, sum, avg, min and max of one instrument or of all. All zero when empty."""
        if instrument is None:
            answer = self._get("/statistics", _parameters(window_ms, as_of_ms))
            # Under --decimals the amounts are text.
            return msgspec.json.decode(answer.content, type=Statistics, strict=False)
        # A path cannot carry every name.
        row = self.instrument(instrument, window_ms=window_ms, as_of_ms=as_of_ms)
        return Statistics(row.sum, row.avg or 0.0, row.max or 0.0, row.min or 0.0, row.count)

    def instrument(
        self, instrument: str, *, window_ms: WindowMs = None, as_of_ms: int | None = None
    ) -> InstrumentStatistics:
        """Every figure of one instrument."""
        return self.watchlist([instrument], window_ms=window_ms, as_of_ms=as_of_ms)[0]

    def watchlist(
        self,
        instruments: Sequence[str],
        *,
        window_ms: WindowMs = None,
        as_of_ms: int | None = None,
        where: str | Sequence[str] = (),
    ) -> list[InstrumentStatistics]:
        """Every figure of up to 1,000 instruments at one instant, in this order, quiet ones too."""
        found = self.snapshot(instruments, window_ms=window_ms, as_of_ms=as_of_ms, where=where)
        return found.instruments

    def instruments(
        self,
        *,
        prefix: str = "",
        sort: str = "instrument",
        limit: int = 100,
        offset: int = 0,
        window_ms: WindowMs = None,
        as_of_ms: int | None = None,
        where: str | Sequence[str] = (),
        search: str = "",
    ) -> list[InstrumentStatistics]:
        """Up to 1,000 of the instruments that have ticks, by any field ("-change_pct" descends)."""
        page = {"prefix": prefix, "sort": sort, "limit": limit, "offset": offset, "search": search}
        found = self.snapshot(window_ms=window_ms, as_of_ms=as_of_ms, where=where, **page)  # type: ignore[arg-type]
        return found.instruments

    def bars(
        self,
        instrument: str,
        *,
        window_ms: WindowMs = None,
        as_of_ms: int | None = None,
        interval_ms: int = 1_000,
    ) -> list[Bar]:
        """One bar for each interval that has ticks, oldest first."""
        asked = _parameters(window_ms, as_of_ms, instrument=instrument, interval=_ms(interval_ms))
        return msgspec.json.decode(self._get("/bars", asked).content, type=_Bars).bars

    def snapshot(
        self,
        instruments: Sequence[str] | None = None,
        *,
        window_ms: WindowMs = None,
        as_of_ms: int | None = None,
        where: str | Sequence[str] = (),
        offsets: bool = False,
        **page: str | int,
    ) -> Snapshot:
        """A watchlist, or else a `page` as for `instruments`, with its instant and offsets."""
        asked = _parameters(window_ms, as_of_ms, **_listing(instruments, where, offsets, page))
        return _snapshot_of(self._get("/instruments", asked).content)

    def stream(
        self,
        instruments: Sequence[str] | None = None,
        *,
        interval_ms: int = 1_000,
        window_ms: WindowMs = None,
        where: str | Sequence[str] = (),
        offsets: bool = False,
        allow_stale: bool = False,
        **page: str | int,
    ) -> Iterator[Snapshot]:
        """A snapshot at each interval, through reconnections, until none has come for `timeout_s`.

        Incomplete ones are left out. With `allow_stale` they come too, and say what they are.
        """
        asked = _parameters(window_ms, None, **_listing(instruments, where, offsets, page))
        deadline_s = None
        while True:
            try:
                for snapshot in self._events(asked, interval_ms):
                    if snapshot and (snapshot.complete or allow_stale):
                        yield snapshot
                        deadline_s = None
                    elif deadline_s is None:
                        deadline_s = time.monotonic() + self._timeout_s
                    elif time.monotonic() > deadline_s:
                        self._get("/instruments", asked, deadline_s)  # Only it gives the reason.
                        raise ServiceError("the stream's snapshots are incomplete", 503)
                raise ServiceError("the service ended the stream")
            except ServiceError as error:
                deadline_s = deadline_s or time.monotonic() + self._timeout_s
                _pause_or_raise(error, deadline_s)

    def _events(self, asked: Parameters, interval_ms: int) -> Iterator[Snapshot | None]:
        """None for a notice of delay."""
        asked = asked | {"interval": _ms(interval_ms)}
        silence_s = interval_ms / 1_000 + _STREAM_SILENCE_S
        try:
            with self._http.stream("GET", "/stream", params=asked, timeout=silence_s) as response:
                _check(response)
                # Not `iter_lines`, which also breaks at separators that a name may hold.
                unfinished = b""
                for chunk in response.iter_bytes():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in filter(None, lines):
                        yield _snapshot_of(line[5:]) if line.startswith(b"data:") else None
        except httpx.TransportError as error:
            raise _unreachable(error) from None

    def _get(self, path: str, asked: Parameters, deadline_s: float | None = None) -> httpx.Response:
        deadline_s = deadline_s or time.monotonic() + self._timeout_s
        while True:
            try:
                return self._get_once(path, asked, deadline_s - time.monotonic())
            except ServiceError as error:
                _pause_or_raise(error, deadline_s)

    def _get_once(self, path: str, asked: Parameters, timeout_s: float) -> httpx.Response:
        try:
            timeout_s = max(timeout_s, _SHORTEST_REQUEST_S)
            response = self._http.get(path, params=asked, timeout=timeout_s)
        except httpx.TransportError as error:
            raise _unreachable(error) from None
        except httpx.InvalidURL as error:
            raise ValueError(f"the query does not fit a URL: {error}") from None
        _check(response)
        return response


def _pause_or_raise(error: ServiceError, deadline_s: float) -> None:
    if not error.may_pass or time.monotonic() + error._pause_s > deadline_s:
        raise error
    time.sleep(error._pause_s)


def _unreachable(error: httpx.TransportError) -> ServiceError:
    return ServiceError(f"the service is not answering: {error or type(error).__name__}")


def _check(response: httpx.Response) -> None:
    status, headers = response.status_code, response.headers
    if status == 200 and "Tickstats-Complete" in headers:
        return
    if headers.get("Content-Type") == "application/problem+json":
        problem = msgspec.json.decode(response.read())
    else:
        problem = {"detail": f"{status} {response.reason_phrase}, which is no answer of tickstats"}
    if status == 422:
        raise ValueError(problem["detail"])
    wait = headers.get("Retry-After", "")
    pause_s = int(wait) if wait.isdecimal() else 0
    raise ServiceError(problem["detail"], status, pause_s, problem.get("lost", False))


def _snapshot_of(document: bytes) -> Snapshot:
    return msgspec.json.decode(document, type=Snapshot)


def _ms(duration_ms: int) -> str:
    return f"{int(duration_ms)}ms"


def _parameters(window_ms: WindowMs, as_of_ms: int | None, **others: Any) -> Parameters:
    if window_ms is not None:
        others["window"] = window_ms if isinstance(window_ms, str) else _ms(window_ms)
    if as_of_ms is not None:
        others["as_of"] = int(as_of_ms)
    return others


def _listing(
    instruments: Sequence[str] | None, where: str | Sequence[str], offsets: bool, page: Parameters
) -> Parameters:
    if isinstance(instruments, str):
        raise TypeError("a watchlist is a list of names, not one name")
    if unknown := page.keys() - {"prefix", "search", "sort", "limit", "offset"}:
        raise TypeError(f"{min(unknown)} is not an argument")
    asked = page | {"where": [where] if isinstance(where, str) else list(where)}
    if offsets:
        asked["offsets"] = True
    if instruments is not None:
        # With no name the service would rank the whole market.
        asked |= {"instrument": list(instruments)} if len(instruments) else {"limit": 0}
    return asked
