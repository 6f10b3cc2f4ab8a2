"""The store against the oracle, with its limits shrunk so that small cases cross them all."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec import to_builtins

from tests.support.clock import FakeClock
from tests.support.oracle import Oracle, Trade
from tickstats import SlidingWindow
from tickstats._ticks import Ticks
from tickstats._window import detail, figures, partial, ranking, stage, view
from tickstats._window.ranking import SORT_FIELDS, Ranking
from tickstats._window.steps import finish
from tickstats._window.store import Store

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
sorts = st.sampled_from([sign + field for field in SORT_FIELDS for sign in ("", "-")])


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(stage, "CAPACITY", 16)
    monkeypatch.setattr(stage, "_STRAGGLERS", 3)
    monkeypatch.setattr(detail, "HOT_TICKS", 3)
    monkeypatch.setattr(detail, "RUN_TICKS", 12)
    monkeypatch.setattr(detail, "_SHORT_RUN_TICKS", 2)
    monkeypatch.setattr(detail, "_MAX_CHUNKS", 2)
    monkeypatch.setattr(ranking, "_NAMES_PER_STEP", 2)
    for module in (view, partial, ranking):
        monkeypatch.setattr(module, "SUMMARIES_PER_STEP", 3)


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
        oracle = Oracle(kept, start_ms(window_ms))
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
    store, kept, now_ms = Store(), [], FakeClock().wall_ms()
    for source, batch, forgotten, pause_ms in rounds:
        trades = [
            Trade(name, price, now_ms - min(age, 60_000), size or 0.0, source)
            for name, price, age, size in batch
        ]
        if trades:
            names, *numbers = list(zip(*trades, strict=True))[:4]
            store.add(source, Ticks(list(names), *map(np.array, numbers)))
        kept += trades
        if forgotten is not None:
            store.forget(forgotten)
            kept = [trade for trade in kept if trade.partition != forgotten]
        now_ms += pause_ms
        store.expire(now_ms - 60_000)

        oracle, seen = Oracle(kept, now_ms - window_ms), store.view(now_ms - window_ms)
        for name in [None, *NAMES]:
            totals = store.totals(name, now_ms - window_ms)
            assert to_builtins(figures.statistics_of(totals)) == oracle.statistics(name)
        rows = finish(figures.watchlist_of(NAMES, finish(seen.of_instruments(NAMES))))
        assert to_builtins(rows) == [oracle.instrument(name) for name in NAMES]
        assert to_builtins(finish(figures.bars_of(seen.by_second("A")))) == oracle.bars("A")
        asked = Ranking(prefix, sort)
        as_a_member = ranking.rank_partial(finish(ranking.all_with_prefix(seen, prefix)), asked)
        for page in (finish(ranking.rank_view(seen, asked)), finish(as_a_member)):
            oracle.check_ranking(to_builtins(page.instruments), sort, prefix)
            assert page.total == len(page.instruments)

    store.expire(now_ms + 10_000)
    assert (store.nbytes, store.instrument_count) == (0, 0)


def test_a_repeated_question_sees_each_change_at_the_edge_and_after_it():
    store = Store()

    def add(source, price, timestamp_ms):
        store.add(source, Ticks(["A"], *map(np.array, ([price], [timestamp_ms], [0.0]))))

    def sums():
        return [figures.statistics_of(store.totals(None, ms)).sum for ms in (500, 501, 1_000)]

    assert sums() == [0, 0, 0]
    add(0, 1.0, 500)
    assert sums() == [1, 0, 0]
    add(1, 2.0, 999)
    assert sums() == [3, 2, 0]
    add(1, 4.0, 2_000)
    assert sums() == [7, 6, 4]
    store.forget(1)
    assert sums() == [1, 0, 0]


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
