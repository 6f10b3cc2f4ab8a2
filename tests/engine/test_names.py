"""Numbering names through the cache must give what the dictionaries alone would."""

import random

import numpy as np
import pytest

from tickstats._engine import name_cache, series
from tickstats._engine.series import SeriesRegistry

STEMS = ["", "A", "日経", "BTC/USD", "x" * 7, "x" * 8, "x" * 21, "x" * 22, "x" * 23, "x" * 200]


@pytest.fixture(autouse=True)
def always_through_the_cache(monkeypatch):
    monkeypatch.setattr(series, "_MANY_SERIES", 1)
    monkeypatch.setattr(series, "_MANY_NAMES", 1)


@pytest.mark.parametrize("all_in_one_slot", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_a_name_gets_its_own_series_while_others_come_and_go(monkeypatch, seed, all_in_one_slot):
    if all_in_one_slot:
        monkeypatch.setattr(name_cache, "_MULTIPLIERS", np.zeros(4, np.int64))
    chance, registry = random.Random(seed), SeriesRegistry()
    names = [f"{stem}{number}" for stem in STEMS for number in range(12)]
    for second in range(400):
        source = chance.randrange(3)
        batch = chance.choices(names, k=chance.choice([1, 2, 40]))
        if chance.random() < 0.1:
            batch.append(chance.choice(batch) + "\0")
        numbers = registry.number(source, batch)
        registry.touch(numbers, second)
        assert [registry.names[number] for number in numbers] == batch
        assert set(registry.sources[numbers]) == {source}
        if chance.random() < 0.05:
            registry.forget(chance.randrange(3))
        registry.release_idle(second - chance.choice([0, 5, 50]), limit=30)


def test_known_names_are_not_looked_up_again():
    cache, names, asked = name_cache.NameCache(1_024), ["A", "日経225", "x" * 24, "x" * 25], []

    def look_up(some):
        asked.append(some)
        return np.array([names.index(name) for name in some], np.int64)

    assert cache.number(0, names, look_up).tolist() == [0, 1, 2, 3]
    assert cache.number(0, names, look_up).tolist() == [0, 1, 2, 3]
    assert asked == [names, ["x" * 25]]
