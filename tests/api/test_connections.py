"""What happens on a connection before the app sees a request."""

import json
import socket
import subprocess
import time

import pytest

from tests.support.clock import START_MS as NOW
from tests.support.sockets import answer_on, connections
from tests.support.tools import find_program
from tickstats_api import server

TICK = json.dumps({"instrument": "A", "amount": 1, "timestamp": NOW}).encode()
OFFER = b"POST /ticks HTTP/1.1\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n"
HEALTH = b"GET /healthz HTTP/1.1\r\n\r\n"


@pytest.fixture
def connection(api, monkeypatch):
    monkeypatch.setattr(server, "_HEAD_TIMEOUT_S", 0.5)
    with connections(api.address, 1) as (opened,):
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        opened.settimeout(10)
        yield opened


def test_a_silent_connection_is_closed(connection):
    assert connection.recv(1) == b""


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_head_that_never_ends_is_refused(connection, earlier):
    for _ in range(earlier):
        connection.sendall(HEALTH)
        assert answer_on(connection)[0] == 200
    connection.sendall(b"GET /healthz HTTP/1.1\r\nSlow: ")
    status, body = answer_on(connection)
    assert (status, json.loads(body)["type"]) == (408, "urn:tickstats:too-slow")


def test_trickling_does_not_put_the_deadline_off(connection):
    def trickle():
        for _ in range(100):
            connection.sendall(b"\r\n")
            time.sleep(0.05)

    with pytest.raises(ConnectionError):
        trickle()


def test_the_deadline_spares_a_connection_that_is_kept_alive(connection):
    for pause_s in (0.8, 0):
        connection.sendall(HEALTH)
        assert answer_on(connection)[0] == 200
        time.sleep(pause_s)


@pytest.mark.parametrize(
    "parts",
    [
        [b"Content-Length: %d\r\n\r\n%s" % (len(TICK), TICK)],
        [b"Content-Length: %d\r\n\r\n" % len(TICK), TICK],
        [b"Transfer-Encoding: chunked\r\n\r\n%x\r\n" % len(TICK), TICK + b"\r\n0\r\n\r\n"],
    ],
    ids=["whole", "body later", "chunked"],
)
def test_a_post_that_offers_http2_keeps_its_body(api, connection, parts):
    for _ in range(2):
        for part in [OFFER, *parts]:
            connection.sendall(part)
            time.sleep(0.02)
        assert answer_on(connection) == (201, b"")
    assert api.get("/statistics")["count"] == 2


def test_curl_posts_with_http2_on_offer(api):
    url = str(api.http.base_url.join("/ticks"))
    command = [find_program("curl"), "--noproxy", "*", "--http2", "-sS", "-d", TICK, url]
    assert subprocess.check_output([*command, "-w", "%{http_code}"], timeout=20) == b"201"
