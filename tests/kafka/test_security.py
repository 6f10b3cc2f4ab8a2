"""SCRAM over TLS, and ACLs."""

from tests.support.problems import problem
from tests.support.traffic import Traffic, now_ms, wait_refusing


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

    hopeful = serve(*flags)
    assert problem(post(hopeful), 503, "not-written")
    traffic.check(hopeful)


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
