"""Compares one second or minute with a copy that was made again, and takes series from the copy.

This is how a tick is taken back without subtracting it.
"""

from collections.abc import Collection

import numpy as np

from tickstats._engine import summaries
from tickstats._engine.batch import NO_TICKS, Batch
from tickstats._engine.engine import Engine
from tickstats._engine.partial import finish
from tickstats._engine.span import SECOND_MS
from tickstats._engine.tier import Stretch
from tickstats._engine.view import View
from tickstats._ticks import Ints, Mask


def agrees(
    engine: Engine, source: int, again: Stretch, revised: Collection[int], cancelled: int
) -> bool:
    """Whether a period that was read again adds up to what we hold.

    Revised series may differ, but may not have lost more ticks than were cancelled.
    """
    if again.to_ms - again.from_ms < SECOND_MS:
        held = again._replace(tier=engine.seconds)
    else:
        again = again._replace(to_ms=min(again.to_ms, engine.seconds_from_ms - 1))
        held = again._replace(tier=engine.history.minutes)
    count = len(engine.series.names)
    is_revised = _mask(engine, revised)[:count]
    compared = (engine.series.sources == source)[:count] & ~is_revised
    ours, theirs = (
        finish(View([one]).of_all_series(count, summaries.TOTALS)) for one in (held, again)
    )
    lost = (ours[summaries.COUNT] - theirs[summaries.COUNT])[is_revised].clip(min=0).sum()
    return lost <= cancelled and summaries.are_alike(ours[:, compared], theirs[:, compared])


def replace(engine: Engine, again: Stretch, revised: Collection[int]) -> None:
    """Takes these series' ticks of one period from `again`. A second's tier is used up."""
    is_revised = _mask(engine, revised)
    if again.to_ms - again.from_ms >= SECOND_MS:
        (series,) = is_revised.nonzero()
        again = again._replace(to_ms=min(again.to_ms, engine.seconds_from_ms - 1))
        values = finish(View([again]).of_series(series))
        engine.history.replace(again.from_ms, is_revised, series, values)
        return
    engine.seconds.drop(is_revised, again.from_ms, again.to_ms)
    for bucket in again.tier.buckets.values():
        bucket.keep(is_revised)
        engine.seconds.absorb(bucket, with_offsets=False)
        engine.series.touch(bucket.by_series.places.keys, again.to_ms)
    loose = again.tier.loose
    engine.seconds.add(loose[is_revised.take(loose.series)])


def raw_ticks(engine: Engine, series: Ints, start_ms: int) -> tuple[int, Batch]:
    """How many ticks the series have in a second, and those that are still held whole."""
    to_ms, held = start_ms + SECOND_MS - 1, [NO_TICKS]
    count = View([Stretch(engine.seconds, start_ms, to_ms)]).totals(series).item(summaries.COUNT)
    bucket = engine.seconds.buckets.get(start_ms)
    if bucket and bucket.detail:
        held += [ticks for _, ticks in bucket.detail.raw_ticks(series, start_ms, to_ms)]
    loose = engine.seconds.loose.between(start_ms, to_ms)
    loose = loose[np.isin(loose.series, series)]
    if sum(map(len, held)) + len(loose) == count:
        held.append(loose)
    return int(count), Batch.join(held)


def _mask(engine: Engine, series: Collection[int]) -> Mask:
    mask = np.zeros(len(engine.series.sources), bool)
    mask[list(series)] = True
    return mask
