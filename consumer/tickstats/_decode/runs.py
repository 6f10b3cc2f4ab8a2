"""Decodes runs of the log's records on either lane.

The compiled scanner takes the messages that it fully understands. Each of the others goes to the
Python decoder, and keeps its place in the order.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, cast

import numpy as np

from tickstats import _compiled
from tickstats._decode.mapping import FIELD_NAMES, RECORD_TIME, Condition, Mapping
from tickstats._decode.messages import MAX_MESSAGE_BYTES
from tickstats._decode.paths import Marker, Origin, Path, Selection, is_index, meanings
from tickstats._decode.protocol import Decoded, Decoder, Record, merge, moved
from tickstats._decode.times import NS_PER_UNIT
from tickstats._decode.trades import NAMING_KEYS, Reading
from tickstats._decode.values import MAX_TRADE_ID_CHARS, scale_prices
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE, Ticks

_MAX_SCANNED_PRICE = 1e15


class RunDecoder:
    def __init__(self, general: Decoder, mappings: Sequence[Mapping], reading: Reading) -> None:
        """With no mappings, nothing is scanned."""
        self.recoveries = general.recoveries
        self._general, self._reading = general, reading
        self._scale = mappings[0].price_scale if mappings else None
        self._scanner = self._scanner_ahead = None
        self._scanning_ahead = threading.Lock()
        if _compiled.IS_USABLE and mappings:
            with suppress(OverflowError, UnicodeError):  # Only the scanner has these limits.
                plan, new = _plan(mappings, reading), _compiled.extension.Scanner
                self._scanner, self._scanner_ahead = new(plan), new(plan)

    def decode(self, records: Sequence[Record]) -> Decoded:
        return self.decode_until(records, lambda record: False)[0]

    def scan_ahead(self, records: Sequence[Record]) -> None:
        """On any thread, and mostly without the GIL. The run keeps the result for `decode`."""
        if self._scanner_ahead and isinstance(records, _compiled.extension.Run):
            with self._scanning_ahead:
                records.scanned = self._columns(self._scanner_ahead, records)

    def decode_until(
        self, records: Sequence[Record], is_marker: Callable[[Record], bool]
    ) -> tuple[Decoded, int | None]:
        """Up to the first marker, whose place it gives too. A marker has no value."""
        if self._scanner and isinstance(records, _compiled.extension.Run):
            marker = next((at for at in records.without_value() if is_marker(records[at])), None)
            run = records if marker is None else records[:marker]
            return self._scan(self._scanner, run), marker
        values, marker = [record.value() for record in records], None
        if not all(values):
            empty = (place for place, value in enumerate(values) if value is None)
            marker = next((place for place in empty if is_marker(records[place])), None)
            records, values = records[:marker], values[:marker]
        return self._general.decode(records, values) if values else self._reading.nothing(), marker

    def _scan(
        self, scanner: "_compiled.extension.Scanner", run: "_compiled.extension.Run"
    ) -> Decoded:
        scanned, left = run.scanned or self._columns(scanner, run)
        run.scanned = None  # The caller may change what it is given.
        if not len(left):
            return scanned
        records = [run[place] for place in left.tolist()]
        rest = moved(self._general.decode(records, [record.value() for record in records]), left)
        if rest.held_from is not None:
            scanned, _ = self._columns(scanner, run[: rest.held_from])
        if scanned.places is None:
            scanned.places = np.arange(len(scanned.ticks))
        return merge([scanned, rest])

    def _columns(
        self, scanner: "_compiled.extension.Scanner", run: "_compiled.extension.Run"
    ) -> tuple[Decoded, Any]:
        columns = scanner.scan(run)
        names, prices, times_ms, sizes, sides, places, identities, ids, skipped, left = columns
        prices = prices if self._scale is None else scale_prices(prices, self._scale)
        # Nobody changes these lists, and the engine reads the packed ones without unpacking them.
        ticks = Ticks(cast(list[str], names), prices, times_ms, sizes)
        ticks.sides = sides if np.count_nonzero(sides) else None
        is_one_each = len(places) == len(run) and not skipped and not len(left)
        decoded = Decoded(ticks, None if is_one_each else places, skipped=skipped)
        if self._reading.identity:
            decoded.identities = cast(list[Any], identities)
        if self._reading.with_trade_ids:
            decoded.trade_ids = cast(list[Any], ids)
        return decoded, left


def _plan(mappings: Sequence[Mapping], reading: Reading) -> SimpleNamespace:
    """The mappings in the scanner's terms, in the order in which MappedDecoder tries them."""
    scales = {mapping.price_scale for mapping in mappings}
    if len(scales) > 1 or abs(float(scales.pop() or 1)) > MAX_MAGNITUDE / _MAX_SCANNED_PRICE:
        raise OverflowError("a scaled price might have to be refused")
    by_search: dict[object, list[SimpleNamespace]] = {}
    for mapping in mappings:
        selection = Selection(mapping)
        alike = by_search.setdefault(selection.search, [])
        alike.append(_describe(mapping, selection, starts_search=not alike))
    return SimpleNamespace(
        mappings=[each for alike in by_search.values() for each in alike],
        prefix=reading.prefix.encode(),
        identity=reading.identity,
        with_trade_ids=reading.with_trade_ids,
        max_bytes=(MAX_MESSAGE_BYTES, MAX_INSTRUMENT_CHARS, MAX_TRADE_ID_CHARS),
    )


def _describe(mapping: Mapping, selection: Selection, *, starts_search: bool) -> SimpleNamespace:
    fields = {name: mapping.fields.get(name, name) for name in FIELD_NAMES}
    unit = "ms" if fields["timestamp"] == RECORD_TIME else mapping.time_unit
    of_message = [one for one in mapping.where if Path.parse(one.path).origin is Origin.MESSAGE]
    corrections = [mapping.correction.when] if mapping.correction else []
    return SimpleNamespace(
        starts_search=starts_search,
        route=(Origin.MESSAGE.name, list(map(_step, selection.route))),
        sort_by=_path(fields["trade_id"] if mapping.sorts_by_id else None),
        message_tests=list(map(_test, of_message)),
        trade_tests=[_test(one) for one in mapping.where if one not in of_message],
        amendment_tests=list(map(_test, [*mapping.cancel_when, *corrections])),
        side_tests=list(map(_test, mapping.side_tests)),
        instrument=_path(fields["instrument"]),
        naming_keys=[] if mapping.instrument else [key.encode() for key in NAMING_KEYS],
        price=_path(fields["amount"]),
        other_price=_path(None if mapping.price else "price"),
        timestamp=_path(fields["timestamp"]),
        unit_ns=NS_PER_UNIT[unit] if unit else 0,
        size=_path(fields["size"]),
        exact_size=_path(mapping.exact_size),
        is_size_signed=mapping.signed_size,
        trade_id=_path(fields["trade_id"]),
        id_scopes=list(map(_path, mapping.id_scope)),
    )


def _path(text: str | None) -> tuple[str, list[tuple[bytes | None, int]]] | None:
    path = Path.parse(text) if text else None
    return (path.origin.name, list(map(_step, path.steps))) if path else None


def _step(step: str | Marker) -> tuple[bytes | None, int]:
    if isinstance(step, Marker):
        return None, -1
    return step.encode(), int(step) if is_index(step) else -1


def _test(condition: Condition) -> tuple[object, list[tuple[int, bytes]], bool]:
    values = [one for text in condition.values for one in _spellings(text, condition.path)]
    return _path(condition.path), values, condition.negated


def _spellings(text: str, path: str) -> Iterator[tuple[int, bytes]]:
    """The scanner compares no number with a fraction: it leaves such a message to Python."""
    kind = _compiled.extension.Kind
    for meaning in meanings(text, path):
        if isinstance(meaning, str | bytes):
            yield kind.STRING, text.encode(errors="surrogatepass")
        elif meaning is None or isinstance(meaning, bool):
            yield {None: kind.NOTHING, False: kind.FALSE, True: kind.TRUE}[meaning], b""
        elif isinstance(meaning, int) or (isinstance(meaning, float) and meaning.is_integer()):
            yield kind.INTEGER, b"%d" % meaning
