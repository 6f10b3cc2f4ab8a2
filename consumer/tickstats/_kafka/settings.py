"""The settings of every Kafka client: ours, the user's, and which of them wins."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from confluent_kafka import Consumer, KafkaError, KafkaException, Producer

CLIENT_LOG = logging.getLogger("tickstats.kafka")
# One set of settings serves producers and consumers, and each would complain of the other's.
CLIENT_LOG.addFilter(lambda record: not record.getMessage().startswith("CONFWARN"))

_DEFAULTS = {
    "client.id": "tickstats",
    "socket.timeout.ms": 10_000,  # A hung broker is otherwise silent for a minute.
    "reconnect.backoff.max.ms": 1_000,
    "log.connection.close": False,
}
PRODUCER_DEFAULTS = {
    "partitioner": "murmur2_random",  # Agrees with Java producers.
    "enable.idempotence": True,
    "delivery.timeout.ms": 5_000,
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


class Trouble:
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
        cause = self._error or failure
        if cause.code() == KafkaError._AUTHENTICATION:
            return f"Kafka refused the user name or password: {cause.str()}"
        return f"Kafka is not answering: {cause.str()}"


@dataclass(frozen=True)
class KafkaSettings:
    brokers: str
    overrides: Mapping[str, str] = field(default_factory=dict, repr=False)
    # The embedded broker cannot look offsets up by time, create topics or name their ids.
    embedded: bool = False

    @property
    def secrets(self) -> list[str]:
        return [value for name, value in self.overrides.items() if _SECRET_NAME.search(name)]

    def client_config(
        self, defaults: Mapping[str, object], required: Mapping[str, object]
    ) -> dict[str, Any]:
        """The user's settings win over `defaults`, and `required` wins over theirs."""
        return {
            **_DEFAULTS,
            **defaults,
            **{name: value for name, value in self.overrides.items() if name not in _FIXED},
            "bootstrap.servers": self.brokers,
            "allow.auto.create.topics": self.embedded,
            "logger": CLIENT_LOG,
            **required,
        }

    def check(self) -> None:
        """Raises ValueError for a bad setting. Clients with nowhere to connect judge it."""
        for name in sorted(_FIXED.intersection(self.overrides)):
            CLIENT_LOG.warning("The Kafka setting %s is ignored: tickstats sets it itself", name)
        nowhere = {"bootstrap.servers": ""}
        try:
            Producer(self.client_config(PRODUCER_DEFAULTS, nowhere))
            Consumer(self.client_config({}, {**nowhere, "group.id": "tickstats"})).close()
        except KafkaException as error:
            raise ValueError(error.args[0].str()) from None
        except TypeError as error:
            raise ValueError(str(error)) from None
