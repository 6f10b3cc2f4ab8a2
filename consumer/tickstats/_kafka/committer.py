"""Commits the applied offsets, only so that lag tools see us. Nothing ever reads them back."""

import asyncio
import logging
from collections.abc import Callable, Mapping

from confluent_kafka import KafkaException, TopicPartition

from tickstats._kafka.reader import new_consumer
from tickstats._kafka.settings import KafkaSettings
from tickstats._service.log import Partition
from tickstats._service.worker import Worker

_COMMIT_EVERY_S = 2.0

logger = logging.getLogger("tickstats")


async def commit_offsets(
    settings: KafkaSettings, group: str, applied: Callable[[], Mapping[Partition, int]]
) -> None:
    consumer = new_consumer(settings, {}, {"group.id": group})

    def commit(offsets: Mapping[Partition, int]) -> str:
        try:
            wanted = [TopicPartition(*partition, offset) for partition, offset in offsets.items()]
            if wanted:
                consumer.commit(offsets=wanted, asynchronous=False)
        except KafkaException as error:
            return str(error.args[0].str())
        finally:
            consumer.poll(0)  # Logs queue up until the client is polled.
        return ""

    worker = Worker("commit")
    reported = ""
    while True:
        await asyncio.sleep(_COMMIT_EVERY_S)
        failure = await worker.run(commit, applied())
        if failure and failure != reported:
            logger.warning("Cannot commit to group %r; answers are unaffected: %s", group, failure)
        reported = failure
