"""One seeded life of a topic and its services: random traffic and faults, every answer audited.

A veteran runs throughout, a newcomer is restarted now and then, and two members share the
partitions. Each is the real consumer, taken a step at a time.
"""

import copy as copying
import random
from concurrent.futures import Future

from msgspec import to_builtins

from tests.support.clock import FakeClock
from tests.support.memory_log import TOPIC, MemoryClient, MemoryLog
from tests.support.oracle import Amend, Oracle, Trade
from tickstats import _compiled
from tickstats._decode.format import Format
from tickstats._decode.protocol import LooseRecord
from tickstats._decode.runs import RunDecoder
from tickstats._decode.trades import Reading
from tickstats._engine import figures
from tickstats._engine.partial import Partial, finish
from tickstats._engine.queries import BarsOf, Query, Ranking, Totals, Watchlist
from tickstats._engine.ranking import SORTS, Order
from tickstats._engine.span import BadQueryError, Span, Window
from tickstats._service.consumer import Consumer
from tickstats._service.log import Partition
from tickstats._service.market import LocalMarket
from tickstats._service.recalls import TooBusyError
from tickstats._service.settings import Settings

NAMES = ("A", "B", "C")
RIGHT_TIME = int
WRONG_TIMES = [lambda ms: ms - 900_000, lambda ms: -1, lambda ms: ms // 1000]
MINUTE, HOUR = 60_000, 3_600_000
TIGHT_MEMORY = 8_200_000  # Shedding starts 8 MB below the limit.


class SimulatedClock(FakeClock):
    seconds = 0

    def stopwatch_s(self):
        return self.seconds


class Registry:
    """Knows the schemas up to some number, and decodes like a format that needs them."""

    def __init__(self, dedupe):
        self.dedupe, self.known = dedupe, 0

    def run_decoder(self, trade_ids=False):
        return RunDecoder(self.decoder(trade_ids), (), Reading(self.dedupe, trade_ids))

    def decoder(self, trade_ids=False):
        inner, registry = Format(dedupe=self.dedupe).run_decoder(trade_ids=trade_ids), self

        class Decoder:
            def decode(self, records, values):
                framed = zip(records, values, strict=True)
                unknown = b"\0\0\0\0\1"
                values = [value if registry.knows(one) else unknown for one, value in framed]
                run = [LooseRecord(value) for value in values]
                # The lanes take turns, so each meets what the other has decoded.
                is_packed = _compiled.IS_USABLE and len(run) % 2
                return inner.decode(_compiled.extension.Run.of(run) if is_packed else run)

            def recoveries(self):
                return registry.known

        return Decoder()

    def knows(self, record):
        return record.schema <= self.known


class SlowClient(MemoryClient):
    """Its surveys and look-ups end some steps after they began, and it reads in fits and starts."""

    def __init__(self, log, chance):
        super().__init__(log)
        self.is_prompt = False
        self._random, self._surveyed, self._searches = chance, None, []

    def survey(self):
        if self.is_prompt or self._surveyed is None:
            self._surveyed = super().survey()
        if self.is_prompt or self._random.random() < 0.7:
            survey, self._surveyed = self._surveyed, None
            return survey
        return None

    def reader(self, background=False, prepare=None):
        reader = super().reader(background)
        reader.choose = lambda all: [
            p for p in all if self.is_prompt or self._random.random() < 0.7
        ]
        return reader

    def submit(self, search, *arguments):
        self._searches.append((future := Future(), search, arguments))
        return future

    def finish_searches(self):
        while self._searches and (self.is_prompt or self._random.random() < 0.7):
            future, search, arguments = self._searches.pop(0)
            try:
                future.set_result(search(*arguments))
            except Exception as error:
                future.set_exception(error)


class Copy:
    def __init__(self, simulation):
        self.client = SlowClient(simulation.log, simulation.random)
        self.consumer = Consumer(simulation.settings, self.client, simulation.clock, self.client)
        self.market = LocalMarket(self.consumer, scheduler=None)

    def step(self, count=1, prompt=False):
        self.client.is_prompt = prompt
        for _ in range(count):
            self.consumer.clock.seconds += 1
            self.consumer.step()
            self.client.finish_searches()


class Simulation:
    def __init__(self, seed):
        self.random = chance = random.Random(seed)
        self.clock = SimulatedClock()
        self.stamp = chance.choice([RIGHT_TIME] * 9 + WRONG_TIMES)
        self.log = MemoryLog(self.clock, chance.randint(1, 3), self.stamp)
        self.registry = Registry(chance.choice([None, "trade_id"]))
        self.settings = Settings(
            span=Span(history_ms=chance.choice([0, 5 * MINUTE, 3 * HOUR, 3 * HOUR])),
            format=self.registry,
            max_bytes=chance.choice([TIGHT_MEMORY] + [10**9] * 5),
        )
        self.reach_ms = self.settings.span.reach_ms
        # What the docs leave outside the guarantee is not drawn: a wild tick where the records'
        # times are not the broker's, or with a fast clock; a slow clock with wrong record times.
        self.has_wild_ticks = self.stamp is RIGHT_TIME and chance.random() < 0.3
        self.clock_errors = [0, 0, 0, 500, -500]
        self.clock_errors += [] if self.has_wild_ticks else [HOUR]
        self.clock_errors += [-5_000, -30_000, -HOUR] if self.stamp is RIGHT_TIME else []
        self.sent = []
        self.complete_answers = self.historic_answers = 0
        self.veteran, self.newcomer = Copy(self), Copy(self)
        self.members = [Copy(self), Copy(self)]
        self.rebalance()

    @property
    def copies(self):
        return [self.veteran, self.newcomer, *self.members]

    def run(self, events=250):
        weights = {
            self.produce: 30,
            self.amend: 7,
            self.resend: 3,
            self.produce_no_tick: 2,
            self.let_time_pass: 14,
            self.take_steps: 40,
            self.redeliver: 2,
            self.write_marker: 0.7,
            self.step_clock: 1.2,
            self.restart: 1.5,
            self.rebalance: 0.7,
            self.toggle_outage: 1,
            self.add_partition: 0.3,
            self.create_anew: 0.2,
            self.truncate: 0.7,
            self.register_schema: 0.7,
            self.remove_records: 0.4,
        }
        for event in self.random.choices(list(weights), list(weights.values()), k=events):
            event()
            self.audit(self.random.choice([[self.veteran], [self.newcomer], self.members]))
        self.recover()

    def produce(self):
        pick, trades, number = self.random.choice, [], self.any_partition()
        for _ in range(pick([1, 1, 1, 5])):
            late_ms = self.random.randint(0, pick([70_000, self.reach_ms + 10_000]))
            age_ms = pick([0, 0, -500, -5_000, 59_999, 60_000, 60_001, late_ms, late_ms])
            age_ms = max(age_ms, -500) if self.stamp is not RIGHT_TIME else age_ms
            time_ms = self.clock.true_ms - age_ms
            if self.sent and self.random.random() < 0.3:  # a tie, or a close neighbour
                time_ms = min(pick(self.sent).timestamp + pick([0, 0, 7, 900]), self.clock.true_ms)
            trade = Trade(pick(NAMES), self.random.randint(1, 9999) / 100, time_ms, pick([None, 2]))
            side, trade_id = pick([None, "buy", "sell"]), pick([None, *[len(self.sent)] * 3])
            trades.append(trade._replace(partition=number, side=side, trade_id=trade_id))
            self.sent.append(trades[-1])
        schema = self.registry.known + (self.random.random() < 0.05)
        self.append(trades, is_aborted=self.random.random() < 0.1, schema=schema)

    def amend(self):
        if trade := self.some_trade():
            pick = self.random.choice
            name, time_ms = trade.instrument, trade.timestamp
            if trade.trade_id is None:
                amend = Amend(name, time_ms, None, trade.amount)
            else:
                time_ms += pick([0, 0, 0, 1, 30_000, 60_000, 60_001])
                amend = Amend(
                    name, time_ms, trade.trade_id, pick([None, 0.5, 200]), pick([None, 7])
                )
            self.append([amend._replace(partition=trade.partition)] * pick([1, 1, 2]))

    def resend(self):
        if (trade := self.some_trade()) and trade.timestamp <= self.clock.true_ms:
            self.append([trade])

    def some_trade(self):
        trade = self.random.choice(self.sent[self.random.choice([0, -5]) :] or [None])
        return trade if trade and trade.partition < len(self.log.records) else None

    def append(self, events, **facts):
        self.log.append_trades(
            events[0].partition, events, is_broker_stamped=self.has_wild_ticks, **facts
        )

    def produce_no_tick(self):
        time_ms = self.clock.true_ms + 20_000 if self.has_wild_ticks else 4 * 10**12
        wild = b'{"instrument": "A", "amount": 1, "timestamp": %d}' % time_ms
        payload = self.random.choice([None, b"", b"{", b"\xff", wild, wild, wild])
        self.log.append(self.any_partition(), payload, is_broker_stamped=self.has_wild_ticks)

    def write_marker(self):
        self.log.append(self.any_partition(), None, is_marker=True)

    def let_time_pass(self):
        long_ms = self.random.choice([20_000, self.reach_ms // 3])
        self.clock.advance(self.random.choice([1, 1, 200, 200, 999, 3_000, 20_000, long_ms]))

    def take_steps(self):
        for copy in self.copies:
            copy.step(self.random.choice([0, 1, 3, 10]))

    def step_clock(self):
        self.clock.error_ms = self.random.choice(self.clock_errors)

    def restart(self):
        self.newcomer = Copy(self)

    def rebalance(self):
        owners = [self.random.choice(self.members) for _ in range(12)]
        for member in self.members:
            member.consumer.own([Partition(TOPIC, n) for n in range(12) if owners[n] is member])
            member.step()

    def toggle_outage(self):
        self.log.is_down = not self.log.is_down and self.random.random() < 0.5

    def add_partition(self):
        self.log.add_partition()

    def create_anew(self):
        self.log.create(self.random.randint(1, 3))
        self.let_all_notice()

    def truncate(self):
        """An unclean election. The log may grow past its old end before anyone looks."""
        number = self.any_partition()
        records = self.log.records[number]
        del records[max(self.log.firsts[number], len(records) - self.random.randint(1, 5)) :]
        for _ in range(self.random.choice([0, 3, 10])):
            self.produce()
        self.let_all_notice()

    def register_schema(self):
        self.registry.known += 1
        self.let_all_notice()

    def let_all_notice(self):
        """Until their next survey they cannot know, which the lag allows."""
        self.log.is_down = False
        for copy in self.copies:
            copy.step(prompt=True)

    def remove_records(self):
        if self.stamp is RIGHT_TIME:  # Otherwise nothing tells how old the removed records were.
            number = self.any_partition()
            end = len(self.log.records[number])
            self.log.firsts[number] = self.random.randint(self.log.firsts[number], end)

    def redeliver(self):
        reader = self.random.choice(self.copies).client.readers[0]
        for partition, offset in reader.next.items():
            reader.next[partition] = max(0, offset - self.random.randint(0, 3))

    def any_partition(self):
        return self.random.randrange(len(self.log.records))

    def any_window(self, now_ms):
        """Its edges are often on a tick or on a seam, or a millisecond from one."""
        pick = self.random.choice

        def instant():
            time_ms = now_ms - self.random.randint(0, pick([60_000, self.reach_ms]))
            time_ms = pick([time_ms, *(trade.timestamp for trade in [self.some_trade()] if trade)])
            return time_ms - time_ms % pick([1, 1, 1, 1_000, MINUTE, HOUR]) + pick([0, 0, 1, -1])

        as_of_ms = pick([None, None, instant()])
        length_ms = pick([None, self.reach_ms, *[(as_of_ms or now_ms) - instant()] * 3])
        return Window(length_ms, as_of_ms, pick([None] * 5 + [MINUTE]))

    def audit(self, copies, window=None):
        """The answers, if they are complete."""
        now_ms = copies[0].consumer.now().wall_ms
        assert 0 <= now_ms - self.clock.wall_ms() <= self.settings.span.max_skew_ms
        pick, is_drawn = self.random.choice, window is None
        name, sort, interval_ms = pick(NAMES), pick(SORTS), pick([1_000, 7_000, MINUTE, 7 * MINUTE])
        subjects = [
            Totals(),
            Totals(name),
            Ranking(sort=Order.parse(sort)),
            BarsOf(name, interval_ms),
        ]
        subjects = (
            [pick([*subjects, Watchlist(NAMES)])] if is_drawn else [Totals(), Watchlist(NAMES)]
        )
        window = window or self.any_window(now_ms)
        answers = [self.check(copies, subject, window, now_ms, sort) for subject in subjects]
        return None if None in answers else answers

    def check(self, copies, subject, window, now_ms, sort):
        try:
            query = copies[0].market.query(subject, window)
            reads = [self.read(copy, query, len(copies) == 1) for copy in copies]
        except (BadQueryError, TooBusyError):
            return None
        applied = {p.number: at for copy in copies for p, at in copy.consumer.offsets().items()}
        is_covered = len(copies) == 1 or len(applied) == len(self.log.records)
        if not is_covered or any(read.completeness.shortfall(self.settings) for read in reads):
            return None

        lag_ms = max(read.completeness.lag_ms for read in reads)
        is_all_due = True
        for number, records in enumerate(self.log.records):
            recent = [r.place for r in records if r.acknowledged_ms >= self.clock.true_ms - lag_ms]
            assert applied.get(number, 0) >= min(recent, default=len(records))
            is_all_due &= applied.get(number, 0) <= min(recent, default=len(records))
        if not is_all_due and any(any(copy.consumer.rereads.unsettled()) for copy in copies):
            return None  # An amendment within the lag may or may not show yet.

        found = reads[0].found if len(reads) == 1 else Partial.join([read.found for read in reads])
        answer = finish(subject.answer(found, now_ms))
        as_of_ms = window.as_of_ms or now_ms
        start_ms = as_of_ms - (window.length_ms or 60_000)
        trades = self.log.trades(applied, self.registry.knows, dedupe=bool(self.registry.dedupe))
        oracle = Oracle(
            trades,
            start_ms + -start_ms % (window.resolution_ms or 1),
            window.as_of_ms or now_ms + 2_000,
            max(now_ms - self.reach_ms, found.previous_from_ms),
        )
        match subject:
            case Totals(name):
                answer = figures.statistics_of(answer)
                assert to_builtins(answer) == oracle.statistics(name)
            case Watchlist(names):
                assert to_builtins(answer.instruments) == list(map(oracle.instrument, names))
            case Ranking():
                oracle.check_ranking(to_builtins(answer.instruments), sort)
            case BarsOf(name, interval_ms):
                assert to_builtins(answer) == oracle.bars(name, interval_ms, settled_ms=now_ms)
        self.complete_answers += 1
        self.historic_answers += start_ms < now_ms - 70_000
        return answer

    def read(self, copy, query, is_alone):
        for _ in range(4):
            # The judge may shorten its look back, and each member has a copy of its own.
            own = Query(query.subject, copying.copy(query.edges))
            read = finish(copy.market.begin_read(own, is_alone=is_alone))
            if not is_alone or "being read from Kafka" not in read.completeness.fault:
                break
            copy.step(5)
        return read

    def recover(self):
        """Once the faults end, answers become complete by themselves, and all copies agree."""
        self.log.is_down, self.clock.error_ms = False, 0
        self.restart()
        self.clock.advance(1_000)  # Until then, a clock that was fast stands still.
        has_lost = any(self.log.firsts) or self.settings.max_bytes == TIGHT_MEMORY
        window = Window(None if has_lost else self.reach_ms)
        for _ in range(30):
            for copy in self.copies:
                copy.step(40, prompt=True)
            groups = [[self.veteran], [self.newcomer], self.members]
            answers = [self.audit(copies, window) for copies in groups]
            if None not in answers:
                totals = [answer[0] for answer in answers]
                assert {(one.count, one.min, one.max) for one in totals[1:]} == {
                    (totals[0].count, totals[0].min, totals[0].max)
                }
                return
            self.clock.advance(10_000 if has_lost else 100)
        raise AssertionError("answers never became complete again")
