"""Which brokers there are and which of them leads each partition, by the word of several.

A leader that is cut off from the controller goes on answering after it has been replaced, and a
client that talks only to it never learns better. So we keep a witness on each of three brokers,
and believe a leader only while another broker names it too.
"""

import threading
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from tickstats._clock import Clock, Instant
from tickstats._kafka.settings import ConnectionErrors, KafkaSettings
from tickstats._service.log import Partition

NO_LEADER = -1
COLD_TIMEOUT_S = 3.0
# Whichever broker leads and whichever fails, one of three is left to ask.
_WITNESSES = 3
# A new client settles on a broker at random, so a witness may need several tries to find its own.
_QUICK_MOVES = 8
_MAX_MOVE_PAUSE_S = 30.0
_LOOK_FOR_MS = 15_000


class View(NamedTuple):
    """What one broker says."""

    broker: int
    asked: Instant
    took_s: float
    addresses: dict[int, str]  # of the brokers that are in service
    leaders: dict[Partition, int]
    unrivalled: set[Partition]  # no other broker in service has a replica, and so could lead

    @property
    def usual_s(self) -> float:
        """A broker that is well answers within this time."""
        return min(max(0.05, 2 * self.took_s), COLD_TIMEOUT_S)

    @property
    def timeout_s(self) -> float:
        return max(1.0, 3 * self.usual_s)


def ask_view(client: AdminClient, topics: Sequence[str], clock: Clock, timeout_s: float) -> View:
    asked = clock.now()
    answers = [client.list_topics(topic, timeout=timeout_s) for topic in topics]
    took_s = (clock.monotonic_ms() - asked.monotonic_ms) / 1_000 / len(topics)
    addresses = {
        number: ("[{}]:{}" if ":" in str(broker.host) else "{}:{}").format(broker.host, broker.port)
        for number, broker in answers[-1].brokers.items()
    }
    view = View(answers[-1].orig_broker_id, asked, took_s, addresses, {}, set())
    for topic, answer in zip(topics, answers, strict=True):
        if answer.orig_broker_id != view.broker:
            continue
        for number, found in answer.topics[topic].partitions.items():
            partition = Partition(topic, number)
            view.leaders[partition] = found.leader if found.leader in addresses else NO_LEADER
            if addresses.keys() & found.replicas <= {found.leader}:
                view.unrivalled.add(partition)
    return view


class Cluster:
    """One thread calls `ask` and `settle`. Any may read the rest."""

    def __init__(self, settings: KafkaSettings, topics: Sequence[str], clock: Clock) -> None:
        self.topics = topics
        self.clock = clock
        self.view: View | None = None  # the most credible; None while no broker answers
        # Rises when what clients have learnt may mislead them. Each then makes way for a new one.
        self.generation = 0
        self.closed = threading.Event()
        self.answered = threading.Event()  # the first witness has had an answer, or has given up
        self._settings = settings
        self._addresses: set[str] = set()
        self._has_guessed = False  # a client was started from brokers that may be out of service
        self.witnesses = [_Witness(self, rank) for rank in range(_WITNESSES)]
        for witness in self.witnesses:
            witness.thread.start()

    @property
    def problem(self) -> str:
        """Why there is no view."""
        return self.witnesses[0].problem

    def settings(self, *, anywhere: bool = False) -> KafkaSettings:
        """For a new client. It starts from brokers in service, which name none that is not."""
        addresses = sorted(self._addresses)
        if anywhere or self.view is None:
            addresses += self._settings.brokers.split(",")
            if not anywhere:
                self._has_guessed = True
        # A client that starts afresh by itself does so 20 times a second while no broker answers.
        overrides = {"metadata.recovery.strategy": "none", **self._settings.overrides}
        return replace(
            self._settings, brokers=",".join(dict.fromkeys(addresses)), overrides=overrides
        )

    def views(self) -> list[View]:
        return list({view.broker: view for w in self.witnesses if (view := w.view)}.values())

    def ask(self) -> None:
        for witness in self.witnesses:
            witness.wanted.set()

    def settle(self) -> View | None:
        views = self.views()

        def credit(view: View) -> tuple[int, int, Instant]:
            return (
                sum(view.broker in other.addresses for other in views if other is not view),
                sum((view.addresses, view.leaders) == (o.addresses, o.leaders) for o in views),
                view.asked,
            )

        view = max(views, key=credit, default=None)
        before = self._addresses
        if view:
            self._addresses = set(view.addresses.values())
        self.view = view
        if before - self._addresses or (view and self._has_guessed):
            self._has_guessed = False
            self.generation += 1
        return view

    def close(self) -> None:
        self.closed.set()
        self.answered.set()
        self.ask()


class _Witness:
    """Asks one broker, on a thread of its own. A client that asks for nothing else stays put."""

    def __init__(self, cluster: Cluster, rank: int) -> None:
        self.view: View | None = None
        self.problem = "no answer from Kafka yet"
        self.wanted = threading.Event()
        self.thread = threading.Thread(target=self._run, name="witness", daemon=True)
        self._cluster = cluster
        self._rank = rank
        self._errors = ConnectionErrors()
        self._client: AdminClient | None = None
        self._made_ms = 0
        self._moves = 0
        self._may_move_at_ms = 0.0

    def _run(self) -> None:
        cluster = self._cluster
        while self.wanted.wait() and not cluster.closed.is_set():
            self.wanted.clear()
            if self._rank < max((len(view.addresses) for view in cluster.views()), default=1):
                self._ask()
                cluster.answered.set()
            else:
                self.view = self._client = None
        self._client = None

    def _ask(self) -> None:
        cluster = self._cluster
        timeout_s = self.view.timeout_s if self.view else COLD_TIMEOUT_S
        try:
            if self._client is None:
                settings, timeout_s = cluster.settings(anywhere=True), COLD_TIMEOUT_S
                self._client = AdminClient(settings.client_config({}, {"error_cb": self._errors}))
                self._made_ms = cluster.clock.monotonic_ms()
            self._client.poll(0)  # Logs and errors queue up until the client is polled.
            self.view = ask_view(self._client, cluster.topics, cluster.clock, timeout_s)
        except KafkaException as failure:
            if self._client is not None:
                self._client.poll(0)
            self.problem = self._errors.explain(failure.args[0])
            # It would stay with a broker that hangs. A client that has none looks for a while.
            if self.view or cluster.clock.monotonic_ms() - self._made_ms > _LOOK_FOR_MS:
                self.view = self._client = None
        else:
            self._errors.clear()
            self._move_if_second(self.view.broker)

    def _move_if_second(self, broker: int) -> None:
        now_ms = self._cluster.clock.monotonic_ms()
        seniors = self._cluster.witnesses[: self._rank]
        if not any((view := other.view) and view.broker == broker for other in seniors):
            self._moves = self._may_move_at_ms = 0
        elif now_ms >= self._may_move_at_ms:
            self._client = None
            self._moves = min(self._moves + 1, 2 * _QUICK_MOVES)
            pause_s = min(2.0 ** (self._moves - _QUICK_MOVES), _MAX_MOVE_PAUSE_S)
            self._may_move_at_ms = now_ms + 1_000 * pause_s
