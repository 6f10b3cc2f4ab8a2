"""`--config`: flags from a file, and several feeds in one service."""

import re

import pytest
from click.testing import CliRunner

from tests.formats.decoding import encode, tick
from tests.formats.publishing import now_ms, publish
from tests.formats.test_feeds import BINANCE, MANUAL
from tests.formats.test_served import as_binance, as_coinbase
from tests.support.waiting import wait_until
from tickstats._decode.protocol import LooseRecord
from tickstats_cli.main import main


@pytest.fixture
def config(tmp_path):
    def write(text):
        (path := tmp_path / "tickstats.toml").write_bytes(text.encode())
        return ["--config", str(path)]

    return write


def run(*words, given=None):
    return CliRunner().invoke(main, words, input=given, catch_exceptions=False)


def feed(topic, **keys):
    return f'[[feed]]\ntopic = "{topic}"\n' + "".join(f'{k} = "{v}"\n' for k, v in keys.items())


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('windwo = "5s"', "'windwo' is not a known key. Did you mean window?"),
        ('config = "other.toml"', "'config' is not a known key"),
        ("window = ", "cannot be read as TOML"),
        ('read-only = "hunter2"', "read-only must be true or false"),
        ('token = ["hunter2"]', "token must be text or a number"),
        ('max-lag = "1s"\nmax_lag = "2s"', "max_lag is given twice"),
        ('time-unit = "days"', "time-unit in --config"),
        ('[feed]\ntopic = "a"', "must start with [[feed]]"),
        ('[[feed]]\nformat = "binance"', "[[feed]] 1 of --config: it needs one topic"),
        (feed("a b"), "is not a topic name"),
        (feed("a") + feed("a"), "[[feed]] 2 of --config: the topic a already has a feed"),
        (feed("a", prefx="A:"), "Did you mean prefix?"),
        (feed("a", brokers="kafka:9092"), "brokers is for all topics"),
        (feed("a", format="nyse"), "'nyse' is not one of"),
        (feed("a", each="a..b"), "is not a path"),
        ('dedupe = "trade_id"\n' + feed("a", format="finnhub"), "finnhub sends no trade id"),
    ],
)
@pytest.mark.parametrize("command", ["check", "serve"])
def test_a_wrong_file_is_explained(config, command, text, words):
    result = run(command, *config(text))
    assert (result.exit_code, words in result.output) == (2, True), result.output
    assert "hunter2" not in result.output


def test_check_takes_the_services_file_and_flags_win(config):
    saved = '\ufeffbrokers = "kafka:9092"\r\nport = 9000\r\nformat = "binance"\r\nprice_scale = 0.1'
    flags, given = ["check", "-", *config(saved)], encode(BINANCE)
    assert "X  1.234  size" in run(*flags, given=given).output
    assert "X  24.68  size" in run(*flags, "--price-scale", "2", given=given).output


def test_a_feed_adds_to_the_top_level_and_a_file_is_of_one_feed(config):
    feeds = feed("a", prefix="A:") + feed("b", format="coinbase")
    flags, given = ["check", "-", *config(f'format = "binance"\n{feeds}')], encode(BINANCE)
    assert "with --topic a or b" in run(*flags, given=given).output
    assert "A:X  12.34" in run(*flags, "--topic", "a", given=given).output
    assert run(*flags, "--topic", "b", given=given).exit_code == 1


def test_check_tries_each_feed_and_one_cannot_hide_another(kafka, config):
    one, other = kafka.create_topic(), kafka.create_topic()
    publish(kafka, one, [as_binance("X", "1", "1", now_ms(), 1)])
    publish(kafka, other, [as_coinbase("X", "1", "1", now_ms(), 1)])
    start = f'brokers = "{kafka.address}"\n' + feed(one, format="binance")
    assert run("check", *config(start + feed(other, format="coinbase"))).exit_code == 0
    wrong = run("check", *config(start + feed(other, format="kraken")))
    assert (wrong.exit_code, f"{other}: no message gave a tick" in wrong.output) == (1, True)


def test_the_manuals_two_feeds_and_a_topic_of_our_own_in_one_service(kafka, serve, config):
    binance, coinbase, own = (kafka.create_topic() for _ in range(3))
    text = re.search(r"```toml\n(.*?)```", MANUAL, re.DOTALL)[1]
    text = text.replace("localhost:9092", kafka.address)
    for name, topic in [("binance", binance), ("coinbase", coinbase)]:
        text = text.replace(f'topic = "{name}"', f'topic = "{topic}"')
    publish(kafka, binance, [as_binance("X", "1", "1", now_ms(), 7)] * 2)
    publish(kafka, coinbase, [as_coinbase("X", "20", "1", now_ms(), 7)] * 2)
    publish(kafka, own, [tick(instrument="X", amount=300, timestamp=now_ms())])
    flags = config('window = "10s"\nmax-lag = "1ms"\n' + text)
    service = serve(*flags, "--topic", own, "--window", "5m", env={"TICKSTATS_MAX_LAG": "5s"})

    listed = service.http.get("/instruments", params={"window": "5m"}).json()["instruments"]
    sums = {row["instrument"]: row["sum"] for row in listed}
    assert sums == {"BINANCE:X": 1, "COINBASE:X": 20, "X": 300}


def test_a_feed_whose_key_is_a_constant_is_warned_of_by_its_topic(kafka, serve, config):
    healthy, keyed = kafka.create_topic(), kafka.create_topic()
    feeds = feed(healthy) + feed(keyed, field="amount=price")
    service = serve("--brokers", kafka.address, *config(feeds))
    trade = {"symbol": "X", "amount": 0.5, "price": 100, "timestamp": now_ms()}
    publish(kafka, healthy, [tick(timestamp=now_ms())] * 100)
    publish(kafka, keyed, [LooseRecord(encode(trade), b"trades")])
    (warning,) = wait_until(lambda: service.http.get("/readyz").json()["warnings"])
    assert keyed in warning
    assert "--field instrument=symbol" in warning
