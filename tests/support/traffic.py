"""A plain producer that remembers what it sent, and checks of a service against that."""

import json
import logging
import random
import time

from confluent_kafka import Producer

from tests.support.memory_log import message_of
from tests.support.oracle import Oracle, Trade
from tests.support.waiting import wait_until

NAMES = ["IBM.N", "BTC/USD", "^GSPC", "EUR=", "日経225"]
_unheard = logging.Logger("kafka-producer", logging.CRITICAL + 1)


def now_ms():
    return time.time_ns() // 1_000_000


def plain_producer(kafka, **settings):
    settings = {name.replace("_", "."): value for name, value in settings.items()}
    return Producer(
        {"bootstrap.servers": kafka.address, "linger.ms": 1} | settings, logger=_unheard
    )


class Traffic:
    def __init__(self, kafka, partitions=3, topic=None):
        self.kafka = kafka
        self.partitions = partitions
        self.topic = topic or kafka.create_topic(partitions)
        self.flags = ["--brokers", kafka.address, "--topic", self.topic]
        self.trades = []
        self._random = random.Random(1)

    def some_trades(self, count, oldest_ms=0):
        """Instruments are spread over all partitions, as by producers that disagree."""
        pick, present_ms = self._random, now_ms()
        return [
            Trade(
                pick.choice(NAMES),
                pick.randint(1, 99_999) / 100,
                present_ms - pick.randint(0, oldest_ms),
                pick.choice([None, 1, 2.5]),
                pick.randrange(self.partitions),
            )
            for _ in range(count)
        ]

    def produce(self, producer, trade, **record):
        value = json.dumps(message_of(trade))
        producer.produce(self.topic, value, partition=trade.partition, **record)

    def write(self, producer, trades, **record):
        for trade in trades:
            self.produce(producer, trade, **record)
        assert producer.flush(30) == 0

    def send(self, trades=200, oldest_ms=0, **record):
        """Takes trades, or a number of them to make up."""
        if isinstance(trades, int):
            trades = self.some_trades(trades, oldest_ms)
        self.write(plain_producer(self.kafka), trades, **record)
        self.trades += trades

    def oracle_for(self, response, window_ms):
        return Oracle(self.trades, int(response.headers["tickstats-as-of"]) - window_ms)

    def check(self, service, window_ms=60_000, timeout=30):
        """Waits until the service has caught up with this moment, then compares every route."""
        wait_caught_up(service, timeout)

        def ask(path):
            response = service.http.get(path)
            assert response.status_code == 200, response.text
            return response.json(), self.oracle_for(response, window_ms)

        answer, oracle = ask("/statistics")
        assert answer == oracle.statistics()
        answer, oracle = ask("/instruments?sort=-change_pct")
        oracle.check_ranking(answer["instruments"], "-change_pct")
        for name in NAMES[:2]:
            answer, oracle = ask(f"/statistics/{name}")
            assert answer == oracle.statistics(name)
            answer, oracle = ask(f"/instruments?instrument={name}")
            assert answer["instruments"] == [oracle.instrument(name)]
            answer, oracle = ask(f"/bars/{name}")
            assert answer["bars"] == oracle.bars(name)


def wait_caught_up(service, timeout=30, path="/statistics"):
    """Waits for a complete answer which, by its own headers, includes everything sent so far."""
    sent_ms = now_ms()

    def caught_up():
        service.require_running()
        response = service.http.get(path)
        headers = response.headers
        covered_ms = int(headers["tickstats-as-of"]) - int(headers["tickstats-lag-ms"])
        return response.status_code == 200 and covered_ms > sent_ms + 1

    service.wait_listening()
    wait_until(caught_up, timeout, explain=lambda: service.http.get("/readyz").text)


def wait_refusing(service, *words, timeout=15):
    """Waits for a 503 whose reason holds all the words."""

    def refusing():
        service.require_running()
        response = service.http.get("/statistics")
        return response.status_code == 503 and all(w in response.json()["detail"] for w in words)

    service.wait_listening()
    wait_until(refusing, timeout, explain=lambda: service.http.get("/statistics").text)
