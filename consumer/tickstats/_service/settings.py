"""What the service is told."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tickstats._decode.format import Format
from tickstats._engine.span import Span
from tickstats._service.log import Partition

# Covers skew between the clocks that stamp records and those that stamp ticks.
SLACK_MS = 10_000
# Ticks this far ahead of the clock wait in memory. For one further ahead there is a replay.
HOLD_MS = 900_000


@dataclass(frozen=True, slots=True)
class Settings:
    topics: tuple[str, ...] = ("ticks",)  # sorted
    span: Span = field(default_factory=Span)
    format: Format = field(default_factory=Format)
    feeds: Mapping[str, Format] = field(default_factory=dict)  # topics with a format of their own
    max_lag_ms: int = 5_000
    max_silence_ms: int | None = None
    max_bytes: int = 2_000_000_000
    grace_ms: int = 2_000  # how long after its end a bar is closed
    # Ticks are kept this much longer, for members of a group whose clocks differ.
    linger_ms: int = 0

    @property
    def margin_ms(self) -> int:
        """How far ahead of its record's time a tick may be. A replay starts that much earlier."""
        return SLACK_MS + self.span.max_skew_ms

    def format_of(self, topic: str) -> Format:
        return self.feeds.get(topic, self.format)

    def source_of(self, partition: Partition) -> int:
        """The engine's number for a partition: in partition order, and alike on every member."""
        return partition.number * len(self.topics) + self.topics.index(partition.topic)

    def partition_of(self, source: int) -> Partition:
        number, topic = divmod(source, len(self.topics))
        return Partition(self.topics[topic], number)
