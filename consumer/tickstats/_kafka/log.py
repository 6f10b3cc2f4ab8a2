"""Kafka as the service's log. A thread surveys it, in rounds.

A round asks each leader for its end offsets, and then the cluster for the topics' ids. An end is
passed on only if another broker names the same leader, the topic is still the same, and what the
live reader has read has been found in the log since the partition's last election.
"""

import contextlib
import logging
import math
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import wait

from confluent_kafka import KafkaError, KafkaException

from tickstats._clock import Clock, Instant
from tickstats._decode.protocol import Record
from tickstats._kafka.admin import LATEST, Admin, Offset, OffsetRequest, TopicPlan
from tickstats._kafka.cluster import NO_LEADER, Cluster, View
from tickstats._kafka.lookup import KafkaLookup, find_topics
from tickstats._kafka.reader import KafkaReader, Term, Terms, Trail, fetch_limits
from tickstats._kafka.settings import (
    MISSING_TOPIC,
    KafkaSettings,
    describe_topic_error,
)
from tickstats._service.log import End, Layout, LogError, Partition, Prepare, Survey

_CONFIG_EVERY_MS = 60_000
_CLOSE_TIMEOUT_S = 1.0

logger = logging.getLogger("tickstats")


class KafkaLog:
    def __init__(
        self,
        settings: KafkaSettings,
        topics: Sequence[str],
        clock: Clock,
        *,
        period_s: float = 0.2,
        max_bytes: int = 2_000_000_000,
        create: TopicPlan | None = None,
        compiled: bool = False,
    ) -> None:
        """`period_s` lies between samples, and the readers' queues follow `max_bytes`."""
        self.cluster = Cluster(settings, topics, clock)
        self._clock = clock
        self._period_s = period_s
        self._max_bytes = max_bytes
        self._compiled = compiled
        # Only until a topic is first seen: one that is deleted later was deleted on purpose.
        self._to_create = dict.fromkeys(topics, create) if create else {}
        self._admin: Admin | None = None
        self._requests: dict[int, OffsetRequest] = {}  # under way, by leader
        self._layouts: dict[str, Layout] = {}
        self._config_read_ms: dict[str, int] = {}
        self._ends: dict[Partition, int] = {}
        self._problems: dict[Partition, str] = {}
        self._terms = Terms()
        self._live: KafkaReader | None = None
        self._idle_lookups: dict[bool, list[KafkaLookup]] = {False: [], True: []}
        self._checker: threading.Thread | None = None
        self._truncated: set[Partition] = set()
        self._news: Survey | None = None
        self._failure: Exception | None = None
        self._thread = threading.Thread(target=self._run, name="survey", daemon=True)
        self._thread.start()

    def survey(self) -> Survey | None:
        if self._failure:
            raise self._failure
        with self._terms.lock:
            news, self._news = self._news, None
            if news:
                news.truncated, self._truncated = self._truncated, set()
        return news

    def reader(self, background: bool = False, prepare: Prepare | None = None) -> KafkaReader:
        limits = fetch_limits(self._max_bytes // 4 if background else self._max_bytes)
        reader = KafkaReader(
            self.cluster,
            self._terms,
            limits,
            moves_often=background,
            compiled=self._compiled,
            prepare=prepare,
        )
        if not background:
            self._live = reader
        return reader

    @contextlib.contextmanager
    def lookup(self, *, committed: bool = False) -> Iterator[KafkaLookup]:
        idle = self._idle_lookups[committed]
        try:
            lookup = idle.pop()
        except IndexError:
            limits = fetch_limits(0) | {"max.partition.fetch.bytes": 65_536}
            reader = KafkaReader(
                self.cluster, self._terms, limits, moves_often=True, committed=committed
            )
            lookup = KafkaLookup(self.cluster, lambda: self._admin, reader)
        try:
            yield lookup
        finally:
            idle.append(lookup)

    def latest_records(self, timeout_s: float, in_all: int = 0, each: int = 0) -> list[Record]:
        """For a command that ends: about so many committed ones, from the end of each partition."""
        topics = find_topics(self, timeout_s).items()
        partitions = [Partition(t, n) for t, one in topics for n in range(one.partition_count)]
        with self.lookup(committed=True) as lookup:
            bounds = lookup.bounds(partitions, 0)
            filled = sum(found.end > found.first for found in bounds.values())
            # Twice the share, because transactions' markers take up offsets too.
            each = max(each, 2 * math.ceil(in_all / max(filled, 1)))
            read = lookup.read(
                {p: range(max(first, end - each), end) for p, (first, _, end) in bounds.items()}
            )
            if unread := [partition for partition in partitions if partition not in read]:
                raise LogError(f"{unread[0]} cannot be read: {lookup.problem}")
        return [record for records in read.values() for record in records]

    def close(self) -> None:
        """For a command that ends. Readers are closed by those who hold them."""
        self.cluster.close()
        for idle in self._idle_lookups.values():
            while idle:
                idle.pop().close()
        for thread in (self._thread, *(witness.thread for witness in self.cluster.witnesses)):
            thread.join(_CLOSE_TIMEOUT_S)

    def _run(self) -> None:
        cluster = self.cluster
        try:
            cluster.ask()
            cluster.answered.wait()
            while not cluster.closed.is_set():
                began_ms = self._clock.monotonic_ms()
                cluster.ask()
                self._publish(self._round())
                took_s = (self._clock.monotonic_ms() - began_ms) / 1_000
                cluster.closed.wait(max(self._period_s - took_s, self._period_s / 4))
        except Exception as failure:
            self._failure = failure

    def _round(self) -> Survey:
        began, view = self._clock.now(), self.cluster.settle()
        if view is None:
            return Survey(began, problem=self.cluster.problem)
        if self._admin and self._admin.generation != self.cluster.generation:
            self._retire_admin()
        try:
            admin = self._admin = self._admin or Admin(self.cluster)
        except KafkaException as failure:
            return Survey(began, problem=failure.args[0].str())
        try:
            admin.poll()
            answered = self._sample(admin, view)
            survey = self._describe(admin, view, began)
        except KafkaException as failure:
            admin.poll()
            if admin.has_answered:  # A new client has no connection to a broker that hangs.
                self._retire_admin()
            return Survey(began, problem=admin.errors.explain(failure.args[0]))
        admin.errors.clear()
        if admin.generation == self.cluster.generation:
            self._add_ends(survey, view, answered)
        return survey

    def _retire_admin(self) -> None:
        if self._admin:
            self._admin.retire()
        self._admin, self._requests = None, {}

    def _sample(self, admin: Admin, view: View) -> list[OffsetRequest]:
        """Asks every leader that has answered the last request. Gives the requests that ended."""
        refused = any(problem.startswith("is refused") for problem in self._problems.values())
        admin.learn_leaders(view, again=refused)
        due = [p for p, leader in view.leaders.items() if leader not in self._requests]
        requests = admin.ask_offsets(view, due, LATEST)
        self._requests |= {request.leader: request for request in requests}
        wait([request.last for request in requests], view.usual_s)
        ended = [leader for leader, request in self._requests.items() if request.last.done()]
        return [self._requests.pop(leader) for leader in ended]

    def _describe(self, admin: Admin, view: View, began: Instant) -> Survey:
        survey = Survey(began)
        for name, found in admin.describe(view).items():
            if isinstance(found, KafkaError):
                survey.problem = describe_topic_error(name, found)
                if found.code() not in MISSING_TOPIC:
                    continue
                survey.missing.add(name)
                self._forget(name)
                if name in self._to_create and (
                    error := admin.create(view, name, self._to_create[name])
                ):
                    survey.problem = f"cannot create {describe_topic_error(name, error)}"
                continue
            self._to_create.pop(name, None)
            identity, count = found
            if name in self._layouts and self._layouts[name].identity != identity:
                self._forget(name)
            elif name in self._layouts and identity:
                # Partitions are only ever added, and one broker may hear of that before another.
                count = max(count, self._layouts[name].partition_count)
            layout = self._configured(admin, view, name, Layout(identity, count))
            survey.topics[name] = self._layouts[name] = layout
        return survey

    def _configured(self, admin: Admin, view: View, name: str, layout: Layout) -> Layout:
        now_ms = self._clock.monotonic_ms()
        before = self._layouts.get(name)
        if before and now_ms - self._config_read_ms[name] < _CONFIG_EVERY_MS:
            return before._replace(partition_count=layout.partition_count)
        self._config_read_ms[name] = now_ms
        config = admin.read_config(view, name)
        if before and not config:
            return before._replace(partition_count=layout.partition_count)
        retention_ms = int(config.get("retention.ms", -1))
        return layout._replace(
            compacted="compact" in config.get("cleanup.policy", ""),
            retention_ms=retention_ms if retention_ms >= 0 else None,
        )

    def _forget(self, topic: str) -> None:
        if self._layouts.pop(topic, None) is None:
            return
        # A client holds on to what it has learnt of a topic, even of one that is gone.
        self.cluster.generation += 1
        self._ends = {p: end for p, end in self._ends.items() if p.topic != topic}
        with self._terms.lock:
            self._terms.current = {p: t for p, t in self._terms.current.items() if p.topic != topic}

    def _add_ends(self, survey: Survey, view: View, answered: list[OffsetRequest]) -> None:
        views = self.cluster.views()
        problems = self._problems
        for request in self._requests.values():
            if request.asked.age_ms(survey.taken) > 1_000 * view.timeout_s:
                problems |= request.results()[1]
        for request in answered:
            offsets, failed = request.results()
            problems |= failed
            for partition, found in offsets.items():
                layout = survey.topics.get(partition.topic)
                if layout is None or partition.number >= layout.partition_count:
                    continue
                taken = _confirmed_at(partition, request, view, views)
                if taken is None or found.offset < 0 or not self._enter_term(partition, found):
                    problems[partition] = (
                        f"is led by broker {request.leader}, which no other broker confirms"
                    )
                elif self._is_in_doubt(partition):
                    problems[partition] = "has a new leader, whose log is being compared with ours"
                else:
                    problems.pop(partition, None)
                    survey.ends[partition] = End(found.offset, taken)
        problems |= {p: "has no leader" for p, one in view.leaders.items() if one == NO_LEADER}
        self._problems = {p: problem for p, problem in problems.items() if p in view.leaders}
        survey.problems = dict(self._problems)
        self._start_checker()

    def _enter_term(self, partition: Partition, found: Offset) -> bool:
        """False for the word of an earlier leader."""
        term = self._terms.of(partition)
        if term and found.epoch < term.epoch:
            return False
        # Not everything that speaks Kafka's protocol has epochs, so a log that shrank counts too.
        if term is None or found.epoch > term.epoch or found.offset < self._ends[partition]:
            new = Term(term.number + 1 if term else 0, found.epoch)
            with self._terms.lock:
                self._terms.current = {**self._terms.current, partition: new}
        self._ends[partition] = found.offset
        return True

    def _is_in_doubt(self, partition: Partition) -> bool:
        with self._terms.lock:
            trail = self._live.trails.get(partition) if self._live else None
            term = self._terms.of(partition)
            if trail is None or term is None:
                return False
            if trail.checked is None:  # It was assigned before the first sample.
                trail.begin_in(term)
            return trail.checked != term

    def _start_checker(self) -> None:
        if self._live is None or (self._checker and self._checker.is_alive()):
            return
        with self._terms.lock:
            trails = {p: t for p, t in self._live.trails.items() if self._is_in_doubt(p)}
        if trails:
            self._checker = threading.Thread(
                target=self._check, args=(trails,), name="check", daemon=True
            )
            self._checker.start()

    def _check(self, trails: dict[Partition, Trail]) -> None:
        with self._terms.lock:
            terms = self._terms.current
            marks = {partition: list(trail.marks) for partition, trail in trails.items()}
        try:
            with self.lookup() as lookup:
                intact = lookup.check(marks)
        except LogError as error:
            logger.debug("Cannot check for truncation yet: %s", error)
            return
        with self._terms.lock:
            for partition, is_intact in intact.items():
                trail = trails[partition]
                trail.checked = terms.get(partition)
                if not is_intact and self._live and self._live.trails.get(partition) is trail:
                    self._truncated.add(partition)

    def _publish(self, survey: Survey) -> None:
        with self._terms.lock:
            if earlier := self._news:
                same = {
                    name
                    for name, layout in survey.topics.items()
                    if name in earlier.topics and earlier.topics[name].identity == layout.identity
                }
                kept = {p: end for p, end in earlier.ends.items() if p.topic in same}
                survey.ends = kept | survey.ends
            self._news = survey


def _confirmed_at(
    partition: Partition, request: OffsetRequest, view: View, views: list[View]
) -> Instant | None:
    """Until when the broker that was asked is known to have been the leader."""
    if view.leaders.get(partition) != request.leader:
        return None
    others = [other for other in views if other.broker != request.leader]
    agreed = [other.asked for other in others if other.leaders.get(partition) == request.leader]
    if partition in view.unrivalled:
        return request.asked
    return min(request.asked, max(agreed)) if agreed else None
