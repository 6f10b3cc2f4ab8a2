import itertools
import time
from urllib.parse import quote

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.oracle import Oracle, Trade
from tests.support.problems import problem
from tests.support.sockets import ask_at_once
from tickstats._engine.span import Span
from tickstats._engine.view import View
from tickstats._service import scheduler
from tickstats._service.settings import Settings

TRADES = [
    Trade("IBM.N", 10.0, NOW - 60_000, 5),
    Trade("IBM.N", 12.0, NOW - 900, 15),
    Trade("IBM.N", 11.0, NOW - 900, partition=1),
    Trade("BTC/USD", 97_000.5, NOW - 30_000, 0.25, partition=1),
    Trade("BTC/USD", 96_000.0, NOW),
    Trade("OIL", -37.63, NOW - 5),
]
STATISTICS_ROUTES = ["/statistics", "/statistics/A", "/instruments", "/instruments/A", "/bars/A"]


def test_an_empty_window_is_five_zeros_with_its_standing(api):
    response = api.http.get("/statistics")
    assert response.json() == {"sum": 0, "avg": 0, "max": 0, "min": 0, "count": 0}
    assert response.headers["tickstats-complete"] == "true"
    assert response.headers["tickstats-as-of"] == str(NOW)
    assert response.headers["tickstats-lag-ms"] == "0"


@pytest.mark.parametrize("window_ms", [60_000, 59_999, 900, 899])
def test_every_route_agrees_with_the_oracle(api, window_ms):
    api.publish(*TRADES)
    oracle, window = Oracle(TRADES, NOW - window_ms, kept_ms=NOW - 60_000), f"{window_ms}ms"
    standing = {"as_of": NOW, "window_ms": window_ms, "lag_ms": 0, "complete": True}
    assert api.get("/statistics", window=window) == oracle.statistics()
    for name in ["IBM.N", "BTC/USD", "OIL", "unknown"]:
        assert api.get(f"/statistics/{name}", window=window) == oracle.statistics(name)
        assert api.get(f"/instruments/{name}", window=window) == oracle.instrument(name) | standing
        assert api.get(f"/bars/{name}", window=window) == {"bars": oracle.bars(name)}
    page = api.get("/instruments", window=window, sort="-change_pct")
    oracle.check_ranking(page.pop("instruments"), "-change_pct")
    assert page == standing | {"total": len(oracle.names())}


@pytest.mark.parametrize(
    "name", ["BTC/USD", "^GSPC", "EUR=", "日経225", "a\nb\n", "50%", "/", "?#"]
)
def test_any_name_can_be_asked_for(api, name):
    assert api.post(instrument=name).status_code == 201
    assert api.get(f"/statistics/{quote(name, safe='')}")["count"] == 1
    assert api.get(f"/statistics/{quote(name)}")["count"] == 1
    assert len(api.get("/bars", instrument=name)["bars"]) == 1


def test_a_page_counts_all_that_match(api):
    api.publish(*(Trade(f"N{number:03}", number, NOW) for number in range(150)), Trade("X", 0, NOW))
    assert len(api.get("/instruments")["instruments"]) == 100
    page = api.get("/instruments", prefix="N", sort="-last", limit=2, offset=1)
    assert page["total"] == 150
    assert [row["instrument"] for row in page["instruments"]] == ["N148", "N147"]


@pytest.mark.parametrize("brief_s", [1, 0], ids=["at once", "in turn"])
def test_a_watchlist_comes_back_whole_and_in_order(api, monkeypatch, brief_s):
    monkeypatch.setattr(scheduler, "_BRIEF_S", brief_s)
    api.publish(*TRADES)
    names = ["OIL", "IBM.N", "OIL", *(f"quiet{number}" for number in range(997))]
    oracle = Oracle(TRADES)
    page = api.get("/instruments", instrument=names)
    assert page["instruments"] == [oracle.instrument(name) for name in names]


def test_decimals_give_text_and_can_be_the_default(start_api):
    api = start_api(decimals=2)
    assert api.get("/statistics")["avg"] == "0.00"
    api.publish(Trade("A", 10.34, NOW), Trade("A", 10.35, NOW))
    expected = {"sum": "20.69", "avg": "10.35", "max": "10.35", "min": "10.34", "count": 2}
    assert api.get("/statistics") == api.get("/statistics/A") == expected
    assert api.get("/statistics", decimals=0)["sum"] == "21"


def test_retain_allows_longer_windows_than_the_default(start_api):
    api = start_api(Settings(span=Span(60_000, 300_000)))
    assert api.post(timestamp=NOW - 300_000).status_code == 201
    assert api.get("/statistics")["count"] == 0
    assert api.get("/statistics", window="5m")["count"] == 1


def test_a_bad_parameter_is_named(api):
    for url, cause in [
        ("/statistics?window=61s", "window: the window must be at most"),
        ("/statistics?window=0s", "window: the window must be at least"),
        ("/statistics?window=10", "window: '10' is not a duration"),
        ("/statistics?window=1s&window=2s", "window: may be given at most once"),
        ("/statistics?decimals=13", "decimals: must be a whole number"),
        ("/statistics?allow_stale=maybe", "allow_stale: must be true or false"),
        ("/statistics?instrument=A", "'instrument' is not a parameter"),
        ("/statistics/", "instrument: must have 1 to 256"),
        ("/statistics/" + "x" * 257, "instrument: must have 1 to 256"),
        ("/instruments?sort=price", "sort: must be one of"),
        ("/instruments?limit=1001", "limit: must be a whole number"),
        ("/instruments?prefix=%ff", "not UTF-8"),
        ("/instruments?instrument=A&sort=last", "sort: a watchlist"),
        ("/instruments?" + "instrument=A&" * 1001, "at most 1,000 times"),
        ("/bars", "instrument: is required"),
        ("/stream?interval=1ms", "interval: must be from 100ms"),
        ("/stream?window=2m", "window:"),
    ]:
        assert cause in problem(api.http.get(url), 422, "bad-parameter")
    assert api.get("/statistics", _=123)["count"] == 0


def test_unknown_routes_and_methods_are_problems(api):
    assert "openapi.json" in problem(api.http.get("/statistic"), 404)
    response = api.http.put("/ticks")
    assert "POST" in problem(response, 405)
    assert set(response.headers["allow"].split(", ")) == {"POST", "DELETE"}


@pytest.mark.parametrize("route", STATISTICS_ROUTES)
def test_beyond_the_allowed_lag_an_answer_is_refused_or_marked(api, route):
    api.take_log_down()
    api.clock.advance(5_000)
    assert api.http.get(route).status_code == 200
    assert "the lag is 5s, above the 1s allowed" in problem(
        api.http.get(f"{route}?max_lag=1s"), 503
    )
    api.clock.advance(1)
    refusal = api.http.get(f"{route}?max_lag=1m")
    assert "Kafka is not answering" in problem(refusal, 503, "incomplete")
    stale = api.http.get(f"{route}?allow_stale=true")
    assert stale.status_code == 200
    assert stale.json().get("complete", False) is False
    for response in (refusal, stale):
        assert response.headers["tickstats-complete"] == "false"
        assert response.headers["tickstats-lag-ms"] == "5001"


def test_too_many_waiting_rankings_are_refused(api):
    api.fill(30_000)
    answers = ask_at_once(
        api.address,
        [b"GET /instruments?limit=1&offset=%d HTTP/1.1\r\n\r\n" % n for n in range(200)],
    )
    refusals = [body for status, body in answers if status != 200]
    assert 0 < len(refusals) <= 200 - 64
    assert all(b"tickstats:busy" in body and b"already waiting" in body for body in refusals)
    assert api.get("/instruments")["total"] == 30_000


def test_a_long_ranking_that_overlaps_folding_and_expiry_is_of_one_instant(api, monkeypatch):
    old = [Trade(f"N{n}", n, NOW - 59_999 + n % 3, 1, n % 2) for n in range(300)]
    new = [Trade(f"N{n}", n + 1, NOW, 1, n % 2) for n in range(150, 450)]
    api.publish(*old, *new[:10])
    pauses, summarise = itertools.count(), View.of_all_series

    def summarise_slowly(view, *arguments):
        steps = summarise(view, *arguments)
        next(steps)
        for trade in new[10:] * (next(pauses) == 0):
            api.log.append_trades(trade.partition, [trade])
            api.clock.advance(10)
            time.sleep(0.001)  # Long enough for the ranking to give way to the consumer.
            yield
        return (yield from steps)

    monkeypatch.setattr(View, "of_all_series", summarise_slowly)
    for trades in (old + new[:10], new):
        page = api.get("/instruments", sort="-last", limit=1_000)
        Oracle(trades, page["as_of"] - 60_000).check_ranking(page["instruments"], "-last")
        api.settle()
