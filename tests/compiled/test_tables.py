"""The compiled tables against the dictionaries that they stand in for."""

from random import Random

import numpy as np
import pytest

from tests.formats.decoding import format_for, record, tick
from tickstats import _compiled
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
