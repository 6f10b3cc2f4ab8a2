"""The settings of every Kafka client, and the words for what a client reports."""

import logging
import re
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

from tickstats._clock import Clock

CLIENT_LOG = logging.getLogger("tickstats.kafka")
# One set of settings serves producers and consumers, and each would complain of the other's.
CLIENT_LOG.addFilter(lambda record: not record.getMessage().startswith("CONFWARN"))

NOT_ANSWERING = "Kafka is not answering"
MISSING_TOPIC = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)

_DEFAULTS = {
    "client.id": "tickstats",
    "socket.timeout.ms": 10_000,  # A hung broker is otherwise silent for a minute.
    "reconnect.backoff.max.ms": 1_000,
    "log.connection.close": False,
}
_PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # Agrees with Java producers.
    "delivery.timeout.ms": 5_000,
}
_CONSUMER_DEFAULTS = {
    "fetch.queue.backoff.ms": 10,  # Otherwise a full queue stalls a replay for a second at a time.
    "enable.auto.offset.store": False,
}
_CONSUMER_REQUIRED = {
    "group.id": "tickstats",  # The client wants one even where it joins no group.
    "enable.auto.commit": False,
    "auto.offset.reset": "error",  # Otherwise lost records would go unnoticed.
    "message.max.bytes": 1_000,  # It limits no record that is read, only how small a fetch may be.
}
# Answers would be wrong, or a misspelt topic would be created, if users could change these.
_FIXED = {
    "allow.auto.create.topics",
    "auto.offset.reset",
    "delivery.report.only.error",
    "enable.auto.commit",
    "enable.partition.eof",
    "group.id",
    "isolation.level",
    "transactional.id",
}
_SECRET_NAME = re.compile(r"password|passphrase|secret|jaas|key\.pem|oauthbearer\.config")
_TOKEN_RETRY_MS = 1_000

Config = Mapping[str, object]


class Tokens:
    """OAUTHBEARER tokens from the user's function. All clients share each for half of its life."""

    def __init__(self, fetch: Callable[[], Any], clock: Clock) -> None:
        self._fetch = fetch
        self._clock = clock
        self._lock = threading.Lock()
        self._token: tuple[Any, ...] = ("", 0.0)
        self._renew_at_ms = 0.0
        self._problem = ""

    def current(self, _config: str | None = None) -> tuple[Any, ...]:
        """The token, its expiry in epoch seconds, and perhaps a principal and extensions."""
        with self._lock:
            if self._clock.wall_ms() >= self._renew_at_ms:
                self._renew()
            if 1_000 * self._token[1] <= self._clock.wall_ms():
                raise KafkaException(KafkaError(KafkaError._APPLICATION, self._problem))
            return self._token

    def _renew(self) -> None:
        self._problem = "--oauth-callback gave a token that has expired"
        try:
            match self._fetch():
                case (str(token), int(expiry) | float(expiry), *more) if token:
                    # AWS's signer gives milliseconds. As seconds they would lie past the year 5000.
                    self._token = (token, expiry / 1_000 if expiry > 1e11 else float(expiry), *more)
                case _:
                    self._problem = "--oauth-callback must return a token and its expiry time"
        except Exception as error:
            self._problem = f"--oauth-callback failed: {type(error).__name__}: {error}"
            CLIENT_LOG.warning("%s", self._problem)
        now_ms = self._clock.wall_ms()
        self._renew_at_ms = now_ms + max((1_000 * self._token[1] - now_ms) / 2, _TOKEN_RETRY_MS)


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The embedded broker cannot look offsets up by time, create topics or name their ids.
    embedded: bool = False
    tokens: Tokens | None = None

    @property
    def secrets(self) -> list[str]:
        return [value for name, value in self.overrides.items() if _SECRET_NAME.search(name)]

    @property
    def waits_for_replicas(self) -> bool:
        acks = self.overrides.get("acks", self.overrides.get("request.required.acks", "all"))
        return acks in ("all", "-1")

    def client_config(self, defaults: Config, required: Config) -> dict[str, Any]:
        """The user's settings win over `defaults`, and `required` wins over theirs."""
        config = {
            **_DEFAULTS,
            **defaults,
            **{name: value for name, value in self.overrides.items() if name not in _FIXED},
            "bootstrap.servers": self.brokers,
            "allow.auto.create.topics": self.embedded,
            "logger": CLIENT_LOG,
            **required,
        }
        if self.tokens:
            # A client that gets no token while it is made fails after 10 s, without the cause.
            self.tokens.current()
            config["oauth_cb"] = self.tokens.current
        return config

    def producer(self, defaults: Config, required: Config) -> Producer:
        ours = {**_PRODUCER_DEFAULTS, "enable.idempotence": self.waits_for_replicas, **defaults}
        return Producer(self.client_config(ours, required))

    def consumer(self, defaults: Config, required: Config) -> Consumer:
        return Consumer(self.consumer_config(defaults, required))

    def consumer_config(self, defaults: Config, required: Config) -> dict[str, Any]:
        return self.client_config(
            {**_CONSUMER_DEFAULTS, **defaults}, {**_CONSUMER_REQUIRED, **required}
        )

    def check(self, *, writes: bool = True) -> None:
        """Raises ValueError for a bad setting. Clients with nowhere to connect judge it."""
        for name in sorted(_FIXED.intersection(self.overrides)):
            CLIENT_LOG.warning("The Kafka setting %s is ignored: tickstats sets it itself", name)
        if writes and not self.waits_for_replicas:
            CLIENT_LOG.warning("Unless acks is all, a tick that Kafka took is lost with its broker")
        nowhere, offline = {"bootstrap.servers": ""}, replace(self, tokens=None)
        try:
            if writes:
                offline.producer({}, nowhere)
            offline.consumer({}, nowhere).close()
        except KafkaException as error:
            raise ValueError(error.args[0].str()) from None
        except TypeError as error:
            raise ValueError(str(error)) from None


class EmbeddedBroker:
    """librdkafka's in-process broker, on loopback. It runs for as long as this object lives."""

    def __init__(self) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics(timeout=10).brokers.values()
        self.settings = KafkaSettings(
            f"{broker.host}:{broker.port}",
            # Nothing is lost within one process, and idempotence delays the first write by 500 ms.
            {"enable.idempotence": "false"},
            embedded=True,
        )


class ConnectionErrors:
    """A client's `error_cb`. Only there does it say why it cannot reach the brokers."""

    _ACCESS = (KafkaError._AUTHENTICATION, KafkaError._SSL)

    def __init__(self) -> None:
        self._error: KafkaError | None = None

    def __call__(self, error: KafkaError) -> None:
        # "All brokers are down" follows every failure and would hide its cause.
        if error.code() != KafkaError._ALL_BROKERS_DOWN:
            self._error = error

    def clear(self) -> None:
        self._error = None

    @property
    def denies_access(self) -> bool:
        return self._error is not None and self._error.code() in self._ACCESS

    def explain(self, failure: KafkaError) -> str:
        if failure.code() == KafkaError._APPLICATION:
            return failure.str()
        cause = self._error or failure
        if cause.code() == KafkaError._AUTHENTICATION:
            what = "token" if "token" in cause.str().lower() else "user name or password"
            return f"Kafka refused the {what}: {cause.str()}"
        return f"{NOT_ANSWERING}: {cause.str()}"


def describe_topic_error(topic: str, error: KafkaError) -> str:
    if error.code() in MISSING_TOPIC:
        return (
            f"topic {topic!r} does not exist: check its spelling, or let "
            "`tickstats serve --create-topic` create it"
        )
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return f"this Kafka user has no rights to topic {topic!r}, or its name is misspelt"
    if error.code() == KafkaError._APPLICATION:
        return error.str()
    # This is how a producer is refused its id, for which it needs the right to write.
    if error.code() == KafkaError.CLUSTER_AUTHORIZATION_FAILED and error.fatal():
        return f"this Kafka user has no right to write to topic {topic!r}"
    return f"topic {topic!r}: {error.str()}"
