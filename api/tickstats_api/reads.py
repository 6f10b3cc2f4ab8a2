"""The statistics routes."""

import msgspec
from starlette.requests import Request
from starlette.responses import Response

from tickstats._service.market import Answer
from tickstats._service.standing import Standing
from tickstats._service.turns import TooBusyError
from tickstats._window.figures import Bar, InstrumentStatistics, Statistics, statistics_of
from tickstats._window.ranking import Page, Ranking
from tickstats._window.rounding import RoundedStatistics, rounded_statistics_of
from tickstats_api.backend import Backend
from tickstats_api.operations import Operation, Reply, json_response
from tickstats_api.parameters import (
    DECIMALS,
    LISTING,
    ONE_INSTRUMENT,
    WINDOWED,
    Query,
    instrument_name,
)
from tickstats_api.problems import BAD_PARAMETER, BUSY, INCOMPLETE, ProblemError

STANDING_HEADERS = ("Tickstats-Complete", "Tickstats-As-Of", "Tickstats-Lag-Ms")


class Instrument(InstrumentStatistics, frozen=True):
    """One instrument's ticks in the window that ends at `as_of`. What is undefined is null."""

    as_of: int
    window_ms: int
    lag_ms: int
    complete: bool


class Instruments(msgspec.Struct):
    """A page of instruments from one snapshot. `total` counts those on all pages."""

    as_of: int
    window_ms: int
    lag_ms: int
    complete: bool
    total: int
    instruments: list[InstrumentStatistics]


class Bars(msgspec.Struct):
    """One bar for each second that has ticks, oldest first."""

    bars: list[Bar]


def standing_headers(as_of_ms: int, lag_ms: int, complete: bool) -> dict[str, str]:
    return {
        "Tickstats-Complete": "true" if complete else "false",
        "Tickstats-As-Of": str(as_of_ms),
        "Tickstats-Lag-Ms": str(lag_ms),
        "Cache-Control": "no-store",
    }


class Reads:
    def __init__(self, backend: Backend) -> None:
        self._market = backend.market
        self._settings = backend.settings
        self._decimals = backend.decimals

    def operations(self) -> list[Operation]:
        totals = Statistics | RoundedStatistics
        return [
            Operation(
                "GET",
                path,
                summary,
                handle,
                {200: Reply(summary, body, headers=STANDING_HEADERS)},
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
                ("/bars/{instrument}", "One-second bars", self._bars, Bars, []),
                (
                    "/bars",
                    "One-second bars, also for a name that a path cannot carry",
                    self._bars,
                    Bars,
                    [ONE_INSTRUMENT],
                ),
            ]
        ]

    async def listing(self, query: Query) -> Answer[Instruments]:
        """What /instruments and /stream both give."""
        ranking = _ranking_of(query)
        window_ms = self._window_ms(query)
        try:
            if query.instrument:
                rows, standing = await self._market.watchlist(query.instrument, window_ms)
                page = Page(len(rows), rows)
            else:
                page, standing = await self._market.ranking(ranking, window_ms)
        except TooBusyError as error:
            raise ProblemError(BUSY, str(error)) from None
        complete = standing.shortfall(self._settings, query.max_lag) is None
        document = Instruments(standing.as_of_ms, window_ms, standing.lag_ms, complete, *page)
        return Answer(document, standing)

    async def listing_headers(self, query: Query) -> dict[str, str]:
        """Checks a listing's parameters and says where things stand, without waiting for a turn."""
        _ranking_of(query)
        _, standing = await self._market.totals(None, self._window_ms(query))
        complete = standing.shortfall(self._settings, query.max_lag) is None
        return standing_headers(standing.as_of_ms, standing.lag_ms, complete)

    async def _statistics(self, request: Request, query: Query) -> Response:
        instrument = _named_in_path(request) if request.path_params else None
        totals, standing = await self._market.totals(instrument, self._window_ms(query))
        decimals = self._decimals if query.decimals is None else query.decimals
        if decimals is None:
            return self._respond(statistics_of(totals), standing, query)
        return self._respond(rounded_statistics_of(totals, decimals), standing, query)

    async def _instruments(self, request: Request, query: Query) -> Response:
        return self._respond(*await self.listing(query), query)

    async def _instrument(self, request: Request, query: Query) -> Response:
        page, standing = await self.listing(
            Query(query.window, query.max_lag, instrument=(_named_in_path(request),))
        )
        figures = msgspec.structs.asdict(page.instruments[0])
        document = Instrument(
            **figures,
            as_of=page.as_of,
            window_ms=page.window_ms,
            lag_ms=page.lag_ms,
            complete=page.complete,
        )
        return self._respond(document, standing, query)

    async def _bars(self, request: Request, query: Query) -> Response:
        instrument = _named_in_path(request) if request.path_params else query.instrument[0]
        bars, standing = await self._market.bars(instrument, self._window_ms(query))
        return self._respond(Bars(bars), standing, query)

    def _window_ms(self, query: Query) -> int:
        try:
            return self._settings.span.checked(query.window)
        except ValueError as error:
            raise ProblemError(BAD_PARAMETER, f"window: {error}") from None

    def _respond(self, document: msgspec.Struct, standing: Standing, query: Query) -> Response:
        reason = standing.shortfall(self._settings, query.max_lag)
        headers = standing_headers(standing.as_of_ms, standing.lag_ms, reason is None)
        if reason is not None and not query.allow_stale:
            raise ProblemError(INCOMPLETE, reason, headers)
        return json_response(document, 200, headers)


def _ranking_of(query: Query) -> Ranking:
    given = {
        name: value
        for name in ("prefix", "sort", "limit", "offset")
        if (value := getattr(query, name)) is not None
    }
    if query.instrument and given:
        detail = f"{next(iter(given))}: a watchlist comes back whole and in its own order"
        raise ProblemError(BAD_PARAMETER, detail)
    return Ranking(**given)


def _named_in_path(request: Request) -> str:
    try:
        return instrument_name(request.path_params["instrument"])
    except ValueError as error:
        raise ProblemError(BAD_PARAMETER, f"instrument: {error}") from None
