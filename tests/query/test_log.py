"""Answers with offsets, and queries of the log behind them, on a log in memory."""

import json
import random
import shlex

import pytest

from tests.query.asking import CountingClient, alike, log_rows
from tests.support.clock import FakeClock
from tests.support.memory_log import MemoryLog
from tests.support.oracle import Amend, Oracle, Trade
from tests.support.problems import problem
from tests.support.waiting import wait_until
from tickstats._decode.format import Format
from tickstats._errors import TickstatsError
from tickstats._interface import Settings, Span
from tickstats._query import topic
from tickstats._service import market, offsets

HOUR = 3_600_000
DEDUPING = Settings(span=Span(history_ms=HOUR), format=Format(dedupe="trade_id"))


def logged(api, path="/instruments", **parameters):
    response = api.http.get(path, params={"offsets": "true"} | parameters)
    assert response.status_code == 200, response.text
    return response.json(), response.headers["tickstats-offsets"]


def trade_at_random(log, pick, sent):
    log.clock.advance(pick.choice([1, 900, 9_000]))
    time_ms = log.clock.true_ms - pick.choice([0, 0, -1_500, -5_000, 59_999, 200_000])
    facts = pick.choice([None, 3]), pick.randrange(2), pick.choice([None, "buy"]), len(sent)
    sent.append(Trade(pick.choice("ABC"), pick.randint(1, 999) / 10, time_ms, *facts))
    old = pick.choice(sent)
    amend = Amend(old.instrument, old.timestamp, old.trade_id, pick.choice([None, 4]), 5)
    amend = amend._replace(partition=old.partition)
    for event in [sent[-1], *pick.choice([[], [], [old], [amend]])]:
        log.append_trades(event.partition, [event])


def test_logged_answers_are_reproduced_whatever_the_log_got_since(start_api, monkeypatch):
    monkeypatch.setattr(topic, "_RECORDS_AT_ONCE", 10)
    api, pick, sent, answers = start_api(DEDUPING), random.Random(1), [], []
    for turn in range(6):
        for _ in range(16):
            trade_at_random(api.log, pick, sent)
        if turn == 4:
            api.log.append(0, None, is_marker=True)
        api.settle()
        # The clock has leapt past --max-lag, so an old cancel that is under way would be a 503.
        wait_until(lambda: not api.service._consumer.rereads._in_doubt)
        asked = [{}, {"window": "150s", "resolution": "1m"}, {"as_of": api.now_ms - 70_001}]
        answers.append((asked[turn % 3], logged(api, **asked[turn % 3])))
        answers[-1] += (logged(api, "/bars/A", interval="1m", **asked[turn % 3]),)
    for _, (page, text), (bars, bars_text) in answers:
        assert page["offsets"] == text == shlex.quote(text)
        assert log_rows(api.log, text, DEDUPING) == alike(page["instruments"])
        ticks = log_rows(api.log, text, DEDUPING, kind="ticks")
        assert len(ticks) == sum(row["count"] for row in page["instruments"])
        for tick in ticks:
            (trade,) = api.log.records[tick["partition"]][tick["offset"]].trades
            assert (trade.instrument, trade.timestamp) == (tick["instrument"], tick["timestamp"])
        asked = {"kind": "bars", "step_ms": 60_000, "instruments": ("A",)}
        expected = [{"instrument": "A"} | bar for bar in bars["bars"]]
        assert log_rows(api.log, bars_text, DEDUPING, **asked) == alike(expected)


def test_without_offsets_the_past_is_as_the_log_has_it_now():
    log, pick, sent = MemoryLog(FakeClock()), random.Random(2), []
    for _ in range(400):
        trade_at_random(log, pick, sent)
    trades = log.trades(dedupe=True)
    for trade in sent[50:350:60]:
        oracle = Oracle(trades, trade.timestamp - 90_000, trade.timestamp, kept_ms=0)
        found = log_rows(log, settings=DEDUPING, as_of_ms=trade.timestamp, window=90_000)
        assert found == list(map(oracle.instrument, oracle.names()))


@pytest.fixture
def long_log():
    """A trades every second for an hour, and B only at the start."""
    log = MemoryLog(FakeClock(), partitions=1)
    log.append_trades(0, [Trade("B", 7, log.clock.true_ms)])
    for _ in range(3_600):
        log.clock.advance(1_000)
        log.append_trades(0, [Trade("A", 1, log.clock.true_ms)])
    return log


def test_it_reads_back_only_until_each_row_has_its_previous(long_log, monkeypatch):
    monkeypatch.setattr(topic, "_RECORDS_AT_ONCE", 500)
    client = CountingClient(long_log)
    (row,) = log_rows(long_log, client=client, window=60_000)
    assert (row["count"], row["previous"]) == (61, 1)
    assert client.lowest_offset > 3_200
    assert log_rows(long_log, window=60_000, instruments=("B",))[0]["previous"] == 7
    asked = {"window": 60_000, "instruments": ("B",), "history_ms": HOUR // 2}
    assert log_rows(long_log, **asked)[0]["previous"] is None


def test_removed_records_fail_only_what_needs_them(long_log):
    long_log.firsts[0], notes = 3_000, []
    assert log_rows(long_log, window=60_000)[0]["count"] == 61
    with pytest.raises(TickstatsError, match="no longer has the records of partition 0"):
        log_rows(long_log, window=900_000)
    bars = log_rows(long_log, kind="bars", step_ms=60_000, notes=notes)
    assert {bar["count"] for bar in bars[:-1]} == {60}
    assert "has removed older records" in notes[0]


def test_a_previous_that_kafka_has_lost_is_no_null(start_api, long_log):
    settings = Settings(span=Span(history_ms=2 * HOUR))
    api = start_api(settings, log=long_log)
    wait_until(lambda: api.http.get("/statistics?window=2h&resolution=1m").status_code == 200)
    page, text = logged(api, instrument="B")
    assert log_rows(long_log, text, instruments=("B",)) == page["instruments"]
    long_log.firsts[0] = 10
    with pytest.raises(TickstatsError, match="sought `previous`"):
        log_rows(long_log, text, instruments=("B",))
    assert log_rows(long_log, text, instruments=("B",), history_ms=0)[0]["previous"] is None


def test_offsets_of_another_log_or_format_are_refused(api):
    api.publish(Trade("A", 1, api.now_ms), Trade("A", 2, api.now_ms))
    _, text = logged(api, "/statistics")
    api.stop()
    with pytest.raises(TickstatsError, match="decoded the topic in another way"):
        log_rows(api.log, text, DEDUPING)
    assert log_rows(api.log, text.partition(",format=")[0], DEDUPING)[0]["count"] == 2
    api.log.records[0].pop()
    with pytest.raises(TickstatsError, match="does not reach offset 2"):
        log_rows(api.log, text)
    api.log.create(2)
    with pytest.raises(TickstatsError, match="created anew"):
        log_rows(api.log, text)


def test_a_log_that_stalls_ends_the_query(long_log, monkeypatch):
    monkeypatch.setattr(topic, "PATIENCE_S", 0.3)
    long_log.is_stalled = True
    with pytest.raises(TickstatsError, match="partition 0 of topic"):
        log_rows(long_log, window=60_000)


def test_no_offsets_are_given_while_a_cancel_is_half_applied(api, monkeypatch):
    monkeypatch.setattr(market, "SETTLE_WAIT_S", 0.2)
    api.publish(Trade("A", 1, api.now_ms, trade_id=1))
    api.log.is_past_stalled = True
    api.publish(Amend("A", api.now_ms, 1))
    assert api.get("/statistics")["count"] == 1
    assert "cancels" in problem(api.http.get("/statistics?offsets=true"), 503, "incomplete")
    stale = api.http.get("/statistics?offsets=true&allow_stale=true").headers
    assert (stale["tickstats-complete"], stale.get("tickstats-offsets")) == ("false", None)
    monkeypatch.setattr(market, "SETTLE_WAIT_S", 10)
    api.log.is_past_stalled = False
    assert logged(api, "/statistics")[0]["count"] == 0


def test_events_carry_their_own_offsets_and_the_text_has_a_limit(api, monkeypatch):
    api.publish(Trade("A", 1, api.now_ms))
    with api.http.stream("GET", "/stream?offsets=true") as response:
        event = json.loads(next(response.iter_lines()).removeprefix("data:"))
    assert log_rows(api.log, event["offsets"]) == event["instruments"] != []
    monkeypatch.setattr(offsets, "MAX_CHARS", 20)
    assert "2 partitions" in problem(api.http.get("/statistics?offsets=true"), 422, "bad-parameter")
