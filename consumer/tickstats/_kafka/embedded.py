"""librdkafka's in-process broker, for the demo. It speaks the real protocol, on loopback."""

from confluent_kafka import Producer

from tickstats._kafka.settings import KafkaSettings


class EmbeddedBroker:
    """Runs for as long as this object lives."""

    def __init__(self) -> None:
        self._host = Producer({"test.mock.num.brokers": 1, "log_level": 0})
        (broker,) = self._host.list_topics(timeout=10).brokers.values()
        self.settings = KafkaSettings(
            f"{broker.host}:{broker.port}",
            # Nothing is lost within one process, and idempotence delays the first write by 500 ms.
            {"enable.idempotence": "false"},
            embedded=True,
        )
