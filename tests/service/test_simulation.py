import pytest

from tests.service.simulation import Simulation
from tickstats._clock import Instant
from tickstats._engine import batch, detail, engine, history, tier
from tickstats._engine.span import Present, Span
from tickstats._service import amendments, consumer, processor, replay, rereads

SEEDS = range(40)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    monkeypatch.setattr(replay, "_PROBE_RECORDS", 16)
    monkeypatch.setattr(batch, "_NEARBY_RECORDS", 2)
    monkeypatch.setattr(detail, "HOT_TICKS", 2)
    monkeypatch.setattr(tier, "FOLD_EVERY_TICKS", 4)
    monkeypatch.setattr(tier, "_ENOUGH_TICKS", 2)


@pytest.mark.parametrize("seed", SEEDS)
def test_every_complete_answer_equals_the_oracle(seed):
    print(f"seed {seed}")
    simulation = Simulation(seed)
    simulation.run()
    assert simulation.complete_answers


def unnoticed_step_back(present, clock_ms):
    return clock_ms


def nothing(*arguments, **options):
    return None


BUGS = {
    "edge": (Span, "start_ms", lambda span, now_ms, window_ms: now_ms - window_ms + 1),
    "redelivery": (consumer, "not_yet_applied", lambda run, position: run),
    "markers": (processor, "is_reset", nothing),
    "clock": (Present, "follow", unnoticed_step_back),
    "lag": (Instant, "age_ms", lambda instant, now: 0),
    "record times": (replay._Search, "learn", lambda search, *_: setattr(search, "done", True)),
    "removed records": (replay, "_cut_time_ms", nothing),
    "truncation and refusals": (consumer.Consumer, "_why_replay", lambda *_: ""),
    "shedding": (engine.Engine, "_shed", nothing),
    "hours": (history.History, "rebuild_hour", nothing),
    "late ticks in a recalled minute": (history.Reread, "follow", nothing),
    "markers in the history": (engine.Engine, "void_history", lambda *_: iter(())),
    "edits": (amendments.Edits, "apply", lambda edits, ticks: ticks),
    "pending cancels": (rereads.Rereads, "unsettled", lambda *_: iter(())),
}


@pytest.mark.parametrize("bug", BUGS)
def test_the_simulation_catches_a_planted_bug(monkeypatch, bug):
    monkeypatch.setattr(*BUGS[bug])
    with pytest.raises(AssertionError):
        all(Simulation(seed).run() is None for seed in SEEDS)
