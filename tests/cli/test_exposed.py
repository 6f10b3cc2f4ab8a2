"""The command as it runs beyond one's own machine: TLS, a read token and a descriptor limit."""

import contextlib
import ssl

import httpx
import psutil
import pytest
from cryptography.hazmat.primitives import serialization

from tests.support.kafka_secure import self_signed
from tests.support.ports import free_port
from tests.support.problems import problem
from tests.support.service import Server
from tests.support.sockets import connections
from tests.support.tools import find_program
from tests.support.traffic import Traffic, now_ms
from tests.support.waiting import wait_until

TLS = ("--tls-cert", "cert.pem", "--tls-key", "key.pem")


@pytest.fixture
def start(tmp_path):
    """Starts a service under `ulimit -n 1024`, in a folder that has a certificate and its key."""
    key, certificate = self_signed()
    (tmp_path / "key.pem").write_text(key)
    (tmp_path / "cert.pem").write_text(certificate)
    with contextlib.ExitStack() as cleanup:

        def start(*flags, port=None):
            port = port or free_port()
            limited = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", find_program("tickstats")]
            command = [*limited, "serve", "--port", port, *flags]
            service = cleanup.enter_context(Server(command, port, cwd=tmp_path))
            if "--tls-cert" in flags:
                service.url = f"https://127.0.0.1:{port}"
                trust = ssl.create_default_context(cadata=certificate)
                service.http.close()
                service.http = httpx.Client(
                    base_url=service.url, verify=trust, timeout=20, trust_env=False
                )
            return service

        yield start


def tick(name="A"):
    return {"instrument": name, "amount": 1, "timestamp": now_ms()}


@pytest.mark.parametrize(
    ("flags", "opening"),
    [((), b""), (TLS, b""), ((), b"POST /ticks HTTP/1.1\r\nContent-Length: 9\r\n\r\n")],
    ids=["silent", "silent under TLS", "no body"],
)
def test_idle_connections_lock_out_neither_probes_nor_kafka(start, kafka, flags, opening):
    service = start(*Traffic(kafka, 1).flags, *flags).wait_ready()
    service.http.headers["Connection"] = "close"  # Each request needs a descriptor of its own.
    service.http.get("/healthz")
    with connections(("127.0.0.1", service.port), 1_100) as idle:
        for connection in idle:
            with contextlib.suppress(ConnectionError):
                connection.sendall(opening)
        # Sooner than the deadline would have made room.
        assert service.http.get("/healthz", timeout=8).status_code == 200
        assert psutil.Process(service.process.pid).num_fds() < 900
        assert service.http.post("/ticks", json=tick()).status_code == 201
        assert service.http.get("/statistics").json()["count"] == 1
        assert service.stop(timeout=5) == 0
    assert "Traceback" not in service.log()


def test_https_serves_streams_and_outlives_a_plain_client(start):
    service = start("--embedded", *TLS, "--read-token", "look-4f2").wait_ready()
    with pytest.raises(httpx.TransportError):
        httpx.get(f"http://127.0.0.1:{service.port}/healthz", trust_env=False)
    assert problem(service.http.post("/ticks", json=tick()), 401)
    service.http.auth = ("", "look-4f2")
    assert "never allows a write" in problem(service.http.post("/ticks", json=tick()), 403)
    with service.http.stream("GET", "/stream") as response:
        assert any(line.startswith("data: {") for line in response.iter_lines())
    assert service.http.get("/openapi.json").status_code == 200
    assert service.stop() == 0
    assert f"Serving {service.url} " in service.log()
    assert not any(word in service.log() for word in ["look-4f2", "ERROR"])


@pytest.mark.parametrize("flags", [(), TLS], ids=["http", "https"])
def test_the_members_of_a_guarded_group_reach_each_other(start, kafka, flags):
    traffic, ports = Traffic(kafka, 4), [free_port(), free_port()]
    members = [
        start(
            *(*traffic.flags, *flags, "--read-token", "look", "--token", "write"),
            *("--shard-group", traffic.topic, "--shard-secret", "the-secret"),
            *("--advertise", f"{'https' if flags else 'http'}://127.0.0.1:{port}"),
            port=port,
        )
        for port in ports
    ]
    for member in members:
        member.wait_listening().http.headers["Authorization"] = "Bearer write"

    def has_its_share(member):
        return member.http.get("/metrics").text.count("tickstats_partition_lag_seconds{") == 2

    wait_until(lambda: all(map(has_its_share, members)), 60)
    for member in members:
        member.wait_ready(20)
    for name in "ABCDEFGH":
        assert members[0].http.post("/ticks", json=tick(name)).status_code == 201
    assert members[1].http.get("/statistics").json()["count"] == 8


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--tls-key key.pem", "--tls-key needs --tls-cert"),
        ("--tls-cert cert.pem", "cert.pem holds no PEM private key"),
        ("--tls-cert key.pem --tls-key cert.pem", "key.pem holds no PEM certificate"),
        ("--tls-cert cert.pem --tls-key other.pem", "does not belong to the first certificate"),
        ("--tls-cert cert.pem --tls-key locked.pem", "locked.pem has a passphrase"),
        (
            "--tls-cert both.pem --shard-group g --shard-secret s --advertise http://127.0.0.1:1",
            "--advertise must start with https://",
        ),
    ],
)
def test_bad_tls_files_are_named(start, tmp_path, flags, cause):
    key, certificate = ((tmp_path / name).read_bytes() for name in ("key.pem", "cert.pem"))
    locked = serialization.load_pem_private_key(key, None).private_bytes(
        serialization.Encoding.PEM,
        serialization.PrivateFormat.PKCS8,
        serialization.BestAvailableEncryption(b"phrase"),
    )
    (tmp_path / "locked.pem").write_bytes(locked)
    (tmp_path / "both.pem").write_bytes(certificate + key)
    (tmp_path / "other.pem").write_text(self_signed()[0])
    service = start("--brokers", "127.0.0.1:1", *flags.split())
    assert service.process.wait(30) == 2
    assert cause in service.log()
