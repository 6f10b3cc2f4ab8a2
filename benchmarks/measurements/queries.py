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
from benchmarks.latency import median_s
from benchmarks.probe import Connection
from benchmarks.report import Row, ratios
from tests.support.service import Service
from tickstats import SlidingWindow

QUERIES = 1_000
FEW_TICKS = 10_000
INSTRUMENT = instrument_name(0)
# The window's edge cuts through the market's oldest ticks, as it does on a live feed.
EDGE_MS = 500


def library(bench: Bench) -> list[Row]:
    windows = {market: _filled_window(market) for market in _markets(bench)}

    def query_us(arguments: tuple[str, ...], market: Market) -> float:
        query = partial(windows[market].statistics, *arguments)
        return median_s(query, bench.scaled(QUERIES)) * 1e6

    return [
        *_compare(bench, "`SlidingWindow.statistics()`", partial(query_us, ())),
        *_compare(bench, "`SlidingWindow.statistics(name)`", partial(query_us, (INSTRUMENT,))),
    ]


def routes(bench: Bench) -> list[Row]:
    with contextlib.ExitStack() as running:
        loaded: dict[Market, tuple[Service, Backlog]] = {}
        for market in _markets(bench):
            backlog = bench.new_backlog(market)
            loaded[market] = running.enter_context(loaded_service(backlog)), backlog

        def query_us(path: str, market: Market) -> float:
            service, backlog = loaded[market]
            edge_ms = backlog.first_ms + EDGE_MS
            with Connection(service) as connection:
                return 1e6 * median_s(
                    lambda: connection.get(f"{path}?window={now_ms() - edge_ms}ms"),
                    bench.scaled(QUERIES),
                )

        return [
            *_compare(bench, "`/statistics`", partial(query_us, "/statistics")),
            *_compare(
                bench, "`/statistics/{name}`", partial(query_us, f"/statistics/{INSTRUMENT}")
            ),
        ]


def _markets(bench: Bench) -> list[Market]:
    few = [Market(FEW_TICKS, instruments, ARRAYS) for instruments in (10, 1_000)]
    many = [Market(bench.ticks, instruments, ARRAYS) for instruments in (10, 1_000, 100_000)]
    return few + many


def _filled_window(market: Market) -> SlidingWindow:
    end_ms = clock_ms = now_ms()
    window = SlidingWindow(clock=lambda: clock_ms)
    for chunk in make_ticks(market, end_ms).iter_slices(CHUNK_TICKS):
        names = with_names(chunk)["instrument"].to_list()
        window.add_many(names, chunk["amount"].to_numpy(), chunk["timestamp"].to_numpy())
    if (count := window.statistics().count) != market.ticks:
        raise WrongResult(f"the window counts {count:,} of {market.ticks:,} ticks")
    clock_ms = end_ms - SPAN_MS + EDGE_MS + 60_000
    return window


def _compare(bench: Bench, query: str, query_us: Callable[[Market], float]) -> list[Row]:
    times = bench.alternate(
        {
            f"{query}, {m.ticks:,} ticks of {m.instruments:,} instruments": partial(query_us, m)
            for m in _markets(bench)
        }
    )
    rows = sorted((Row(name, times[name], "µs") for name in times), key=lambda row: row.median)
    quickest, slowest = rows[0], rows[-1]
    factor = ratios(slowest.samples, quickest.samples)
    return [quickest, slowest, Row(f"{query}, slowest ÷ quickest size", factor, at_most=2)]
