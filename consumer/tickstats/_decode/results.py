"""Builds and joins what decoders return."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from typing import Literal

import numpy as np

from tickstats._decode.protocol import Decoded
from tickstats._ticks import Ints, Ticks

Identity = Literal["timestamp", "trade_id"]


def nothing(identity: Identity | None) -> Decoded:
    ticks = Ticks([], np.empty(0), np.empty(0, np.int64), np.empty(0))
    return Decoded(ticks, np.empty(0, np.int64), identities=[] if identity else None)


def by_time(instruments: list[str], times_ns: Ints) -> list[Hashable | None]:
    return list(zip(instruments, times_ns.tolist(), strict=True))


def by_trade_id(instruments: list[str], ids: Iterable[int | str | None]) -> list[Hashable | None]:
    return [
        None if trade_id is None or trade_id == "" else (instrument, str(trade_id))
        for instrument, trade_id in zip(instruments, ids, strict=True)
    ]


def merge(parts: Sequence[Decoded]) -> Decoded:
    """Joins the results for different records of one run, in the order of the records."""
    filled = [part for part in parts if part.ticks.instruments] or parts[:1]
    merged = filled[0] if len(filled) == 1 else _interleave(filled)
    merged.refusals = sorted(
        chain.from_iterable(part.refusals for part in parts), key=attrgetter("place")
    )
    merged.skipped = sum(part.skipped for part in parts)
    return merged


def _interleave(parts: Sequence[Decoded]) -> Decoded:
    places = np.concatenate([part.places for part in parts if part.places is not None])
    order = np.argsort(places, kind="stable")
    rows = order.tolist()
    instruments = list(chain.from_iterable(part.ticks.instruments for part in parts))
    ticks = Ticks(
        [instruments[row] for row in rows],
        np.concatenate([part.ticks.prices for part in parts])[order],
        np.concatenate([part.ticks.timestamps_ms for part in parts])[order],
        np.concatenate([part.ticks.sizes for part in parts])[order],
    )
    identities = list(chain.from_iterable(part.identities or () for part in parts))
    ordered = [identities[row] for row in rows] if identities else None
    return Decoded(ticks, places[order], identities=ordered)
