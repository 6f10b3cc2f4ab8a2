"""What the service needs from a partitioned log. Kafka provides it, and so does a simulation."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import NamedTuple, Protocol

from tickstats._clock import Instant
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


class Layout(NamedTuple):
    identity: str  # changes when the topic is deleted and created again
    partition_count: int
    compacted: bool = False
    retention_ms: int | None = None  # None: unknown or unlimited


class End(NamedTuple):
    """Every record that was acknowledged before `taken` lies before `offset`."""

    offset: int
    taken: Instant


@dataclass(slots=True)
class Survey:
    taken: Instant  # when the layouts were asked for
    topics: dict[str, Layout] = field(default_factory=dict)
    missing: set[str] = field(default_factory=set)  # known not to exist, rather than unreachable
    problem: str = ""  # why some topic is not among `topics`
    # Of some partitions or all, and always of the topics' identities in `topics`.
    ends: dict[Partition, End] = field(default_factory=dict)
    # Why a partition has no fresh end, in words that follow its name: "has no leader".
    problems: dict[Partition, str] = field(default_factory=dict)
    # The log has lost records that the live reader has passed. Forget these partitions and replay
    # them before taking any of `ends`. No end is given between a truncation and this notice.
    truncated: set[Partition] = field(default_factory=set)


class Bounds(NamedTuple):
    first: int
    at_time: int  # the first record stamped at or after the time asked for, or else `end`
    end: int


class Loss(Enum):
    NONE = auto()  # reading goes on, or resumes by itself
    SKIPPED = auto()  # some records could not be read, and reading went on after them
    OUT_OF_RANGE = auto()  # the next offset no longer exists, and reading has stopped
    TRUNCATED = auto()  # records that were handed out no longer exist, and reading has stopped


class Incident(NamedTuple):
    partition: Partition | None
    loss: Loss
    description: str


class Fetched(NamedTuple):
    runs: Sequence[Sequence[Record]]  # each holds consecutive records of one partition
    incidents: Sequence[Incident] = ()
    is_behind: bool = False  # More are on their way, even if there are none here.

    def record_count(self) -> int:
        return sum(map(len, self.runs))


# A reader may call it with a run, on another thread, before it hands that run out.
Prepare = Callable[[Sequence[Record]], None]


class Reader(Protocol):
    """Reads committed records, and recovers from faults by itself. For one thread at a time.

    Only `wait` blocks.
    """

    def assign(self, offsets: Mapping[Partition, int]) -> None:
        """Adds or moves these partitions. Nothing fetched before a move is handed out after it."""
        ...

    def unassign(self, partitions: Collection[Partition]) -> None: ...

    def take(self, limit: int) -> Fetched:
        """At most `limit` records, or twice that if it has just fallen. Fewer if they are large."""
        ...

    def wait(self, limit: int, timeout_s: float) -> Fetched: ...

    def positions(self, of: Collection[Partition] | None = None) -> dict[Partition, int]:
        """How far it has handed out records, or passed what are none: aborted ones and markers.

        It may leave out all but those `of` some partitions, as asking takes time for each.
        """
        ...

    def close(self) -> None: ...


class Lookup(Protocol):
    """Both calls block. They leave out a partition that fails, and raise LogError if all do."""

    def bounds(
        self, partitions: Collection[Partition], time_ms: int
    ) -> dict[Partition, Bounds]: ...

    def read(self, ranges: Mapping[Partition, range]) -> dict[Partition, list[Record]]:
        """Uncommitted records too."""
        ...


class Log(Protocol):
    """No call blocks."""

    def survey(self) -> Survey | None:
        """What has been learnt since the last call, if anything."""
        ...

    def lookup(self) -> AbstractContextManager[Lookup]: ...

    def reader(self, background: bool = False, prepare: Prepare | None = None) -> Reader:
        """Starts with no partitions. There is one live reader; `background` ones read the past."""
        ...


class Membership(Protocol):
    """Kafka's consumer group."""

    @property
    def has_failed(self) -> bool: ...

    def client_ids(self) -> list[str]: ...

    def join(self, client_id: str, on_change: Callable[[frozenset[Partition]], object]) -> None: ...

    def leave(self, timeout_s: float) -> None: ...
