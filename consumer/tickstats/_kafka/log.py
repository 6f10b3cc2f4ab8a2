"""Kafka as the service's log."""

import contextlib
import time
from collections.abc import Iterator, Mapping, Sequence

from confluent_kafka import KafkaException, TopicCollection
from confluent_kafka.admin import AdminClient

from tickstats._kafka import topics
from tickstats._kafka.lookup import TIMEOUT_S, KafkaLookup
from tickstats._kafka.reader import KafkaReader
from tickstats._kafka.settings import KafkaSettings, Trouble
from tickstats._service.log import LogError, Lookup, Partition, Reader, Survey, TopicSurvey

_CONFIG_EVERY_S = 60.0


class _MissingTopicError(LogError):
    pass


class KafkaLog:
    def __init__(
        self, settings: KafkaSettings, names: Sequence[str], partitions_to_create: int | None = None
    ) -> None:
        self._settings = settings
        self._names = names
        # Only until a topic is first seen: one that is deleted later was deleted on purpose.
        self._to_create = dict.fromkeys(names, partitions_to_create) if partitions_to_create else {}
        self._trouble = Trouble()
        self._admin = AdminClient(settings.client_config({}, {"error_cb": self._trouble}))
        self._sampler: KafkaLookup | None = None
        self._layouts: dict[str, tuple[str, int]] = {}
        self._compacted: dict[str, bool] = {}
        self._config_read_at = time.monotonic()

    def reader(self, offsets: Mapping[Partition, int]) -> Reader:
        return KafkaReader(self._settings, offsets)

    @contextlib.contextmanager
    def lookup(self) -> Iterator[Lookup]:
        with contextlib.closing(KafkaLookup(self._settings)) as lookup:
            yield lookup

    def survey(self) -> Survey:
        survey = Survey()
        for name in self._names:
            try:
                survey.topics[name] = self._survey_topic(name)
            except LogError as error:
                survey.problem = str(error)
                self._layouts.pop(name, None)
                if not isinstance(error, _MissingTopicError):
                    break
                survey.missing.add(name)
        return survey

    def _survey_topic(self, name: str) -> TopicSurvey:
        identity, count = layout = self._describe(name)
        if self._sampler is None or self._layouts.get(name) != layout:
            # A client holds on to what it has learnt of a topic, even of one that is gone.
            if self._sampler:
                self._sampler.close()
            self._sampler = KafkaLookup(self._settings)
            self._layouts[name] = layout
            self._compacted.pop(name, None)
        partitions = [Partition(name, number) for number in range(count)]
        ends = self._sampler.ends(partitions)
        return TopicSurvey(identity, [ends[one] for one in partitions], self._is_compacted(name))

    def _describe(self, name: str) -> tuple[str, int]:
        """The topic's id and its number of partitions."""
        try:
            layout = self._describe_embedded(name) if self._settings.embedded else self._ask(name)
        except KafkaException as failure:
            self._admin.poll(0)
            error = failure.args[0]
            if error.code() in topics.MISSING:
                raise _MissingTopicError(topics.describe_topic_error(name, error)) from None
            # Codes below zero are the client's own: no broker has answered.
            if error.code() > 0:
                raise LogError(topics.describe_topic_error(name, error)) from None
            raise LogError(self._trouble.explain(error)) from None
        self._admin.poll(0)
        self._trouble.clear()
        self._to_create.pop(name, None)
        return layout

    def _ask(self, name: str) -> tuple[str, int]:
        asked = self._admin.describe_topics(TopicCollection([name]), request_timeout=TIMEOUT_S)
        try:
            found = asked[name].result()
        except KafkaException as failure:
            if failure.args[0].code() in topics.MISSING and name in self._to_create:
                topics.create_topic(self._admin, name, self._to_create[name])
            raise
        return str(found.topic_id), len(found.partitions)

    def _describe_embedded(self, name: str) -> tuple[str, int]:
        found = self._admin.list_topics(name, timeout=TIMEOUT_S).topics[name]
        if found.error is not None:
            raise KafkaException(found.error)
        return "", len(found.partitions)

    def _is_compacted(self, name: str) -> bool:
        if time.monotonic() - self._config_read_at > _CONFIG_EVERY_S:
            self._compacted, self._config_read_at = {}, time.monotonic()
        if name not in self._compacted and not self._settings.embedded:
            self._compacted[name] = topics.is_compacted(self._admin, name)
        return self._compacted.get(name, False)
