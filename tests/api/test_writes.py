import socket

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.problems import problem
from tests.support.sockets import ask_at_once
from tickstats._decode.format import Format
from tickstats._service import writes
from tickstats._service.settings import Settings
from tickstats_api import guards


@pytest.mark.parametrize("path", ["/ticks", "/app/tick", "/transactions"])
def test_a_post_reads_its_own_write(api, path):
    for count in range(1, 4):
        response = api.post(path, amount="12.3")
        assert (response.status_code, response.content) == (201, b"")
        assert api.get("/statistics/A")["count"] == count


def test_only_a_transaction_may_leave_out_the_instrument(api):
    assert "instrument" in problem(api.post("/ticks", instrument=None), 422)
    assert api.post("/transactions", instrument=None).status_code == 201
    assert api.get("/statistics/transactions")["count"] == 1


def test_time_decides_between_counted_ignored_and_refused(api):
    assert api.post(timestamp=NOW - 60_000).status_code == 201
    assert api.post(timestamp=NOW + 2_000).status_code == 201
    too_old = api.post(timestamp=NOW - 60_001)
    assert (too_old.status_code, too_old.headers["tickstats-age-ms"]) == (204, "60001")
    assert "timestamp is 2.001s ahead" in problem(api.post(timestamp=NOW + 2_001), 422)
    assert sum(map(len, api.log.records)) == 2


def test_a_bad_body_is_refused_with_its_cause(api):
    for body in [b"", b"[]", b"12", b"{", b"\xff"]:
        assert problem(api.http.post("/ticks", content=body), 400, "not-an-object")
    assert "amount" in problem(api.post(amount=True), 422, "bad-field")
    assert "timestamp" in problem(api.post(timestamp=None), 422, "bad-field")
    assert "ambiguous" in problem(api.post(price=1), 422, "bad-field")


def test_a_body_past_the_limit_is_refused_chunked_or_not(api):
    assert api.post(note="x" * 65_000).status_code == 201
    assert "65,536 bytes" in problem(api.post(note="x" * 66_000), 413)
    assert "65,536 bytes" in problem(api.http.post("/ticks", content=iter([b" " * 4096] * 17)), 413)


def raw_exchange(api, request):
    with socket.create_connection(api.address, timeout=10) as connection:
        connection.sendall(request)
        return connection.recv(4096)


def test_slow_bodies_long_heads_and_noise_are_refused(api, monkeypatch):
    monkeypatch.setattr(guards, "_BODY_TIMEOUT_S", 0.05)
    for request, status in [
        (b"POST /ticks HTTP/1.1\r\nContent-Length: 9\r\n\r\n{", b"408"),
        (b"POST /ticks HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n", b"413"),
        (b"GET /statistics?" + b"x" * 66_000 + b" HTTP/1.1\r\n\r\n", b"414"),
        (b"GET / HTTP/1.1\r\nLong: ".ljust(131_073, b"x"), b"431"),
        (b"hello\r\n\r\n", b"400"),
    ]:
        answer = raw_exchange(api, request)
        assert answer.split()[1] == status
        assert b"application/problem+json" in answer


@pytest.mark.parametrize("path", ["/ticks", "/transactions"])
def test_delete_forgets_what_came_before_it(api, path):
    for name in "ABCDEF":
        api.post(instrument=name)
    assert api.http.delete(path).status_code == 204
    assert api.get("/instruments")["total"] == api.get("/statistics")["count"] == 0
    api.post(timestamp=NOW - 1_000)
    assert api.get("/statistics")["count"] == 1


def test_a_write_with_a_parameter_does_nothing(api):
    api.post()
    assert "takes none" in problem(api.http.delete("/ticks?instrument=B"), 422, "bad-parameter")
    assert "'instrument'" in problem(api.post("/transactions?instrument=B"), 422, "bad-parameter")
    assert api.get("/statistics")["count"] == 1


def test_posts_are_told_apart_by_their_trade_ids(start_api):
    api = start_api(Settings(format=Format(dedupe="trade_id")))
    for trade_id in [7, "7", 8, None, None]:
        assert api.post(trade_id=trade_id).status_code == 201
    assert "trade_id" in problem(api.post(trade_id=[7]), 422, "bad-field")
    assert api.get("/statistics")["count"] == 4


def test_posts_are_told_apart_by_the_nanosecond(start_api):
    api = start_api(Settings(format=Format(dedupe="timestamp")))
    for timestamp in [NOW, NOW * 10**6, NOW * 10**6 + 1, NOW * 1_000 + 1, NOW * 10**6 + 1_000]:
        assert api.post(timestamp=timestamp).status_code == 201
    figures = api.get("/instruments/A")
    assert (figures["count"], figures["last_timestamp"]) == (3, NOW)


def test_what_is_written_but_not_read_back_is_not_called_done(api, monkeypatch):
    monkeypatch.setattr(writes, "_READ_BACK_TIMEOUT_S", 0.05)
    api.log.is_stalled = True
    assert api.post().status_code == 202
    assert "not all applied" in problem(api.http.delete("/ticks"), 503, "may-be-written")


def test_an_outage_tells_not_written_from_maybe_written(api):
    api.take_log_down()
    assert problem(api.post(), 503, "may-be-written")
    api.clock.advance(5_001)
    assert "Kafka is not answering" in problem(api.post(), 503, "not-written")


def test_too_many_waiting_writes_are_refused(api):
    api.log.is_stalled = True
    tick = b'{"instrument": "A", "amount": 1, "timestamp": %d}' % NOW
    request = b"POST /ticks HTTP/1.1\r\nContent-Length: %d\r\n\r\n%s" % (len(tick), tick)
    answers = ask_at_once(api.address, [request] * 1_020)
    refusals = [body for status, body in answers if status != 202]
    assert len(refusals) == 20
    assert all(b"tickstats:not-written" in body and b"already waiting" in body for body in refusals)
    api.log.is_stalled = False
    assert api.post().status_code == 201
    assert api.get("/statistics")["count"] == 1_001


def test_the_token_guards_writes_and_rejects_only(start_api):
    api = start_api(token="s3cret")
    for offered in [b"", b"Bearer", b"Bearer s3cre", b"Basic s3cret", "Bearer é".encode()]:
        headers = {"Authorization": offered}
        for method, path in [("POST", "/ticks"), ("DELETE", "/ticks"), ("GET", "/rejects")]:
            response = api.http.request(method, path, headers=headers)
            assert "s3cret" not in problem(response, 401)
            assert response.headers["www-authenticate"] == "Bearer"
    assert api.post(headers={"Authorization": "bearer s3cret"}).status_code == 201
    assert api.get("/statistics")["count"] == 1


def test_writes_that_are_off_say_why(start_api):
    api = start_api(writes="the service runs with --read-only")
    assert "--read-only" in problem(api.post(), 403, "writes-off")
    assert "--read-only" in problem(api.http.delete("/ticks"), 403, "writes-off")


def test_an_allowed_origin_may_read_and_no_other_origin_may_write(start_api):
    api = start_api(cors_origins=["https://desk.example"])
    desk = {"Origin": "https://desk.example"}
    read = api.http.get("/statistics", headers=desk)
    assert read.headers["access-control-allow-origin"] == "https://desk.example"
    assert "Tickstats-Complete" in read.headers["access-control-expose-headers"]
    stranger = api.http.get("/statistics", headers={"Origin": "https://other.example"})
    assert "access-control-allow-origin" not in stranger.headers
    asking = api.http.options("/ticks", headers=desk | {"Access-Control-Request-Method": "DELETE"})
    assert asking.status_code == 400

    rebound = {"Origin": "http://other.example:8000", "Host": "other.example:8000"}
    for headers in [desk, {"Origin": "null"}, {"Origin": "http://127.0.0.1:1"}, rebound]:
        assert problem(api.post(headers=headers), 403, "cross-origin")
        assert problem(api.http.delete("/ticks", headers=headers), 403, "cross-origin")
    assert api.post(headers={"Origin": str(api.http.base_url)}).status_code == 201
