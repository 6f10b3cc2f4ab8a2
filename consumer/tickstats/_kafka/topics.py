"""Creating a topic, and saying what is wrong with one."""

from confluent_kafka import KafkaError, KafkaException
from confluent_kafka.admin import (  # type: ignore[attr-defined]
    AdminClient,
    ConfigResource,
    ResourceType,
)
from confluent_kafka.cimpl import NewTopic

_TIMEOUT_S = 5.0
_OUR_TOPIC_CONFIG = {
    # The replay starts by record time, so that should come from one trusted clock.
    "message.timestamp.type": "LogAppendTime",
    "cleanup.policy": "delete",
    "retention.ms": str(24 * 3_600_000),
}
MISSING = (KafkaError.UNKNOWN_TOPIC_OR_PART, KafkaError._UNKNOWN_TOPIC)


def describe_topic_error(topic: str, error: KafkaError) -> str:
    if error.code() in MISSING:
        return (
            f"topic {topic!r} does not exist: check its spelling, or let "
            "`tickstats serve --create-topic` create it"
        )
    if error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
        return f"this Kafka user has no rights to topic {topic!r}, or its name is misspelt"
    # This is how a producer is refused its id, for which it needs the right to write.
    if error.code() == KafkaError.CLUSTER_AUTHORIZATION_FAILED and error.fatal():
        return f"this Kafka user has no right to write to topic {topic!r}"
    return f"topic {topic!r}: {error.str()}"


def create_topic(admin: AdminClient, topic: str, partitions: int) -> None:
    request = NewTopic(topic, partitions, config=_OUR_TOPIC_CONFIG)
    try:
        admin.create_topics([request], request_timeout=_TIMEOUT_S)[topic].result()
    except KafkaException as error:
        if error.args[0].code() != KafkaError.TOPIC_ALREADY_EXISTS:
            raise


def is_compacted(admin: AdminClient, topic: str) -> bool:
    """False too where we may not ask: reading a topic needs no right to its configuration."""
    resource = ConfigResource(ResourceType.TOPIC, topic)
    try:
        config = admin.describe_configs([resource], request_timeout=_TIMEOUT_S)[resource].result()
    except KafkaException:
        return False
    return "cleanup.policy" in config and "compact" in config["cleanup.policy"].value
