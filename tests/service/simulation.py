"""One seeded life of the service: random traffic and faults, with every answer audited."""

import random

from msgspec import to_builtins

from tests.support.clock import FakeClock
from tests.support.memory_log import MemoryLog
from tests.support.oracle import Oracle, Trade
from tickstats._service.assessment import assess
from tickstats._service.follower import Follower
from tickstats._service.replay import find_starts
from tickstats._service.settings import Settings
from tickstats._window import figures
from tickstats._window.steps import finish

NAMES = ["A", "B", "C"]
SETTINGS = Settings()
RIGHT_TIME = int
WRONG_TIMES = [lambda ms: ms - 900_000, lambda ms: -1, lambda ms: ms // 1000]


class Simulation:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.clock = FakeClock()
        self.stamp = self.random.choice([RIGHT_TIME] * 3 + WRONG_TIMES)
        self.log = MemoryLog(self.clock, self.random.randint(1, 3), self.stamp)
        self.complete_answers = 0
        self.restart()

    def run(self, steps=400):
        weights = {
            self.produce: 25,
            self.produce_no_tick: 4,
            self.let_time_pass: 12,
            self.survey: 20,
            self.place: 10,
            self.read: 35,
            self.redeliver: 3,
            self.write_marker: 1,
            self.step_clock: 1.5,
            self.restart: 1,
            self.toggle_outage: 1.5,
            self.add_partition: 0.3,
            self.create_anew: 0.3,
            self.remove_records: 0.5,
        }
        for step in self.random.choices(list(weights), list(weights.values()), k=steps):
            step()
            self.audit()
        self.recover()

    def produce(self):
        pick, trades = self.random.choice, []
        for _ in range(pick([1, 1, 1, 5])):
            late_ms = self.random.randint(0, 70_000)
            age_ms = pick([0, 0, -500, 59_999, 60_000, 60_001, late_ms])
            price = self.random.randint(1, 9999) / 100
            trades.append(Trade(pick(NAMES), price, self.clock.true_ms - age_ms, pick([None, 2])))
        self.log.append_trades(self.any_partition(), trades, is_aborted=self.random.random() < 0.1)

    def produce_no_tick(self):
        wild = b'{"instrument": "A", "amount": 1, "timestamp": 4000000000000}'
        self.log.append(self.any_partition(), self.random.choice([None, b"", b"{", b"\xff", wild]))

    def write_marker(self):
        self.log.append(self.any_partition(), None, is_marker=True)

    def let_time_pass(self):
        self.clock.advance(self.random.choice([1, 1, 200, 200, 999, 3_000, 20_000]))

    def step_clock(self):
        self.clock.error_ms = self.random.choice([0, 0, 500, -500, 3_600_000])

    def restart(self):
        self.follower = Follower(SETTINGS, self.clock)
        self.reader, self.generation, self.surveyed = None, 0, None

    def toggle_outage(self):
        self.log.is_down = not self.log.is_down and self.random.random() < 0.5

    def add_partition(self):
        self.log.add_partition()

    def create_anew(self):
        self.log.create(self.random.randint(1, 3))
        # Until the next survey the old topic's ticks still count, which the lag allows.
        self.log.is_down, self.surveyed = False, None
        self.survey(at_once=True)

    def remove_records(self):
        if self.stamp is RIGHT_TIME:  # Otherwise nothing tells how old the removed records were.
            number = self.any_partition()
            end = len(self.log.records[number])
            self.log.firsts[number] = self.random.randint(self.log.firsts[number], end)

    def survey(self, at_once=False):
        """A survey's result arrives some steps after it was taken."""
        if self.surveyed is None:
            self.surveyed = self.log.survey()
        if at_once or self.random.random() < 0.7:
            self.follower.observe(self.surveyed)
            self.surveyed = None

    def place(self):
        now_ms = self.follower.now().wall_ms
        if (asked := self.follower.unplaced()) and not self.log.is_down:
            decoder = SETTINGS.format.decoder()
            self.follower.place(asked, find_starts(self.log, decoder, asked, SETTINGS, now_ms))

    def read(self, limit=None):
        follower = self.follower
        if self.generation != follower.generation:
            self.reader, self.generation = self.log.reader(), follower.generation
            self.reader.assign(follower.offsets())
        if self.reader and self.reader.next:
            some = None if limit else [self.random.choice(list(self.reader.next))]
            batch = self.reader.take(limit or self.random.choice([1, 3, 100]), some)
            follower.apply(batch, self.generation)
            follower.reach(self.reader.positions(), self.generation)
        follower.intake.expire(follower.now().wall_ms)

    def redeliver(self):
        for partition, offset in (self.reader.next if self.reader else {}).items():
            self.reader.next[partition] = max(0, offset - self.random.randint(0, 3))

    def any_partition(self):
        return self.random.randrange(len(self.log.records))

    def audit(self):
        follower, now = self.follower, self.follower.now()
        assert 0 <= now.wall_ms - self.clock.wall_ms() <= SETTINGS.span.max_skew_ms
        window_ms = self.random.choice([60_000, self.random.randint(1, 60_000)])
        store, from_ms = follower.intake.store, SETTINGS.span.start_ms(now.wall_ms, window_ms)
        view = store.view(from_ms)
        standing = assess(follower, now, now.wall_ms, window_ms)
        if standing.shortfall(SETTINGS) is not None:
            return False

        applied = {partition.number: offset for partition, offset in follower.offsets().items()}
        for number, records in enumerate(self.log.records):
            unapplied = records[applied.get(number, 0) :][:1]
            assert all(r.acknowledged_ms >= self.clock.true_ms - standing.lag_ms for r in unapplied)
        oracle = Oracle(self.log.trades(applied), now.wall_ms - window_ms)
        totals = store.totals(None, from_ms)
        assert to_builtins(figures.statistics_of(totals)) == oracle.statistics()
        rows = finish(figures.watchlist_of(NAMES, finish(view.of_instruments(NAMES))))
        assert to_builtins(rows) == [oracle.instrument(name) for name in NAMES]
        self.complete_answers += 1
        return True

    def recover(self):
        """Once the faults end, answers become complete by themselves."""
        self.log.is_down, self.clock.error_ms = False, 0
        for _ in range(10):
            self.survey(at_once=True)
            self.place()
            self.read(limit=10_000)
            self.survey(at_once=True)
            if self.audit():
                return
            self.clock.advance(10_000)
        raise AssertionError("answers never became complete again")
