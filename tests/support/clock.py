"""A clock that moves only when a test moves it."""

from tickstats._clock import Clock

START_MS = 1_700_000_000_123


class FakeClock(Clock):
    def __init__(self, now_ms=START_MS):
        self.true_ms = now_ms
        self.error_ms = 0  # how far the wall clock is from the truth

    def advance(self, milliseconds):
        self.true_ms += milliseconds

    def wall_ms(self):
        return self.true_ms + self.error_ms

    def monotonic_ms(self):
        return self.true_ms - START_MS
