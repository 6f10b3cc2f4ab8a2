"""The window as a library class."""

import math
import threading
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from tickstats import _columns
from tickstats._clock import Clock
from tickstats._columns import Number
from tickstats._ticks import Ticks
from tickstats._window import figures
from tickstats._window.figures import Bar, InstrumentStatistics, Statistics
from tickstats._window.ranking import Ranking, rank_view
from tickstats._window.span import Present, Span
from tickstats._window.steps import finish
from tickstats._window.store import Store
from tickstats._window.view import View

# Single ticks wait in a list, as making columns of one costs as much as of a hundred.
_MAX_WAITING_TICKS = 512


class SlidingWindow:
    """Statistics over the ticks that are at most `window_ms` old. Thread-safe.

    `clock` returns epoch milliseconds; the default is the system's. A tick up to `max_skew_ms`
    ahead of it counts at once. A longer step back of the clock than that clears the window.

    Queries take a `window_ms` of their own, up to `retain_ms` (default: `window_ms`). With
    `resolution_ms=1000` only whole seconds count, and memory does not depend on the tick rate.
    """

    def __init__(
        self,
        window_ms: int = 60_000,
        clock: Callable[[], float] | None = None,
        *,
        retain_ms: int | None = None,
        resolution_ms: int = 1,
        max_skew_ms: int = 2_000,
    ) -> None:
        retain_ms = window_ms if retain_ms is None else retain_ms
        self._span = Span(int(window_ms), int(retain_ms), resolution_ms, max_skew_ms)
        self._clock = clock or Clock().wall_ms
        self._present = Present(max_skew_ms)
        self._lock = threading.Lock()
        self._store = Store(resolution_ms)
        self._waiting: list[tuple[str, float, int, float]] = []

    def add(
        self, instrument: str, amount: Number, timestamp_ms: float, size: Number | None = None
    ) -> bool:
        """True if the tick counts, False if it is too old or too far ahead.

        Raises ValueError for a bad field.
        """
        tick = (
            _columns.check_instrument(instrument),
            _columns.check_amount(amount),
            _columns.check_timestamp(timestamp_ms),
            _columns.check_size(size),
        )
        with self._lock:
            oldest_ms, newest_ms = self._advance()
            if not oldest_ms <= tick[2] <= newest_ms:
                return False
            self._waiting.append(tick)
            if len(self._waiting) == _MAX_WAITING_TICKS:
                self._store_waiting()
            return True

    def add_many(
        self,
        instruments: Sequence[str] | ArrayLike,
        amounts: Sequence[Number] | ArrayLike,
        timestamps_ms: ArrayLike,
        sizes: Sequence[Number | None] | ArrayLike | None = None,
    ) -> int:
        """Adds columns of ticks and returns how many count.

        A bad field raises ValueError with its position. Nothing is added then, so the mended
        batch can be added again.
        """
        ticks = _columns.checked_ticks(instruments, amounts, timestamps_ms, sizes)
        with self._lock:
            oldest_ms, newest_ms = self._advance()
            counts = (ticks.timestamps_ms >= oldest_ms) & (ticks.timestamps_ms <= newest_ms)
            self._store_waiting()
            self._store.add(0, ticks if counts.all() else ticks.where(counts))
            return int(counts.sum())

    def statistics(
        self, instrument: str | None = None, *, window_ms: int | None = None
    ) -> Statistics:
        """Count, sum, avg, min and max of one instrument or of all. All zero when empty."""
        with self._lock:
            from_ms = self._start_ms(window_ms)  # First, as it may replace the store.
            return figures.statistics_of(self._store.totals(instrument, from_ms))

    def instrument(self, instrument: str, *, window_ms: int | None = None) -> InstrumentStatistics:
        """Every figure of one instrument: also open, last, change, stddev, volume and VWAP."""
        return self.watchlist([instrument], window_ms=window_ms)[0]

    def watchlist(
        self, instruments: Sequence[str], *, window_ms: int | None = None
    ) -> list[InstrumentStatistics]:
        """Every figure of these instruments at one instant, in this order, quiet ones too."""
        if isinstance(instruments, str):
            raise TypeError("a watchlist is a list of names, not one name")
        with self._lock:
            found = finish(self._view(window_ms).of_instruments(instruments))
        return finish(figures.watchlist_of(instruments, found))

    def instruments(
        self,
        *,
        prefix: str = "",
        sort: str = "instrument",
        limit: int = 100,
        offset: int = 0,
        window_ms: int | None = None,
    ) -> list[InstrumentStatistics]:
        """The instruments that have ticks, by any field ("-change_pct" descends), None last."""
        ranking = Ranking(prefix, sort, limit, offset)
        with self._lock:
            return finish(rank_view(self._view(window_ms), ranking)).instruments

    def bars(self, instrument: str, *, window_ms: int | None = None) -> list[Bar]:
        """One bar for each second that has ticks, oldest first."""
        with self._lock:
            found = self._view(window_ms).by_second(instrument)
        return finish(figures.bars_of(found))

    def clear(self) -> None:
        with self._lock:
            self._clear()

    def _clear(self) -> None:
        self._store = Store(self._span.resolution_ms)
        self._waiting = []

    def _advance(self) -> tuple[int, int]:
        """Reads the clock, frees what has expired, and gives the timestamps that count now."""
        if not self._present.follow(math.floor(self._clock())):
            self._clear()
        now_ms = self._present.now_ms
        oldest_ms = self._span.start_ms(now_ms, self._span.retain_ms)
        if not self._store.is_tidy(oldest_ms):
            self._store_waiting()
            while not self._store.is_tidy(oldest_ms):
                self._store.expire(oldest_ms)
        return oldest_ms, now_ms + self._span.max_skew_ms

    def _view(self, window_ms: int | None) -> View:
        from_ms = self._start_ms(window_ms)
        return self._store.view(from_ms)

    def _start_ms(self, window_ms: int | None) -> int:
        """Brings the store up to the present, and gives the oldest timestamp that counts."""
        window_ms = int(self._span.checked(window_ms))
        self._advance()
        self._store_waiting()
        return self._span.start_ms(self._present.now_ms, window_ms)

    def _store_waiting(self) -> None:
        if self._waiting:
            names, amounts, timestamps_ms, sizes = zip(*self._waiting, strict=True)
            self._waiting = []
            self._store.add(
                0, Ticks(list(names), np.array(amounts), np.array(timestamps_ms), np.array(sizes))
            )
