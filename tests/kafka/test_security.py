"""SCRAM over TLS, and ACLs."""

import pytest

from tests.support.problems import problem
from tests.support.service import Process
from tests.support.tools import find_program
from tests.support.traffic import Traffic, now_ms, wait_refusing
from tests.support.waiting import wait_until


def login(kafka, password=None):
    settings = kafka.client_settings(password).items()
    return ["--brokers", kafka.secure_address, *(f"-X{name}={value}" for name, value in settings)]


def post(service):
    return service.http.post("/ticks", json={"instrument": "A", "amount": 1, "timestamp": now_ms()})


def everything_shown(service):
    pages = [service.http.get(path).text for path in ("/readyz", "/statistics", "/metrics")]
    return "".join(pages) + service.log()


def test_read_rights_alone_are_enough_to_serve(secure_kafka, serve):
    traffic = Traffic(secure_kafka)
    traffic.send(1_000, oldest_ms=90_000)
    flags = [*login(secure_kafka), "--topic", traffic.topic]
    service = serve(*flags, "--read-only", ready=False)
    wait_refusing(service, f"no rights to topic '{traffic.topic}'")
    secure_kafka.grant(traffic.topic, "read")
    traffic.check(service)
    traffic.send()
    traffic.check(service)
    assert problem(post(service), 403, "writes-off")
    assert "ERROR" not in service.log()


@pytest.fixture
def unwritable(secure_kafka):
    """Traffic whose user may write nowhere, which is fatal to a producer."""
    secure_kafka.revoke_all()
    traffic = Traffic(secure_kafka)
    secure_kafka.grant(traffic.topic, "read")
    return traffic


def test_a_write_without_the_right_says_so_and_works_once_it_is_granted(unwritable, serve):
    service = serve(*login(unwritable.kafka), "--topic", unwritable.topic)
    wait_until(lambda: "FATAL" in service.log())
    problem(post(service), 503, "not-written")  # It may come before the failure has been polled.
    assert "no right to write" in problem(post(service), 503, "not-written")
    unwritable.send()
    unwritable.check(service)

    unwritable.kafka.grant(unwritable.topic, "write")
    assert post(service).status_code == 201


@pytest.mark.parametrize("duration", ["10ms", "20s"], ids=["while flushing", "while sending"])
def test_a_publisher_without_the_right_says_so(unwritable, duration):
    flags = [*login(unwritable.kafka), "--topic", unwritable.topic, "--duration", duration]
    with Process([find_program("tickstats"), "simulate", *flags, "--rate", "1000"]) as simulator:
        assert simulator.process.wait(30) == 1
        assert "Error: this Kafka user has no right to write to topic" in simulator.log()
        assert "Traceback" not in simulator.log()


def test_a_settings_file_reaches_every_client_and_no_secret_is_shown(secure_kafka, serve, tmp_path):
    traffic = Traffic(secure_kafka)
    secure_kafka.grant(traffic.topic, "read", "write")
    secure_kafka.grant("members", "read", resource="group")
    settings = secure_kafka.client_settings() | {"bootstrap.servers": secure_kafka.secure_address}
    lines = ["# as saved on Windows", *(f"{name} = {value}" for name, value in settings.items())]
    (tmp_path / "kafka.properties").write_text("\r\n".join(lines), encoding="utf-8-sig")
    service = serve(
        *("--kafka-config", tmp_path / "kafka.properties", "--topic", traffic.topic),
        *("--shard-group", "members", "--shard-secret", "the-shard-secret"),
        *("--advertise", "http://127.0.0.1:1", "-X", "debug=conf,security"),
    )
    assert post(service).status_code == 201
    assert service.http.delete("/ticks").status_code == 204
    shown = everything_shown(service)
    assert "SCRAM" in shown
    assert secure_kafka.password not in shown
    assert "the-shard-secret" not in shown


def test_a_wrong_password_is_named_as_such(secure_kafka, serve):
    service = serve(*login(secure_kafka, "not-the-password"), ready=False)
    wait_refusing(service, "refused the user name or password")
    assert "not-the-password" not in everything_shown(service)
