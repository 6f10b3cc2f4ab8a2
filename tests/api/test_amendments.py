"""Cancels, corrections and sides through the service."""

import pytest

from tests.api.test_history import DAY, HOUR, HOUR_AGO, loaded, log_with, minute_of_trades
from tests.support.clock import START_MS as NOW
from tests.support.oracle import Amend, Trade
from tests.support.problems import problem
from tests.support.waiting import wait_until


def cancel(api, **fields):
    return api.post(**{"action": "cancel", "amount": None} | fields)


@pytest.mark.parametrize("age_ms", [5, 6 * HOUR], ids=["live", "history"])
@pytest.mark.parametrize("partition", [0, 1])
def test_a_posted_cancel_finds_its_trade_on_any_partition(start_api, age_ms, partition):
    api, time_ms = start_api(DAY), NOW - age_ms
    prices = [(10, "buy"), (9_999, "buy"), (12, "sell"), (13, None)]
    api.publish(
        *(Trade("A", p, time_ms, 2, partition, side, n) for n, (p, side) in enumerate(prices))
    )
    for _ in range(2):
        assert cancel(api, trade_id=1, timestamp=time_ms).status_code == 201
        fixed = {"action": "correct", "trade_id": "0", "amount": None, "price": 11, "size": 5}
        assert api.post(timestamp=time_ms + 3, **fixed).status_code == 201
        assert cancel(api, price=13, timestamp=time_ms).status_code == 201
        expected = {"count": 2, "open": 11, "max": 12, "buy_volume": 5, "sell_volume": 2}
        assert api.get("/instruments/A", window="24h").items() >= expected.items()
    assert api.get("/statistics", window="24h")["max"] == 12
    assert api.get("/rejects")["total"] == 0


def test_a_cancel_of_no_earlier_trade_is_rejected_and_spares_a_later_one(api):
    api.publish(Amend("A", NOW, 7), Trade("A", 1, NOW, trade_id=7))
    (reject,) = wait_until(lambda: api.get("/rejects")["rejects"])
    assert (reject["reason"], reject["offset"]) == ("unmatched", 0)
    assert api.get("/statistics")["count"] == 1


def test_until_a_cancel_is_applied_it_is_lag_for_the_time_that_it_touches(start_api):
    trades = [t._replace(trade_id=n) for n, t in enumerate(minute_of_trades(HOUR_AGO))]
    api = loaded(start_api(DAY, log=log_with(trades)))
    api.log.is_past_stalled = True
    api.publish(Amend("B", trades[-1].timestamp, 99, partition=1))
    api.clock.advance(5_001)
    detail = problem(api.settle().http.get("/statistics?window=2h"), 503, "incomplete")
    assert "the lag is 5.001s" in detail
    assert "cancels, corrections or late ticks of partition 1" in detail
    assert api.get("/instruments/B")["previous"] is None  # It might have been the cancelled trade.
    api.log.is_past_stalled = False
    wait_until(lambda: api.http.get("/statistics?window=2h").json().get("max") == 99)
    assert api.get("/instruments/B")["previous"] == 98


def test_a_cancel_that_needs_records_which_are_gone_leaves_a_gap(start_api):
    trades = [t._replace(trade_id=n) for n, t in enumerate(minute_of_trades(HOUR_AGO))]
    api = loaded(start_api(DAY, log=log_with(trades)))
    api.log.firsts = [50, 50]
    api.publish(Amend("A", HOUR_AGO, 0))
    wait_until(lambda: api.http.get("/statistics?window=2h").status_code == 503)
    assert "could not be applied" in problem(api.http.get("/statistics?window=2h"), 503)
    assert api.get("/statistics", window="30m")["count"] == 0


def test_a_burst_of_cancels_shares_its_reads_of_the_log(api):
    api.publish(*(Trade("A", n, NOW - n, trade_id=n) for n in range(2_000)))
    moves, client = [], api.service._consumer._log
    make_reader = client.reader

    def reader(background, prepare):
        made = make_reader(background)
        assign = made.assign
        made.assign = lambda offsets: (moves.append(offsets), assign(offsets))
        return made

    client.reader = reader
    api.log.append_trades(0, [Amend("A", NOW - n, n) for n in range(1, 2_000)])
    wait_until(lambda: api.get("/statistics")["count"] == 1)
    assert 0 < len(moves) < 20


def test_a_repair_that_finds_more_missing_than_was_cancelled_leaves_a_gap(api):
    api.publish(*(Trade("A", 1, NOW, trade_id=number) for number in range(10)))
    for record in api.log.records[0][:9]:
        record.is_aborted = True  # as if compaction had removed it
    api.publish(Amend("A", NOW, 9))
    wait_until(lambda: api.http.get("/statistics").status_code == 503)
    assert "could not be applied" in problem(api.http.get("/statistics"), 503)


def test_a_repair_refuses_the_ticks_that_were_refused_and_no_others(api):
    api.publish(Trade("A", 1, NOW), Trade("A", 1, NOW + 15_000, trade_id=0), Trade("A", 1, NOW))
    api.publish(Trade("A", 2, NOW + 11_000, trade_id=1), Trade("A", 500, NOW + 15_001))
    api.clock.advance(15_000)
    api.publish(Trade("A", 4, NOW + 15_000, trade_id=2), Trade("A", 8, NOW + 15_000, trade_id=3))
    api.log.records[0][-1].time_ms -= 30_000  # from a producer with a slow clock
    api.publish(Amend("A", NOW + 15_000, 2))
    wait_until(lambda: api.get("/statistics")["sum"] == 1 + 1 + 2 + 8)
