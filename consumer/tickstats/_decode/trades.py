"""Reads a mapping's fields from the trades that it found."""

from collections.abc import Hashable
from itertools import compress
from typing import Any

import msgspec
import numpy as np

from tickstats._decode.columns import ColumnChecker
from tickstats._decode.mapping import FIELD_NAMES, RECORD_KEY, Mapping
from tickstats._decode.paths import Marker, Origin, Path, Route, is_index
from tickstats._decode.protocol import Decoded, Reason, Refusal
from tickstats._decode.results import Identity, by_time, by_trade_id
from tickstats._decode.selection import Rows, Selection
from tickstats._decode.times import NS_PER_MS
from tickstats._decode.values import show
from tickstats._ticks import Ticks

AMBIGUOUS = "amount and price together are ambiguous, as many feeds mean the quantity by amount"
_KEY = Path.parse(RECORD_KEY)
_PRICE = Path.parse("price")


class TradeReader:
    """One mapping, compiled."""

    def __init__(self, mapping: Mapping, identity: Identity | None) -> None:
        self.selection = Selection(mapping)
        self._mapping = mapping
        self._identity = identity
        paths = {name: mapping.fields.get(name, name) for name in FIELD_NAMES}
        self._paths = {name: Path.parse(text) for name, text in paths.items()}
        self._venue = Path.parse(mapping.venue) if mapping.venue else None
        self._labels = {
            name: name if text == name else f"{name} ({text})" for name, text in paths.items()
        }
        by_position = any(is_index(path.steps[0]) for path in self._paths.values() if path.steps)
        self._containers = (msgspec.Struct, list) if by_position else (msgspec.Struct,)

    def routes(self) -> list[Route]:
        paths = [*self._paths.values(), *([_PRICE] if self._mapping.amount is None else [])]
        paths += [self._venue] if self._venue else []
        time_route = (*self.selection.route_to(self._paths["timestamp"]), Marker.DIGITS)
        return [*self.selection.routes(), *map(self.selection.route_to, paths), time_route]

    def read(self, trades: Rows) -> Decoded:
        check, labels, mapping = ColumnChecker(), self._labels, self._mapping
        instruments = check.instruments(
            self._instruments(trades, check),
            labels["instrument"],
            allow_ids=mapping.instrument is not None,
        )
        prices = check.prices(*self._prices(trades, check), mapping.price_scale)
        unit = "ms" if self._paths["timestamp"].origin is Origin.RECORD_TIME else mapping.time_unit
        times_ns = check.times_ns(
            self._column("timestamp", trades, check), labels["timestamp"], unit
        )
        sizes = check.sizes(self._column("size", trades, check), labels["size"])
        identities: list[Hashable | None] | None = None
        if self._identity == "timestamp":
            identities = by_time(instruments, times_ns)
        elif self._identity == "trade_id":
            identities = by_trade_id(instruments, self._trade_ids(trades, check))
        ticks = Ticks(instruments, prices, times_ns // NS_PER_MS, sizes)
        if not check.faults:
            return Decoded(ticks, trades.places, identities=identities)
        good = np.ones(len(trades), np.bool_)
        good[list(check.faults)] = False
        return Decoded(
            ticks.where(good),
            trades.places[good],
            self._refusals(trades, check.faults),
            identities=identities and list(compress(identities, good.tolist())),
        )

    def _column(self, name: str, trades: Rows, check: ColumnChecker) -> list[Any]:
        path = self._paths[name]
        column = trades.column(path)
        return check.keys(column, self._labels[name]) if path == _KEY else column

    def _instruments(self, trades: Rows, check: ColumnChecker) -> list[Any]:
        names = self._column("instrument", trades, check)
        if self._mapping.instrument is not None or all(names):
            return names
        keys = trades.column(_KEY)
        names = [key if name is None else name for name, key in zip(names, keys, strict=True)]
        return check.keys(names, "instrument")

    def _prices(self, trades: Rows, check: ColumnChecker) -> tuple[list[Any], str]:
        amounts = self._column("amount", trades, check)
        if self._mapping.amount is not None:
            return amounts, self._labels["amount"]
        prices = trades.column(_PRICE)
        if prices.count(None) == len(prices):
            return amounts, "amount"
        if amounts.count(None) == len(amounts):
            return prices, "price"
        ambiguous = (Reason.BAD_FIELD, f"{AMBIGUOUS}; choose with --field amount=price")
        for row, price in enumerate(prices):
            if amounts[row] is None:
                amounts[row] = price
            elif price is not None:
                check.faults.setdefault(row, ambiguous)
        return amounts, "amount"

    def _trade_ids(self, trades: Rows, check: ColumnChecker) -> list[Any]:
        ids = check.trade_ids(self._column("trade_id", trades, check), self._labels["trade_id"])
        if self._venue is None:
            return ids
        venues = check.trade_ids(trades.column(self._venue), f"exchange ({self._venue.text})")
        return [
            trade_id if venue is None or trade_id in (None, "") else f"{venue}:{trade_id}"
            for venue, trade_id in zip(venues, ids, strict=True)
        ]

    def _refusals(self, trades: Rows, faults: dict[int, tuple[Reason, str]]) -> list[Refusal]:
        places, nodes = trades.places.tolist(), trades.nodes
        return [
            Refusal(places[row], *faults[row])
            if isinstance(nodes[row], self._containers)
            else Refusal(places[row], Reason.MALFORMED, f"{show(nodes[row])} is not a trade")
            for row in sorted(faults)
        ]
