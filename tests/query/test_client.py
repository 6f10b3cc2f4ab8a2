"""`tickstats.Client` against the real server."""

import subprocess
import sys
import threading
import time

import polars as pl
import pytest

import tickstats
from tests.support.oracle import Trade
from tests.support.ports import free_port
from tickstats import Client, ServiceError, SlidingWindow

NAMES = ["IBM.N", "BTC/USD", "..", "a&b=c?#", "line\u2028break"]


def client_of(api, token=None, timeout_s=5):
    return Client(str(api.http.base_url), token, timeout_s=timeout_s)


def test_it_answers_as_the_library_does(api):
    window = SlidingWindow(clock=api.clock.wall_ms)
    trades = [Trade(NAMES[n % 5], n + 0.5, api.now_ms - 900 * n, 2) for n in range(60)]
    api.publish(*trades)
    for trade in trades:
        window.add(*trade[:4])
    past = {"window_ms": 10_000, "as_of_ms": api.now_ms - 5_000}
    questions = [
        lambda one: one.statistics(**past),
        lambda one: one.watchlist([*NAMES, "quiet"], **past),
        lambda one: one.watchlist([]),
        lambda one: one.watchlist(NAMES, where="last>2"),
        lambda one: one.instruments(),
        lambda one: one.instruments(sort="-sum", limit=2, offset=1, where=["count>1"]),
        lambda one: one.instruments(prefix="B", search="usd"),
        lambda one: [one.statistics(name) for name in [*NAMES, "quiet"]],
        lambda one: [one.instrument(name, **past) for name in NAMES],
        lambda one: [one.bars(name, interval_ms=10_000) for name in NAMES],
    ]
    with client_of(api) as client:
        for ask in questions:
            assert ask(client) == ask(window)
        assert next(client.stream(NAMES)).instruments == window.watchlist(NAMES)
        with pytest.raises(ValueError, match="at most the time retained"):
            client.statistics(window_ms=3_600_000)


def test_an_incomplete_answer_is_waited_for_and_then_an_error(api):
    api.take_log_down()
    api.clock.advance(6_000)
    with client_of(api, timeout_s=0.5) as client:
        for ask in (client.statistics, lambda: next(client.stream(interval_ms=100))):
            with pytest.raises(ServiceError, match="Kafka is not answering") as raised:
                ask()
            assert raised.value.status == 503
        assert not next(client.stream(allow_stale=True)).complete
    with client_of(api) as client:
        threading.Timer(0.2, setattr, (api.log, "is_down", False)).start()
        began_s = time.monotonic()
        assert client.statistics().count == 0
        assert time.monotonic() - began_s >= 1  # its Retry-After


def test_tokens_and_a_service_that_is_away(start_api):
    api = start_api(read_token="right")
    with client_of(api, "right") as client:
        assert client.instruments() == []
    with client_of(api, "wrong", timeout_s=600) as client, pytest.raises(ServiceError) as raised:
        client.statistics()
    assert raised.value.status == 401
    with (
        Client(f"http://127.0.0.1:{free_port()}", timeout_s=0.3) as client,
        pytest.raises(ServiceError, match="not answering"),
    ):
        client.statistics()


def test_a_stream_outlives_a_restart(serve):
    service = serve("--embedded")
    with Client(service.url, timeout_s=60) as client:
        snapshots = client.stream(["A"], interval_ms=100)
        assert next(snapshots).instruments[0].count == 0
        service.kill()
        service = serve("--embedded", port=service.port)
        tick = {"instrument": "A", "amount": 3, "timestamp": time.time_ns() // 10**6}
        service.http.post("/ticks", json=tick).raise_for_status()
        assert next(one for one in snapshots if one.instruments[0].count).instruments[0].last == 3
        snapshots.close()


def test_every_result_makes_a_data_frame():
    window = SlidingWindow(clock=lambda: 5_000)
    window.add("A", 2, 4_000, 3)
    for results, column in [
        ([window.statistics()], "avg"),
        (window.instruments(), "vwap"),
        (window.bars("A"), "close"),
        (tickstats.aggregate([("A", 1, 2.0)]).values(), "average"),
        (tickstats.rolling([(1, 2.0)], 60), "max"),
    ]:
        assert pl.DataFrame([one.to_dict() for one in results])[column].to_list() == [2]


def test_importing_the_library_loads_no_http_client():
    code = "import sys, tickstats; sys.exit('httpx' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
