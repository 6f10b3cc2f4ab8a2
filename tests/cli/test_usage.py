"""A user's mistake gets a message that names it, the right exit status and no traceback."""

import logging
import re
import socket
import sys
from types import SimpleNamespace

import pytest
from click.testing import CliRunner
from confluent_kafka import Producer

from tests.support.ports import free_port
from tests.support.service import Server
from tests.support.traffic import now_ms, wait_caught_up
from tickstats._units import parse_bytes
from tickstats_cli import process
from tickstats_cli.main import main

MEMBER = "--shard-group g --advertise http://127.0.0.1:1 --shard-secret s"


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(process, "_secrets", set())
    yield
    logging.captureWarnings(False)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("serve", "--brokers HOST:PORT, or --embedded"),
        ("serve --embedded --brokers 127.0.0.1:1", "either --brokers"),
        ("serve --embedded --host 0.0.0.0", "--token TOKEN, --read-only or --open-writes"),
        ("serve --embedded --open-writes --read-only", "contradicts"),
        ("serve --embedded --token=", "--token must be"),
        ("serve --embedded --read-token=", "--read-token must be"),
        ("serve --embedded --read-token a --token a", "must differ from --token"),
        ("serve --embedded --read-token a --open-writes", "contradicts --read-token"),
        ("serve --embedded --tls-cert missing.pem", "'missing.pem' does not exist"),
        ("serve --embedded --window 60", "not a duration such as"),
        ("serve --embedded --window 16m", "--window may be at most 15m"),
        ("serve --embedded --retain 30s", "must not be shorter than the window"),
        ("serve --embedded --resolution 10ms", "1ms or 1s"),
        ("serve --embedded --max-lag 1ms", "--max-lag must be at least"),
        ("serve --embedded --memory 1MB", "--memory must be at least"),
        ("serve --embedded --memory lots", "not a size such as"),
        ("serve --embedded --topic a/b", "not a topic name"),
        ("serve --embedded --cors-origin desk.example", "give a scheme"),
        ("serve --embedded --shard-group g", "--advertise URL"),
        (f"serve --embedded {MEMBER}", "--shard-group needs --brokers"),
        (f"serve --brokers 127.0.0.1:1 {MEMBER} --commit-group g", "must differ"),
        ("serve --brokers 127.0.0.1:1 -X sasl.password:hunter2", "must read KEY=VALUE"),
        ("serve --brokers 127.0.0.1:1 -X no.such=1", 'No such configuration property: "no.such"'),
        ("serve --brokers 127.0.0.1:1,127.0.0.1:99999", "'127.0.0.1:99999' needs a port from 1"),
        ("serve --brokers SSL://[::1]:kafka", "needs a port from 1"),
        ("serve --brokers 127.0.0.1:1 -X linger.ms=5000", "must be greater than `linger.ms`"),
        ("check --brokers 127.0.0.1:1 -X fetch.max.bytes=1", "`fetch.max.bytes` must be >="),
        ("simulate", "--brokers"),
        ("simulate --brokers 127.0.0.1:1 --rate 0", "rate"),
    ],
)
def test_wrong_usage_exits_with_2(line, cause):
    result = CliRunner().invoke(main, line.split())
    assert result.exit_code == 2
    assert cause in result.stderr
    assert "hunter2" not in result.output


def test_flags_come_from_the_environment():
    result = CliRunner().invoke(main, ["serve"], env={"TICKSTATS_MAX_LAG": "soon"})
    assert (result.exit_code, "TICKSTATS_MAX_LAG (--max-lag)" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("variable", "cause"),
    [
        ("TICKSTATS_KAFKA_OPTION", "-X must read KEY=VALUE"),
        ("TICKSTATS_SCHEMA_REGISTRY", "--schema-registry: expected a URL"),
        ("TICKSTATS_SCHEMA_REGISTRY_SETTING", "needs --schema-registry"),
    ],
)
def test_check_reads_the_variables_that_hold_secrets(variable, cause):
    result = CliRunner().invoke(main, ["check"], env={variable: "nonsense"})
    assert (result.exit_code, cause in result.stderr) == (2, True)


def test_a_services_brokers_variable_does_not_aim_the_simulator():
    result = CliRunner().invoke(main, ["simulate"], env={"TICKSTATS_BROKERS": "127.0.0.1:1"})
    assert (result.exit_code, "Say where Kafka is" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("text", "size"),
    [("2GB", 2 * 10**9), ("2G", 2 * 10**9), ("1Gi", 2**30), ("1.5 MiB", 3 * 2**19)],
)
def test_sizes_read_as_in_kubernetes_too(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("line", ["serve --embedded", "demo"])
def test_a_port_in_use_exits_with_1(line):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        result = CliRunner().invoke(main, [*line.split(), "--port", taken.getsockname()[1]])
    assert result.exit_code == 1
    assert "Address already in use. Choose another --port" in result.stderr


def test_a_log_line_stays_one_line_and_holds_no_secret(capsys):
    process.configure_logs()
    process.hide_secrets(["hunter2"])
    logging.getLogger("tickstats").warning("name %s", "a\nFORGED \x1b[2J hunter2")
    assert capsys.readouterr().err.endswith("name a\\nFORGED \\x1b[2J [secret]\n")


def test_the_clients_repeats_do_not_crowd_out_its_other_lines(capsys, monkeypatch):
    monkeypatch.setattr(process, "time", SimpleNamespace(monotonic=lambda: 0))
    process.configure_logs()
    for number in [0] * 50 + list(range(50)):
        logging.getLogger("tickstats.kafka").error("%d", number)
    lines = capsys.readouterr().err.splitlines()
    assert [int(line.split()[-1]) for line in lines] == list(range(20))


def test_the_demo_is_full_from_its_first_answer_and_takes_outside_ticks(serve):
    demo = serve(command="demo")
    assert demo.http.get("/statistics").json()["count"] > 20_000
    assert len(demo.http.get("/bars/BTC/USD").json()["bars"]) >= 55
    assert len(demo.http.get("/bars/BTC/USD?window=24h&interval=5m").json()["bars"]) >= 48
    assert demo.http.get("/instruments/BTC/USD?window=session").json()["net_change"] is not None
    producer = Producer({"bootstrap.servers": re.search(r"Broker +(\S+)", demo.log())[1]})
    producer.produce("ticks", f'{{"instrument": "MINE", "amount": 1, "timestamp": {now_ms()}}}')
    assert producer.flush(10) == 0
    wait_caught_up(demo)
    assert demo.http.get("/statistics/MINE").json()["count"] == 1
    assert demo.stop(timeout=5) == 0


def test_a_misspelt_variable_is_named_and_those_of_kubernetes_are_not():
    misspelt = {
        "TICKSTATS_BROKER": "BROKERS",
        "TICKSTATS_MAXLAG": "MAX_LAG",
        "TICKSTATS_Token": "TOKEN",
    }
    others = ["SERVICE_HOST", "SERVICE_PORT", "SERVICE_PORT_HTTP", "PORT_8000_TCP", "PORT_80_TCP"]
    env = dict.fromkeys([*misspelt, *(f"TICKSTATS_{name}" for name in others)], "hunter2")
    result = CliRunner().invoke(main, ["serve"], env=env | {"TICKSTATS_WINDOW": "10s"})
    assert (
        dict(re.findall(r"(\w+) is ignored. Did you mean TICKSTATS_(\w+)", result.stderr))
        == misspelt
    )
    assert "hunter2" not in result.stderr


def test_the_service_runs_and_stops_on_a_loop_without_signal_handlers():
    """As the event loop of Windows is."""
    program = (
        "import asyncio, uvloop; uvloop.new_event_loop = asyncio.SelectorEventLoop;"
        "del asyncio.SelectorEventLoop.add_signal_handler;"
        "from tickstats_cli.main import main; main()"
    )
    port = free_port()
    command = [sys.executable, "-c", program, "serve", "--embedded", "--port", port]
    with Server(command, port) as service:
        assert service.wait_ready().stop() == 0
