"""The window as a library class."""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tickstats import _columns
from tickstats._clock import Clock
from tickstats._columns import Number
from tickstats._engine import figures
from tickstats._engine.engine import Engine
from tickstats._engine.figures import Bar, InstrumentStatistics, Statistics
from tickstats._engine.partial import finish
from tickstats._engine.queries import BarsOf, Query, Ranking, Subject, Totals, Watchlist
from tickstats._engine.ranking import Filter, Order
from tickstats._engine.span import Present, Span, Window
from tickstats._ledger import Ledger
from tickstats._ticks import Amendment, Side, Ticks

# Single ticks wait in a list, as making columns of one costs as much as of a hundred.
_MAX_WAITING_TICKS = 512
_MARKET = Totals()

TradeId = int | str


class SlidingWindow:
    """Statistics over the ticks that are at most `window_ms` old. Thread-safe.

    `clock` returns epoch milliseconds; the default is the system's. A tick up to `max_skew_ms`
    ahead of it counts at once. A longer step back of the clock than that clears the window.

    Queries take a `window_ms` and an `as_of_ms` of their own, within `retain_ms` (default:
    `window_ms`). With `resolution_ms=1000` only whole seconds count, and memory does not depend on
    the tick rate. A bar is closed `grace_ms` after its end.
    """

    def __init__(
        self,
        window_ms: int = 60_000,
        clock: Callable[[], float] | None = None,
        *,
        retain_ms: int | None = None,
        resolution_ms: int = 1,
        max_skew_ms: int = 2_000,
        grace_ms: int = 2_000,
    ) -> None:
        retain_ms = window_ms if retain_ms is None else retain_ms
        self._span = Span(int(window_ms), int(retain_ms), resolution_ms, max_skew_ms)
        self._grace_ms = grace_ms
        self._clock = clock or Clock().wall_ms
        self._present = Present(max_skew_ms)
        self._lock = threading.Lock()
        self._engine = Engine(self._span)
        self._clear()

    def add(
        self,
        instrument: str,
        amount: Number,
        timestamp_ms: float,
        size: Number | None = None,
        side: Side | None = None,
        trade_id: TradeId | None = None,
    ) -> bool:
        """True if the tick counts, False if it is too old or too far ahead.

        `side` is the aggressor's. Raises ValueError for a bad field.
        """
        tick = (
            _columns.check_instrument(instrument),
            _columns.check_amount(amount),
            _columns.check_timestamp(timestamp_ms),
            _columns.check_size(size),
            0 if side is None else _columns.check_side(side),
            _columns.check_trade_id(trade_id),
        )
        with self._lock:
            oldest_ms, newest_ms = self._span.timely(self._advance())
            if not oldest_ms <= tick[2] <= newest_ms:
                return False
            self._waiting.append(tick)
            if len(self._waiting) == _MAX_WAITING_TICKS:
                self._fold_waiting()
            return True

    def add_many(
        self,
        instruments: Sequence[str] | ArrayLike,
        amounts: Sequence[Number] | ArrayLike,
        timestamps_ms: ArrayLike,
        sizes: Sequence[Number | None] | ArrayLike | None = None,
        sides: Sequence[Side | None] | ArrayLike | None = None,
        trade_ids: Sequence[TradeId | None] | ArrayLike | None = None,
    ) -> int:
        """Adds columns of ticks and returns how many count.

        A bad field raises ValueError with its position. Nothing is added then, so the mended
        batch can be added again.
        """
        ticks = _columns.checked_ticks(instruments, amounts, timestamps_ms, sizes, sides)
        ids = None if trade_ids is None else _columns.checked_trade_ids(trade_ids, len(ticks))
        # The caller may change its arrays afterwards.
        ticks = dataclasses.replace(ticks, prices=ticks.prices.copy(), sizes=ticks.sizes.copy())
        with self._lock:
            self._advance()
            self._fold_waiting()
            return self._fold(ticks, ids)

    def cancel(
        self,
        instrument: str,
        timestamp_ms: float,
        *,
        trade_id: TradeId | None = None,
        price: Number | None = None,
    ) -> bool:
        """Takes a trade out of every figure. False if there is no such trade.

        It is named by its `trade_id`, or without one by its time and its `price`.
        """
        if trade_id is None and price is None:
            raise ValueError("a cancel needs the trade's trade_id, or else its price")
        return self._amend(
            instrument,
            timestamp_ms,
            trade_id,
            price=None if price is None else _columns.check_amount(price),
        )

    def correct(
        self,
        instrument: str,
        timestamp_ms: float,
        *,
        trade_id: TradeId,
        price: Number,
        size: Number | None = None,
    ) -> bool:
        """Gives a trade a new price, and a new size if one is given. False if there is none."""
        if trade_id is None:
            raise ValueError("a correction needs the trade's trade_id")
        return self._amend(
            instrument,
            timestamp_ms,
            trade_id,
            price=None,
            new_price=_columns.check_amount(price),
            new_size=None if size is None else _columns.check_size(size),
        )

    def statistics(
        self,
        instrument: str | None = None,
        *,
        window_ms: int | None = None,
        as_of_ms: int | None = None,
    ) -> Statistics:
        """Count, sum, avg, min and max of one instrument or of all. All zero when empty."""
        subject = _MARKET if instrument is None else Totals(instrument)
        return figures.statistics_of(self._ask(subject, window_ms, as_of_ms))

    def instrument(
        self, instrument: str, *, window_ms: int | None = None, as_of_ms: int | None = None
    ) -> InstrumentStatistics:
        """Every figure of one instrument: also open, last, change, stddev, volume and VWAP."""
        return self.watchlist([instrument], window_ms=window_ms, as_of_ms=as_of_ms)[0]

    def watchlist(
        self,
        instruments: Sequence[str],
        *,
        window_ms: int | None = None,
        as_of_ms: int | None = None,
        where: str | Sequence[str] = (),
    ) -> list[InstrumentStatistics]:
        """Every figure of these instruments at one instant, in this order, quiet ones too."""
        if isinstance(instruments, str):
            raise TypeError("a watchlist is a list of names, not one name")
        watchlist = Watchlist(tuple(instruments), _filters(where))
        return list(self._ask(watchlist, window_ms, as_of_ms).instruments)

    def instruments(
        self,
        *,
        prefix: str = "",
        sort: str = "instrument",
        limit: int = 100,
        offset: int = 0,
        window_ms: int | None = None,
        as_of_ms: int | None = None,
        where: str | Sequence[str] = (),
        search: str = "",
    ) -> list[InstrumentStatistics]:
        """The instruments that have ticks, by any field ("-change_pct" descends), None last.

        `where` is one condition such as "count>=100", or several that must all hold.
        """
        ranking = Ranking(prefix, Order.parse(sort), limit, offset, _filters(where), search)
        return list(self._ask(ranking, window_ms, as_of_ms).instruments)

    def bars(
        self,
        instrument: str,
        *,
        window_ms: int | None = None,
        as_of_ms: int | None = None,
        interval_ms: int = 1_000,
    ) -> list[Bar]:
        """One bar for each interval that has ticks, oldest first."""
        bars = BarsOf(instrument, int(interval_ms))
        bars.check_interval()
        return list(self._ask(bars, window_ms, as_of_ms))

    def clear(self) -> None:
        with self._lock:
            self._clear()

    def _clear(self) -> None:
        self._engine.clear()
        self._ledger = Ledger(self._engine)
        self._waiting: list[tuple[str, float, int, float, int, str | None]] = []
        self._now_ms = self._tidy_ms = -(2**62)
        self._present.was_set_back = False
        # The same question within one millisecond, with no tick between, has the same answer.
        self._last_answer: tuple[object, Any] | None = None

    def _advance(self) -> int:
        """Reads the clock, and frees what has expired."""
        now_ms = self._present.follow(math.floor(self._clock()))
        if self._present.was_set_back:
            self._clear()
        if now_ms != self._tidy_ms:
            self._now_ms = self._tidy_ms = now_ms
            while not self._engine.expire(now_ms):
                self._ledger.expire()
        return now_ms

    def _ask(self, subject: Subject, window_ms: int | None, as_of_ms: int | None) -> Any:
        with self._lock:
            now_ms = self._advance()
            self._fold_waiting()
            question = subject, window_ms, as_of_ms, now_ms
            if self._last_answer and self._last_answer[0] == question:
                return self._last_answer[1]
            window = Window(
                None if window_ms is None else int(window_ms),
                None if as_of_ms is None else _columns.check_timestamp(as_of_ms),
            )
            found = finish(self._engine.read(Query(subject, self._span.edges(window, now_ms))))
            self._last_answer = question, finish(subject.answer(found, now_ms - self._grace_ms))
            return self._last_answer[1]

    def _amend(
        self, instrument: str, timestamp_ms: float, trade_id: TradeId | None, **rest: float | None
    ) -> bool:
        name, time_ms = (
            _columns.check_instrument(instrument),
            _columns.check_timestamp(timestamp_ms),
        )
        amendment = Amendment(name, time_ms, _columns.check_trade_id(trade_id), **rest)  # type: ignore[arg-type]
        with self._lock:
            oldest_ms, _ = self._span.timely(self._advance())
            self._fold_waiting()
            self._last_answer = None
            return self._ledger.amend(amendment, oldest_ms)

    def _fold_waiting(self) -> None:
        if self._waiting:
            names, prices, times_ms, sizes, sides, ids = zip(*self._waiting, strict=True)
            self._waiting = []
            signs = np.array(sides, np.int8) if any(sides) else None
            columns = np.array(prices), np.array(times_ms), np.array(sizes)
            self._fold(Ticks(list(names), *columns, signs), ids if any(ids) else None)

    def _fold(self, ticks: Ticks, trade_ids: Sequence[str | None] | None) -> int:
        oldest_ms, newest_ms = self._span.timely(self._now_ms)
        self._ledger.note(ticks, trade_ids, oldest_ms, newest_ms)
        self._tidy_ms, self._last_answer = -(2**62), None
        return len(self._engine.fold(0, self._engine.number(0, ticks), self._now_ms).counted)


def _filters(where: str | Sequence[str]) -> tuple[Filter, ...]:
    return tuple(map(Filter.parse, [where] if isinstance(where, str) else where))
