import contextlib
import json
import socket

from tests.support.clock import START_MS as NOW
from tests.support.oracle import Trade
from tests.support.problems import problem
from tests.support.waiting import wait_until
from tickstats_api import stream


@contextlib.contextmanager
def subscription(api, query="interval=100ms"):
    with api.http.stream("GET", f"/stream?{query}") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def count_rankings(api):
    calls, ranking = [], api.market.ranking
    api.market.ranking = lambda *args: calls.append(args) or ranking(*args)
    return calls


def test_events_follow_the_window_as_it_drains_and_go_on_when_stale(api):
    api.publish(Trade("A", 1, NOW))
    with subscription(api) as events:
        assert next(events) == api.get("/instruments")
        api.clock.advance(60_001)
        wait_until(lambda: (event := next(events))["complete"] and event["total"] == 0)
        api.take_log_down()
        api.clock.advance(5_001)
        wait_until(lambda: not next(events)["complete"])


def test_subscribers_with_the_same_parameters_share_one_computation(api, monkeypatch):
    monkeypatch.setattr(stream, "_FRESH_S", 60)
    calls = count_rankings(api)
    with (
        subscription(api, "interval=60s&limit=5") as first,
        subscription(api, "limit=5&interval=1m") as second,
        subscription(api, "limit=6&interval=1m") as other,
    ):
        assert next(first) == next(second) == next(other)
        assert len(calls) == 2


def test_subscribers_are_limited_and_give_their_place_back(api, monkeypatch):
    monkeypatch.setattr(stream, "MAX_SUBSCRIBERS", 1)
    with subscription(api):
        assert "already open" in problem(api.http.get("/stream"), 503, "busy")
    wait_until(lambda: api.http.head("/stream").status_code == 200)


def test_a_reader_that_stalls_is_dropped_and_holds_nobody_up(api, monkeypatch):
    monkeypatch.setattr(stream, "_STALLED_READER_S", 0.5)
    api.publish(*(Trade(f"{number:0200}", 1, NOW) for number in range(1000)))
    with socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(api.address)
        stalled.sendall(b"GET /stream?limit=1000&interval=100ms HTTP/1.1\r\n\r\n")
        wait_until(lambda: api.app.state.streams.subscribers == 1)
        assert api.post().status_code == 201
        wait_until(lambda: api.app.state.streams.subscribers == 0)
        stalled.settimeout(1)
        received = b""
        with contextlib.suppress(TimeoutError):
            while chunk := stalled.recv(1 << 20):
                received += chunk
    assert received.count(b"data: ") == 1


def test_a_stop_ends_open_streams_properly(api):
    with subscription(api, "interval=60s") as events:
        next(events)
        api.stop()
        assert list(events) == []
