"""What a sample of messages holds: its trades, their paths, and whether others are among them."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from tickstats._decode.format import Format
from tickstats._decode.mapping import Condition, Mapping
from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Filter, Marker, Origin, Path, Route, Rows, Selection
from tickstats._decode.values import show
from tickstats._files.columns import MAX_LISTED_COLUMNS, words
from tickstats._files.source import MAX_JSON_BYTES

# A trade's plain values by their paths, with those of its message under `$.`.
Leaves = dict[str, Any]

MAX_TRADES = 5_000
MAX_PATHS = 200
MAX_DEPTH = 4
_MAX_KEYS = 5_000

CHANNEL_KEYS = {"channel", "ch", "topic", "stream"}
_KIND_KEYS = {*CHANNEL_KEYS, "type", "msgtype", "event", "e", "ev", "t", "feed", "table", "kind"}
TRADE_WORDS = {"trade", "trades", "match", "matches", "execution", "executions", "deal", "deals"}
PLAIN_WORDS = {*TRADE_WORDS, "agg", "all", "futures", "market", "public", "spot"}
BOOK_WORDS = {
    *("book", "books", "orderbook", "depth", "l2", "l2update", "level2", "bids", "asks"),
    *("order", "orders", "open", "done", "received"),
}
_OTHER_WORDS = {*BOOK_WORDS, "quote", "quotes", "bid", "ask", "bbo", "ticker", "tickers", "kline"}
_TRADE = Path("", Origin.TRADE)
_whole_messages = MessageReader([(Marker.DIGITS,)], MAX_JSON_BYTES)


class Mixture(NamedTuple):
    path: str
    trades: list[str]
    others: list[str]

    def __str__(self) -> str:
        values = ", ".join(map(show, [*self.trades[:3], *self.others[:3]]))
        return f"mixes trades with other kinds of message: {show(self.path)} is {values}"

    @property
    def remedy(self) -> str:
        return f"Keep the trades with {where_flags(self.where)}"

    @property
    def where(self) -> tuple[Condition, ...]:
        # A value such as trade.BTC would also leave out every other instrument.
        if len(self.trades) == 1 and PLAIN_WORDS.issuperset(words(self.trades[0])):
            return (Condition(self.path, (self.trades[0],)),)
        return tuple(Condition(self.path, (value,), negated=True) for value in self.others)


def unsettled_mixture(rows: Sequence[Leaves], price: str, flags: Mapping) -> Mixture | None:
    """Whether rows that are no trades have a price too, with no `--where` about their kind."""
    amending = (Condition("action", ("cancel", "correct")), *flags.cancel_when)
    cancels = [(each.path, value) for each in amending for value in each.values]
    rows = [row for row in rows if all(row.get(path) != value for path, value in cancels)]
    mixture = find_mixture([row for row in rows if price in row])
    return None if any(_is_kind_key(condition.path) for condition in flags.where) else mixture


def _is_kind_key(path: str) -> bool:
    return bool(_KIND_KEYS.intersection(words(path)[-1:]))


def kind_paths(rows: Sequence[Leaves]) -> list[str]:
    """Those that may say what kind of message a row is."""
    return list(filter(_is_kind_key, paths_of(rows)))


def find_mixture(rows: Sequence[Leaves]) -> Mixture | None:
    """A key whose values tell the trades among these rows from something else."""
    found = []
    for path in kind_paths(rows):
        shapes: dict[str, set[frozenset[str]]] = defaultdict(set)
        for row in rows:
            if isinstance(value := row.get(path, "null"), str) and value.isprintable():
                shapes[value].add(frozenset(row) - {path})
        others = [value for value in shapes if _OTHER_WORDS.intersection(words(value))]
        trades = [value for value in shapes if TRADE_WORDS.intersection(words(value))]
        others = [value for value in others if value not in trades]
        # A word that we do not know goes with the known ones only if it has their keys.
        known = set().union(*(shapes[value] for value in trades or others))
        unlike = [value for value in shapes if known and known.isdisjoint(shapes[value])]
        if trades:
            others = list(dict.fromkeys(others + unlike))
        if others and (trades or unlike):
            found.append(Mixture(path, trades or unlike, others))
    return min(found, key=lambda mixture: mixture.where[0].negated, default=None)


def kept_trades(texts: Sequence[bytes | None], mapping: Mapping) -> tuple[list[Leaves], list[str]]:
    """The trades that the mapping's `each` and `where` keep, and all their keys."""
    finder = Selection(replace(mapping, where=()))
    filters = [Filter(condition) for condition in mapping.where]
    filters = [each for each in filters if each.path.origin in (Origin.TRADE, Origin.MESSAGE)]

    def found_by(routes: list[Route]) -> Rows:
        messages = list(map(MessageReader(routes, MAX_JSON_BYTES).read, readable))
        return finder.find(Rows((), messages, messages, np.arange(len(messages))))

    readable = [text for text in texts if type(_whole_messages.read(text)) is not Unreadable]
    to_trades = finder.route_to(_TRADE)
    whole = found_by([(*to_trades, Marker.DIGITS)])
    rows = found_by([to_trades, *(finder.route_to(each.path) for each in filters)])
    # Each trade poses as a message of its own, so that its place tells which were kept.
    rows = Rows((), rows.column(Path("$", Origin.MESSAGE)), rows.nodes, np.arange(len(rows)))
    for each in filters:
        rows = each.apply(rows)
    outside: dict[int, Leaves] = defaultdict(dict)
    trades: list[Leaves] = []
    keys: dict[str, Any] = {}
    for row in rows.places[:MAX_TRADES].tolist():
        if mapping.each and (place := int(whole.places[row])) not in outside:
            message = _whole_messages.read(readable[place])
            if isinstance(message, dict):
                outside[place] = _leaves({**message, mapping.each.split(".")[0]: None}, "$.")
        if isinstance(node := whole.nodes[row], dict):
            trades.append(_leaves(node) | outside[int(whole.places[row])])
            keys |= node
    return trades, list(keys)


def _leaves(node: Any, prefix: str = "") -> Leaves:
    leaves: Leaves = {}
    if isinstance(node, dict | list) and prefix.count(".") < MAX_DEPTH:
        pairs = node.items() if isinstance(node, dict) else enumerate(node)
        for key, value in islice(pairs, _MAX_KEYS):
            if type(value) is dict or type(value) is list is type(node):
                leaves |= _leaves(value, f"{prefix}{key}.")
            elif value is not None and type(value) is not list and _is_step(str(key)):
                leaves[f"{prefix}{key}"] = value
    return leaves


def _is_step(key: str) -> bool:
    return key.isprintable() and key not in ("", "$") and set(key).isdisjoint('."\\[')


def paths_of(rows: Sequence[Leaves]) -> list[str]:
    return list(dict.fromkeys(path for row in rows for path in row))[:MAX_PATHS]


def where_flags(where: Sequence[Condition]) -> str:
    texts = (f"{each.path}{'!' * each.negated}={each.values[0]}" for each in where)
    return " ".join(f"--where {shlex.quote(text)}" for text in texts)


def routes_to_objects(texts: Sequence[bytes | None]) -> list[str]:
    """The values of --each that are worth a try."""
    messages = map(_whole_messages.read, texts)
    return list(dict.fromkeys(route for message in messages for route in _routes(message)))


def _routes(node: Any, route: str = "") -> Iterator[str]:
    for item in node[:10] if isinstance(node, list) else [node]:
        if isinstance(item, dict):
            yield route
            for key, value in item.items() if route.count(".") < MAX_DEPTH else ():
                # `before` is a changed row's old state.
                if _is_step(key) and key[0] != "@" and key not in (*BOOK_WORDS, "before"):
                    yield from _routes(value, f"{route}.{key}".removeprefix("."))


def unmatched_paths(texts: Sequence[bytes | None], format: Format) -> list[str]:
    """A sentence for each path in a flag at which none of the sample's trades has a value."""
    flags = format.flags
    named = [(f"--field {name}", at) for name, at in flags.fields.items()]
    named += [("--where", each.path) for each in flags.where]
    named += [("--cancel-when", each.path) for each in flags.cancel_when]
    named += [("--buy-when", flags.buy_when.path)] if flags.buy_when else []
    paths = {label: Path.parse(label[1]) for label in named if not label[1].startswith("@")}
    trades = 0
    for mapping in format.mappings:
        finder = Selection(replace(mapping, where=()))
        reader = MessageReader([finder.route_to(path) for path in (_TRADE, *paths.values())])
        messages = [each for each in map(reader.read, texts) if type(each) is not Unreadable]
        rows = finder.find(Rows((), messages, messages, np.arange(len(messages))))
        trades += len(rows)
        paths = {
            label: at for label, at in paths.items() if rows.column(at).count(None) == len(rows)
        }
    return [f"{flag} names {show(at)}, which no message has" for flag, at in paths if trades]


def list_paths(texts: Sequence[bytes | None]) -> str:
    """For when nothing can be proposed: what there is to choose from."""
    messages = [each for each in map(_whole_messages.read, texts) if isinstance(each, dict | list)]
    if not (messages := [message for message in messages if message]):
        return ""
    message, lead = max(messages, key=lambda each: len(_leaves(each))), ""
    if isinstance(message, list) and all(isinstance(item, dict | list) for item in message):
        message, lead = message[0], "with --each '$', " * isinstance(message[0], list)
    leaves = list(_leaves(message).items())[:MAX_LISTED_COLUMNS]
    listed = ", ".join(f"{path} ({show(value)})" for path, value in leaves)
    noun = "positions" if isinstance(message, list) else "paths"
    return f"; {lead}the {noun} are {listed}" if listed else ""
