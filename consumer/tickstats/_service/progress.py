"""How far each partition has been applied, and whether that makes an answer complete."""

from collections import deque
from collections.abc import Sequence
from typing import Literal

import msgspec

from tickstats._clock import Instant
from tickstats._decode.protocol import Record
from tickstats._engine.gaps import EVERY_SOURCE, FOREVER_MS, Cause, Gap
from tickstats._service.log import End, Partition
from tickstats._service.records import RecordTimes
from tickstats._service.settings import Settings
from tickstats._units import format_duration, format_instant

# While a partition is stuck its samples are thinned out, which can only overstate its lag.
_MAX_SAMPLES = 512
_STALLED_SAMPLES = 3


class Loading(msgspec.Struct, frozen=True):
    """How far the history has been read. What is left is null until every partition has begun."""

    records_read: int
    records_left: int | None

    def __str__(self) -> str:
        text, read, left = "the history is still being read:", self.records_read, self.records_left
        if left is None:
            return f"{text} {read:,} records so far, and some partitions have yet to begin"
        return f"{text} {100 * read // max(read + left, 1)}% done, {left:,} records to go"


class Completeness(msgspec.Struct):
    lag_ms: int
    lag_cause: str
    silence_ms: int  # since a tick last counted
    fault: str = ""  # something is missing, whatever the lag
    phase: Literal["waiting", "replaying", "following"] = "following"
    # What programs need to know of the fault.
    is_lost: bool = False  # Asking about the same times again will not help.
    loading: Loading | None = None

    def shortfall(self, settings: Settings, max_lag_ms: int | None = None) -> str | None:
        """Why the answer is incomplete. A request may allow less lag than the service does."""
        if self.fault:
            return self.fault
        if max_lag_ms is None or max_lag_ms > settings.max_lag_ms:
            max_lag_ms = settings.max_lag_ms
        if self.lag_ms > max_lag_ms:
            lag, allowed = format_duration(self.lag_ms), format_duration(max_lag_ms)
            return f"the lag is {lag}, above the {allowed} allowed: {self.lag_cause}"
        if settings.max_silence_ms is not None and self.silence_ms > settings.max_silence_ms:
            allowed = format_duration(settings.max_silence_ms)
            return f"no tick has counted for more than {allowed} (--max-silence)"
        return None


class PartitionReport(msgspec.Struct):
    """How far a partition has been applied."""

    topic: str
    partition: int
    state: Literal["replaying", "live", "lagging", "gap"]
    lag_ms: int
    offset: int | None
    records_behind: int


class Progress:
    """One partition since it was last replayed. A replay starts with a new one."""

    def __init__(
        self, partition: Partition, settings: Settings, since: Instant, *, is_new: bool = False
    ) -> None:
        self.partition = partition
        self.source = settings.source_of(partition)
        self.replaying = not is_new  # A new one has nothing to replay.
        # When the newest end offset that we have reached was sampled. During a replay, its start.
        self.applied = since
        self.position: int | None = None  # the next offset; None until the start is known
        self.start: End | None = None  # where the replay began, and by when that was in the log
        self.lost_at: int | None = None  # an offset that turned out not to exist
        self.gap_judged: Instant | None = None  # when it was found to lack records
        self.held: Sequence[Record] = ()  # records that the decoder cannot take yet
        self.passed_over = False  # Later records were read while some were held.
        self.read_error = ""
        self.sample_error = ""  # why the log has no fresh end for it
        self.record_times = [RecordTimes(settings.margin_ms) for _ in ("live", "history")]
        # Two kinds of refusal pass. Each is mended by a replay.
        self.lacked_schema_at: int | None = None  # the decoder's count of recoveries then
        self.unheld_from_ms = FOREVER_MS  # the earliest tick that was too far ahead to hold
        self._samples: deque[End] = deque()
        self._samples_without_progress = 0

    @property
    def is_unfinished(self) -> bool:
        return bool(self._samples or self.held) or self.replaying or self.position is None

    @property
    def records_behind(self) -> int:
        if not self._samples or self.position is None:
            return 0
        return self._samples[-1].offset - self.position

    def sample(self, end: End) -> None:
        # One that lies further on was taken before a truncation, and may never be reached.
        while self._samples and self._samples[-1].offset >= end.offset:
            self._samples.pop()
        if len(self._samples) >= _MAX_SAMPLES:
            self._samples = deque(list(self._samples)[1::2])
        self._samples_without_progress += 1
        self._samples.append(end)
        if self.position is not None:
            self.reach(self.position)

    def reach(self, position: int) -> bool:
        """True if that shortens the lag."""
        if self.position is None or position > self.position:
            self.position = position
            self.read_error = ""
            self._samples_without_progress = 0
        before = self.applied
        while self._samples and self._samples[0].offset <= self.position:
            self.applied = self._samples.popleft().taken
            self.replaying = False
            self._samples_without_progress = 0
        return self.applied is not before

    def why_behind(self) -> str:
        if self.sample_error:
            return f"{self.partition} {self.sample_error}"
        if not (self._samples or self.position is None):
            return f"no newer end offset of {self.partition} has come from Kafka"
        if self.read_error:
            return f"{self.partition} cannot be read: {self.read_error}"
        if self.position is None:
            return f"looking for the start of {self.partition}"
        behind = f"{self.partition} is {self.records_behind:,} records behind"
        if self._samples_without_progress >= _STALLED_SAMPLES:
            return f"{behind} and not moving; an open transaction may be holding it back"
        return behind


def describe_gap(gap: Gap, from_ms: int, settings: Settings) -> str:
    """To someone whose window starts at `from_ms`. Unread history has words of its own."""
    if gap.to_ms - from_ms < settings.span.retain_ms + settings.margin_ms:
        wait_ms = (gap.to_ms - from_ms) // 1_000 * 1_000 + 1_000
        end = f"the gap ages out in {format_duration(wait_ms)}"
    else:
        end = f"answers are complete from {format_instant(gap.to_ms + 1)} on"
    if gap.source == EVERY_SOURCE:
        return f"the oldest history was shed at the memory limit: raise --memory; {end}"
    if gap.cause is Cause.SHED:
        return f"ticks were shed at the memory limit: raise --memory or set --resolution 1s; {end}"
    partition = settings.partition_of(gap.source)
    if gap.cause is Cause.REMOVED:
        return f"records of {partition} were removed before they were read; {end}"
    return (
        f"a cancel or a late tick in {partition} could not be applied, as Kafka no longer has "
        f"the records of its time or they do not fit --memory; {end}"
    )
