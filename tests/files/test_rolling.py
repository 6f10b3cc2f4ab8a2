"""The library call and the command are two algorithms, held to one oracle."""

import itertools
import math
import random
from datetime import datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files import oracles
from tickstats import rolling

STEPS = st.lists(
    st.tuples(st.sampled_from([0, 1, 29, 30, 59, 60, 61]), st.floats(-1e18, 1e18)), max_size=50
)


@settings(derandomize=True, deadline=None)
@given(STEPS, st.sampled_from(["both", "right"]))
def test_the_call_matches_the_oracle(steps, closed):
    times = itertools.accumulate(gap for gap, _ in steps)
    rows = [(time, value) for time, (_, value) in zip(times, steps, strict=True)]
    expected = oracles.rolling([("", *row) for row in rows], 60, closed)
    for got, row, (count, total, *ends) in zip(
        rolling(rows, 60, closed=closed), rows, expected, strict=True
    ):
        assert (got.time, got.value, got.count, got.min, got.max) == (*row, count, *ends)
        assert got.sum == pytest.approx(total, rel=1e-15, abs=1e-30)


def test_the_call_is_lazy():
    endless = ((time, 0.1) for time in itertools.count())
    assert [row.sum for row in itertools.islice(rolling(endless, 2), 4)] == [0.1, 0.2, 0.3, 0.3]


def test_the_call_keeps_no_trace_of_an_expired_value():
    rows = [(0, 1e100), (30, 1e-9), (61, 2e-9)]
    assert list(rolling(rows, 60))[-1].sum == 3e-9


@pytest.mark.parametrize(
    ("start", "end", "window"),
    [
        (1000.4, 1060.4, 60),
        (0.1, 0.4, 0.3),
        (np.int64(5), np.float64(65), np.int64(60)),
        (datetime(2024, 1, 1), datetime(2024, 1, 1, 0, 1), timedelta(minutes=1)),
        (
            np.datetime64("2024-01-01T00:00"),
            np.datetime64("2024-01-01T00:01"),
            np.timedelta64(1, "m"),
        ),
    ],
)
def test_the_edge_is_exact_for_every_kind_of_time(start, end, window):
    rows = [(start, 1), (end, 1)]
    assert [row.count for row in rolling(rows, window)] == [1, 2]
    assert [row.count for row in rolling(rows, window, closed="right")] == [1, 1]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rows": [(2, 1), (1, 1)]}, "row 2: time goes back"),
        ({"rows": [(1, math.nan)]}, "row 1: the value"),
        ({"rows": [(math.nan, 1)]}, "row 1: the time"),
        ({"rows": [], "window": 0}, "window must be positive"),
        ({"rows": [], "closed": "left"}, "closed must be"),
    ],
)
def test_the_call_names_what_is_wrong(arguments, message):
    with pytest.raises(ValueError, match=message):
        list(rolling(**arguments))


def test_the_plain_table(run):
    assert run(
        "rolling", "1000 1.5\n1030 0.1\n1030 0.2\n1060 2\n1091 0.7\n", output="table"
    ).text == (
        "Time  Value  N_O  Roll_Sum  Min_Value  Max_Value\n"
        "1000  1.5    1    1.5       1.5        1.5\n"
        "1030  0.1    2    1.6       0.1        1.5\n"
        "1030  0.2    3    1.8       0.1        1.5\n"
        "1060  2      4    3.8       0.1        2\n"
        "1091  0.7    2    2.7       0.7        2\n"
    )


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("closed", ["both", "right"])
@pytest.mark.parametrize("window_s", [1, 7, 60, 100_000])
@pytest.mark.parametrize("seed", range(3))
def test_the_command_matches_the_oracle_digit_for_digit(run, seed, window_s, closed):
    rng = random.Random(seed)
    clocks, rows = {"A": -300, "B": 0, "C": 10**9}, []
    for _ in range(300):
        name = rng.choice("AAAABBC")
        clocks[name] += rng.choice([0, 0, 1, 1, 1, 6, 7, 60, 61][: 5 + 2 * seed])
        rows.append((name, clocks[name], rng.randrange(-99_999, 99_999) / 1_000))
    text = "id,time,value\n" + "".join("{},{},{}\n".format(*row) for row in rows)
    got = run("rolling", text, "--window", f"{window_s}s", "--closed", closed).rows
    expected = oracles.rolling(rows, window_s, closed)
    assert [(name, *map(float, numbers)) for name, *numbers in got] == [
        (*row, *results) for row, results in zip(rows, expected, strict=True)
    ]


@pytest.mark.parametrize(
    ("values", "total"),
    [
        (["0.1", "0.2"], "0.3"),
        (["0.1", "0.2", "-0.3"], "0"),
        (["0.00000001", "2e-8"], "0.00000003"),
        (["1e-30", "2e-30"], "0.000000000000000000000000000003"),
        (["1e20", "1e20"], "200000000000000000000"),
        (["0.1234567890123456"], "0.1234567890123456"),
        (["-0.0"], "0"),
        (["0.1"] * 50_000, "5000"),
    ],
)
def test_sums_print_without_noise(run, values, total):
    assert run("rolling", "".join(f"5 {value}\n" for value in values)).rows[-1][3] == total


@pytest.mark.parametrize("start", [0, 20, 45, 59])
def test_the_command_keeps_no_trace_of_an_expired_value(run, start):
    text = f"{start} 1e100\n{start + 10} 0.000000001\n{start + 61} 0.000000002\n"
    assert run("rolling", text).rows[-1][2:4] == ["2", "0.000000003"]


def test_the_edge_is_exact_to_the_nanosecond(run):
    text = "1625097621.647 1\n1625097681.647 1\n1625097681.647000001 1\n"
    assert [row[2] for row in run("rolling", text).rows] == ["1", "2", "2"]


@pytest.mark.usefixtures("small_blocks")
def test_time_that_goes_backwards_names_its_line_after_the_good_rows(run):
    rows = [f"{name},{time},1\n" for time in range(100) for name in "AB"]
    text = "id,time,value\n" + "".join(rows) + "\nC,0,1\nB,98,1\nA,0,1\n"
    outcome = run("rolling", text)
    assert "line 204: time goes backwards for 'B', to 98. --sort" in outcome.refusal
    assert outcome.text.splitlines()[-1] == "C,0,1,1,1,1,1"


def test_sort_keeps_the_order_of_equal_times(run):
    rows = run("rolling", "30 1\n10 2\n30 3\n10 4\n", "--sort").rows
    assert [row[:4] for row in rows] == [
        ["10", "2", "1", "2"],
        ["10", "4", "2", "6"],
        ["30", "1", "3", "7"],
        ["30", "3", "4", "10"],
    ]
