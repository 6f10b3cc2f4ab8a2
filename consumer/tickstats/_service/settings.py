"""What the service is told."""

from dataclasses import dataclass, field

from tickstats._decode.format import Format
from tickstats._service.log import Partition
from tickstats._window.span import Span


@dataclass(frozen=True, slots=True)
class Settings:
    topics: tuple[str, ...] = ("ticks",)  # sorted
    span: Span = field(default_factory=Span)
    format: Format = field(default_factory=Format)
    max_lag_ms: int = 5_000
    max_silence_ms: int | None = None
    max_bytes: int = 2_000_000_000
    # Ticks are kept this much longer, for members of a group that ask about a past instant.
    grace_ms: int = 0

    def oldest_kept_ms(self, now_ms: int) -> int:
        return self.span.start_ms(now_ms, self.span.retain_ms + self.grace_ms)

    def source_of(self, partition: Partition) -> int:
        """The window's number for a partition: small, in partition order, alike on every member."""
        return partition.number * len(self.topics) + self.topics.index(partition.topic)

    def partition_of(self, source: int) -> Partition:
        number, topic = divmod(source, len(self.topics))
        return Partition(self.topics[topic], number)
