"""`tickstats query FILE` against the oracle."""

import json
import random

import pytest

from tests.query.asking import command, command_rows
from tests.support.memory_log import message_of
from tests.support.oracle import Amend, Oracle, Trade, amended
from tickstats._query import rows, tape

START = 1_700_000_000_000
SMALL = "instrument,timestamp,price,size\n" + "".join(
    f"{name},{START + after},{price},{size}\n"
    for name, after, price, size in [("A", 0, 1, 2), ("=B", 500, 2, ""), ("A", 61_000, 4, 6)]
)


def as_lines(events):
    return "".join(json.dumps(message_of(one)) + "\n" for one in events)


def some_events(seed):
    pick, events, trades = random.Random(seed), [], []
    disorder_ms, time_ms = [0, 3_000, 200_000][seed % 3], START
    for number in range(300):
        time_ms += pick.choices([0, 1, 250, 1_000, 20_000], [9, 3, 9, 3, 1])[0]
        stamp_ms = time_ms - pick.randint(0, disorder_ms) // 250 * 250
        facts = pick.choice([None, 2, 0.5]), 0, pick.choice([None, "buy", "sell"]), number
        trades.append(Trade(pick.choice("AABCD"), pick.randint(1, 9999) / 100, stamp_ms, *facts))
        events.append(trades[-1])
        old = pick.choice(trades)
        if pick.random() < 0.1:
            change = pick.choice([(None, None), (5.5, None), (7, 9)])
            events.append(Amend(old.instrument, old.timestamp, old.trade_id, *change))
        elif pick.random() < 0.05:
            events.append(old)
    return events


@pytest.fixture(params=range(3))
def recorded(request, write, small_blocks, monkeypatch):
    """The flags that read a file, and the trades that stand in it."""
    monkeypatch.setattr(tape, "_PLAYED_AT_ONCE", 7)
    monkeypatch.setattr(rows, "_ROWS_AT_ONCE", 200)
    events = some_events(request.param)
    path = write(as_lines(events), "ticks.jsonl")
    return (path, "--dedupe", "trade_id"), amended(events, dedupe=True)


def figures(trades, from_ms, to_ms, names=None):
    oracle = Oracle(trades, from_ms, to_ms, kept_ms=0)
    return [oracle.instrument(name) for name in names or oracle.names()]


def test_figures_of_the_whole_file_and_of_a_window(recorded):
    flags, trades = recorded
    times = sorted(trade.timestamp for trade in trades)
    assert command_rows(*flags) == figures(trades, 0, times[-1])
    assert command_rows(*flags, "--window", "30s") == figures(trades, times[-1] - 30_000, times[-1])
    past = "--as-of", times[200], "--window", f"{times[200] - times[100]}ms"
    names = ["D", "quiet", "A"]
    found = command_rows(*flags, *past, *(f"--instrument={name}" for name in names))
    assert found == figures(trades, times[100], times[200], names)


@pytest.mark.parametrize(("every", "window"), [(1_000, 2_250), (7_000, 500), (20_000, None)])
def test_figures_at_each_step(recorded, every, window):
    flags, trades = recorded
    times = [trade.timestamp for trade in trades]
    expected = [
        {"as_of": at} | row
        for at in range(min(times) // every * every, max(times) + every, every)
        for row in figures(trades, at - window if window else 0, at)
    ]
    flags += ("--window", f"{window}ms") if window else ()
    assert command_rows(*flags, "--every", f"{every}ms") == expected


def test_steps_between_two_instants_have_quiet_names_too(recorded):
    flags, trades = recorded
    flags += ("--every", "5s", "--window", "1s", "--instrument", "B")
    found = command_rows(*flags, "--from", START + 1, "--as-of", START + 900_000)
    steps = range(START + 5_000, START + 900_001, 5_000)
    assert found == [{"as_of": at} | figures(trades, at - 1_000, at, "B")[0] for at in steps]


def test_bars_and_ticks(recorded):
    flags, trades = recorded
    oracle = Oracle(trades)
    bars = [{"instrument": n} | bar for n in oracle.names() for bar in oracle.bars(n, 7_000)]
    assert command_rows(*flags, "--bars", "7s") == sorted(bars, key=lambda bar: bar["timestamp"])
    ticks = command_rows(*flags, "--ticks")
    fields = "instrument", "price", "timestamp", "size", "side"
    assert [tuple(map(tick.get, fields)) for tick in ticks] == [
        (*trade[:4], trade.side) for trade in oracle.trades
    ]
    with open(flags[0]) as file:
        lines = list(map(json.loads, file))
    assert [lines[t["line"] - 1]["trade_id"] for t in ticks] == [t.trade_id for t in oracle.trades]


def test_a_session_has_its_own_bars_and_previous_close(write):
    flags = write(SMALL), "--window", "session", "--session", "22:14 UTC"
    assert [(row["count"], row["previous"]) for row in command_rows(*flags)] == [(1, 1)]
    assert [bar["timestamp"] for bar in command_rows(*flags, "--bars", "7m")] == [START + 40_000]


def test_what_is_undefined_and_users_text_in_each_output(run):
    assert run("query", SMALL, "--ticks").rows[1] == ["'=B", str(START + 500), "2", "", "", "3"]
    assert run("query", SMALL, "--every", "1h").rows[0][1] == "'=B"
    table = run("query", SMALL, "--ticks", output="table").text.splitlines()
    assert table[2].split() == ["=B", str(START + 500), "2", "-", "-", "3"]


@pytest.mark.parametrize("flags", [(), ("--bars", "1m"), ("--every", "1s"), ("--ticks",)])
def test_no_ticks_give_no_rows(write, flags):
    assert command_rows(write("instrument,timestamp,price\n"), *flags) == []
    assert command_rows(write(SMALL), "--as-of", START - 1, *flags) == []


def test_a_feed_of_the_services_config_reads_the_file(write):
    config = 'brokers = "127.0.0.1:1"\nwindow = "1s"\n[[feed]]\ntopic = "x"\nprefix = "X:"\n'
    flags = write(SMALL), "--config", write(config, "service.toml")
    for names in [(), ("--instrument", "X:A")]:
        assert [(r["instrument"], r["count"]) for r in command_rows(*flags, *names)] == [("X:A", 1)]


def test_a_cancel_reaches_back_as_far_as_in_the_service(write):
    events = [Trade("A", 1, START, trade_id=7), Trade("A", 2, START + 1)]
    path = write(as_lines([*events, Amend("A", START + 60_001, 7)]), "ticks.jsonl")
    config = write('window = "2m"\n', "service.toml")
    assert "match no trade: 1, the first at line 3" in command(path).stderr
    for flags, count in [((), 2), (("--retain", "60001ms"), 1), (("--config", config), 1)]:
        assert command_rows(path, *flags)[0]["count"] == count


def test_a_cancel_without_an_id_names_the_corrected_price(write):
    events = [Trade("A", 1, START, trade_id=7), Trade("A", 2, START), Amend("A", START, 7, 5)]
    cancel = {"action": "cancel", "instrument": "A", "timestamp": START, "price": 5}
    path = write(as_lines(events) + json.dumps(cancel), "ticks.jsonl")
    assert [tick["price"] for tick in command_rows(path, "--ticks")] == [2]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--bars", "1m", "--ticks"), "choose one"),
        (("--bars", "1.5s"), "whole number of seconds"),
        (("--every", "0s"), "more than 0"),
        (("--timezone", "Factory"), "not a time zone"),
        (("--window", "session"), "needs --session"),
        (("--from", "1", "--window", "1s"), "choose one"),
        (("--brokers", "127.0.0.1:1"), "not for a FILE"),
        (("--offsets", "ticks@00000000:1,2/as_of=5"), "not the whole text"),
    ],
)
def test_flags_that_cannot_be_followed(write, flags, words):
    result = command(write(SMALL), *flags)
    assert result.exit_code == 2
    assert words in result.stderr
