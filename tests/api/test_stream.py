import asyncio
import contextlib
import json
import socket
import threading

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.oracle import Trade
from tests.support.problems import problem
from tests.support.sockets import connections
from tests.support.waiting import wait_until
from tickstats._interface import Ranking
from tickstats_api import stream
from tickstats_api.reads import Reads


@contextlib.contextmanager
def subscription(api, query="interval=100ms"):
    with api.http.stream("GET", f"/stream?{query}") as response:
        assert response.headers["content-type"].startswith("text/event-stream")
        yield (json.loads(line[6:]) for line in response.iter_lines() if line.startswith("data: "))


def count_rankings(api):
    calls, ranking = [], api.service.ask

    def ask(subject, *rest):
        calls.extend([subject] * isinstance(subject, Ranking))
        return ranking(subject, *rest)

    api.service.ask = ask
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


def test_all_500_streams_open_on_a_large_market_and_leave_room_for_requests(api):
    api.fill(100_000)
    with connections(api.address, 500) as readers:
        for number, reader in enumerate(readers):  # No two of them can share a computation.
            reader.sendall(b"GET /stream?limit=1&window=%dms HTTP/1.1\r\n\r\n" % (10_000 + number))
        assert {reader.recv(12) for reader in readers} == {b"HTTP/1.1 200"}
        assert "500 streams are already open" in problem(api.http.get("/stream"), 503, "busy")
        for _ in range(3):
            assert api.get("/instruments", sort="-last")["instruments"][0]["last"] == 99_999
        for reader in readers:
            received = b""
            while b"data: " not in received and b": delayed: " not in received:
                received += reader.recv(4_096) or pytest.fail("a stream has ended")


def test_pages_that_are_cut_from_one_ranking_are_those_of_instruments(api):
    api.fill(1_200)
    pages = ["limit=3", "limit=0", "offset=5", "limit=2&offset=998", "limit=9&offset=998"]
    queries = [f"sort=-last&{page}" for page in pages]
    with connections(api.address, len(queries)) as readers:
        for reader, query in zip(readers, queries, strict=True):
            reader.sendall(f"GET /stream?{query} HTTP/1.0\r\n\r\n".encode())
        for reader, query in zip(readers, queries, strict=True):
            with reader.makefile("rb") as lines:
                event = next(line for line in lines if line.startswith(b"data: "))
            assert json.loads(event[6:]) == api.get(f"/instruments?{query}")


@pytest.mark.parametrize("fault", ["slow", "failing"])
def test_a_stream_without_a_new_snapshot_says_so_and_recovers(api, monkeypatch, fault):
    monkeypatch.setattr(stream, "_OVERDUE_S", 0.2)
    monkeypatch.setattr(stream, "_RETRY_S", 0.05)
    api.publish(Trade("A", 1, NOW))
    faulty, listing = threading.Event(), Reads.snapshot

    async def faulty_listing(reads, query):
        while faulty.is_set():
            if fault == "failing":
                raise RuntimeError("broken")
            await asyncio.sleep(0.01)
        return await listing(reads, query)

    monkeypatch.setattr(Reads, "snapshot", faulty_listing)
    with api.http.stream("GET", "/stream?interval=100ms") as response:
        lines = filter(None, response.iter_lines())
        last = json.loads(wait_until(lambda: (line := next(lines))[0] == "d" and line)[6:])
        faulty.set()
        for _ in range(2):
            wait_until(lambda: next(lines).startswith(": delayed: "))
            repeated = json.loads(next(lines).removeprefix("data: "))
            assert repeated == last | {"complete": False, "lag_ms": repeated["lag_ms"]}
        assert repeated["lag_ms"] > 0
        faulty.clear()
        wait_until(lambda: '"complete":true' in next(lines))


def test_a_stop_ends_open_streams_properly(api):
    with subscription(api, "interval=60s") as events:
        next(events)
        api.stop()
        assert list(events) == []
