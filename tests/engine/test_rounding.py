"""Fixed decimals, against decimal arithmetic."""

from decimal import ROUND_HALF_UP, Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tickstats._engine import summaries
from tickstats._engine.batch import Batch
from tickstats._engine.figures import rounded_statistics_of


def rounded(prices, decimals=2):
    nothing = np.zeros(len(prices), np.int64)
    ticks = summaries.of_ticks(Batch(nothing, nothing, np.array(prices, float)))
    return rounded_statistics_of(summaries.total(ticks), decimals)


@pytest.mark.parametrize(
    ("prices", "decimals", "avg"),
    [
        ([10.345], 2, "10.35"),
        ([10.34, 10.35], 2, "10.35"),
        ([10.8], 2, "10.80"),
        ([], 2, "0.00"),
        ([-10.345], 2, "-10.35"),
        ([-0.001], 2, "0.00"),
        ([2.5], 0, "3"),
        ([1.00005, 1.00005], 4, "1.0001"),
        ([0.00001234], 12, "0.000012340000"),
        ([1e30], 1, "1000000000000000000000000000000.0"),
    ],
)
def test_ties_round_half_up(prices, decimals, avg):
    assert rounded(prices, decimals).avg == avg


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.integers(-(10**11), 10**11).map(lambda n: n * 50), min_size=1, max_size=6))
def test_four_decimal_prices_are_exact_near_ties(ten_thousandths):
    prices = [Decimal(units) / 10_000 for units in ten_thousandths]
    result = rounded([float(price) for price in prices])
    exact = [sum(prices), sum(prices) / len(prices), max(prices), min(prices)]
    assert [Decimal(text) for text in (result.sum, result.avg, result.max, result.min)] == [
        value.quantize(Decimal("0.01"), ROUND_HALF_UP) for value in exact
    ]
