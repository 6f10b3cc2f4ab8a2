"""Summaries of ticks, and the one merge that serves ticks, seconds, partitions and shards.

Many summaries are one float64 array, with a row for each quantity and a column for each summary:

    COUNT SCALED RESIDUAL MIN MAX                   the totals; an array may end here
    REFERENCE DEVIATION SQUARES                     sums of (price - reference) and of its square
    FIRST_MS OPEN  LAST_MS LAST
    VOLUME NOTIONAL BUY_VOLUME SELL_VOLUME          what is stored ends here
    PREVIOUS_MS PREVIOUS                            in an answer: the last tick before its window

A tick is a summary of one. Summaries are only ever combined, never subtracted, so a tick that has
left the window leaves no rounding error behind.
"""

from collections.abc import Callable, Sequence

import numpy as np

from tickstats import _compiled
from tickstats._engine.batch import Batch
from tickstats._ticks import Floats, Ints

COUNT, SCALED, RESIDUAL, MIN, MAX = range(5)
REFERENCE, DEVIATION, SQUARES, FIRST_MS, OPEN, LAST_MS, LAST = range(5, 12)
VOLUME, NOTIONAL, BUY_VOLUME, SELL_VOLUME, PREVIOUS_MS, PREVIOUS = range(12, 18)
TOTALS_HEIGHT = 5
FULL_HEIGHT = 16
ANSWER_HEIGHT = 18

# A sum is SCALED / SCALE + RESIDUAL. SCALED adds whole numbers, which doubles do without error, so
# prices of up to four decimals add up as they would on paper.
SCALE = 10_000


def empty(count: int, height: int = FULL_HEIGHT) -> Floats:
    summaries = np.zeros((height, count))
    summaries[MIN], summaries[MAX] = np.inf, -np.inf
    if height >= FULL_HEIGHT:
        summaries[FIRST_MS], summaries[LAST_MS] = np.inf, -np.inf
    if height == ANSWER_HEIGHT:
        summaries[PREVIOUS_MS] = -np.inf
    return summaries


def split_decimal(prices: Floats) -> tuple[Floats, Floats]:
    scaled = np.rint(prices * SCALE)
    return scaled, prices - scaled / SCALE


def of_ticks(ticks: Batch, height: int = FULL_HEIGHT) -> Floats:
    prices, sizes, sides = ticks.prices, ticks.sizes, ticks.sides
    summaries = np.empty((height, len(prices)))
    summaries[COUNT] = 1
    summaries[SCALED], summaries[RESIDUAL] = split_decimal(prices)
    summaries[MIN] = summaries[MAX] = prices
    if height == FULL_HEIGHT:
        summaries[REFERENCE] = summaries[OPEN] = summaries[LAST] = prices
        summaries[DEVIATION] = summaries[SQUARES] = 0
        summaries[FIRST_MS] = summaries[LAST_MS] = ticks.timestamps_ms
        summaries[VOLUME:] = 0
        if sizes is not None:
            summaries[VOLUME], summaries[NOTIONAL] = sizes, prices * sizes
            if sides is not None:
                summaries[BUY_VOLUME] = sizes * (sides > 0)
                summaries[SELL_VOLUME] = sizes * (sides < 0)
    return summaries


def to_merge(ticks: Batch) -> Floats | Batch:
    """The compiled merge takes ticks as they are."""
    return ticks if _compiled.IS_USABLE else of_ticks(ticks)


def total(summaries: Floats) -> Floats:
    """The totals of all columns, as one column."""
    if summaries.shape == (TOTALS_HEIGHT, 1):
        return summaries
    totals = np.empty((TOTALS_HEIGHT, 1))
    totals[:MIN, 0] = np.add.reduce(summaries[:MIN], axis=1)
    totals[MIN] = np.minimum.reduce(summaries[MIN], initial=np.inf)
    totals[MAX] = np.maximum.reduce(summaries[MAX], initial=-np.inf)
    return totals


def total_of(found: Sequence[Floats]) -> Floats:
    return total(np.concatenate(found, axis=1) if found else empty(0, TOTALS_HEIGHT))


def total_of_two(one: Floats, other: Floats) -> Floats:
    totals = one + other
    totals[MIN, 0] = min(one.item(MIN), other.item(MIN))
    totals[MAX, 0] = max(one.item(MAX), other.item(MAX))
    return totals


def are_alike(one: Floats, other: Floats) -> bool:
    """Whether each pair of columns could be the totals of the same ticks, in any order."""
    exact = [COUNT, MIN, MAX]
    if not np.array_equal(one[exact], other[exact]):
        return False
    (filled,) = one[COUNT].nonzero()
    one, other = one[:, filled], other[:, filled]
    slack = 1e-12 * SCALE * one[COUNT] * np.maximum(abs(one[MIN]), abs(one[MAX]))
    return bool((abs(one[SCALED] - other[SCALED]) <= slack).all())


def tails(totals: Floats) -> Floats:
    """For each column, the total of it and all that follow."""
    backwards, result = totals[:, ::-1], np.empty_like(totals)
    np.add.accumulate(backwards[:MIN], axis=1, out=result[:MIN])
    np.minimum.accumulate(backwards[MIN], out=result[MIN])
    np.maximum.accumulate(backwards[MAX], out=result[MAX])
    return result[:, ::-1]


# Each part merges some quantities of `incoming[:, i]` into `into[:, targets[i]]`.
Part = Callable[[Floats, Ints, Floats], None]


def _add(into: Floats, targets: Ints, addends: Floats) -> None:
    # Adding up the newcomers first keeps the rounding error from growing with the tick rate.
    if len(into) <= len(targets):
        into += np.bincount(targets, addends, len(into))
        return
    before = into.take(targets)
    into[targets] = 0
    np.add.at(into, targets, addends)
    into[targets] = before + into.take(targets)


def _counts(into: Floats, targets: Ints, incoming: Floats) -> None:
    if into.shape[1] <= 2 * len(targets):
        into[COUNT] += np.bincount(targets, incoming[COUNT], into.shape[1])
    else:
        np.add.at(into[COUNT], targets, incoming[COUNT])


def sums(into: Floats, targets: Ints, incoming: Floats) -> None:
    _add(into[SCALED], targets, incoming[SCALED])
    if incoming[RESIDUAL].any():
        _add(into[RESIDUAL], targets, incoming[RESIDUAL])


def extremes(into: Floats, targets: Ints, incoming: Floats) -> None:
    np.minimum.at(into[MIN], targets, incoming[MIN])
    np.maximum.at(into[MAX], targets, incoming[MAX])


def deviations(into: Floats, targets: Ints, incoming: Floats) -> None:
    # The reference is one of the prices: equal prices give exactly 0, and large ones lose nothing.
    (fresh,) = (into[COUNT].take(targets) == 0).nonzero()
    into[REFERENCE][targets.take(fresh)] = incoming[REFERENCE].take(fresh)
    shift = incoming[REFERENCE] - into[REFERENCE].take(targets)
    shifted = incoming[DEVIATION] + incoming[COUNT] * shift
    np.add.at(into[DEVIATION], targets, shifted)
    np.add.at(into[SQUARES], targets, incoming[SQUARES] + shift * (incoming[DEVIATION] + shifted))


def opens(into: Floats, targets: Ints, incoming: Floats) -> None:
    (earlier,) = (incoming[FIRST_MS] < into[FIRST_MS].take(targets)).nonzero()
    if len(earlier):
        times, places = incoming[FIRST_MS].take(earlier), targets.take(earlier)
        np.minimum.at(into[FIRST_MS], places, times)
        # Of several values put in one place the last stays, so they go in backwards.
        winners = earlier[times == into[FIRST_MS].take(places)][::-1]
        into[OPEN].put(targets[winners], incoming[OPEN][winners])


def _latest(into: Floats, targets: Ints, incoming: Floats, time: int, price: int) -> None:
    np.maximum.at(into[time], targets, incoming[time])
    (winners,) = (incoming[time] == into[time].take(targets)).nonzero()
    if len(winners) == len(targets):
        into[price].put(targets, incoming[price])
    else:
        into[price].put(targets.take(winners), incoming[price].take(winners))


def lasts(into: Floats, targets: Ints, incoming: Floats) -> None:
    _latest(into, targets, incoming, LAST_MS, LAST)


def previous(into: Floats, targets: Ints, incoming: Floats) -> None:
    """Unlike the other parts, it also takes summaries without a tick in the window."""
    _latest(into, targets, incoming, PREVIOUS_MS, PREVIOUS)


def volumes(into: Floats, targets: Ints, incoming: Floats) -> None:
    if incoming[VOLUME].any():
        np.add.at(into[VOLUME], targets, incoming[VOLUME])
        np.add.at(into[NOTIONAL], targets, incoming[NOTIONAL])
        for side in (BUY_VOLUME, SELL_VOLUME):
            if incoming[side].any():
                np.add.at(into[side], targets, incoming[side])


TOTALS: Sequence[Part] = (sums, extremes)
EVERYTHING: Sequence[Part] = (*TOTALS, deviations, opens, lasts, volumes)


def merge(
    into: Floats, targets: Ints, incoming: Floats, parts: Sequence[Part] | None = None
) -> None:
    """Merges the counts, and the given parts or else all that `into` has room for.

    Of equal timestamps the earliest to be merged opens and the latest closes, so callers merge in
    the order of partition and arrival. No incoming summary may be empty.
    """
    if parts is None:
        parts = EVERYTHING if len(into) >= FULL_HEIGHT else TOTALS
    for part in parts:
        part(into, targets, incoming)
    _counts(into, targets, incoming)  # Last, as the deviations must see the counts of before.


def merge_filled(
    into: Floats, targets: Ints, incoming: Floats, parts: Sequence[Part] | None = None
) -> None:
    """Merges those of `incoming` that are not empty."""
    (filled,) = incoming[COUNT].nonzero()
    if len(filled) < len(targets):
        targets, incoming = targets.take(filled), incoming.take(filled, axis=1)
    if len(filled):
        merge(into, targets, incoming, parts)
