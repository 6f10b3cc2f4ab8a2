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
from itertools import chain, compress, count, repeat
from operator import not_, or_
from typing import Any, NamedTuple

import msgspec
import numpy as np

from tickstats._decode.mapping import RECORD_KEY, RECORD_TIME, Condition, Mapping
from tickstats._decode.protocol import Record
from tickstats._decode.values import DECIMAL_TEXT, show
from tickstats._ticks import Ints, Mask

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


def message_type(routes: Iterable[Route], *, from_json: bool, shares_gil: bool = False) -> Any:
    """A type for JSON text, or else for objects that have already been deserialized.

    With `shares_gil`, each object runs a little Python, which gives other threads their turn.
    """
    methods = {"__post_init__": lambda _: None} if shares_gil else {}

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
            or_,
            [_struct(members, methods) if members else dict, array, str, int, float, bool, None],
        )

    return shape(frozenset(routes))


def _struct(members: dict[str, Any], methods: dict[str, Any]) -> type:
    return msgspec.defstruct(
        "Node",
        [(_attribute(key), kind, None) for key, kind in members.items()],
        rename={_attribute(key): key for key in members},
        namespace=methods,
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
    kept: Ints | None = None  # see `numbers`

    def __len__(self) -> int:
        return len(self.nodes)

    @property
    def numbers(self) -> Ints:
        """Where each row stood before `where` left any out."""
        return np.arange(len(self)) if self.kept is None else self.kept

    def at(self, nodes: list[Any], places: Ints) -> "Rows":
        """Other rows of the same messages, numbered afresh."""
        return Rows(self.records, self.messages, nodes, places)

    def where(self, keep: list[bool]) -> "Rows":
        if all(keep):
            return self
        if not any(keep):
            return self.at([], self.places[:0])
        mask = as_mask(keep)
        nodes = list(compress(self.nodes, keep))
        return Rows(self.records, self.messages, nodes, self.places[mask], self.numbers[mask])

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


def as_mask(truths: list[bool]) -> Mask:
    """Several times faster than NumPy's own conversion."""
    return np.frombuffer(bytes(truths), np.bool_)


class Filter:
    def __init__(self, condition: Condition) -> None:
        self.path = Path.parse(condition.path)
        self._negated = condition.negated
        meant = [each for text in condition.values for each in meanings(text, condition.path)]
        # Apart, because to a set true is 1 and false is 0.
        self._booleans: set[object] = {each for each in meant if type(each) is bool}
        self._others = {each for each in meant if type(each) is not bool}
        self._is_confusable = not {0, 1}.isdisjoint(meant)

    def apply(self, rows: Rows) -> Rows:
        return rows.where(self.holds(rows.column(self.path)))

    def holds(self, column: list[Any]) -> list[bool]:
        if column and column[0] is None and column.count(None) == len(column):
            return [(None in self._others) != self._negated] * len(column)
        try:
            found = self._find_quickly(column)
        except TypeError:  # objects, or arrays among other values
            found = list(map(self._is_or_holds_wanted, column))
        return list(map(not_, found)) if self._negated else found

    def _find_quickly(self, column: list[Any]) -> list[bool]:
        wanted = self._others
        if self._is_confusable:
            kinds = set(map(type, column))
            if kinds == {bool}:
                wanted = self._booleans
            elif bool in kinds or list in kinds:
                return list(map(self._is_or_holds_wanted, column))
        try:
            return list(map(wanted.__contains__, column))
        except TypeError:
            lacks = wanted.isdisjoint
            return [not lacks(each) if type(each) is list else each in wanted for each in column]

    def _is_or_holds_wanted(self, value: object) -> bool:
        """Feeds list a trade's conditions in an array, so any one of its items may match."""
        for item in value if type(value) is list else (value,):
            wanted = self._booleans if type(item) is bool else self._others
            if isinstance(item, Hashable) and item in wanted:
                return True
        return False


def meanings(text: str, path: str) -> Iterator[object]:
    """A command line has only text, so 12 stands for the number and for "12"."""
    yield text.encode(errors="surrogateescape") if path == RECORD_KEY else text
    if text in _LITERALS:
        yield _LITERALS[text]
    elif DECIMAL_TEXT.fullmatch(text):
        yield int(text) if text.lstrip("+-").isdigit() else float(text)


class Kinds(NamedTuple):
    trades: Rows
    cancels: list[Rows]
    corrections: list[Rows]


class Selection:
    """Finds a mapping's trades in messages, and tells them from its cancels and corrections."""

    def __init__(self, mapping: Mapping) -> None:
        filters = [Filter(condition) for condition in mapping.where]
        self._message_filters = [each for each in filters if each.path.origin is Origin.MESSAGE]
        self._trade_filters = [each for each in filters if each.path.origin is not Origin.MESSAGE]
        self._cancels = [Filter(condition) for condition in mapping.cancel_when]
        self._corrections = [Filter(mapping.correction.when)] if mapping.correction else []
        self._amendment_paths = {each.path for each in self._cancels + self._corrections}
        self.route = _route_to_trades(mapping)
        self._sort_by = Path.parse(mapping.trade_id or "trade_id") if mapping.sorts_by_id else None
        # Selections that share this find the same rows.
        self.search = (self.route, self._sort_by, *(c for c in mapping.where if c.path[0] == "$"))

    def route_to(self, path: Path) -> Route:
        """The way from the top of a message to the path's end."""
        return (*self.route, *path.steps) if path.origin is Origin.TRADE else path.steps

    def where_routes(self) -> list[Route]:
        return [self.route_to(each.path) for each in self._message_filters + self._trade_filters]

    def routes(self) -> list[Route]:
        paths = filter(None, [*self._amendment_paths, self._sort_by])
        return [*self.where_routes(), *map(self.route_to, paths)]

    def find(self, rows: Rows) -> Rows:
        """From whole messages to the trades in them."""
        for message_filter in self._message_filters:
            rows = message_filter.apply(rows)
        for step in self.route:
            if isinstance(step, str):
                rows = rows.at(follow(rows.nodes, [step]), rows.places)
                rows = rows.where([node is not None for node in rows.nodes])
            else:
                rows = rows.at(*walk(rows.nodes, rows.places))
        nodes = rows.nodes
        if self._sort_by:
            # Digits are in the order of their numbers once the shorter come first.
            ids = [each if type(each) is str else show(each) for each in rows.column(self._sort_by)]
            order = sorted(zip(rows.places.tolist(), map(len, ids), ids, count()))
            nodes = [nodes[each[-1]] for each in order]
        return rows.at(nodes, rows.places)

    def keep(self, found: Rows) -> Rows:
        """The trades alone."""
        return self.sort(found).trades

    def sort(self, found: Rows) -> Kinds:
        cancels: list[Rows] = []
        corrections: list[Rows] = []
        columns = {path: found.column(path) for path in self._amendment_paths}
        if any(any(test.holds(columns[test.path])) for test in self._cancels + self._corrections):
            found, cancels = self._take_out(found, self._cancels)
            found, corrections = self._take_out(found, self._corrections)
        for trade_filter in self._trade_filters:
            found = trade_filter.apply(found)
        return Kinds(found, cancels, corrections)

    def _take_out(self, rows: Rows, tests: list[Filter]) -> tuple[Rows, list[Rows]]:
        taken = []
        for test in tests:
            hits = test.holds(rows.column(test.path))
            if any(hits):
                taken.append(self._keep_amendments(rows.where(hits)))
                rows = rows.where([not hit for hit in hits])
        return rows, list(filter(None, taken))

    def _keep_amendments(self, rows: Rows) -> Rows:
        """A cancel says less than its trade did, so what it does not say cannot leave it out."""
        for trade_filter in self._trade_filters:
            column = rows.column(trade_filter.path)
            holding = zip(trade_filter.holds(column), column, strict=True)
            rows = rows.where([holds or value is None for holds, value in holding])
        return rows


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
