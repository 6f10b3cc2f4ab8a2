"""Which instants count: what is kept, what a query covers, and a present that never runs back."""

import re
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from functools import cached_property
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

import msgspec

from tickstats._units import format_duration

SECOND_MS, MINUTE_MS, HOUR_MS = 1_000, 60_000, 3_600_000
RESOLUTIONS_MS = (1, SECOND_MS)


class BadQueryError(ValueError):
    """No answer can be given, now or later. `parameter` is the one to change."""

    def __init__(self, parameter: str, cause: str) -> None:
        super().__init__(cause)
        self.parameter = parameter


class Session(NamedTuple):
    """A trading day starts at one time on the local clock."""

    start: time
    zone: ZoneInfo

    @classmethod
    def parse(cls, text: str) -> "Session":
        found = re.fullmatch(r"\s*([01]?[0-9]|2[0-3]):([0-5][0-9])\s+(\S+)\s*", text)
        if not found:
            raise ValueError(f"{text[:60]!r} is not a time and a zone: '09:30 America/New_York'")
        try:
            return cls(time(int(found[1]), int(found[2])), ZoneInfo(found[3]))
        except (LookupError, OSError, ValueError):
            raise ValueError(f"{found[3][:60]!r} is not a zone such as America/New_York") from None

    def __str__(self) -> str:
        return f"{self.start:%H:%M} {self.zone}"

    def start_ms(self, instant_ms: int) -> int:
        """The latest start. One that the clock skips comes as much later; of two, the first."""
        today = datetime.fromtimestamp(instant_ms // 1_000, self.zone).date()
        days = (today - timedelta(age) for age in range(3))
        starts_ms = (int(datetime.combine(d, *self).timestamp()) * 1_000 for d in days)
        return next(start_ms for start_ms in starts_ms if start_ms <= instant_ms)


class Window(NamedTuple):
    """The time that a user asks about. What is None is as usual."""

    length_ms: int | Literal["session"] | None = None
    as_of_ms: int | None = None
    resolution_ms: int | None = None


class Edges(msgspec.Struct, gc=False):
    """That time in timestamps. Ticks from `from_ms` to `to_ms` count, both included."""

    now_ms: int
    as_of_ms: int
    window_ms: int
    from_ms: int
    to_ms: int
    previous_from_ms: int  # how far back to look for the last tick before them
    retained_from_ms: int  # from here on, ticks are held by the second
    bar_origin_ms: int = 0
    is_live: bool = True  # It moves on with the clock.


@dataclass(frozen=True)
class Span:
    window_ms: int = 60_000
    retain_ms: int = 60_000  # held tick by tick
    resolution_ms: int = 1
    max_skew_ms: int = 2_000
    history_ms: int = 0  # held by the minute
    session: Session | None = None

    def __post_init__(self) -> None:
        if self.resolution_ms not in RESOLUTIONS_MS:
            raise ValueError("the resolution must be 1ms or 1s")
        if self.max_skew_ms < 0:
            raise ValueError("the allowed skew must not be negative")
        if self.retain_ms < self.window_ms:
            raise ValueError("the time to retain must not be shorter than the window")
        if 0 < self.history_ms < self.retain_ms:
            raise ValueError("the history must not be shorter than the time to retain")
        self.edges(Window(), 0)

    @cached_property
    def reach_ms(self) -> int:
        """How far back queries may go."""
        return self.history_ms or self.retain_ms

    def start_ms(self, now_ms: int, window_ms: int) -> int:
        """The oldest timestamp that counts. At one second's resolution only whole seconds do."""
        return -((window_ms - now_ms) // self.resolution_ms) * self.resolution_ms

    def timely(self, now_ms: int) -> tuple[int, int]:
        """The oldest and the newest timestamp that a tick may have, to count at once."""
        return self.start_ms(now_ms, self.reach_ms), now_ms + self.max_skew_ms

    def edges(self, window: Window, now_ms: int) -> Edges:
        length_ms, as_of_ms, coarse_ms = window
        step_ms, oldest_ms = self.resolution_ms, self.start_ms(now_ms, self.reach_ms)
        is_live = as_of_ms is None
        if as_of_ms is None:
            as_of_ms, to_ms = now_ms, (now_ms + self.max_skew_ms) // step_ms * step_ms + step_ms - 1
        elif as_of_ms > now_ms:
            ahead = format_duration(as_of_ms - now_ms)
            raise BadQueryError(
                "as_of", f"the instant must not be in the future, as it is by {ahead}"
            )
        elif as_of_ms < now_ms - self.reach_ms:
            raise BadQueryError("as_of", f"the instant must lie within {self._describe_reach()}")
        else:
            to_ms = (as_of_ms + 1) // step_ms * step_ms - 1
        origin_ms = 0
        if length_ms is None:
            length_ms = self.window_ms
        if isinstance(length_ms, str):
            if self.session is None:
                raise BadQueryError("window", "the service was started without --session")
            origin_ms = self.session.start_ms(as_of_ms)
            length_ms = as_of_ms - origin_ms
        elif length_ms < step_ms or (coarse_ms and length_ms < coarse_ms):
            shortest = format_duration(max(step_ms, coarse_ms or 0))
            raise BadQueryError("window", f"the window must be at least the resolution, {shortest}")
        elif length_ms > self.reach_ms:
            raise BadQueryError("window", f"the window must be at most {self._describe_reach()}")
        from_ms = self.start_ms(as_of_ms, length_ms)
        if coarse_ms:
            from_ms += -from_ms % coarse_ms
        if from_ms < oldest_ms:
            raise BadQueryError(
                "as_of", f"the whole window must lie within {self._describe_reach()}"
            )
        retained_ms = now_ms - self.retain_ms
        return Edges(
            now_ms, as_of_ms, length_ms, from_ms, to_ms, oldest_ms, retained_ms, origin_ms, is_live
        )

    def _describe_reach(self) -> str:
        what = "the history" if self.history_ms else "the time retained"
        return f"{what}, {format_duration(self.reach_ms)}"


class Present:
    """Stands still through a small step back of the clock, so that no expired tick revives."""

    def __init__(self, max_skew_ms: int) -> None:
        self._max_skew_ms = max_skew_ms
        self._now_ms = -(2**62)
        # After a step back too long to wait out. Whoever holds ticks drops them, and clears this.
        self.was_set_back = False

    def follow(self, clock_ms: int) -> int:
        if self._now_ms - clock_ms > self._max_skew_ms:
            self.was_set_back, self._now_ms = True, clock_ms
        elif clock_ms > self._now_ms:
            self._now_ms = clock_ms
        return self._now_ms
