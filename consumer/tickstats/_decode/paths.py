"""Dotted paths, compiled into a msgspec type and followed a column at a time.

The type keeps only what some path leads to, so the rest of a message is skipped unparsed. At every
level it admits any kind of value: a message of another shape decodes too, and has None there.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, reduce
from itertools import chain, compress, repeat
from operator import or_
from typing import Any

import msgspec
import numpy as np

from tickstats._decode.mapping import RECORD_KEY, RECORD_TIME, Condition, Mapping
from tickstats._decode.protocol import Record
from tickstats._decode.values import DECIMAL_TEXT, show
from tickstats._ticks import Ints

MAX_PATH_STEPS = 32
_STEP = re.compile(r'[^"\\\x00-\x1f\ud800-\udfff]+')  # msgspec matches no key that needs escapes
_INDEX = re.compile("[0-9]{1,9}")


class Marker(Enum):
    WALK = auto()  # if this is an array, the route goes on from each of its items
    DIGITS = auto()  # the route ends at a number whose digits a double might not hold


Route = tuple[str | Marker, ...]


class Origin(Enum):
    TRADE = auto()
    MESSAGE = auto()
    RECORD_KEY = auto()
    RECORD_TIME = auto()


@dataclass(frozen=True, slots=True)
class Path:
    text: str
    origin: Origin
    steps: tuple[str, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Path":
        if text in (RECORD_KEY, RECORD_TIME):
            return cls(text, Origin.RECORD_KEY if text == RECORD_KEY else Origin.RECORD_TIME)
        steps = text.split(".")
        misspelt = re.search(r"\[[0-9*]*\]|^@", text)
        if misspelt or len(steps) > MAX_PATH_STEPS or not all(map(_STEP.fullmatch, steps)):
            raise ValueError(f"{show(text)} is not a path such as data.p, 3.0, $.symbol or @key")
        if steps[0] == "$":
            return cls(text, Origin.MESSAGE, tuple(steps[1:]))
        return cls(text, Origin.TRADE, tuple(steps))


def is_index(step: str) -> bool:
    return _INDEX.fullmatch(step) is not None


def message_type(routes: Iterable[Route], *, from_json: bool) -> Any:
    """A type for JSON text, or else for objects that have already been deserialized."""

    @cache
    def shape(routes: frozenset[Route]) -> Any:
        keys: dict[str, set[Route]] = defaultdict(set)
        items: set[Route] = set()
        for route in routes:
            if route and route[0] is Marker.WALK:
                route = route[1:]
                items.add(route)
            if route and isinstance(step := route[0], str):
                keys[step].add(route[1:])
                if is_index(step):  # on an object it is still a key, as FIX tags are
                    items.add(route[1:])
        if not keys and not items and (not from_json or (Marker.DIGITS,) in routes):
            return Any
        members = {key: shape(frozenset(rest)) for key, rest in sorted(keys.items())}
        item = shape(frozenset(items)) if items else Any
        array = list[item]  # type: ignore[valid-type]
        return reduce(
            or_, [_struct(members) if members else dict, array, str, int, float, bool, None]
        )

    return shape(frozenset(routes))


def _struct(members: dict[str, Any]) -> type:
    return msgspec.defstruct(
        "Node",
        [(_attribute(key), kind, None) for key, kind in members.items()],
        rename={_attribute(key): key for key in members},
        eq=False,
        gc=False,
    )


@cache
def _attribute(key: str) -> str:
    """An identifier for any key, and one that no list, string or number has."""
    return f"key_{key.encode().hex()}"


def follow(nodes: list[Any], steps: Iterable[str]) -> list[Any]:
    """What each node has at the end of the steps, or None."""
    for step in steps:
        name = _attribute(step)
        if is_index(step):
            index = int(step)
            nodes = [
                node[index]
                if type(node) is list and index < len(node)
                else getattr(node, name, None)
                for node in nodes
            ]
        else:
            nodes = list(map(getattr, nodes, repeat(name), repeat(None)))
    return nodes


def walk(nodes: list[Any], owners: Ints) -> tuple[list[Any], Ints]:
    """Puts its items in the place of each array, and repeats its owner for each."""
    if list not in set(map(type, nodes)):
        return nodes, owners
    groups = [node if type(node) is list else (node,) for node in nodes]
    return list(chain.from_iterable(groups)), np.repeat(owners, list(map(len, groups)))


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
