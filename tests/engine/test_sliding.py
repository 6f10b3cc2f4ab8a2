"""SlidingWindow, by named scenario."""

import gc
import threading
import tracemalloc
from decimal import Decimal

import numpy as np
import pytest
from msgspec.structs import asdict

from tests.support.clock import START_MS as NOW
from tests.support.clock import FakeClock
from tickstats import SlidingWindow

EMPTY = {"sum": 0, "avg": 0, "max": 0, "min": 0, "count": 0}


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def window(clock):
    return SlidingWindow(clock=clock.wall_ms)


@pytest.mark.parametrize("phase_ms", [0, 1, 876, 877, 878])
@pytest.mark.parametrize(("age_ms", "count"), [(59_999, 1), (60_000, 1), (60_001, 0)])
def test_the_edge_is_exact_on_arrival_and_on_ageing(window, clock, phase_ms, age_ms, count):
    clock.advance(phase_ms)
    assert window.add("late", 1, clock.wall_ms() - age_ms) is bool(count)
    assert window.statistics("late").count == count
    window.clear()
    window.add("aged", 1, clock.wall_ms())
    clock.advance(age_ms)
    assert window.statistics().count == window.statistics("aged").count == count


def test_a_tick_up_to_the_skew_ahead_counts_at_once_and_moves_nothing(window):
    window.add("A", 1, NOW - 60_000)
    assert window.add("A", 2, NOW + 2_000)
    assert not window.add("A", 4, NOW + 2_001)
    assert not window.add("A", 8, 1e30)
    assert window.statistics().sum == 3


def test_a_timestamp_in_seconds_is_not_guessed(window):
    assert not window.add("A", 1, NOW // 1000)


def test_an_expired_tick_leaves_no_trace(window, clock):
    window.add("A", 1e16, NOW)
    window.add("A", 1.0, NOW + 1)
    clock.advance(60_001)
    only_one = {"sum": 1.0, "avg": 1.0, "max": 1.0, "min": 1.0, "count": 1}
    assert asdict(window.statistics()) == asdict(window.statistics("A")) == only_one
    assert window.instrument("A").stddev == 0


def test_decimal_prices_add_up_as_on_paper(window):
    window.add_many(
        ["A"] * 3 + ["B"] * 2, [12.3, 12.3, 12.3, 0.1, 0.2], [NOW] * 5, [0.1, 0.2] + [0] * 3
    )
    assert window.statistics("A").avg == 12.3
    assert window.statistics("B").sum == 0.3
    assert window.instrument("B").change == 0.1
    assert window.instrument("A").volume == 0.3


def test_a_million_tiny_prices_in_one_millisecond_sum_accurately(window):
    count = 1_000_000
    window.add_many(["A"] * count, np.full(count, 0.00001234), np.full(count, NOW))
    for statistics in (window.statistics(), window.statistics("A")):
        assert statistics.sum == pytest.approx(12.34, rel=1e-12, abs=0)
        assert statistics.avg == 0.00001234


def test_equal_prices_have_no_deviation_and_large_ones_keep_theirs(window):
    times = NOW - np.arange(1000) * 50
    window.add_many(["flat"] * 1000, [0.1] * 1000, times)
    window.add_many(["large"] * 1000, [1e9 - 0.01, 1e9 + 0.01] * 500, times)
    assert window.instrument("flat").stddev == 0
    assert window.instrument("large").stddev == pytest.approx(0.01, rel=1e-5)


def test_what_is_undefined_is_none(window):
    window.add("negative", -1, NOW - 1)
    window.add("negative", 3, NOW)
    window.add("tiny", 5e-324, NOW - 1)
    window.add("tiny", 1e100, NOW)
    assert window.instrument("negative").change == 4
    assert window.instrument("negative").change_pct is None
    assert window.instrument("negative").vwap is None
    assert window.instrument("tiny").change_pct is None
    assert window.instrument("unknown").count == 0
    assert window.instrument("unknown").avg is None


def test_a_small_step_back_revives_nothing_and_a_long_one_clears(window, clock):
    window.add("A", 1, NOW - 60_000)
    window.add("A", 2, NOW)
    clock.advance(1)
    assert window.statistics().sum == 2
    clock.error_ms = -2_000
    assert window.statistics().sum == 2
    clock.error_ms = -3_600_000
    assert asdict(window.statistics()) == EMPTY
    assert window.add("A", 4, clock.wall_ms())
    assert window.statistics().sum == 4


def test_at_one_second_resolution_only_whole_seconds_count(clock):
    window = SlidingWindow(clock=clock.wall_ms, resolution_ms=1000)
    second = NOW // 1000 * 1000
    assert not window.add("A", 1, second - 59_001)
    assert window.add("A", 2, second - 59_000)
    clock.true_ms = second + 1_000
    assert window.statistics().count == 1
    clock.advance(1)
    assert window.statistics().count == 0


@pytest.mark.parametrize(
    ("tick", "cause"),
    [
        (("", 1, NOW), "instrument"),
        (("x" * 257, 1, NOW), "instrument"),
        ((7, 1, NOW), "instrument"),
        (("A", float("nan"), NOW), "amount"),
        (("A", float("inf"), NOW), "amount"),
        (("A", 1.1e100, NOW), "amount"),
        (("A", True, NOW), "amount"),
        (("A", None, NOW), "amount"),
        (("A", "twelve", NOW), "amount"),
        (("A", 1, float("nan")), "timestamp"),
        (("A", 1, None), "timestamp"),
        (("A", 1, NOW, -1), "size"),
    ],
)
def test_a_bad_field_is_named_and_nothing_is_added(window, tick, cause):
    with pytest.raises(ValueError, match=cause):
        window.add(*tick)
    with pytest.raises(ValueError, match=f"tick 1: {cause}"):
        window.add_many(*zip(("B", 1, NOW, 1), tick, strict=False))
    assert window.statistics().count == 0


def test_columns_come_in_many_types(window):
    times = np.array([NOW, NOW - 60_001], "datetime64[ms]").astype("datetime64[ns]")
    assert window.add_many(np.array(["A", "B"]), np.array([1, 2], np.int32), times) == 1
    assert window.add_many(("A", "A"), ["2.5", Decimal(4)], [NOW + 0.9, NOW], [None, 2]) == 2
    assert window.add_many([], [], []) == 0
    assert window.instrument("A").sum == 7.5
    assert window.instrument("A").vwap == 4
    with pytest.raises(ValueError, match="one length, but have 2, 1, 1"):
        window.add_many(["A", "B"], [1], [NOW])


def test_a_window_beyond_what_is_retained_is_refused(window):
    with pytest.raises(ValueError, match="at most the time retained, 60s"):
        window.statistics(window_ms=60_001)


def test_one_name_is_not_taken_for_a_watchlist_of_letters(window):
    with pytest.raises(TypeError, match="list of names"):
        window.watchlist("AAPL")


def test_threads_see_consistent_answers_and_lose_nothing(window):
    def write():
        for _ in range(500):
            window.add("A", 2, NOW)
            window.add_many(["B", "A"], [2, 2], [NOW, NOW - 60_000])

    writers = [threading.Thread(target=write) for _ in range(4)]
    for writer in writers:
        writer.start()
    while any(writer.is_alive() for writer in writers):
        seen = window.statistics()
        assert seen.sum == 2 * seen.count
    assert window.statistics().count == 4 * 500 * 3


def held_bytes(action):
    """What Python and NumPy still hold of what `action` allocated."""
    tracemalloc.start()
    try:
        action()
        gc.collect()
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


def test_a_burst_of_names_is_forgotten_while_others_go_on(window, clock):
    def burst_then_quiet():
        window.add("steady", 1, clock.wall_ms())
        window.add_many([f"N{n}" for n in range(20_000)], np.ones(20_000), np.full(20_000, NOW))
        for _ in range(3):
            clock.advance(30_000)
            window.add("steady", 1, clock.wall_ms())
        assert [row.instrument for row in window.instruments()] == ["steady"]

    assert held_bytes(burst_then_quiet) < 200_000


@pytest.mark.parametrize("resolution_ms", [1, 1000])
def test_an_instruments_memory_has_a_ceiling(clock, resolution_ms):
    window = SlidingWindow(clock=clock.wall_ms, resolution_ms=resolution_ms)
    columns = ["A"] * 100_000, np.ones(100_000), NOW - np.arange(100_000) % 1000
    window.add_many(*columns)
    window.statistics()
    assert held_bytes(lambda: [window.add_many(*columns) for _ in range(5)]) < 50_000
    assert window.statistics("A").count == 600_000


@pytest.mark.parametrize("interval_ms", [0, -1_000, 100, 1_500, 10**30])
def test_bars_are_whole_seconds_long(window, interval_ms):
    with pytest.raises(ValueError, match="whole number of seconds"):
        window.bars("A", interval_ms=interval_ms)


def test_a_tick_of_which_only_a_summary_is_left_needs_an_id_to_be_cancelled(clock):
    window = SlidingWindow(clock=clock.wall_ms, resolution_ms=1000)
    window.add_many(["A", "A", "B"], [1, 2, 3], [NOW] * 3, trade_ids=[7, 8, None])
    assert window.statistics().count == 3
    assert window.cancel("A", NOW, trade_id="8")
    assert not window.cancel("A", NOW, trade_id=9)
    with pytest.raises(ValueError, match="give every tick a trade_id"):
        window.cancel("B", NOW, price=3)
    assert window.statistics().sum == 4
