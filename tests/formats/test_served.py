"""Other people's topics, through real Kafka and `tickstats serve`."""

import random
import re
import subprocess
import sys
from collections import defaultdict
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from tests.formats import schemas
from tests.formats.decoding import tick
from tests.formats.publishing import now_ms, publish
from tests.formats.test_feeds import CHATTER, MANUAL
from tests.support.registry import SmallRegistry
from tests.support.tools import find_program
from tests.support.waiting import wait_until


def as_binance(name, price, size, time_ms, trade_id):
    trade = {"e": "aggTrade", "a": trade_id, "s": name, "p": price, "q": size, "T": time_ms}
    return {"stream": f"{name.lower()}@aggTrade", "data": trade}


def as_coinbase(name, price, size, time_ms, trade_id):
    moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=time_ms, microseconds=999)
    trade = {"trade_id": trade_id, "product_id": name, "price": price, "size": size}
    return {"type": "match", **trade, "time": f"{moment:%Y-%m-%dT%H:%M:%S.%f}Z"}


def random_trades(count):
    chance, now = random.Random(1), now_ms()
    return [
        (
            chance.choice(["BTC-USD", "ETH-USD", "SOL-USD"]),
            f"{chance.uniform(1, 100):.2f}",
            f"{chance.uniform(0.1, 9):.4f}",
            now - 100 * chance.randrange(30),  # so that many share a time
            trade_id,
        )
        for trade_id in range(count)
    ]


def oracle(trades):
    by_name = defaultdict(list)
    for name, price, size, *_ in sorted(trades, key=lambda trade: trade[3]):
        by_name[name].append((Fraction(price), Fraction(size)))
    return {
        name: (
            len(own),
            pytest.approx(float(sum(p * s for p, s in own) / sum(s for _, s in own)), rel=1e-12),
            float(own[-1][0]),
        )
        for name, own in by_name.items()
    }


def answers(service):
    listed = service.http.get("/instruments").json()["instruments"]
    return {row["instrument"]: (row["count"], row["vwap"], row["last"]) for row in listed}


def statistics(service):
    return service.http.get("/statistics", params={"allow_stale": "true"}).json()


@pytest.mark.parametrize(("preset", "write"), [("binance", as_binance), ("coinbase", as_coinbase)])
def test_a_preset_gives_the_oracles_answers_and_turns_writes_off(kafka, serve, preset, write):
    topic = kafka.create_topic()
    trades = random_trades(200)
    publish(kafka, topic, [*CHATTER[preset], *(write(*trade) for trade in trades), b"{oops"])
    service = serve("--brokers", kafka.address, "--topic", topic, env={"TICKSTATS_FORMAT": preset})
    assert answers(service) == oracle(trades)
    for refusal in (
        service.http.post("/ticks", json=tick(timestamp=now_ms())),
        service.http.delete("/ticks"),
    ):
        assert refusal.is_client_error
        assert "format" in refusal.json()["detail"]
    assert answers(service) == oracle(trades)


def test_resent_trades_count_once_across_a_restart(kafka, serve):
    topic = kafka.create_topic()
    flags = ["--brokers", kafka.address, "--topic", topic, "--format", "coinbase"]
    trades = random_trades(61)
    messages = [as_coinbase(*trade) for trade in trades]
    # A bad first copy must not stand in the way of the good one.
    publish(kafka, topic, [{**messages[0], "price": "?"}, *messages[:40], *messages[20:40]])
    first = serve(*flags, "--dedupe", "trade_id")
    assert answers(first) == oracle(trades[:40])
    first.kill()

    publish(kafka, topic, messages[30:60])
    second = serve(*flags, "--dedupe", "trade_id")
    assert answers(second) == oracle(trades[:60])
    publish(kafka, topic, messages)
    wait_until(lambda: statistics(second)["count"] > 60)
    assert answers(second) == oracle(trades)


def test_dedupe_by_time_keeps_the_first_within_each_partition(kafka, serve):
    topic = kafka.create_topic(partitions=2)
    now_ns = now_ms() * 10**6
    times_and_amounts = [(now_ns, 1), (now_ns // 10**6, 20), (now_ns + 1, 300)]
    publish(kafka, topic, [tick(timestamp=t, amount=amount) for t, amount in times_and_amounts])
    publish(kafka, topic, [tick(timestamp=now_ns, amount=4_000)], partition=1)
    service = serve("--brokers", kafka.address, "--topic", topic, "--dedupe", "timestamp")
    assert statistics(service)["sum"] == 4_301


def test_several_topics_feed_one_window_and_take_no_writes(kafka, serve):
    one, other = kafka.create_topic(), kafka.create_topic()
    publish(kafka, one, [tick(amount=1, timestamp=now_ms())])
    service = serve("--brokers", kafka.address, "--topic", one, "--topic", other)
    publish(kafka, other, [[tick(amount=2, timestamp=now_ms())] * 2])
    wait_until(lambda: service.http.get("/statistics/IBM.N").json()["sum"] == 5)
    refusal = service.http.post("/ticks", json=tick(timestamp=now_ms()))
    assert refusal.is_client_error
    assert "topic" in refusal.json()["detail"]


def test_a_registry_outage_shows_as_lag_and_drops_nothing(kafka, serve):
    def trades(frame, count):
        values = {**schemas.AVRO_VALUES, "timestamp": datetime.now(UTC)}
        return [frame + schemas.avro(values=values)] * count

    topic = kafka.create_topic(partitions=2)
    with SmallRegistry(credentials=b"user:hunter2") as registry:
        old, new = registry.add(schemas.AVRO_TRADE), registry.add(schemas.AVRO_TRADE)
        publish(kafka, topic, trades(old, 1))
        flags = ["--brokers", kafka.address, "--topic", topic, "--max-lag", "1s"]
        url = registry.url.replace("//", "//user:hunter2@")
        service = serve(*flags, env={"TICKSTATS_SCHEMA_REGISTRY": url})
        assert statistics(service)["count"] == 1

        registry.failure = 503
        publish(kafka, topic, trades(old, 2) + trades(new, 2_000) + trades(old, 8))
        publish(kafka, topic, trades(old, 4), partition=1)
        wait_until(lambda: "answers HTTP 503" in service.http.get("/readyz").text)
        wait_until(lambda: service.http.get("/statistics").status_code == 503)
        wait_until(lambda: statistics(service)["count"] == 7)
        assert service.http.get("/healthz").status_code == 200
        said = "".join(service.http.get(path).text for path in ("/readyz", "/metrics", "/rejects"))

        registry.failure = None
        assert statistics(service.wait_ready())["count"] == 2_015
        assert "hunter2" not in said + service.log()
        assert statistics(serve(*flags, "--schema-registry", url))["count"] == 2_015


def test_records_count_once_the_registry_has_their_schema(kafka, serve, registry):
    topic = kafka.create_topic()
    values = {**schemas.AVRO_VALUES, "timestamp": datetime.now(UTC)}
    publish(kafka, topic, [b"\0\0\0\0\1" + schemas.avro(values=values)] * 10)
    service = serve("--brokers", kafka.address, "--topic", topic, "--schema-registry", registry.url)
    assert statistics(service)["count"] == 0
    registry.add(schemas.AVRO_TRADE)
    wait_until(lambda: statistics(service)["count"] == 10, timeout=10)


def test_the_zone_applies_to_the_topic_and_to_posts(kafka, serve):
    topic = kafka.create_topic()
    local = tick(timestamp=f"{datetime.now(ZoneInfo('Asia/Tokyo')):%Y-%m-%d %H:%M:%S}")
    publish(kafka, topic, [local])
    service = serve("--brokers", kafka.address, "--topic", topic, "--timezone", "Asia/Tokyo")
    assert service.http.post("/ticks", json=local).status_code == 201
    assert statistics(service)["count"] == 2


def test_the_manuals_producers_write_one_instrument_to_one_partition(kafka, serve):
    topic = kafka.create_topic(partitions=6)
    manual = MANUAL.replace("localhost:9092", kafka.address)
    python, shell = re.findall(r"```\w+\n(.*?)```", manual, re.DOTALL)[:2]
    kcat = find_program("kcat")
    subprocess.run([sys.executable, "-c", python.replace('"ticks"', repr(topic))], check=True)
    subprocess.run(["sh", "-c", shell.replace("-t ticks", f"-t {topic}")], check=True)

    service = serve("--brokers", kafka.address, "--topic", topic)
    (figures,) = service.http.get("/instruments").json()["instruments"]
    assert (figures["count"], figures["volume"], figures["max"]) == (2, 150, 12.4)
    service.http.post("/ticks", json=tick(timestamp=now_ms())).raise_for_status()
    listing = [kcat, "-C", "-e", "-b", kafka.address, "-t", topic, "-f", "%k %p\n"]
    written = subprocess.run(
        listing, check=True, capture_output=True, text=True
    ).stdout.splitlines()
    assert (len(written), len(set(written))) == (3, 1)
