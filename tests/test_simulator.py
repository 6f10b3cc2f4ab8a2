import math
from collections import Counter
from decimal import Decimal
from itertools import chain

import pytest

from tickstats._simulator import (
    MAX_BATCH_TICKS,
    MAX_BEHIND_MS,
    MAX_INSTRUMENTS,
    MAX_LATE_MS,
    _made_up_names,
    simulated_market,
)

START_MS = 1_800_000_000_000


class Clock:
    """Moves only when the feed sleeps, by `oversleep_ms` more than it asked for."""

    def __init__(self, oversleep_ms=0):
        self.now_ms = START_MS
        self.oversleep_ms = oversleep_ms

    def sleep(self, seconds):
        self.now_ms += round(seconds * 1_000) + self.oversleep_ms

    def market(self, **arguments):
        defaults = {"rate": 500, "instruments": 20, "seed": 1, "duration_ms": 10_000}
        return simulated_market(**defaults | arguments, clock=lambda: self.now_ms, sleep=self.sleep)

    def ticks(self, **arguments):
        return list(chain.from_iterable(self.market(**arguments)))


@pytest.mark.parametrize("rate", [0.5, 7, 333.3, 20_000])
@pytest.mark.parametrize("oversleep_ms", [0, 173])
def test_the_rate_is_kept_in_every_second(rate, oversleep_ms):
    ticks = Clock(oversleep_ms).ticks(rate=rate)

    assert len(ticks) == math.ceil(rate * 10)
    per_second = Counter((tick.timestamp - START_MS) // 1_000 for tick in ticks)
    assert all(abs(per_second[second] - rate) <= 1 for second in range(10))


def test_ticks_come_when_due_and_a_few_come_late():
    clock = Clock()
    ages_ms = [clock.now_ms - tick.timestamp for batch in clock.market() for tick in batch]

    assert min(ages_ms) >= 0
    assert max(ages_ms) <= MAX_LATE_MS + 100
    assert 0.002 < sum(age_ms > 100 for age_ms in ages_ms) / len(ages_ms) < 0.03


def test_a_slow_feed_still_yields_often_and_ends_on_time():
    clock = Clock()
    yielded_ms = [clock.now_ms for _ in clock.market(rate=0.001)]

    assert max(map(int.__sub__, yielded_ms[1:], yielded_ms)) <= 100
    assert 10_000 <= clock.now_ms - START_MS <= 10_100


def test_the_backfill_comes_at_once_in_bounded_batches():
    clock = Clock()
    batches = [
        batch
        for batch in clock.market(rate=1_000, backfill_ms=60_000, duration_ms=1_000)
        if clock.now_ms == START_MS
    ]
    timestamps = [tick.timestamp for batch in batches for tick in batch]

    assert max(map(len, batches)) == MAX_BATCH_TICKS
    assert min(timestamps) == START_MS - 60_000
    assert max(timestamps) <= START_MS
    assert len(timestamps) > 59_900


def test_a_seed_gives_the_same_market_at_any_pace():
    def market(seed, oversleep_ms):
        return sorted(Clock(oversleep_ms).ticks(seed=seed), key=lambda tick: tick.timestamp)

    assert market(1, 0) == market(1, 450)
    assert market(1, 0) != market(2, 0)
    assert market(None, 0) != market(None, 0)


@pytest.mark.parametrize("step_ms", [8 * 3_600_000, MAX_BEHIND_MS + 100, -3_600_000])
def test_the_market_resumes_at_the_present_after_the_clock_steps(step_ms):
    clock = Clock()
    feed = clock.market(duration_ms=None)
    for _ in range(200):
        next(feed)
    clock.now_ms += step_ms
    resumed_ms = clock.now_ms
    ticks = []
    while clock.now_ms < resumed_ms + 1_000:
        ticks += next(feed)

    assert 450 < len(ticks) < 550
    assert max(tick.timestamp for tick in ticks) in range(clock.now_ms - 20, clock.now_ms + 1)


def test_it_looks_like_a_market():
    ticks = Clock().ticks(instruments=50, backfill_ms=60_000)
    prices = {}
    for tick in sorted(ticks, key=lambda tick: tick.timestamp):
        prices.setdefault(tick.instrument, []).append(tick.amount)
    changes = [series[-1] / series[0] - 1 for series in prices.values()]
    counts = [len(series) for series in prices.values()]

    assert len(prices) == 50
    assert max(prices["SHIB/USD"]) < 0.00002 < 90_000 < min(prices["BTC/USD"])
    assert all(price % 0.25 == 0 for price in prices["ES=F"])
    assert all(Decimal(repr(tick.amount)).as_tuple().exponent >= -8 for tick in ticks)
    assert -0.05 < min(changes) < -0.001 < 0.001 < max(changes) < 0.05
    assert max(counts) > 10 * min(counts)
    assert {tick.instrument for tick in ticks if tick.size is None} == {"^GSPC"}
    assert all(tick.size > 0 for tick in ticks if tick.size is not None)


def test_a_price_moves_in_steps_far_smaller_than_its_range():
    ticks = sorted(Clock().ticks(backfill_ms=60_000), key=lambda tick: tick.timestamp)
    prices = [tick.amount for tick in ticks if tick.instrument == "BTC/USD"]
    steps = list(map(float.__sub__, prices[1:], prices))

    assert max(map(abs, steps)) < (max(prices) - min(prices)) / 4


def test_prices_stay_plausible_for_weeks():
    ticks = Clock().ticks(rate=0.001, instruments=1, backfill_ms=30 * 86_400_000, duration_ms=0)

    assert len(ticks) == 2_592
    assert all(85_000 < tick.amount < 110_000 for tick in ticks)


def test_made_up_names_are_distinct():
    assert len(set(_made_up_names(MAX_INSTRUMENTS))) == MAX_INSTRUMENTS


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("rate", 0),
        ("rate", math.nan),
        ("rate", math.inf),
        ("instruments", 0),
        ("instruments", MAX_INSTRUMENTS + 1),
    ],
)
def test_bad_arguments_are_refused_before_the_first_batch(name, value):
    with pytest.raises(ValueError, match=f"{name} must be"):
        Clock().market(**{name: value})


def test_trades_have_either_side_and_quotes_have_none():
    ticks = Clock().ticks()

    assert {(tick.size is not None, tick.side) for tick in ticks} == {
        (True, "buy"),
        (True, "sell"),
        (False, None),
    }
