"""The engine against the oracle, with its limits shrunk so that small cases cross them all."""

import math

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from tests.support.clock import FakeClock
from tests.support.oracle import Amend, Oracle, Trade, amended
from tickstats import SlidingWindow
from tickstats._engine import detail, figures, partial, ranking, table, tier, view
from tickstats._engine.engine import Engine
from tickstats._engine.partial import finish
from tickstats._engine.queries import BarsOf, Query, Ranking, Totals, Watchlist
from tickstats._engine.ranking import SORTS, Order
from tickstats._engine.span import Span, Window
from tickstats._ticks import Ticks

SEEDED = settings(
    max_examples=120, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck)
)
NAMES = ["A", "AB", "B/C", "日経225", "a"]

prices = st.one_of(
    st.integers(-5, 5).map(float),
    st.integers(1, 10**7).map(lambda cents: cents / 100),
    st.sampled_from([0.00001234, 1e9 + 0.01, 1e9 - 0.01, 1e16, -1e100, 0.1]),
)
ages_ms = st.one_of(
    st.sampled_from([59_999, 60_000, 60_001, 0, -2_000, -2_001]),
    st.integers(59_000, 61_000),
    st.integers(0, 3),
    st.integers(-2_500, 62_000),
)
sizes = st.sampled_from([None, 0.0, 1.0, 0.3, 250.0])
batches = st.lists(st.tuples(st.sampled_from(NAMES), prices, ages_ms, sizes), max_size=40)
pauses_ms = st.one_of(
    st.integers(0, 3), st.integers(0, 1_500), st.sampled_from([30_000, 59_999, 60_000, 10**8])
)
windows_ms = st.one_of(st.just(60_000), st.integers(1, 60_000), st.integers(1, 5))
sorts = st.sampled_from(SORTS)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    for name, value in {"FOLD_EVERY_TICKS": 8, "_ENOUGH_TICKS": 3, "_FEW_BUCKETS": 1}.items():
        monkeypatch.setattr(tier, name, value)
    monkeypatch.setattr(tier, "_MAX_BUCKETS", 2)
    monkeypatch.setattr(table, "_ALWAYS_INDEXED", 1)
    monkeypatch.setattr(table, "_SPARSE", 2)
    monkeypatch.setattr(detail, "HOT_TICKS", 3)
    monkeypatch.setattr(detail, "RUN_TICKS", 12)
    monkeypatch.setattr(detail, "_SHORT_RUN_TICKS", 2)
    monkeypatch.setattr(detail, "_MAX_CHUNKS", 2)
    monkeypatch.setattr(ranking, "_NAMES_PER_STEP", 2)
    for module in (view, partial):
        monkeypatch.setattr(module, "SUMMARIES_PER_STEP", 3)


def fold(engine, source, trades, now_ms):
    names, *numbers = list(zip(*trades, strict=True))[:4]
    engine.fold(source, engine.number(source, Ticks(list(names), *map(np.array, numbers))), now_ms)


def ask(engine, subject, window_ms, now_ms, **options):
    query = Query(subject, engine.span.edges(Window(window_ms), now_ms))
    return finish(subject.answer(finish(engine.read(query, **options)), now_ms))


def tidy(engine, now_ms):
    while not engine.expire(now_ms):
        pass


@SEEDED
@given(
    resolution_ms=st.sampled_from([1, 1, 1000]),
    rounds=st.lists(
        st.tuples(batches, st.booleans(), pauses_ms, st.integers(-2_000, 0), windows_ms, sorts),
        max_size=8,
    ),
)
def test_every_figure_matches_in_any_order_batching_and_course_of_time(resolution_ms, rounds):
    clock = FakeClock()
    window = SlidingWindow(clock=clock.wall_ms, resolution_ms=resolution_ms)
    kept, now_ms = [], clock.wall_ms()
    assert window.statistics().count == 0

    def start_ms(window_ms):
        return now_ms - window_ms + (window_ms - now_ms) % resolution_ms

    for batch, one_by_one, pause_ms, clock_error_ms, window_ms, sort in rounds:
        trades = [Trade(name, price, now_ms - age, size) for name, price, age, size in batch]
        counts = [start_ms(60_000) <= trade.timestamp <= now_ms + 2_000 for trade in trades]
        if one_by_one or not trades:
            assert [window.add(*trade[:4]) for trade in trades] == counts
        else:
            assert window.add_many(*list(zip(*trades, strict=True))[:4]) == sum(counts)
        kept += [trade for trade, counted in zip(trades, counts, strict=True) if counted]

        clock.advance(pause_ms)
        clock.error_ms = clock_error_ms
        now_ms = max(now_ms, clock.wall_ms())
        window_ms = max(window_ms, resolution_ms)
        oracle = Oracle(kept, start_ms(window_ms), kept_ms=start_ms(60_000))
        for name in [None, *NAMES]:
            statistics = window.statistics(name, window_ms=window_ms)
            assert to_builtins(statistics) == oracle.statistics(name)
            assert statistics.min <= statistics.avg <= statistics.max
        for name in NAMES:
            row = window.instrument(name, window_ms=window_ms)
            assert to_builtins(row) == oracle.instrument(name)
            assert to_builtins(window.bars(name, window_ms=window_ms)) == oracle.bars(name)
        oracle.check_ranking(to_builtins(window.instruments(sort=sort, window_ms=window_ms)), sort)


@SEEDED
@given(
    rounds=st.lists(
        st.tuples(st.integers(0, 2), batches, st.sampled_from([None, None, 0, 1, 2]), pauses_ms),
        max_size=8,
    ),
    window_ms=windows_ms,
    sort=sorts,
    prefix=st.sampled_from(["", "A", "日"]),
)
def test_instruments_on_several_sources_merge_and_are_forgotten_by_source(
    rounds, window_ms, sort, prefix
):
    engine, kept, now_ms = Engine(Span()), [], FakeClock().wall_ms()
    for source, batch, forgotten, pause_ms in rounds:
        trades = [
            Trade(name, price, now_ms - max(-2_000, min(age, 60_000)), size or 0.0, source)
            for name, price, age, size in batch
        ]
        if trades:
            fold(engine, source, trades, now_ms)
        kept += trades
        if forgotten is not None:
            engine.forget(forgotten)
            kept = [trade for trade in kept if trade.partition != forgotten]
        now_ms += pause_ms
        engine.expire(now_ms)  # One turn, which may leave it unfinished.

        oracle = Oracle(kept, now_ms - window_ms, kept_ms=now_ms - 60_000)
        for name in [None, *NAMES]:
            totals = ask(engine, Totals(name), window_ms, now_ms)
            assert to_builtins(figures.statistics_of(totals)) == oracle.statistics(name)
        rows = ask(engine, Watchlist(tuple(NAMES)), window_ms, now_ms).instruments
        assert to_builtins(rows) == [oracle.instrument(name) for name in NAMES]
        assert to_builtins(ask(engine, BarsOf("A"), window_ms, now_ms)) == oracle.bars("A")
        for is_alone in (True, False):
            page = ask(
                engine, Ranking(prefix, Order.parse(sort)), window_ms, now_ms, is_alone=is_alone
            )
            oracle.check_ranking(to_builtins(page.instruments), sort, prefix)
            assert page.total == len(page.instruments)

    tidy(engine, now_ms + 70_000)
    assert (engine.nbytes, engine.series.instrument_count) == (0, 0)


def test_a_repeated_question_sees_each_change_at_the_edge_and_after_it():
    engine = Engine(Span())

    def add(source, price, timestamp_ms):
        fold(engine, source, [Trade("A", price, timestamp_ms, 0.0)], 2_000)

    def sums():
        totals = [ask(engine, Totals(), 2_000 - ms, 2_000) for ms in (500, 501, 1_000)]
        return [figures.statistics_of(each).sum for each in totals]

    assert sums() == [0, 0, 0]
    add(0, 1.0, 500)
    assert sums() == [1, 0, 0]
    add(1, 2.0, 999)
    assert sums() == [3, 2, 0]
    add(1, 4.0, 2_000)
    assert sums() == [7, 6, 4]
    engine.forget(1)
    assert sums() == [1, 0, 0]


def test_forgetting_a_source_frees_its_ticks_while_another_has_some():
    engine, trades = Engine(Span()), [Trade(f"N{n}", 1.0, n, 1.0) for n in range(900)]
    fold(engine, 0, trades[:3], 1_000)
    sizes = []
    for _ in range(5):
        fold(engine, 1, trades, 1_000)
        held_bytes = engine.nbytes
        engine.forget(1)
        tidy(engine, 1_000)
        sizes.append(engine.nbytes)
        assert engine.nbytes < held_bytes / 10
    assert len(set(sizes)) == 1
    assert figures.statistics_of(ask(engine, Totals(), None, 1_000)).count == 3


@SEEDED
@given(
    events=st.lists(
        st.tuples(
            st.sampled_from(["add", "add", "add", "cancel", "cancel by price", "correct"]),
            st.sampled_from(NAMES[:2]),
            st.integers(1, 3),
            st.sampled_from([0, 0, 1, 999, 1_000, 30_000]),
            st.sampled_from([None, 1, 2, 3]),
            st.sampled_from([None, "buy", "sell"]),
        ),
        max_size=30,
    ),
    as_of_age_ms=st.sampled_from([0, 1, 999, 1_000]),
    window_ms=st.sampled_from([1, 1_000, 30_000, 59_000]),
)
def test_the_library_applies_amendments_and_answers_for_past_instants(
    monkeypatch, events, as_of_age_ms, window_ms
):
    monkeypatch.setattr(detail, "HOT_TICKS", 100)
    now_ms = FakeClock().wall_ms()
    window, log = SlidingWindow(clock=lambda: now_ms), []
    for kind, name, price, age_ms, trade_id, side in events:
        time_ms = now_ms - age_ms
        if kind == "add":
            log.append(Trade(name, price, time_ms, price, 0, side, trade_id))
            window.add(name, price, time_ms, price, side, trade_id)
        elif kind == "cancel by price" or trade_id is None:
            log.append(Amend(name, time_ms, None, price))
            window.cancel(name, time_ms, price=price)
        elif kind == "cancel":
            log.append(Amend(name, time_ms, trade_id))
            window.cancel(name, time_ms, trade_id=trade_id)
        else:
            log.append(Amend(name, time_ms, trade_id, price + 1, side and 7))
            window.correct(name, time_ms, trade_id=trade_id, price=price + 1, size=side and 7)
        when = {"as_of_ms": now_ms - as_of_age_ms, "window_ms": window_ms}
        oracle = Oracle(amended(log), when["as_of_ms"] - window_ms, when["as_of_ms"], -math.inf)
        assert to_builtins(window.statistics(**when)) == oracle.statistics()
        assert to_builtins(window.instrument(name, **when)) == oracle.instrument(name)
        bars = window.bars(name, interval_ms=7_000, **when)
        assert to_builtins(bars) == oracle.bars(name, 7_000, settled_ms=now_ms - 2_000)


@SEEDED
@given(
    amounts=st.lists(st.integers(0, 3), min_size=1, max_size=20),
    sort=st.sampled_from(["last", "-last", "-vwap", "instrument", "-instrument"]),
    limit=st.integers(0, 6),
    offset=st.integers(0, 21),
)
def test_a_page_is_a_slice_of_the_whole_ranking_also_among_ties(amounts, sort, limit, offset):
    window = SlidingWindow(clock=lambda: 0)
    for number, amount in enumerate(amounts):
        window.add(f"N{number * 7 % 20}", amount, 0, size=amount % 2)
    whole = window.instruments(sort=sort)
    assert len(whole) == len(amounts)
    assert window.instruments(sort=sort, limit=limit, offset=offset) == whole[offset:][:limit]
