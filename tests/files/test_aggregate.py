import math
import pickle
import random
import tracemalloc
from concurrent.futures import ProcessPoolExecutor
from dataclasses import astuple
from datetime import datetime
from functools import reduce
from itertools import pairwise
from multiprocessing import get_context

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.files import oracles
from tickstats import Aggregator, _aggregate_store, aggregate

VALUES = st.sampled_from([None, math.nan, math.inf, -math.inf, -1.5, 0, 0.1, 0.2, 12.3, 1e6])
TIMES = st.sampled_from([-1, 0, -0.0, 1, 1.0, 1.5, 2, 2**53, 2**53 + 1, float(2**53), 2**70])
EVENTS = st.lists(st.tuples(st.sampled_from(["a", "b", 7]), TIMES, VALUES), max_size=40)


def assert_matches(result, expected):
    assert list(result) == list(expected)
    for key, (*exact, average) in expected.items():
        assert list(astuple(result[key])[:3]) == exact
        assert result[key].average == pytest.approx(average, rel=1e-14, abs=1e-15)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(EVENTS, st.lists(st.integers(0, 40), max_size=4), st.booleans(), st.booleans())
def test_one_pass_and_merged_parts_match_the_oracle(events, cuts, keep, negative):
    options = {"keep_duplicates": keep, "allow_negative": negative}
    cuts = [0, *sorted(cuts), len(events)]
    parts = [
        pickle.loads(pickle.dumps(Aggregator(**options).update(events[start:end])))
        for start, end in pairwise(cuts)
    ]
    single, merged = aggregate(iter(events), **options), reduce(Aggregator.merge, parts).result()
    assert_matches(single, oracles.aggregate(events, **options))
    assert_matches(merged, oracles.aggregate(events, **options))
    assert keep or merged == single


def test_an_invalid_event_does_not_use_up_its_timestamp():
    events = [("a", 1, -1), ("a", 1, 4), ("a", 1, 9), ("a", 2, 0), ("gone", 1, math.nan)]
    assert {key: astuple(row) for key, row in aggregate(events).items()} == {"a": (2, 1, 2, 2.0)}


def test_an_event_without_a_timestamp_is_invalid():
    assert aggregate([("a", None, 1), ("a", math.nan, 1)]) == {}


@pytest.mark.parametrize(
    "times",
    [(1, 2), (0.5, 1.5), (10**30, 10**30 + 1), (datetime(2024, 1, 1), datetime(2024, 1, 2))],
)
def test_timestamps_come_back_as_given(times):
    row = aggregate([("a", times[1], 1), ("a", times[0], 1), ("a", times[1], 9)])["a"]
    assert astuple(row) == (2, *times, 1)
    assert type(row.min_timestamp) is type(times[0])


@pytest.mark.parametrize("value", [12.3, 0.1, 1.7e308, 1e-300])
@pytest.mark.parametrize("count", [3, 7, 1_000])
def test_equal_values_are_their_own_average(value, count):
    assert aggregate(("a", time, value) for time in range(count))["a"].average == value


def test_a_duplicate_in_a_later_part_leaves_no_trace():
    later = Aggregator().update([("a", 1, 1e300), ("a", 2, 3.0)])
    assert Aggregator().update([("a", 1, 1.0)]).merge(later).result()["a"].average == 2.0
    assert later.result()["a"].count == 2


def test_events_whose_hashes_collide_stay_apart(monkeypatch):
    monkeypatch.setattr(_aggregate_store, "_TIME_MIXER", np.uint64(0))
    events = [(key, time, time) for time in (3, 1, 2, 1) for key in "ab"]
    assert_matches(aggregate(events), oracles.aggregate(events))


def test_parts_from_processes_merge_with_duplicates_across_them():
    rng = random.Random(1)
    events = [(rng.randrange(500), rng.randrange(200), rng.random()) for _ in range(150_000)]
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        parts = pool.map(Aggregator().update, [events[:70_000], events[70_000:]])
        merged = reduce(Aggregator.merge, parts).result()
    assert merged == aggregate(events)
    assert sum(row.count for row in merged.values()) == len({event[:2] for event in events})


def test_parts_with_other_options_do_not_merge():
    with pytest.raises(ValueError, match="same keep_duplicates"):
        Aggregator().merge(Aggregator(keep_duplicates=True))


def test_a_malformed_event_loses_nothing_before_it():
    aggregator = Aggregator()
    with pytest.raises(ValueError, match="abc"):
        aggregator.update([("a", 1, 1), ("b", 2, "abc")])
    assert list(aggregator.result()) == ["a"]


@pytest.mark.parametrize("keep_duplicates", [False, True])
def test_repeats_are_not_remembered(keep_duplicates):
    aggregator = Aggregator(keep_duplicates=keep_duplicates)
    part = Aggregator(keep_duplicates=keep_duplicates).update(("a", t, 1.0) for t in range(10_000))
    tracemalloc.start()
    for _ in range(200):
        aggregator.merge(part)
    held_bytes = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held_bytes < 2_000_000  # a byte an event
    assert aggregator.result()["a"].count == (2_000_000 if keep_duplicates else 10_000)
