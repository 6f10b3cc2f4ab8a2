"""What a query asks, and which timestamps that covers."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from tickstats._engine.gaps import FOREVER_MS
from tickstats._engine.span import Session


class Cover(NamedTuple):
    from_ms: int
    to_ms: int
    previous_ms: int  # how far back to look for the last tick before them
    origin_ms: int = 0  # of bars
    closed_ms: int = FOREVER_MS  # Bars that end by then are closed.


@dataclass(frozen=True)
class Question:
    kind: Literal["figures", "every", "bars", "ticks"] = "figures"
    step_ms: int = 0  # between steps, or a bar's length
    instruments: tuple[str, ...] = ()  # none: all that have ticks
    window: int | Session | None = None  # None: all time
    as_of_ms: int | None = None
    from_ms: int | None = None  # the first step, or else the old edge in place of a window's
    history_ms: int | None = None

    @property
    def looks_back(self) -> bool:
        return self.kind in ("figures", "every")

    def cover(self, as_of_ms: int) -> Cover:
        from_ms, origin_ms, first_ms = -FOREVER_MS, 0, as_of_ms
        if self.kind == "every":
            if self.from_ms is not None and isinstance(self.window, int):
                from_ms, first_ms = self.from_ms - self.window, self.from_ms
        elif self.from_ms is not None:
            from_ms = self.from_ms
        elif isinstance(self.window, Session):
            from_ms = origin_ms = self.window.start_ms(as_of_ms)
        elif self.window is not None:
            from_ms = as_of_ms - self.window
        kept_ms = -FOREVER_MS if self.history_ms is None else first_ms - self.history_ms
        previous_ms = min(kept_ms, from_ms) if self.looks_back else from_ms
        return Cover(from_ms, as_of_ms, previous_ms, origin_ms)
