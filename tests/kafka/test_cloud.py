"""Tokens, and settings as clouds generate them."""

import subprocess
import time

import pytest

from tests.support.tools import find_program
from tests.support.traffic import Traffic, now_ms, wait_refusing
from tests.support.waiting import wait_until

SIGNER = """
import base64, json, pathlib, time

def sign(user):
    if pathlib.Path(__file__).with_name("expired").exists():
        raise PermissionError("no credentials")
    claims = {"sub": user, "iat": time.time() - 1, "exp": time.time() + 6}
    parts = [base64.urlsafe_b64encode(json.dumps(p).encode()) for p in ({"alg": "none"}, claims)]
    return b".".join([*parts, b""]).decode().replace("=", ""), int(1000 * claims["exp"])

def without_expiry():
    return "only-a-token"
"""


def post(service):
    return service.http.post("/ticks", json={"instrument": "A", "amount": 1, "timestamp": now_ms()})


def run(*words, cwd=None):
    command = [find_program("tickstats"), *map(str, words)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=60)


@pytest.fixture
def traffic(secure_kafka):
    traffic = Traffic(secure_kafka)
    secure_kafka.grant(traffic.topic, "read", "write")
    return traffic


@pytest.fixture
def by_token(traffic, tmp_path):
    (tmp_path / "signer.py").write_text(SIGNER)
    kafka = traffic.kafka
    return [
        *("--brokers", kafka.secure_address, "--topic", traffic.topic),
        *(f"-Xssl.ca.location={kafka.ca_file}", f"-Xsasl.oauthbearer.config={kafka.user}"),
        *("--oauth-callback", "signer:sign"),
    ]


def test_tokens_reach_every_client_of_the_service_and_are_renewed(
    traffic, by_token, serve, tmp_path
):
    for group in ("members", "lag"):
        traffic.kafka.grant(group, "read", resource="group")
    (tmp_path / "expired").touch()
    service = serve(
        *(*by_token, "--commit-group", "lag", "--shard-group", "members"),
        *("--shard-secret", "the-secret", "--advertise", "http://127.0.0.1:1"),
        env={"PYTHONPATH": str(tmp_path)},
        ready=False,
    )
    wait_refusing(service, "--oauth-callback failed: PermissionError: no credentials")
    (tmp_path / "expired").unlink()
    traffic.send()
    traffic.check(service)
    time.sleep(7)  # The scenario itself: every token so far expires.
    traffic.send()
    traffic.check(service)
    assert post(service).status_code == 201
    admin = traffic.kafka.admin
    wait_until(lambda: "lag" in [g.group_id for g in admin.list_consumer_groups().result().valid])


def test_tokens_reach_the_other_commands(by_token, tmp_path):
    (tmp_path / "ticks.csv").write_text("instrument,price,timestamp\nIBM.N,12.5,1478192204000\n")
    for command in (["simulate", "--duration", "10ms"], ["publish", "ticks.csv"], ["check"]):
        done = run(*command, *by_token, cwd=tmp_path)
        assert done.returncode == 0, done.stderr
    assert "IBM.N" in done.stdout


@pytest.mark.parametrize(
    ("flags", "status", "words"),
    [
        (["--oauth-callback", "signer"], 2, "must read MODULE:FUNCTION"),
        (["--oauth-callback", "signer:other"], 2, "has no attribute 'other'"),
        (["--oauth-callback", "signer:without_expiry"], 1, "must return a token and its expiry"),
        (["-Xsasl.mechanism=PLAIN"], 2, "needs sasl.mechanism=OAUTHBEARER"),
    ],
)
def test_a_callback_that_cannot_work_is_named(by_token, tmp_path, flags, status, words):
    done = run("simulate", *by_token, *flags, cwd=tmp_path)
    assert (done.returncode, words in done.stderr) == (status, True), done.stderr


def test_a_generated_file_works_and_keeps_the_short_session(traffic, serve, tmp_path):
    kafka = traffic.kafka
    kafka.grant("short", "read", resource="group")
    (tmp_path / "client.properties").write_text(
        f"bootstrap.servers={kafka.secure_address}\n"
        "security.protocol=SASL_SSL\n"
        "sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required "
        f"username='{kafka.user}' password='{kafka.password}';\n"
        "sasl.mechanism=SCRAM-SHA-256\n"
        "client.dns.lookup=use_all_dns_ips\n"
        "session.timeout.ms=45000\n"
        "acks=all\n"
        "schema.registry.url=http://127.0.0.1:1\n"
        "basic.auth.credentials.source=USER_INFO\n"
        "basic.auth.user.info=key:registry-secret\n"
    )
    service = serve(
        *("--kafka-config", tmp_path / "client.properties", "--topic", traffic.topic),
        *(f"-Xssl.ca.location={kafka.ca_file}", "--shard-group", "short"),
        *("--shard-secret", "the-secret", "--advertise", "http://127.0.0.1:1"),
    )
    assert post(service).status_code == 201
    assert "session.timeout.ms ignored" in service.log()
    assert "registry-secret" not in service.log()
    service.kill()
    admin = kafka.admin
    wait_until(lambda: not admin.describe_consumer_groups(["short"])["short"].result().members, 15)


def test_a_producers_settings_do_not_stop_a_reader_and_a_weakened_promise_is_named(kafka, serve):
    traffic = Traffic(kafka)
    reader = serve(*traffic.flags, "--read-only", "-Xacks=1", "-Xretries=0", "-Xlinger.ms=9000")
    assert "WARNING" not in reader.log().partition("Serving")[0]
    writer = serve(*traffic.flags, "-Xacks=1", "-Xsession.timeout.ms=45000")
    assert post(writer).status_code == 201
    assert "Unless acks is all" in writer.log()
    assert "With session.timeout.ms=45000, above 6000" in writer.log()
