"""Reads a mapping's fields from the trades that it found, a column at a time."""

from dataclasses import dataclass
from itertools import compress
from typing import Any
from zoneinfo import ZoneInfo

import msgspec
import numpy as np

from tickstats._decode.columns import ColumnChecker, Faults
from tickstats._decode.mapping import FIELD_NAMES, RECORD_KEY, Mapping
from tickstats._decode.messages import ENCODED_TWICE, is_json_text
from tickstats._decode.paths import (
    Filter,
    Marker,
    Origin,
    Path,
    Route,
    Rows,
    Selection,
    as_mask,
    is_index,
)
from tickstats._decode.protocol import (
    Decoded,
    Identity,
    Reason,
    Refusal,
    by_time,
    by_trade_id,
    id_texts,
    nothing,
)
from tickstats._decode.times import NS_PER_MS
from tickstats._decode.values import (
    show,
)
from tickstats._ticks import (
    Amendment,
    Floats,
    Ints,
    Sides,
    Ticks,
)

AMBIGUOUS = "amount and price together are ambiguous, as many feeds mean the quantity by amount"
# Beyond these, the bad trades of one message share one refusal.
MAX_REFUSALS_EACH = 100
# Where other people's messages usually name the instrument.
NAMING_KEYS = ("symbol", "sym", "ticker", "pair", "product_id", "instrument_id")
_SAMPLE_ROWS = 8
_KEY = Path.parse(RECORD_KEY)
_PRICE = Path.parse("price")


@dataclass(frozen=True, slots=True)
class Reading:
    """What a decoder needs to know beside its mappings."""

    identity: Identity | None = None
    with_trade_ids: bool = False
    prefix: str = ""
    timezone: ZoneInfo | None = None

    def nothing(self) -> Decoded:
        return nothing(self.identity, self.with_trade_ids)


class TradeReader:
    """One mapping, compiled. A result's places are the numbers of the rows that it was given."""

    def __init__(self, mapping: Mapping, reading: Reading) -> None:
        self.selection = Selection(mapping)
        self._mapping, self._reading = mapping, reading
        texts: dict[str, str | None] = {
            name: mapping.fields.get(name, name) for name in FIELD_NAMES
        }
        texts["exact_size"] = mapping.exact_size
        if correction := mapping.correction:
            texts |= {
                "corrected trade_id": correction.trade_id,
                "new amount": correction.price,
                "new size": correction.size,
                "new trade_id": correction.new_trade_id,
            }
        self._paths = {name: Path.parse(text) for name, text in texts.items() if text}
        self._labels = {
            name: name if text == name else f"{name} ({text})" for name, text in texts.items()
        }
        self._id_scope = list(map(Path.parse, mapping.id_scope))
        self._naming = [] if mapping.instrument else list(map(Path.parse, NAMING_KEYS))
        self._side_tests = list(map(Filter, mapping.side_tests))
        by_position = any(is_index(path.steps[0]) for path in self._paths.values() if path.steps)
        self._containers = (msgspec.Struct, list) if by_position else (msgspec.Struct,)

    def needed_routes(self) -> list[Route]:
        """To what a trade cannot be read without."""
        has_id = self._reading.identity == "trade_id"
        paths = [path for name, path in self._paths.items() if has_id or name != "trade_id"]
        paths += [*self._id_scope, *([_PRICE] if self._mapping.price is None else [])]
        time_route = (*self.selection.route_to(self._paths["timestamp"]), Marker.DIGITS)
        return [*self.selection.where_routes(), *map(self.selection.route_to, paths), time_route]

    def routes(self) -> list[Route]:
        paths = [self._paths["trade_id"], *self._naming, *(test.path for test in self._side_tests)]
        return [
            *self.needed_routes(),
            *self.selection.routes(),
            *map(self.selection.route_to, paths),
        ]

    def read(self, trades: Rows) -> Decoded:
        check, reading = ColumnChecker(), self._reading
        instruments, warning = self._instruments(trades, check)
        prices = self._prices("amount", trades, check)
        times_ns = self._times_ns(trades, check)
        sizes = self._sizes("size", trades, check)
        sides = np.sign(sizes).astype(np.int8) if self._mapping.signed_size else self.sides(trades)
        sides = sides if sides is not None and sides.any() else None
        ticks = Ticks(instruments, prices, times_ns // NS_PER_MS, np.abs(sizes), sides)
        decoded = Decoded(ticks, trades.numbers, warning=warning)
        if reading.identity == "timestamp":
            decoded.identities = by_time(instruments, times_ns)
        elif reading.identity == "trade_id":
            decoded.identities = by_trade_id(instruments, self._ids("trade_id", trades, check))
        if reading.with_trade_ids:
            # A bad id costs no tick here, as it cost none when these records were first read.
            decoded.trade_ids = id_texts(self._ids("trade_id", trades, ColumnChecker()))
        if check.faults:
            good = np.ones(len(trades), np.bool_)
            good[list(check.faults)] = False
            keep = good.tolist()
            decoded.ticks, decoded.places = ticks.where(good), trades.numbers[good]
            decoded.identities = decoded.identities and list(compress(decoded.identities, keep))
            decoded.trade_ids = decoded.trade_ids and list(compress(decoded.trade_ids, keep))
            decoded.refusals = self.refusals(trades, check.faults)
        return decoded

    def read_cancels(self, rows: Rows) -> Decoded:
        check, price_check = ColumnChecker(), ColumnChecker()
        named = self._named_trades("trade_id", rows, check)
        prices = self._prices("amount", rows, price_check).tolist()
        for row, (reason, detail) in price_check.faults.items():
            if named[row][2] is None:
                check.faults.setdefault(row, (reason, f"a cancel without a trade_id: {detail}"))
        cancels = [
            Amendment(instrument, time_ms, trade_id, price if trade_id is None else None)
            for (instrument, time_ms, trade_id), price in zip(named, prices, strict=True)
        ]
        return self._amended(rows, cancels, check.faults)

    def read_corrections(self, rows: Rows) -> Decoded:
        def either(own: str, usual: str) -> str:
            return own if own in self._paths else usual

        check = ColumnChecker()
        id_name, size_name = either("corrected trade_id", "trade_id"), either("new size", "size")
        named = self._named_trades(id_name, rows, check)
        missing = (Reason.MISSING_FIELD, f"{self._labels[id_name]}: missing in a correction")
        check.faults = {r: missing for r, one in enumerate(named) if one[2] is None} | check.faults
        prices = self._prices(either("new amount", "amount"), rows, check).tolist()
        sizes = np.abs(self._sizes(size_name, rows, check)).tolist()
        sent_sizes = rows.column(self._paths[size_name])
        new_ids: list[str | None] = [None] * len(rows)
        if "new trade_id" in self._paths:
            new_ids = id_texts(self._ids("new trade_id", rows, check))
        corrections = [
            Amendment(*trade, None, price, None if sent is None else size, new_id)
            for trade, price, size, sent, new_id in zip(
                named, prices, sizes, sent_sizes, new_ids, strict=True
            )
        ]
        return self._amended(rows, corrections, check.faults)

    def sides(self, trades: Rows) -> Sides | None:
        """By the mapping's conditions. None: it has none, or no trade has a value for them."""
        column = trades.column(self._side_tests[0].path) if self._side_tests else []
        if column.count(None) == len(column):
            return None
        bought, sold = (as_mask(test.holds(column)).view(np.int8) for test in self._side_tests)
        return bought - sold

    def refusals(self, rows: Rows, faults: Faults) -> list[Refusal]:
        faulty = np.sort(np.fromiter(faults, np.int64, len(faults)))
        places = rows.places[faulty]
        ranks = np.arange(len(faulty)) - places.searchsorted(places)
        numbers, refusals = rows.numbers, []
        for at in np.flatnonzero(ranks <= MAX_REFUSALS_EACH).tolist():
            row = int(faulty[at])
            reason, detail = faults[row]
            if is_json_text(node := rows.nodes[row]):
                reason, detail = ENCODED_TWICE.reason, ENCODED_TWICE.detail
            elif not isinstance(node, self._containers):
                reason, detail = Reason.MALFORMED, f"{show(node)} is not a trade"
            if ranks[at] == MAX_REFUSALS_EACH:
                rest = int(places.searchsorted(places[at], "right")) - at
                detail = f"{rest:,} more of this message were refused, starting with: {detail}"
            refusals.append(Refusal(int(numbers[row]), reason, detail))
        return refusals

    def _amended(self, rows: Rows, amendments: list[Amendment], faults: Faults) -> Decoded:
        decoded = self._reading.nothing()
        numbered = enumerate(zip(rows.numbers.tolist(), amendments, strict=True))
        decoded.amendments = [(at, 0, each) for row, (at, each) in numbered if row not in faults]
        decoded.refusals = self.refusals(rows, faults)
        return decoded

    def _named_trades(
        self, id_name: str, rows: Rows, check: ColumnChecker
    ) -> list[tuple[str, int, str | None]]:
        instruments, _ = self._instruments(rows, check)
        times_ms = (self._times_ns(rows, check) // NS_PER_MS).tolist()
        ids = id_texts(self._ids(id_name, rows, check))
        return list(zip(instruments, times_ms, ids, strict=True))

    def _column(self, name: str, rows: Rows, check: ColumnChecker) -> list[Any]:
        path = self._paths[name]
        column = rows.column(path)
        return check.keys(column, self._labels[name]) if path == _KEY else column

    def _instruments(self, rows: Rows, check: ColumnChecker) -> tuple[list[str], str]:
        """With a warning, if the record's key is probably not the name that it stands in for."""
        names, warning = self._column("instrument", rows, check), ""
        label, is_mapped = self._labels["instrument"], self._mapping.instrument is not None
        if not is_mapped and None in names:
            nameless, keys = rows.where([name is None for name in names]), rows.column(_KEY)
            names = [key if name is None else name for name, key in zip(names, keys, strict=True)]
            names = check.keys(names, label)
            if key := self._other_name(nameless):
                warning = (
                    f"the records' keys are taken for instruments, but differ from their {key};"
                    f" if that is the name, set --field instrument={key}"
                )
        names = check.instruments(names, label, allow_ids=is_mapped)
        if prefix := self._reading.prefix:
            prefixed = [prefix + name for name in names]
            names = check.instruments(prefixed, f"{label} with its prefix", allow_ids=False)
        return names, warning

    def _other_name(self, nameless: Rows) -> str | None:
        """The key of a field that seems to name the instrument, and is not the record's key."""
        sample = nameless.at(nameless.nodes[:_SAMPLE_ROWS], nameless.places[:_SAMPLE_ROWS])
        keys = sample.column(_KEY)
        for path in self._naming:
            for name, key in zip(sample.column(path), keys, strict=True):
                if type(name) is str and key and name.encode(errors="replace") != key:
                    return path.text
        return None

    def _prices(self, name: str, rows: Rows, check: ColumnChecker) -> Floats:
        column, label = self._column(name, rows, check), self._labels[name]
        # Our own format has two names for the price.
        others = rows.column(_PRICE) if name == "amount" and not self._mapping.price else []
        if others.count(None) < len(others):
            if column.count(None) == len(column):
                column, label = others, "price"
            else:
                ambiguous = (Reason.BAD_FIELD, f"{AMBIGUOUS}; {self._way_out(rows)}")
                for row, price in enumerate(others):
                    if column[row] is None:
                        column[row] = price
                    elif price is not None:
                        check.faults.setdefault(row, ambiguous)
        return check.prices(column, label, self._mapping.price_scale)

    def _way_out(self, rows: Rows) -> str:
        key = self._other_name(rows.where([not n for n in rows.column(self._paths["instrument"])]))
        return "choose with --field amount=price" + (f" --field instrument={key}" if key else "")

    def _times_ns(self, rows: Rows, check: ColumnChecker) -> Ints:
        is_of_record = self._paths["timestamp"].origin is Origin.RECORD_TIME
        return check.times_ns(
            self._column("timestamp", rows, check),
            self._labels["timestamp"],
            "ms" if is_of_record else self._mapping.time_unit,
            self._reading.timezone,
        )

    def _sizes(self, name: str, rows: Rows, check: ColumnChecker) -> Floats:
        column = self._column(name, rows, check)
        if name == "size" and "exact_size" in self._paths:
            exact = zip(rows.column(self._paths["exact_size"]), column, strict=True)
            column = [size if digits is None else digits for digits, size in exact]
        if self._mapping.signed_size:
            signed = [0 if size is None else size for size in column]
            return check.prices(signed, self._labels[name], None)
        return check.sizes(column, self._labels[name])

    def _ids(self, name: str, rows: Rows, check: ColumnChecker) -> list[Any]:
        ids = check.trade_ids(self._column(name, rows, check), self._labels[name])
        for path in reversed(self._id_scope):
            scopes = check.trade_ids(rows.column(path), f"exchange ({path.text})")
            ids = [
                trade_id if scope is None or trade_id in (None, "") else f"{scope}:{trade_id}"
                for scope, trade_id in zip(scopes, ids, strict=True)
            ]
        if check.faults:  # Half of an id could be another trade's whole one.
            return [None if row in check.faults else one for row, one in enumerate(ids)]
        return ids
