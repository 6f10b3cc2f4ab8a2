"""Finds a mapping's trades in messages: its `each` and its `where`."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from tickstats._decode.mapping import RECORD_KEY, Condition, Mapping
from tickstats._decode.paths import Marker, Origin, Path, Route, follow, is_index, walk
from tickstats._decode.protocol import Record
from tickstats._decode.values import DECIMAL_TEXT
from tickstats._ticks import Ints

_LITERALS = {"true": True, "false": False, "null": None}


@dataclass(slots=True)
class Rows:
    """Parts of messages, each with the place of the record that it came from."""

    records: Sequence[Record]
    messages: list[Any]  # one for each record
    nodes: list[Any]
    places: Ints

    def __len__(self) -> int:
        return len(self.nodes)

    def at(self, nodes: list[Any], places: Ints) -> "Rows":
        return Rows(self.records, self.messages, nodes, places)

    def where(self, keep: list[bool]) -> "Rows":
        if all(keep):
            return self
        if not any(keep):
            return self.at([], self.places[:0])
        return self.at(list(compress(self.nodes, keep)), self.places[np.array(keep, np.bool_)])

    def column(self, path: Path) -> list[Any]:
        if path.origin is Origin.TRADE:
            return follow(self.nodes, path.steps)
        places = self.places.tolist()
        if path.origin is Origin.MESSAGE:
            return follow([self.messages[place] for place in places], path.steps)
        if path.origin is Origin.RECORD_KEY:
            return [self.records[place].key() for place in places]
        times_ms = [self.records[place].timestamp()[1] for place in places]
        return [time_ms if time_ms >= 0 else None for time_ms in times_ms]


class Filter:
    def __init__(self, condition: Condition) -> None:
        self.path = Path.parse(condition.path)
        self._negated = condition.negated
        meanings = [each for text in condition.values for each in _meanings(text, condition.path)]
        self._wanted = set(meanings)
        # To a set, true is 1 and false is 0.
        self._wanted_exactly = {(type(each) is bool, each) for each in meanings}
        self._is_confusable = not self._wanted.isdisjoint((0, 1))

    def apply(self, rows: Rows) -> Rows:
        column = rows.column(self.path)
        test = self._is_or_holds_wanted if self._is_confusable else self._wanted.__contains__
        try:
            found = list(map(test, column))
        except TypeError:  # an array or an object
            found = list(map(self._is_or_holds_wanted, column))
        return rows.where([not hit for hit in found] if self._negated else found)

    def _is_or_holds_wanted(self, value: object) -> bool:
        """Feeds list a trade's conditions in an array, so any one of its items may match."""
        items = value if isinstance(value, list) else [value]
        return any(
            isinstance(item, Hashable) and (type(item) is bool, item) in self._wanted_exactly
            for item in items
        )


def _meanings(text: str, path: str) -> Iterator[object]:
    """A command line has only text, so 12 stands for the number and for "12"."""
    yield text.encode(errors="surrogateescape") if path == RECORD_KEY else text
    if text in _LITERALS:
        yield _LITERALS[text]
    elif DECIMAL_TEXT.fullmatch(text):
        yield int(text) if text.lstrip("+-").isdigit() else float(text)


class Selection:
    def __init__(self, mapping: Mapping) -> None:
        filters = [Filter(condition) for condition in mapping.where]
        self._message_filters = [each for each in filters if each.path.origin is Origin.MESSAGE]
        self._trade_filters = [each for each in filters if each.path.origin is not Origin.MESSAGE]
        self._route = _route_to_trades(mapping)

    def route_to(self, path: Path) -> Route:
        """The way from the top of a message to the path's end."""
        return (*self._route, *path.steps) if path.origin is Origin.TRADE else path.steps

    def routes(self) -> list[Route]:
        filters = self._message_filters + self._trade_filters
        return [self.route_to(each.path) for each in filters]

    def find(self, rows: Rows) -> Rows:
        """From whole messages to the trades in them."""
        for message_filter in self._message_filters:
            rows = message_filter.apply(rows)
        for step in self._route:
            if isinstance(step, str):
                rows = rows.at(follow(rows.nodes, [step]), rows.places)
                rows = rows.where([node is not None for node in rows.nodes])
            else:
                rows = rows.at(*walk(rows.nodes, rows.places))
        return rows

    def keep(self, trades: Rows) -> Rows:
        for trade_filter in self._trade_filters:
            trades = trade_filter.apply(trades)
        return trades


def _route_to_trades(mapping: Mapping) -> Route:
    if mapping.each is None:
        # An array is a list of trades, unless the mapping reads it by position.
        texts = [*mapping.fields.values(), *(condition.path for condition in mapping.where)]
        first_steps = [step for text in texts for step in Path.parse(text).steps[:1]]
        return () if any(map(is_index, first_steps)) else (Marker.WALK,)
    each = Path.parse(mapping.each)
    if each.origin not in (Origin.TRADE, Origin.MESSAGE):
        raise ValueError(f"trades are in the message, not in {each.text}")
    route: list[str | Marker] = []
    for step in each.steps:
        route += [step] if is_index(step) else [Marker.WALK, step]
    return (*route, Marker.WALK)
