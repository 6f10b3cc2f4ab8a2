"""Whether a query's time depends on how much the window holds."""

import contextlib
from collections.abc import Callable
from functools import partial

from benchmarks.backlog import (
    CHUNK_TICKS,
    SPAN_MS,
    Backlog,
    Market,
    WrongResult,
    instrument_name,
    make_ticks,
    now_ms,
    with_names,
)
from benchmarks.bench import Bench, loaded_service
from benchmarks.formats import ARRAYS
from benchmarks.latency import in_turn_us
from benchmarks.probe import Connection
from benchmarks.report import Row, ratios
from tickstats import SlidingWindow

FEW_TICKS = 10_000
INSTRUMENT = instrument_name(0)
# The window's edge cuts through the market's oldest ticks, as it does on a live feed.
EDGE_MS = 500


def library(bench: Bench) -> list[Row]:
    end_ms = now_ms()
    windows = {market: _filled_window(market, end_ms) for market in _markets(bench)}

    def compare(title: str, query: Callable[[SlidingWindow], object]) -> list[Row]:
        return _compare(
            bench, title, {market: partial(query, windows[market]) for market in windows}
        )

    def after_late_tick(window: SlidingWindow) -> None:
        """The worst case: nothing that an earlier query worked out still holds."""
        if not window.add(INSTRUMENT, 10.0, end_ms - SPAN_MS + EDGE_MS):
            raise WrongResult("a tick at the window's edge was not counted")
        window.statistics()

    return [
        *compare("`SlidingWindow.statistics()`", SlidingWindow.statistics),
        *compare("`SlidingWindow.statistics(name)`", lambda window: window.statistics(INSTRUMENT)),
        *compare("`add()` at the edge, then `statistics()`", after_late_tick),
    ]


def routes(bench: Bench) -> list[Row]:
    with contextlib.ExitStack() as running:
        loaded: dict[Market, tuple[Connection, Backlog]] = {}
        for market in _markets(bench):
            backlog = bench.new_backlog(market)
            service = running.enter_context(loaded_service(backlog))
            loaded[market] = running.enter_context(Connection(service)), backlog

        def compare(route: str) -> list[Row]:
            path = route.format(name=INSTRUMENT)
            queries = {market: partial(_ask, path, *loaded[market]) for market in loaded}
            return _compare(bench, f"`{route}`", queries)

        return [*compare("/statistics"), *compare("/statistics/{name}")]


def _ask(path: str, connection: Connection, backlog: Backlog) -> None:
    connection.get(f"{path}?window={backlog.age_ms() - EDGE_MS}ms")


def _markets(bench: Bench) -> list[Market]:
    few = [Market(FEW_TICKS, instruments, ARRAYS) for instruments in (10, 1_000)]
    many = [Market(bench.ticks, instruments, ARRAYS) for instruments in (10, 1_000, 100_000)]
    return few + many


def _filled_window(market: Market, end_ms: int) -> SlidingWindow:
    clock_ms = end_ms
    window = SlidingWindow(clock=lambda: clock_ms)
    for chunk in make_ticks(market, end_ms).iter_slices(CHUNK_TICKS):
        names = with_names(chunk)["instrument"].to_list()
        window.add_many(names, chunk["amount"].to_numpy(), chunk["timestamp"].to_numpy())
    if (count := window.statistics().count) != market.ticks:
        raise WrongResult(f"the window counts {count:,} of {market.ticks:,} ticks")
    clock_ms = end_ms - SPAN_MS + EDGE_MS + 60_000
    return window


def _compare(bench: Bench, title: str, queries: dict[Market, Callable[[], object]]) -> list[Row]:
    medians_us = in_turn_us(bench, list(queries.values()))
    rows = [
        Row(f"{title}, {market.ticks:,} ticks of {market.instruments:,} instruments", samples, "µs")
        for market, samples in zip(queries, medians_us, strict=True)
    ]
    quickest, *_, slowest = sorted(rows, key=lambda row: row.median)
    factor = ratios(slowest.samples, quickest.samples)
    return [quickest, slowest, Row(f"{title}, slowest ÷ quickest size", factor, at_most=2)]
