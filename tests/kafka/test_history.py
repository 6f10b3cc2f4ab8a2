"""A day and more on real Kafka, with late ticks and cancels: live, after a kill, and in a group."""

import random
from datetime import UTC, datetime

import pytest
from confluent_kafka.admin import ConfigResource

from tests.support.oracle import Amend, Oracle, Trade, amended
from tests.support.ports import free_port
from tests.support.traffic import NAMES, Traffic, now_ms, plain_producer, wait_caught_up
from tests.support.waiting import wait_until

MINUTE, HOUR = 60_000, 3_600_000


class Day(Traffic):
    """Three ticks in a hundred are an hour late. Some minutes are busy, so edges need re-reads."""

    def __init__(self, kafka):
        super().__init__(kafka, 4)
        self.chance, self.began_ms = random.Random(2), now_ms()
        self.opening_ms = (self.began_ms - 7 * HOUR) // MINUTE * MINUTE
        opening = datetime.fromtimestamp(self.opening_ms / 1_000, UTC)
        self.flags += ["--session", f"{opening:%H:%M} UTC"]
        self.producer = plain_producer(kafka)
        times_ms = [self.began_ms - self.chance.randrange(26 * HOUR) for _ in range(3_000)]
        for hours in (1, 6, 24):
            centre_ms = self.began_ms - hours * HOUR
            times_ms += [centre_ms + self.chance.randint(-MINUTE, 3 * MINUTE) for _ in range(1_500)]
        self.arrivals = sorted(
            (
                min(time_ms + HOUR * (self.chance.random() < 0.03), self.began_ms),
                self.trade(n, time_ms),
            )
            for n, time_ms in enumerate(times_ms)
        )

    def trade(self, number, time_ms):
        pick = self.chance
        price, size = pick.randint(1, 99_999) / 100, pick.choice([1, 2.5])
        side = pick.choice(["buy", "sell"])
        return Trade(pick.choice(NAMES), price, time_ms, size, pick.randrange(4), side, number)

    def arrive(self, arrivals):
        for arrived_ms, event in arrivals:
            self.produce(self.producer, event, timestamp=arrived_ms)
            self.trades.append(event)
        assert self.producer.flush(30) == 0

    def check(self, service):
        wait_caught_up(service, path="/statistics?window=26h&resolution=1m")
        trades = amended(self.trades)
        six_hours_ms = self.began_ms - 6 * HOUR
        on_a_tick_ms = min(t.timestamp for t in trades if t.timestamp > six_hours_ms)
        windows = [{"window": window} for window in ("1h", "24h", "session")]
        windows += [{"window": "18h", "as_of": on_a_tick_ms}, {"as_of": on_a_tick_ms + MINUTE}]
        for when in windows:

            def ask(path, when=when, **more):
                response = service.http.get(path, params=when | more)
                assert response.status_code == 200, response.text
                as_of_ms = int(response.headers["tickstats-as-of"])
                hours = {"1h": 1, "18h": 18, "24h": 24}.get(when.get("window"), 1 / 60)
                is_session = when.get("window") == "session"
                from_ms = self.opening_ms if is_session else as_of_ms - round(hours * HOUR)
                return response.json(), Oracle(trades, from_ms, as_of_ms, 0)

            answer, oracle = ask("/statistics")
            assert answer == oracle.statistics()
            answer, oracle = ask("/instruments", sort="-net_change_pct")
            oracle.check_ranking(answer["instruments"], "-net_change_pct")
            answer, oracle = ask(f"/bars/{NAMES[1]}", interval="5m")
            origin_ms = self.opening_ms * (when.get("window") == "session")
            assert answer["bars"] == oracle.bars(NAMES[1], 5 * MINUTE, origin_ms)


def test_a_day_equals_brute_force_live_after_a_kill_and_from_a_group(kafka, serve):
    day = Day(kafka)
    day.arrive(day.arrivals[:4_000])
    service = serve(*day.flags)
    day.arrive(day.arrivals[4_000:])
    targets = day.chance.sample(day.trades, 30)
    day.arrive(
        (
            now_ms(),
            Amend(t.instrument, t.timestamp + n % 3, t.trade_id, [None, 5.5][n % 2], None, t[4]),
        )
        for n, t in enumerate(targets)
    )
    day.check(service)
    service.kill()
    day.check(serve(*day.flags))

    group = ["--shard-group", day.topic, "--shard-secret", "secret"]
    members = [
        serve(*day.flags, *group, "--advertise", f"http://127.0.0.1:{port}", port=port, ready=False)
        for port in (free_port(), free_port())
    ]
    for member in members:
        member.wait_listening()
        wait_until(lambda m=member: m.http.get("/metrics").text.count("lag_records{") == 2)
    day.check(members[0])


@pytest.mark.parametrize("age_ms", [1_000, 6 * HOUR], ids=["live", "six hours back"])
def test_a_cancelled_extreme_leaves_the_maximum_within_the_lag(kafka, serve, age_ms):
    traffic = Traffic(kafka)
    trades = [trade._replace(timestamp=now_ms() - age_ms) for trade in traffic.some_trades(500)]
    fat_finger = trades[0]._replace(amount=1e6, trade_id=7)
    traffic.send([*trades, fat_finger])
    service = serve(*traffic.flags, "--history", "24h")
    wait_until(lambda: service.http.get("/statistics?window=24h").json().get("max") == 1e6)

    traffic.send([Amend(fat_finger.instrument, fat_finger.timestamp, 7, partition=fat_finger[4])])
    sent_ms = now_ms()
    while (answer := service.http.get("/statistics?window=24h").json())["max"] == 1e6:
        assert now_ms() - sent_ms < 5_000
    assert answer == Oracle(trades).statistics()


def test_a_created_topic_outlasts_the_history_and_a_shorter_one_gets_a_warning(kafka, serve):
    created, short = kafka.topic_name(), kafka.create_topic(config={"retention.ms": str(HOUR)})
    flags = ["--brokers", kafka.address, "--history", "2d", "--create-topic"]
    service = serve(*flags, "--topic", created, "--topic", short)
    (warning,) = wait_until(lambda: service.http.get("/readyz").json()["warnings"])
    assert f"'{short}' keeps records for 1h, and the history is 2d" in warning
    resource = ConfigResource("topic", created)
    config = kafka.admin.describe_configs([resource])[resource].result()
    assert int(config["retention.ms"].value) == 6 * 24 * HOUR
