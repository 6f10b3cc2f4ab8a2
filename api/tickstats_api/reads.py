"""The statistics routes."""

from typing import Any, NamedTuple

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from tickstats._interface import (
    Answer,
    BadQueryError,
    Bar,
    BarsOf,
    Edges,
    InstrumentStatistics,
    Ranking,
    RoundedStatistics,
    Snapshot,
    Statistics,
    Subject,
    TooBusyError,
    Totals,
    Watchlist,
    Window,
    rounded_statistics_of,
    statistics_of,
)
from tickstats_api.backend import Backend
from tickstats_api.operations import Operation, Reply, json_response
from tickstats_api.parameters import (
    BAR_INTERVAL,
    DECIMALS,
    LISTING,
    ONE_INSTRUMENT,
    WINDOWED,
    Query,
    instrument_name,
)
from tickstats_api.problems import BAD_PARAMETER, BUSY, INCOMPLETE, ProblemError

ANSWER_HEADERS = (
    "Tickstats-Complete",
    "Tickstats-As-Of",
    "Tickstats-Lag-Ms",
    "Tickstats-From",
    "Tickstats-Closed",
    "Tickstats-Offsets",
)
_MARKET = Totals()

_FIGURES = [(one.name, one.type) for one in msgspec.structs.fields(InstrumentStatistics)]
_FIRST_ADDED = [name for name, _ in _FIGURES].index("previous")
_STANDING = [("as_of", int), ("window_ms", int), ("lag_ms", int), ("complete", bool)]
# Figures that are added later go after all the fields that came before them.
Instrument: Any = msgspec.defstruct(
    "Instrument",
    [*_FIGURES[:_FIRST_ADDED], *_STANDING, *_FIGURES[_FIRST_ADDED:]],
    namespace={
        "__doc__": "One instrument's ticks in the window that ends at `as_of`. "
        "What is undefined is null."
    },
)


# Under the name that it has in the OpenAPI description.
class Instruments(Snapshot, frozen=True):
    """A page of instruments from one snapshot. `total` counts those on all pages."""


class Bars(msgspec.Struct):
    """One bar for each interval that has ticks, oldest first."""

    bars: list[Bar]


class Listing(NamedTuple):
    page: Instruments
    headers: dict[str, str]


class Reads:
    def __init__(self, backend: Backend) -> None:
        self._service = backend.service
        self._decimals = backend.decimals

    def operations(self) -> list[Operation]:
        totals = Statistics | RoundedStatistics
        return [
            Operation(
                "GET",
                path,
                summary,
                handle,
                {200: Reply(summary, body, headers=ANSWER_HEADERS)},
                (*WINDOWED, *parameters),
                (INCOMPLETE, BUSY),
            )
            for path, summary, handle, body, parameters in [
                ("/statistics", "The whole market", self._statistics, totals, [DECIMALS]),
                (
                    "/statistics/{instrument}",
                    "One instrument",
                    self._statistics,
                    totals,
                    [DECIMALS],
                ),
                (
                    "/instruments",
                    "A ranking or a watchlist",
                    self._instruments,
                    Instruments,
                    LISTING,
                ),
                (
                    "/instruments/{instrument}",
                    "Every figure of one instrument",
                    self._instrument,
                    Instrument,
                    [],
                ),
                ("/bars/{instrument}", "Bars", self._bars, Bars, [BAR_INTERVAL]),
                (
                    "/bars",
                    "Bars, also for a name that a path cannot carry",
                    self._bars,
                    Bars,
                    [ONE_INSTRUMENT, BAR_INTERVAL],
                ),
            ]
        ]

    async def snapshot(self, query: Query) -> Listing:
        """What /instruments gives, also when it is incomplete."""
        answer, headers = await self._ask(_listing_of(query), query, allow_stale=True)
        return Listing(_page_of(answer, headers), headers)

    async def headers_before_snapshot(self, query: Query) -> dict[str, str]:
        """Checks a listing's parameters and says where things stand, without waiting for a turn."""
        try:
            edges = self._service.edges(_listing_of(query), _window_of(query))
        except BadQueryError as error:
            raise _problem_of(error) from None
        answer, headers = await self._ask(_MARKET, Query(max_lag=query.max_lag), allow_stale=True)
        is_complete = _is_complete(headers) and edges.from_ms >= answer.edges.from_ms
        return _headers(edges, answer.completeness.lag_ms, is_complete)

    async def _statistics(self, request: Request, query: Query) -> Response:
        subject = Totals(_named_in_path(request)) if request.path_params else _MARKET
        answer, headers = await self._ask(subject, query)
        decimals = self._decimals if query.decimals is None else query.decimals
        if decimals is None:
            return json_response(statistics_of(answer.value), 200, headers)
        return json_response(rounded_statistics_of(answer.value, decimals), 200, headers)

    async def _instruments(self, request: Request, query: Query) -> Response:
        answer, headers = await self._ask(_listing_of(query), query)
        return json_response(_page_of(answer, headers), 200, headers)

    async def _instrument(self, request: Request, query: Query) -> Response:
        answer, headers = await self._ask(Watchlist((_named_in_path(request),)), query)
        figures = msgspec.structs.astuple(answer.value.instruments[0])
        fields = *figures[:_FIRST_ADDED], *_standing(answer, headers), *figures[_FIRST_ADDED:]
        return json_response(Instrument(*fields), 200, headers)

    async def _bars(self, request: Request, query: Query) -> Response:
        instrument = _named_in_path(request) if request.path_params else query.instrument[0]
        answer, headers = await self._ask(BarsOf(instrument, self._bar_interval_ms(query)), query)
        return json_response(Bars(answer.value), 200, headers)

    def _bar_interval_ms(self, query: Query) -> int:
        if query.interval is not None:
            return query.interval
        if query.window is None and query.as_of is None:
            return 1_000
        try:
            edges = self._service.edges(_MARKET, _window_of(query))
        except BadQueryError as error:
            raise _problem_of(error) from None
        # A session's interval must not change as it grows.
        is_long = edges.from_ms < edges.retained_from_ms or query.window == "session"
        return 60_000 if is_long else 1_000

    async def _ask(
        self, subject: Subject, query: Query, *, allow_stale: bool = False
    ) -> tuple[Answer, dict[str, str]]:
        try:
            answer = await self._service.ask(subject, _window_of(query), query.offsets)
        except (BadQueryError, TooBusyError) as error:
            raise _problem_of(error) from None
        reason = answer.completeness.shortfall(self._service.settings, query.max_lag)
        headers = _headers(answer.edges, answer.completeness.lag_ms, reason is None)
        if query.as_of is not None:
            headers["Tickstats-Closed"] = "true" if answer.is_closed else "false"
        if answer.offsets:
            headers["Tickstats-Offsets"] = answer.offsets
        if reason is not None and not (allow_stale or query.allow_stale):
            why = answer.completeness
            raise ProblemError(INCOMPLETE, reason, headers, lost=why.is_lost, loading=why.loading)
        return answer, headers


def _problem_of(error: BadQueryError | TooBusyError) -> ProblemError:
    if isinstance(error, BadQueryError):
        return ProblemError(BAD_PARAMETER, f"{error.parameter}: {error}")
    return ProblemError(BUSY, str(error))


def _headers(edges: Edges, lag_ms: int, is_complete: bool) -> dict[str, str]:
    return {
        "Tickstats-Complete": "true" if is_complete else "false",
        "Tickstats-As-Of": str(edges.as_of_ms),
        "Tickstats-Lag-Ms": str(lag_ms),
        "Tickstats-From": str(edges.from_ms),
        "Cache-Control": "no-store",
    }


def _is_complete(headers: dict[str, str]) -> bool:
    return headers["Tickstats-Complete"] == "true"


def _standing(answer: Answer, headers: dict[str, str]) -> tuple[int, int, int, bool]:
    edges = answer.edges
    return edges.as_of_ms, edges.window_ms, answer.completeness.lag_ms, _is_complete(headers)


def _page_of(answer: Answer, headers: dict[str, str]) -> Instruments:
    total, rows = answer.value
    return Instruments(*_standing(answer, headers), total, rows, answer.offsets)


def _window_of(query: Query) -> Window:
    return Window(query.window, query.as_of, query.resolution)


def _listing_of(query: Query) -> Subject:
    given = {
        name: value
        for name in ("prefix", "search", "sort", "limit", "offset")
        if (value := getattr(query, name)) is not None
    }
    if not query.instrument:
        return Ranking(where=query.where, **given)
    if given:
        detail = f"{next(iter(given))}: a watchlist comes back whole and in its own order"
        raise ProblemError(BAD_PARAMETER, detail)
    return Watchlist(query.instrument, query.where)


def _named_in_path(request: Request) -> str:
    try:
        return instrument_name(request.path_params["instrument"])
    except ValueError as error:
        raise ProblemError(BAD_PARAMETER, f"instrument: {error}") from None
