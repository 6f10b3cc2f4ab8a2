"""Long windows, past instants and sessions, and each way in which the history can fall short."""

from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.clock import FakeClock
from tests.support.memory_log import MemoryLog
from tests.support.oracle import Oracle, Trade
from tests.support.problems import problem
from tests.support.waiting import wait_until
from tickstats._decode.format import Format
from tickstats._interface import Session, Settings, Span
from tickstats._service import market, recalls

MINUTE, HOUR = 60_000, 3_600_000
DAY = Settings(span=Span(history_ms=26 * HOUR, session=Session.parse("09:30 America/New_York")))
HOUR_AGO = (NOW - HOUR) // MINUTE * MINUTE


def minute_of_trades(start_ms, count=100):
    """Enough to be folded, so that an edge among them needs the log."""
    return [
        Trade("AB"[n % 2], 1 + n, start_ms + n * 59_999 // (count - 1), 1, n % 2)
        for n in range(count)
    ]


def log_with(trades):
    """Each is written at its own time."""
    log = MemoryLog(FakeClock())
    for trade in trades:
        log.clock.true_ms = trade.timestamp
        log.append_trades(trade.partition, [trade])
    log.clock.true_ms = NOW
    return log


def loaded(api):
    wait_until(lambda: api.get("/readyz")["history_from"] == api.now_ms - 26 * HOUR)
    return api


@pytest.fixture
def trades():
    starts_ms = [HOUR_AGO - 24 * HOUR, HOUR_AGO - 3 * HOUR, HOUR_AGO, NOW - MINUTE]
    return [trade for start_ms in starts_ms for trade in minute_of_trades(start_ms)]


@pytest.fixture
def day(start_api, trades):
    return loaded(start_api(DAY, log=log_with(trades)))


def test_any_window_and_instant_is_exact_and_says_what_it_covers(day, trades):
    on_ticks = [trades[at].timestamp for at in (30, 150, 270)]
    for from_ms, as_of_ms in [(on_ticks[0], on_ticks[2]), (on_ticks[1] + 1, on_ticks[2] - 1)]:
        when = {"window": f"{as_of_ms - from_ms}ms", "as_of": as_of_ms}
        oracle = Oracle(trades, from_ms, as_of_ms, NOW - 26 * HOUR)
        response = day.http.get("/statistics", params=when)
        assert response.json() == oracle.statistics()
        assert response.headers["tickstats-from"] == str(from_ms)
        assert response.headers["tickstats-as-of"] == str(as_of_ms)
        oracle.check_ranking(day.get("/instruments", **when)["instruments"])
        bars = day.get("/bars/A", interval="5m", **when)["bars"]
        assert bars == oracle.bars("A", 5 * MINUTE, settled_ms=NOW)


@pytest.mark.parametrize("text", ["2023-11-14T21:13:20.123Z", "2023-11-14T22:13:20.1239+01:00"])
def test_an_instant_may_be_written_as_a_time(day, text):
    assert day.http.get(f"/instruments/A?as_of={text}").json()["as_of"] == NOW - HOUR


def test_the_session_starts_at_the_local_time_and_previous_is_the_close_before(day, trades):
    start_ms = int(datetime(2023, 11, 14, 14, 30, tzinfo=UTC).timestamp() * 1_000)
    oracle = Oracle(trades, start_ms, kept_ms=0)
    figures = day.get("/instruments/A", window="session")
    assert figures.items() >= {"window_ms": NOW - start_ms, "previous": 99}.items()
    assert {name: figures[name] for name in oracle.instrument("A")} == oracle.instrument("A")
    bars = day.get("/bars/A", window="session", interval="1h")["bars"]
    assert bars == oracle.bars("A", HOUR, start_ms)
    assert day.get("/bars/A", window="session")["bars"] == oracle.bars("A", MINUTE)


@pytest.mark.parametrize(
    ("session", "instant", "start"),
    [
        ("09:30 America/New_York", "2026-03-08T13:29:59.999", "2026-03-07T14:30"),
        ("09:30 America/New_York", "2026-03-08T13:30", "2026-03-08T13:30"),
        ("09:30 America/New_York", "2026-11-01T14:29:59.999", "2026-10-31T13:30"),
        pytest.param(
            "02:30 America/New_York", "2026-03-08T07:30", "2026-03-08T07:30", id="skipped"
        ),
        pytest.param("01:30 America/New_York", "2026-11-01T06:45", "2026-11-01T05:30", id="twice"),
        ("17:00 Pacific/Auckland", "2026-01-01T03:59", "2025-12-31T04:00"),
    ],
)
def test_a_session_keeps_its_local_time_when_clocks_change(session, instant, start):
    def epoch_ms(text):
        return round(datetime.fromisoformat(text + "Z").timestamp() * 1_000)

    assert Session.parse(session).start_ms(epoch_ms(instant)) == epoch_ms(start)


def test_what_cannot_be_answered_is_refused_with_the_parameter_to_change(day, api):
    for service, url, cause in [
        (day, "/statistics?window=27h", "window: the window must be at most the history, 26h"),
        (day, f"/statistics?as_of={NOW + 1}", "as_of: the instant must not be in the future"),
        (day, f"/statistics?as_of={NOW - 1}&window=26h", "as_of: the whole window must lie"),
        (day, f"/statistics?as_of={NOW // 1000}", "as_of: the instant must lie within the history"),
        (day, "/statistics?as_of=2023-11-14T21:13:20", "as_of: '2023-11-14T21:13:20' is neither"),
        (day, "/statistics?as_of=2023-13-14T21:13:20Z", "as_of: month"),
        (day, "/statistics?window=10s&resolution=1m", "at least the resolution"),
        (day, "/statistics?resolution=5m", "resolution: must be"),
        (day, "/bars/A?window=2m&interval=1s", "interval: beyond --retain"),
        (day, "/bars/A?interval=1500ms", "interval: the interval must be a whole number"),
        (day, "/instruments?where=count>>1", "where: must be like"),
        (day, "/instruments?where=instrument=1", "where: must be like"),
        (day, "/instruments?sort=abs(instrument)", "sort: must be one of"),
        (day, "/instruments?instrument=A&search=a", "search: a watchlist"),
        (api, "/statistics?window=session", "without --session"),
        (api, f"/statistics?as_of={NOW - 1}", "the time retained"),
    ]:
        assert cause in problem(service.http.get(url), 422, "bad-parameter")


def test_an_answer_has_a_limit_on_its_bars(start_api):
    api = start_api(Settings(span=Span(history_ms=7 * 24 * HOUR)))
    assert "try an interval of 3m" in problem(api.http.get("/bars/A?window=7d&interval=2m"), 422)
    assert api.get("/bars/A", window="7d", interval="3m") == {"bars": []}


def test_while_the_history_is_read_only_what_reaches_it_is_refused(start_api, trades):
    log = log_with([trade for trade in trades if trade.timestamp != NOW - MINUTE])
    log.is_past_stalled = True
    api = start_api(DAY, log=log)
    assert api.get("/readyz")["history_from"] == (NOW - MINUTE) // 1_000 * 1_000
    assert api.get("/instruments/A")["previous"] is None
    progress = "0% done, 300 records to go"
    wait_until(lambda: progress in problem(api.http.get("/statistics?window=2m"), 503))
    for url in ("/statistics?window=2m", "/instruments?sort=net_change"):
        added = list(api.http.get(url).json().items())[4:]
        assert added == [("loading", {"records_read": 0, "records_left": 300})]
    assert "`previous` is not known yet" in problem(
        api.http.get("/instruments?sort=net_change"), 503
    )
    log.is_past_stalled = False
    assert loaded(api).get("/instruments/A")["previous"] == 99


def test_an_edge_in_records_that_are_gone_is_refused_and_whole_minutes_still_do(day):
    day.log.firsts = [120, 120]
    cut = f"/statistics?window={NOW - HOUR_AGO - 30_000}ms"
    detail = problem(day.http.get(cut), 503, "incomplete")
    assert "is no longer in Kafka; ?resolution=1m would not need it" in detail
    assert list(day.http.get(cut).json().items())[4:] == [("lost", True)]
    response = day.http.get(f"{cut}&resolution=1m")
    assert (response.json()["count"], int(response.headers["tickstats-from"])) == (
        100,
        HOUR_AGO + MINUTE,
    )
    assert day.get("/statistics", window="26h")["count"] == 400


def test_a_restart_without_the_oldest_records_refuses_only_what_reaches_them(start_api, trades):
    log = log_with(trades)
    log.firsts, log.retention_ms = [50, 50], 6 * HOUR
    api = start_api(DAY, log=log)
    wait_until(lambda: api.http.get("/statistics?window=3h").status_code == 200)
    assert "were removed before they were read" in problem(
        api.http.get("/statistics?window=5h"), 503
    )
    (warning,) = api.get("/readyz")["warnings"]
    assert "keeps records for 6h, and the history is 26h" in warning


def test_a_minute_that_reads_differently_now_is_refused(day):
    day.log.records[0][110].is_aborted = True  # as if compaction had removed it
    cut = f"window={NOW - HOUR_AGO - 30_000}ms"
    assert "the ticks that were counted" in problem(day.http.get(f"/statistics?{cut}"), 503)
    assert day.http.get(f"/statistics/B?{cut}").status_code == 200


def test_minutes_being_read_have_a_limit_and_hold_up_no_live_query(start_api, monkeypatch):
    monkeypatch.setattr(market, "RECALL_WAIT_S", 0.3)
    starts_ms = [HOUR_AGO + n * MINUTE for n in range(recalls.MAX_MINUTES_BEING_READ + 1)]
    api = loaded(
        start_api(DAY, log=log_with([t for s in starts_ms for t in minute_of_trades(s, 200)]))
    )
    *first, last = (f"/statistics?window={NOW - start_ms - 30_000}ms" for start_ms in starts_ms)
    api.log.is_past_stalled = True
    with ThreadPoolExecutor(len(first)) as pool:
        waiting = pool.map(api.http.get, first)
        assert api.post().status_code == 201
        assert all("still being read from Kafka" in problem(one, 503) for one in waiting)
    assert "already being read" in problem(api.http.get(last), 503, "busy")
    api.log.is_past_stalled = False
    assert wait_until(lambda: api.http.get(last).json().get("count")) == 101


def test_a_window_that_is_asked_for_again_has_its_next_minute_read_ahead(start_api):
    trades = minute_of_trades(HOUR_AGO, 200) + minute_of_trades(HOUR_AGO + MINUTE, 200)
    api, window_ms = loaded(start_api(DAY, log=log_with(trades))), NOW - HOUR_AGO - 50_000
    api.get("/statistics", window=f"{window_ms}ms")
    wait_until(lambda: not api.service._consumer.rereads.recalls.wanted)
    api.log.is_past_stalled = True
    api.clock.advance(20_000)
    expected = Oracle(trades, api.now_ms - window_ms).statistics()
    assert api.settle().get("/statistics", window=f"{window_ms}ms") == expected


def test_post_takes_a_tick_as_old_as_the_history_and_delete_forgets_it_all(day, start_api):
    assert day.post(timestamp=NOW - 26 * HOUR).status_code == 201
    assert day.post(timestamp=NOW - 26 * HOUR - 1).status_code == 204
    assert day.get("/statistics", window="26h")["count"] == 401
    assert day.http.delete("/ticks").status_code == 204
    day.post(timestamp=NOW - HOUR)
    day.clock.advance(10 * MINUTE)
    for api in (day.settle(), loaded(start_api(DAY, log=day.log))):
        assert api.get("/statistics", window="26h")["count"] == 1


def test_a_reconnect_that_resends_old_trades_counts_none_twice(start_api, trades):
    trades = [trade._replace(trade_id=number) for number, trade in enumerate(trades)]
    settings = Settings(span=DAY.span, format=Format(dedupe="trade_id"))
    api = loaded(start_api(settings, log=log_with(trades)))
    missed = Trade("A", 500, HOUR_AGO + 7, 1, trade_id=1_000)
    retried = trades[-2]._replace(timestamp=NOW)  # Its twin is in another second.
    api.publish(*trades[200:], missed, missed, retried)
    api.clock.advance(2 * MINUTE)
    for from_ms in (HOUR_AGO + 5, NOW - 1):
        expected = Oracle([*trades, missed], from_ms).statistics()
        window = f"{api.now_ms - from_ms}ms"
        wait_until(lambda: api.http.get(f"/statistics?window={window}").json() == expected)  # noqa: B023


def test_at_the_memory_limit_the_oldest_history_goes_before_the_live_window(start_api):
    api = start_api(Settings(span=DAY.span, max_bytes=24_000_000))
    for minute in range(150, 0, -1):
        time_ms = NOW - minute * MINUTE + 1
        api.log.append_trades(0, [Trade(f"N{n}", 1, time_ms) for n in range(1_000)])
    assert api.settle().get("/statistics")["count"] == 1_000
    assert api.get("/statistics", window="30m")["count"] == 30_000
    assert "oldest history was shed" in problem(api.http.get("/statistics?window=3h"), 503)
    assert NOW - 150 * MINUTE < api.get("/readyz")["history_from"] < NOW - 30 * MINUTE


def test_instruments_are_found_filtered_and_ranked_by_magnitude(api):
    moves = {"EUR/USD": 1.01, "eur-usd.X": 0.97, "^GSPC": 1.02, "BTCUSDT": 1.0}
    for name, last in moves.items():
        api.publish(Trade(name, 1, NOW - 5), Trade(name, last, NOW, 2 if "USD" in name else None))

    def names(**parameters):
        page = api.get("/instruments", **parameters)
        return page["total"], [row["instrument"] for row in page["instruments"]]

    assert names(search="eurusd") == (2, ["EUR/USD", "eur-usd.X"])
    assert names(search="usd", prefix="B") == (1, ["BTCUSDT"])
    assert names(search="^") == (1, ["^GSPC"])
    assert names(where="abs(change_pct)>1.5", sort="-abs(change_pct)", limit=1) == (
        2,
        ["eur-usd.X"],
    )
    assert names(where=["count>=2", "vwap!=1"]) == (1, ["EUR/USD"])
    assert names(where="change<0", instrument=["^GSPC", "eur-usd.X", "quiet"]) == (1, ["eur-usd.X"])


def test_a_bar_is_closed_once_the_log_is_applied_past_its_end_and_the_grace(api):
    api.publish(Trade("A", 1, NOW))
    api.clock.advance(2_999 - NOW % 1_000)
    assert not api.settle().get("/bars/A")["bars"][0]["closed"]
    api.take_log_down()
    api.clock.advance(1_000)
    assert not api.get("/bars/A")["bars"][0]["closed"]
    api.log.is_down = False
    assert api.settle().get("/bars/A")["bars"][0]["closed"]


def test_a_late_record_at_the_cut_does_not_hide_what_was_removed(start_api):
    times_ms = [NOW - 3 * HOUR, NOW - 5 * HOUR, NOW - 2 * HOUR]
    log = log_with([Trade("A", 1, time_ms) for time_ms in times_ms])
    log.firsts = [1, 0]
    api = start_api(DAY, log=log)
    wait_until(lambda: api.http.get("/statistics?window=1h").status_code == 200)
    assert "were removed" in problem(api.http.get("/statistics?window=4h"), 503)
