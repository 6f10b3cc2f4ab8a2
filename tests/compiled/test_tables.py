"""The compiled tables and merge against the Python code that they stand in for."""

from random import Random

import numpy as np
import pytest

from tests.formats.decoding import format_for, record, tick
from tickstats import _compiled
from tickstats._engine import summaries
from tickstats._engine.batch import Batch
from tickstats._engine.dedupe import Keys
from tickstats._engine.series import SeriesRegistry


def scanned(ticks, flags=""):
    run = _compiled.extension.Run.of([record(one) for one in ticks])
    return format_for(flags).run_decoder().decode(run)


@pytest.mark.parametrize("dedupe", ["trade_id", "timestamp"])
def test_duplicates_are_the_same_whichever_lane_decoded_their_twins(dedupe):
    random, compiled, python = Random(1), _compiled.extension.Keys(), Keys()
    for second in range(150):
        ids = [
            random.choice([None, random.randrange(3_000)]) for _ in range(random.randrange(1, 400))
        ]
        ticks = [tick(instrument=random.choice("AB"), trade_id=i, timestamp=i or 0) for i in ids]
        packed = scanned(ticks, f"--dedupe {dedupe}").identities
        seconds = np.array([second - random.randrange(3) for _ in ticks])
        is_first, apart = compiled.add(random.choice([packed, list(packed)]), seconds)
        expected = python.add(list(packed), seconds)
        assert (is_first.tolist(), apart) == (expected[0].tolist(), expected[1])
        if second % 7 == 0:
            for keys in (compiled, python):
                while not keys.expire(second - second % 20, 50):
                    pass
    compiled.expire(1_000, 10**6)
    assert compiled.nbytes == 0


def test_packed_names_get_the_series_of_their_text_through_every_change():
    random, registry = Random(2), SeriesRegistry()
    for turn in range(300):
        source = random.randrange(3)
        names = [f"{'n' * random.choice([1, 38, 60])}{random.randrange(300)}" for _ in range(100)]
        series = registry.number(
            source, scanned([tick(instrument=n) for n in names]).ticks.instruments
        )
        assert [registry.names[one] for one in series] == names
        assert set(registry.sources[series]) == {source}
        registry.touch(series, turn)
        if turn % 40 == 0:
            registry.forget(source)
            registry.free_forgotten()
        registry.release_idle(turn - random.choice([5, 5, 5, -1]), 10**6)


@pytest.mark.parametrize("height", [summaries.TOTALS_HEIGHT, summaries.FULL_HEIGHT])
@pytest.mark.parametrize("magnitude", [1e-9, 100, 1e11, 1e90])
def test_the_merges_agree_to_the_bit_but_for_the_price_that_deviations_start_from(
    height, magnitude
):
    random = np.random.default_rng(3)
    compiled, python = summaries.empty(40, height), summaries.empty(40, height)
    for count in (1, 7, 500, 30, 0, 2_000):
        prices = magnitude * random.normal(0, 1, count).round(random.integers(1, 9))
        sizes, sides = random.random(count), random.integers(-1, 2, count, np.int8)
        places = random.integers(0, 40, count)
        ticks = Batch(places, random.integers(0, 9, count), prices, sizes, sides)
        _compiled.extension.merge_ticks(compiled, places, ticks)
        summaries.merge(python, places, summaries.of_ticks(ticks))
    relative = (summaries.REFERENCE, summaries.DEVIATION, summaries.SQUARES)
    same = [row for row in range(height) if row not in relative]
    assert compiled[same].tolist() == python[same].tolist()
    if height == summaries.FULL_HEIGHT:
        ours, theirs = (
            one[summaries.SQUARES] - one[summaries.DEVIATION] ** 2 / one[summaries.COUNT]
            for one in (compiled, python)
        )
        assert ours == pytest.approx(theirs, rel=1e-12, abs=0)
