"""What the service needs from a partitioned log. Kafka provides it, and so does a simulation."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tickstats._decode.protocol import Record

RESET_KEY = b"tickstats-reset"
RESET_HEADER = ("tickstats-reset", b"1")


class LogError(Exception):
    """The log cannot be reached or read for now. Show the message, and try again."""


class Partition(NamedTuple):
    topic: str
    number: int

    def __str__(self) -> str:
        return f"partition {self.number} of topic {self.topic!r}"


class TopicSurvey(NamedTuple):
    identity: str  # changes when the topic is deleted and created again
    ends: list[int]  # the offset of each partition's next record
    compacted: bool = False


@dataclass(slots=True)
class Survey:
    topics: dict[str, TopicSurvey] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)  # known not to exist, rather than unreachable
    problem: str = ""  # why some topic is not among `topics`


class Bounds(NamedTuple):
    first: int
    at_time: int  # the first record stamped at or after the time asked for, or else `end`
    end: int


class Harm(Enum):
    NONE = auto()  # reading goes on, or resumes by itself
    SKIPPED = auto()  # some records could not be read, and reading went on after them
    OUT_OF_RANGE = auto()  # the next offset no longer exists, and reading has stopped


class Incident(NamedTuple):
    partition: Partition | None
    harm: Harm
    description: str


class Batch(NamedTuple):
    runs: Sequence[Sequence[Record]]  # each holds consecutive records of one partition
    incidents: Sequence[Incident] = ()

    def record_count(self) -> int:
        return sum(map(len, self.runs))


class Reader(Protocol):
    """Reads committed records. For one thread at a time."""

    def take(self, limit: int) -> Batch:
        """Never blocks."""
        ...

    def wait(self, limit: int, timeout_s: float) -> Batch: ...

    def positions(self) -> dict[Partition, int]:
        """How far it has handed out records, or passed what are none: aborted ones and markers."""
        ...

    def close(self) -> None:
        """Never blocks."""
        ...


class Lookup(Protocol):
    def bounds(
        self, partitions: Collection[Partition], time_ms: int
    ) -> dict[Partition, Bounds]: ...

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        """Uncommitted records too."""
        ...


class Log(Protocol):
    """Every call may block, and each method has a thread of its own."""

    def survey(self) -> Survey: ...

    def lookup(self) -> AbstractContextManager[Lookup]: ...

    def reader(self, offsets: Mapping[Partition, int]) -> Reader: ...
