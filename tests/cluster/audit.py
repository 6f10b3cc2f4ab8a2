"""Watches services through a fault, beside a plain producer and consumer of the same topic.

Everything is written down as it happens, and judged afterwards against what the log then holds.
"""

import functools
import itertools
import json
import logging
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tests.support.memory_log import message_of
from tests.support.oracle import Oracle, Trade
from tests.support.traffic import now_ms, plain_producer
from tests.support.waiting import wait_until

GRACE_MS = 5_000  # by which an outage may outlast that of plain clients
POSTED = "posted"
_unheard = logging.Logger("kafka-consumer", logging.CRITICAL + 1)


class Attempt(NamedTuple):
    at_ms: int  # when it was answered
    status: int
    body: object


def plain_consumer(address, topic, partitions, **settings):
    settings |= {"bootstrap.servers": address, "group.id": "plain", "enable.auto.commit": False}
    consumer = Consumer(settings | {"auto.offset.reset": "earliest"}, logger=_unheard)
    consumer.assign([TopicPartition(topic, n, OFFSET_BEGINNING) for n in range(partitions)])
    return consumer


def read_log(address, topic, partitions):
    """Each partition's trades, at their offsets."""
    log, unread = [[] for _ in range(partitions)], set(range(partitions))
    with plain_consumer(address, topic, partitions, **{"enable.partition.eof": True}) as consumer:
        while unread:
            record = consumer.poll(30)
            assert record is not None, f"partitions {unread} cannot be read"
            if record.error() is None:
                tick = json.loads(record.value())
                fields = tick["instrument"], tick["amount"], tick["timestamp"]
                log[record.partition()].append(Trade(*fields, None, record.partition()))
            elif record.error().code() == KafkaError._PARTITION_EOF:
                unread.discard(record.partition())
    return log


class Audit:
    """Instrument Pn lies on partition n alone, so its count shows how far an answer has read."""

    def __init__(self, cluster, topic, partitions, services):
        self.cluster, self.topic, self.partitions = cluster, topic, partitions
        self.services = services
        self.answers = {name: [] for name in services}
        self.posts = {name: [] for name in services}  # the body is the amount and the problem
        self._amounts = itertools.count(1)
        self._acknowledged = []  # when, partition and offset
        self._in_transit = {}  # when each amount was sent that the plain consumer has not had
        self._plain_outage_ms = 0
        self._eras = []  # until when the log was as given
        self._producing = threading.Lock()
        self._stop = threading.Event()
        self.renew_producer()

    def __enter__(self):
        jobs = [self._produce, self._consume]
        for name in self.services:
            jobs += [functools.partial(self._poll, name), functools.partial(self._post, name)]
        self._pool = ThreadPoolExecutor(len(jobs))
        self._jobs = [self._pool.submit(job) for job in jobs]
        return self

    def __exit__(self, *exception):
        self._stop.set()
        self._pool.shutdown()
        for job in self._jobs:
            job.result()

    def renew_producer(self, address=None):
        """The log is judged from there too: a replaced leader would serve an outdated one."""
        self._address = address or self.cluster.address
        self.producer = plain_producer(self.cluster, bootstrap_servers=self._address)

    def wait_recovered(self, timeout=60):
        """Until each service has taken a POST and counted a newly acknowledged tick of each
        partition."""
        since_ms = now_ms()

        def recovered(name):
            status, page = self.answers[name][-1][1:] if self.answers[name] else (0, None)
            rows = page["instruments"] if status == 200 else []
            return sum(row["last_timestamp"] > since_ms for row in rows) == self.partitions and any(
                post.at_ms > since_ms and post.status == 201 for post in self.posts[name]
            )

        wait_until(
            lambda: all(map(recovered, self.services)),
            timeout,
            explain=lambda: [(self.answers[n][-1:], self.posts[n][-1:]) for n in self.services],
        )

    def before_truncation(self, fail):
        """Notes what the log holds, and calls `fail` before anything more is written."""
        with self._producing:
            assert self.producer.flush(30) == 0
            log = read_log(self.cluster.address, self.topic, self.partitions)
            wait_until(lambda: not self._in_transit)
            fail()
            self._eras.append((now_ms(), log))

    def longest_outage_ms(self, name):
        return _longest_gap_ms(self.answers[name], 200)

    def judge(self):
        """Call it after the end."""
        log = read_log(self._address, self.topic, self.partitions)
        from_ms = 0
        for until_ms, held in [*self._eras, (now_ms(), log)]:
            self._judge_answers(held, from_ms, until_ms)
            from_ms = until_ms
        posted = {trade.amount for trades in log for trade in trades if trade.instrument == POSTED}
        truncated_ms = self._eras[-1][0] + 1_000 if self._eras else 0
        allowed_ms = self._plain_outage_ms + GRACE_MS
        for name in self.services:
            for at_ms, status, (amount, problem) in self.posts[name]:
                assert status in (201, 202, 503), problem
                assert status == 503 or amount in posted or at_ms < truncated_ms
                assert "not-written" not in problem or amount not in posted
            reads_ms = self.longest_outage_ms(name)
            writes_ms = _longest_gap_ms(self.posts[name], 201)
            print(f"{name}: {reads_ms=} {writes_ms=} plain_ms={self._plain_outage_ms}")
            assert max(reads_ms, writes_ms) <= allowed_ms, self._reasons(name)

    def _judge_answers(self, log, from_ms, until_ms):
        @functools.cache
        def expected(number, count):
            name = f"P{number}"
            held = [trade for trade in log[number] if trade.instrument == name]
            return Oracle(held[:count]).instrument(name)

        pages = [a.body for answers in self.answers.values() for a in answers if a.status == 200]
        # An answer belongs to the log that it claims to be up to date with.
        pages = [page for page in pages if from_ms < page["as_of"] - page["lag_ms"] <= until_ms]
        assert pages
        for page in pages:
            rows = {row["instrument"]: row for row in page["instruments"]}
            covered_ms = page["as_of"] - page["lag_ms"] - 2
            ends = [0] * self.partitions
            for at_ms, number, offset in self._acknowledged:
                if from_ms < at_ms < covered_ms:
                    ends[number] = max(ends[number], offset + 1)
            for number, end in enumerate(ends):
                row = rows.get(f"P{number}", {"count": 0})
                assert row["count"] >= sum(t.instrument != POSTED for t in log[number][:end]), page
                wanted = expected(number, row["count"]) if row["count"] else row
                assert row == wanted, (row, wanted)

    def _reasons(self, name):
        """Each change of reason, with its time."""
        refusals = [(a.at_ms, a.status != 200 and str(a.body)[-90:]) for a in self.answers[name]]
        changes = [next(same) for _, same in itertools.groupby(refusals, lambda one: one[1])]
        return "\n".join(map(str, [*changes, *(p for p in self.posts[name] if p.status != 201)]))

    def _produce(self):
        def note(error, record):
            if error is None:
                self._acknowledged.append((now_ms(), record.partition(), record.offset()))

        while not self._stop.wait(0.1):
            with self._producing:
                for number in range(self.partitions):
                    trade = Trade(f"P{number}", next(self._amounts), now_ms())
                    self._in_transit[trade.amount] = trade.timestamp
                    value = json.dumps(message_of(trade))
                    self.producer.produce(self.topic, value, partition=number, on_delivery=note)
                self.producer.flush(0.05)
        self.producer.purge()
        self.producer.flush(5)

    def _consume(self):
        with plain_consumer(self.cluster.address, self.topic, self.partitions) as consumer:
            while not self._stop.is_set():
                for record in consumer.consume(1_000, 0.05):
                    if record.error() is None:
                        self._in_transit.pop(json.loads(record.value())["amount"], None)
                waited_ms = now_ms() - min(self._in_transit.copy().values(), default=now_ms())
                self._plain_outage_ms = max(self._plain_outage_ms, waited_ms)

    def _poll(self, name):
        with self.services[name].new_client() as http:
            while not self._stop.wait(0.1):
                response = http.get("/instruments?prefix=P")
                body = response.json()
                body = body if response.status_code == 200 else body["detail"]
                self.answers[name].append(Attempt(now_ms(), response.status_code, body))

    def _post(self, name):
        with self.services[name].new_client() as http:
            while not self._stop.wait(0.25):
                tick = {"instrument": POSTED, "amount": next(self._amounts), "timestamp": now_ms()}
                response = http.post("/ticks", json=tick)
                body = tick["amount"], response.text
                self.posts[name].append(Attempt(now_ms(), response.status_code, body))


def _longest_gap_ms(attempts, success):
    times = [attempt.at_ms for attempt in attempts if attempt.status == success]
    times = [attempts[0].at_ms, *times, attempts[-1].at_ms]
    return max(later - earlier for earlier, later in itertools.pairwise(times))
