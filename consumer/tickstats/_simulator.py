"""A made-up market, paced by the clock.

The market is a sequence of evenly spaced ticks that depends on the arguments alone. The clock
decides only when each is handed out, so a seed gives the same prices on a slow machine too.
"""

import heapq
import math
import time
from collections.abc import Callable, Iterator
from itertools import count, product, repeat
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np

from tickstats._ticks import Floats, Ints, Side, Tick

MAX_INSTRUMENTS = 1_000_000
MAX_BATCH_TICKS = 4_096
# Further behind than this (a suspended laptop, a rate that the machine cannot reach) the market
# resumes at the present: a backlog would only be too old to count.
MAX_BEHIND_MS = 10_000
MAX_LATE_MS = 3_000

_LATE_SHARE = 0.01
_PAUSE_MS = 20
_HISTORY_BLOCK_MS = 600_000
# Prices drift back to where they began, so that a demo left running for weeks stays plausible.
_REVERSION_MS = 1_800_000


class _Listing(NamedTuple):
    name: str
    price: float
    tick_size: float
    volatility: float  # of the log price over a minute; livelier than life, to be worth watching
    activity: float
    typical_size: float  # 0 for what is quoted and not traded
    lot_size: float


_FAMILIAR = [
    _Listing("BTC/USD", 97_250, 0.5, 0.0022, 10, 0.05, 0.0001),
    _Listing("AAPL", 228.4, 0.01, 0.0016, 8, 80, 1),
    _Listing("EUR/USD", 1.0842, 0.00001, 0.0004, 7, 250_000, 1_000),
    _Listing("^GSPC", 5_930, 0.01, 0.0006, 2, 0, 1),
    _Listing("SHIB/USD", 0.00001234, 0.00000001, 0.006, 4, 9_000_000, 1_000),
    _Listing("IBM.N", 214.7, 0.01, 0.0012, 2, 60, 1),
    _Listing("NVDA", 138.25, 0.01, 0.003, 9, 150, 1),
    _Listing("ETH/USD", 3_410, 0.01, 0.0028, 7, 0.8, 0.001),
    _Listing("USD/JPY", 154.32, 0.001, 0.0005, 5, 200_000, 1_000),
    _Listing("ES=F", 5_948, 0.25, 0.0007, 6, 3, 1),
    _Listing("TSLA", 352.6, 0.01, 0.0036, 6, 70, 1),
    _Listing("MSFT", 424.1, 0.01, 0.0013, 5, 50, 1),
    _Listing("SOL/USD", 189.35, 0.01, 0.004, 4, 9, 0.01),
    _Listing("GBP/USD", 1.2671, 0.00001, 0.0005, 3, 150_000, 1_000),
    _Listing("CL=F", 70.15, 0.01, 0.002, 3, 2, 1),
    _Listing("GC=F", 2_655, 0.1, 0.0009, 2, 2, 1),
    _Listing("DOGE/USD", 0.3184, 0.00001, 0.005, 3, 2_500, 1),
    _Listing("SAP.DE", 236.3, 0.05, 0.0014, 1, 40, 1),
    _Listing("VOD.L", 68.42, 0.02, 0.0017, 0.6, 3_000, 1),
    _Listing("7203.T", 2_740, 0.5, 0.0015, 0.8, 400, 100),
]
_EXCHANGES = ("N", "O", "L")
_PRICE_UNITS = 1e8  # whole units divided by this give the double nearest to the decimal
_SIDES: dict[float, Side | None] = {1: "buy", -1: "sell", 0: None}
_Trade = tuple[str, float, float | None, Side | None]


def _made_up_names(wanted: int) -> list[str]:
    """Four letters and an exchange, a form that no familiar name has."""
    symbols = ["".join(letters) for letters in product(ascii_uppercase, repeat=2)]
    space = len(symbols) ** 2 * len(_EXCHANGES)
    # A stride coprime with the space visits each name once, and not in alphabetical order.
    codes = (np.arange(1, wanted + 1) * 847_289) % space
    digits = np.unravel_index(codes, (len(symbols), len(symbols), len(_EXCHANGES)))
    return [
        f"{symbols[head]}{symbols[tail]}.{_EXCHANGES[exchange]}"
        for head, tail, exchange in zip(*(digit.tolist() for digit in digits), strict=True)
    ]


def _whole_steps(values: Floats, steps: Floats) -> Floats:
    """Round to a positive multiple of the step."""
    units: Floats = np.maximum(np.rint(values / steps), 1) * np.rint(steps * _PRICE_UNITS)
    return units / _PRICE_UNITS


class _Market:
    """Each log price is a random walk plus a slow wave, which makes trends that come and go."""

    def __init__(self, instruments: int, random: np.random.Generator) -> None:
        familiar = _FAMILIAR[:instruments]
        extra = instruments - len(familiar)
        prices = np.clip(random.lognormal(math.log(45), 1.2, extra), 0.2, 5_000)
        made_up = [
            prices,
            np.select([prices < 2, prices < 20], [0.0001, 0.001], 0.01),
            random.uniform(0.001, 0.004, extra),
            random.lognormal(0, 0.7, extra),
            4_000 / prices,
            np.ones(extra),
        ]
        columns = np.hstack([np.array([listing[1:] for listing in familiar]).T, made_up])
        self._names = [listing.name for listing in familiar] + _made_up_names(extra)
        self._prices, self._tick_sizes, self._volatilities = columns[:3]
        activities, self._typical_sizes, self._lot_sizes = columns[3:]
        self._cumulative_activity = np.cumsum(activities)
        self._wave_periods_ms = random.uniform(70_000, 400_000, instruments)
        self._wave_phases = random.uniform(0, math.tau, instruments)
        self._walks = np.zeros(instruments)
        self._walked_until_ms = np.zeros(instruments)
        self._random = random

    def trade(self, times_ms: Floats, size_factor: float = 1) -> Iterator[_Trade]:
        """The instrument, price, size and side of one tick at each of these ascending times."""
        draws = self._random.uniform(0, self._cumulative_activity[-1], len(times_ms))
        ids = np.searchsorted(self._cumulative_activity, draws).astype(np.int64)
        angles = math.tau * times_ms / self._wave_periods_ms[ids] + self._wave_phases[ids]
        moves = self._volatilities[ids] * (self._walk(ids, times_ms) + np.sin(angles))
        # Trades bounce between the bid, where the aggressor sells, and the ask.
        bounces = self._random.choice([-0.5, 0.5], len(ids)) * self._tick_sizes[ids]
        prices = _whole_steps(self._prices[ids] * np.exp(moves) + bounces, self._tick_sizes[ids])
        wanted_sizes = self._typical_sizes[ids] * self._random.lognormal(0, 1, len(ids))
        sizes = _whole_steps(wanted_sizes * size_factor, self._lot_sizes[ids]) * (wanted_sizes > 0)
        return zip(
            [self._names[index] for index in ids.tolist()],
            prices.tolist(),
            [size or None for size in sizes.tolist()],
            [_SIDES[sign] for sign in np.sign(bounces * sizes).tolist()],
            strict=True,
        )

    def _walk(self, ids: Ints, times_ms: Floats) -> Floats:
        """Advance the walks, which have a variance of 1 a minute, and give each tick's value."""
        order = np.argsort(ids, kind="stable")
        ids, times_ms = ids[order], times_ms[order]
        is_first = np.r_[True, ids[1:] != ids[:-1]]
        is_last = np.r_[is_first[1:], True]
        before_ms = np.where(is_first, self._walked_until_ms[ids], np.roll(times_ms, 1))
        forgotten = 1 - np.exp((before_ms - times_ms) / _REVERSION_MS)
        spread = np.sqrt(forgotten * _REVERSION_MS / 60_000)
        steps = self._random.normal(-self._walks[ids] * forgotten, spread)
        totals = np.cumsum(steps)
        of_earlier_instruments = (totals - steps)[is_first][np.cumsum(is_first) - 1]
        walks: Floats = self._walks[ids] + totals - of_earlier_instruments
        self._walks[ids[is_last]] = walks[is_last]
        self._walked_until_ms[ids[is_last]] = times_ms[is_last]
        return walks[np.argsort(order)]


# Milliseconds into the market, milliseconds of delay, and the trade.
_Event = tuple[int, int, _Trade]


def _events(
    market: _Market, rate: float, history_ms: int, random: np.random.Generator
) -> Iterator[_Event]:
    # Each tick of the history stands for a second's trading, so that volumes look alike.
    for first_ms in range(0, history_ms, _HISTORY_BLOCK_MS):
        times = range(first_ms, min(first_ms + _HISTORY_BLOCK_MS, history_ms), 1_000)
        trades = market.trade(np.array(times, float), size_factor=rate)
        yield from zip(times, repeat(0), trades)
    block = min(math.ceil(rate), MAX_BATCH_TICKS)
    for first in count(0, block):
        times_ms = history_ms + np.arange(first, first + block) * 1_000 / rate
        is_late = random.random(block) < _LATE_SHARE
        delays_ms = random.integers(1, MAX_LATE_MS, block) * is_late
        whole_ms = map(int, times_ms.tolist())
        yield from zip(whole_ms, delays_ms.tolist(), market.trade(times_ms), strict=True)


def _paced(
    events: Iterator[_Event],
    duration_ms: float,
    backfill_ms: int,
    clock: Callable[[], int],
    sleep: Callable[[float], None],
) -> Iterator[list[Tick]]:
    now_ms = clock()
    origin_ms, end_ms = now_ms - backfill_ms, now_ms + duration_ms
    held: list[tuple[int, int, Tick]] = []  # late ticks, as a heap by when they are due
    serials = count()
    time_ms, delay_ms, trade = next(events)
    while True:
        previous_ms, now_ms = now_ms, clock()
        if now_ms < previous_ms:
            origin_ms -= previous_ms - now_ms
            end_ms -= previous_ms - now_ms
            held.clear()  # their timestamps may now lie in the future
        if now_ms - origin_ms - max(time_ms, backfill_ms) > MAX_BEHIND_MS:
            origin_ms = now_ms - time_ms
        due_ms = min(now_ms, end_ms - 1) - origin_ms
        over = now_ms >= end_ms and time_ms > due_ms
        released_ms = math.inf if over else min(now_ms, origin_ms + time_ms)

        batch: list[Tick] = []
        while held and held[0][0] <= released_ms and len(batch) < MAX_BATCH_TICKS:
            batch.append(heapq.heappop(held)[2])
        while time_ms <= due_ms and len(batch) < MAX_BATCH_TICKS:
            tick = Tick(trade[0], trade[1], origin_ms + time_ms, trade[2], side=trade[3])
            if delay_ms:
                heapq.heappush(held, (tick.timestamp + delay_ms, next(serials), tick))
            else:
                batch.append(tick)
            time_ms, delay_ms, trade = next(events)
        yield batch
        if over and not held:
            return
        if len(batch) < MAX_BATCH_TICKS:
            sleep(_PAUSE_MS / 1_000)


def simulated_market(
    *,
    rate: float,
    instruments: int,
    seed: int | None,
    duration_ms: int | None,
    backfill_ms: int = 0,
    history_ms: int = 0,
    clock: Callable[[], int] = lambda: time.time_ns() // 1_000_000,
    sleep: Callable[[float], None] = time.sleep,
) -> Iterator[list[Tick]]:
    """Yield `rate` ticks a second as their time comes, and an empty batch while none is due.

    The `backfill_ms` before the start come first, without waiting, and before them `history_ms`
    at one tick a second. `duration_ms` counts from the start; with None the feed never ends.
    """
    if not 0 < rate < math.inf:
        raise ValueError(f"rate must be a positive number of ticks a second, not {rate}")
    if not 1 <= instruments <= MAX_INSTRUMENTS:
        raise ValueError(f"instruments must be from 1 to {MAX_INSTRUMENTS:,}, not {instruments:,}")
    random = np.random.default_rng(seed)
    events = _events(_Market(instruments, random), rate, history_ms, random)
    length_ms = math.inf if duration_ms is None else duration_ms
    return _paced(events, length_ms, history_ms + backfill_ms, clock, sleep)
