"""How far one partition has been applied, and so how far behind it is."""

from collections import deque
from collections.abc import Sequence

from tickstats._clock import Instant
from tickstats._decode.protocol import Record

# While a partition is stuck its samples are thinned out, which can only overstate its lag.
_MAX_SAMPLES = 512
_STALLED_SAMPLES = 3


class Progress:
    def __init__(self, source: int, since: Instant, *, replaying: bool = True) -> None:
        self.source = source
        self.replaying = replaying
        # When the newest end offset that we have reached was sampled. During a replay, its start.
        self.applied = since
        self.position: int | None = None  # the next offset; None until the start is known
        self.missing_until_ms: int | None = None
        self.lost_at: int | None = None  # an offset that turned out not to exist
        self.held: Sequence[Record] = ()  # records that the decoder cannot take yet
        self.passed_over = False  # later records were read while some were held
        self.trouble = ""
        self.problem = ""  # why the log has no fresh end for it
        self._samples: deque[tuple[int, Instant]] = deque()
        self._samples_without_progress = 0

    @property
    def is_behind(self) -> bool:
        return bool(self._samples)

    @property
    def is_stalled(self) -> bool:
        return self._samples_without_progress >= _STALLED_SAMPLES

    @property
    def records_behind(self) -> int:
        if not self._samples or self.position is None:
            return 0
        return self._samples[-1][0] - self.position

    def sample(self, end: int, taken: Instant) -> None:
        if self._samples and self._samples[-1][0] == end:
            self._samples.pop()
        elif len(self._samples) >= _MAX_SAMPLES:
            self._samples = deque(list(self._samples)[1::2])
        self._samples_without_progress += 1
        self._samples.append((end, taken))
        if self.position is not None:
            self.reach(self.position)

    def reach(self, position: int) -> None:
        if self.position is None or position > self.position:
            self.position = position
            self.trouble = ""
            self._samples_without_progress = 0
        while self._samples and self._samples[0][0] <= self.position:
            self.applied = self._samples.popleft()[1]
            self.replaying = False
            self._samples_without_progress = 0
