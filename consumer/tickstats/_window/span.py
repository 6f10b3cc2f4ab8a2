"""Which instants count: the window's lengths, and a present that does not run backwards."""

from dataclasses import dataclass

from tickstats._units import format_duration

RESOLUTIONS_MS = (1, 1_000)


@dataclass(frozen=True, slots=True)
class Span:
    window_ms: int = 60_000
    retain_ms: int = 60_000  # the longest window that a query may ask for
    resolution_ms: int = 1
    max_skew_ms: int = 2_000

    def __post_init__(self) -> None:
        if self.resolution_ms not in RESOLUTIONS_MS:
            raise ValueError("the resolution must be 1ms or 1s")
        if self.max_skew_ms < 0:
            raise ValueError("the allowed skew must not be negative")
        if self.retain_ms < self.window_ms:
            raise ValueError("the time to retain must not be shorter than the window")
        self.checked(self.window_ms)

    def checked(self, window_ms: int | None) -> int:
        """The window that a query asks for, or else the usual one."""
        if window_ms is None:
            return self.window_ms
        if window_ms < self.resolution_ms:
            shortest = format_duration(self.resolution_ms)
            raise ValueError(f"the window must be at least the resolution, {shortest}")
        if window_ms > self.retain_ms:
            longest = format_duration(self.retain_ms)
            raise ValueError(f"the window must be at most the time retained, {longest}")
        return window_ms

    def start_ms(self, now_ms: int, window_ms: int) -> int:
        """The oldest timestamp that counts. At one second's resolution only whole seconds do."""
        return -((window_ms - now_ms) // self.resolution_ms) * self.resolution_ms


class Present:
    """Stands still through a small step back of the clock, so that no expired tick revives."""

    def __init__(self, max_skew_ms: int) -> None:
        self._max_skew_ms = max_skew_ms
        self.now_ms = -(2**62)

    def follow(self, clock_ms: int) -> bool:
        """False after a step back too long to wait out: what the window holds is then void."""
        continuous = self.now_ms - clock_ms <= self._max_skew_ms
        self.now_ms = max(self.now_ms, clock_ms) if continuous else clock_ms
        return continuous
