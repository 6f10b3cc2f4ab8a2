import pytest

from tests.service.simulation import Simulation
from tickstats._clock import Instant
from tickstats._service import follower, intake, replay
from tickstats._window.span import Present, Span

SEEDS = range(40)


@pytest.fixture(autouse=True)
def short_probes(monkeypatch):
    monkeypatch.setattr(replay, "_PROBE_RECORDS", 16)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_complete_answer_equals_the_oracle(seed):
    print(f"seed {seed}")
    simulation = Simulation(seed)
    simulation.run()
    assert simulation.complete_answers


def unnoticed_step_back(present, clock_ms):
    present.now_ms = clock_ms
    return True


@pytest.mark.parametrize(
    ("owner", "name", "bug"),
    [
        (Span, "start_ms", lambda span, now_ms, window_ms: now_ms - window_ms + 1),
        (follower, "_not_yet_applied", lambda run, position: run),
        (intake, "_find_markers", lambda records, values: []),
        (Present, "follow", unnoticed_step_back),
        (Instant, "age_ms", lambda instant, now: 0),
        (replay._Search, "learn", lambda search, *_: setattr(search, "done", True)),
        (replay, "_cut_time_ms", lambda *_: None),
    ],
    ids=["edge", "redelivery", "markers", "clock", "lag", "record times", "removed records"],
)
def test_the_simulation_catches_a_planted_bug(monkeypatch, owner, name, bug):
    monkeypatch.setattr(owner, name, bug)
    with pytest.raises(AssertionError):
        all(Simulation(seed).run() is None for seed in SEEDS)
