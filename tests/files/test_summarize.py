import math
import random

import pytest

from tests.files import oracles
from tickstats import _aggregate_store
from tickstats._files import summary

EVENTS = """id,timestamp,value
b,2000,NaN
b,2000,4
b,2000,9
b,1000,0
b,3000,-1
b,4000,
a,1700000000000,0.1
a,1700000000001,0.2
gone,1,inf
"""


def test_it_shows_what_it_dropped(run):
    outcome = run("summarize", EVENTS)
    assert outcome.text == (
        "id,count,min_timestamp,max_timestamp,average,duplicates,invalid\n"
        "a,2,1700000000000,1700000000001,0.15,0,0\n"
        "b,2,1000,2000,2,1,3\n"
    )
    assert "4 counted; dropped 1 duplicate and 4 invalid. --keep-duplicates" in outcome.errors


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize("keep", [False, True])
@pytest.mark.parametrize("negative", [False, True])
def test_it_matches_the_oracle(run, monkeypatch, keep, negative):
    monkeypatch.setattr(_aggregate_store, "MIN_ROWS_TO_SHRINK", 16)
    monkeypatch.setattr(summary, "MIN_ENDS_TO_NARROW", 16)
    rng = random.Random(1)
    values = [math.nan, math.inf, -2.5, 0.0, 0.1, 12.3, 999.99]
    events = [(f"s{rng.randrange(30)}", rng.randrange(40), rng.choice(values)) for _ in range(900)]
    text = "id,timestamp,value\n" + "".join("{},{},{}\n".format(*event) for event in events)
    flags = ["--keep-duplicates"] * keep + ["--allow-negative"] * negative
    expected = oracles.aggregate(events, keep, negative)
    valid = oracles.aggregate(events, True, negative)
    rows = run("summarize", text, *flags).rows
    assert [row[0] for row in rows] == sorted(expected)
    for key, *numbers in rows:
        duplicates = valid[key][0] - expected[key][0]
        invalid = sum(event[0] == key for event in events) - valid[key][0]
        wanted = [*expected[key], duplicates, invalid]
        assert list(map(float, numbers)) == pytest.approx(wanted, rel=1e-13)


def test_one_instant_in_two_spellings_is_one_timestamp(run):
    text = "time,price\n2024-01-01T12:00:00+02:00,1\n2024-01-01T10:00:00Z,9\n2024-01-01T11:00Z,3\n"
    assert run("summarize", text, name="IBM.N.csv").rows == [
        ["IBM.N", "2", "2024-01-01T12:00:00+02:00", "2024-01-01T11:00Z", "2", "1", "0"]
    ]


def test_values_that_cancel_average_to_zero(run):
    assert run("summarize", "1 0.1\n2 0.2\n3 -0.3\n", "--allow-negative").rows[0][4] == "0"


def test_a_file_of_invalid_events_gives_no_row(run):
    outcome = run("summarize", "id,time,value\na,1,\nb,2,NA\nc,3\n")
    assert outcome.rows == []
    assert "3 invalid" in outcome.errors
