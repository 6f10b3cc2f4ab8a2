"""The service's clocks, in one object that tests can replace."""

import time
from typing import NamedTuple


class Instant(NamedTuple):
    monotonic_ms: int
    wall_ms: int

    def age_ms(self, now: "Instant") -> int:
        # The monotonic clock stands still while a machine sleeps; the wall clock can be set back.
        return max(now.monotonic_ms - self.monotonic_ms, now.wall_ms - self.wall_ms, 0)


class Clock:
    def wall_ms(self) -> int:
        return time.time_ns() // 1_000_000

    def monotonic_ms(self) -> int:
        return time.monotonic_ns() // 1_000_000

    def stopwatch_s(self) -> float:
        """For sharing the processor between jobs. No answer depends on it."""
        return time.perf_counter()

    def now(self) -> Instant:
        return Instant(self.monotonic_ms(), self.wall_ms())
