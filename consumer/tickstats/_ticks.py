"""What a tick is, alone and in columns."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from struct import Struct
from struct import error as StructError
from typing import Literal

import msgspec
import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Mask = NDArray[np.bool_]
Sides = NDArray[np.int8]
Side = Literal["buy", "sell"]

MAX_INSTRUMENT_CHARS = 256
# Squares and price-times-size products of such numbers still fit a double with room to add up.
MAX_MAGNITUDE = 1e100


def floats(values: Sequence[float]) -> Floats:
    """A read-only array. Packing is twice as fast as NumPy's own conversion."""
    return np.frombuffer(Struct(f"{len(values)}d").pack(*values))


def ints(values: Sequence[int]) -> Ints:
    """Raises OverflowError. The machine's own word packs twice as fast as any other way."""
    try:
        packed = Struct(f"{len(values)}n").pack(*values)
    except StructError:
        return np.array(values, np.int64)
    return np.frombuffer(packed, np.intp).astype(np.int64)


class Tick(msgspec.Struct, omit_defaults=True, gc=False):
    """One valid tick, as we write it to the topic. The timestamp is epoch milliseconds."""

    instrument: str
    amount: float
    timestamp: int
    size: float | None = None
    trade_id: int | str | None = None
    side: Side | None = None  # the aggressor's


class Amendment(msgspec.Struct, frozen=True):
    """A cancel or a correction of an earlier trade. A correction always has a `trade_id`."""

    instrument: str
    timestamp_ms: int
    trade_id: str | None
    price: float | None  # names the tick when there is no trade_id
    new_price: float | None = None  # None: a cancel
    new_size: float | None = None  # None: the size stays
    new_trade_id: str | None = None  # what later amendments call the corrected trade


@dataclass(slots=True)
class Ticks:
    """Valid ticks as columns of one length, in the order of their arrival."""

    instruments: list[str]
    prices: Floats
    timestamps_ms: Ints
    sizes: Floats  # 0 for a tick without one
    # +1 where the aggressor bought, -1 where it sold, 0 where unknown. None: no tick has a side.
    sides: Sides | None = None

    def __len__(self) -> int:
        return len(self.instruments)

    def where(self, keep: Mask) -> "Ticks":
        return Ticks(
            list(compress(self.instruments, keep.tolist())),
            self.prices[keep],
            self.timestamps_ms[keep],
            self.sizes[keep],
            None if self.sides is None else self.sides[keep],
        )
