"""Dotted paths, compiled into a msgspec type and followed a column at a time.

The type keeps only what some path leads to, so the rest of a message is skipped unparsed. At every
level it admits any kind of value: a message of another shape decodes too, and has None there.
"""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cache, reduce
from itertools import chain, repeat
from operator import or_
from typing import Any

import msgspec
import numpy as np

from tickstats._decode.mapping import RECORD_KEY, RECORD_TIME
from tickstats._decode.values import show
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
