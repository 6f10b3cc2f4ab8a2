"""Which flags read a sample of messages rightly, and whether it mixes trades with others.

`tickstats check` and the file commands' errors both take their advice from here. Flags for JSON are
proposed only after the service's own decoder has found ticks with them.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT, PRESETS, RECORD_TIME, Condition, Mapping
from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Filter, Marker, Origin, Path, Route, Rows, Selection
from tickstats._decode.values import show
from tickstats._files.columns import MAX_LISTED_COLUMNS, Kind, usual_kind, words
from tickstats._files.source import MAX_JSON_BYTES

# How many ticks the service's decoder finds in the sample with some format.
Trial = Callable[[Format], int]
# A trade's plain values by their paths, with those of its message under `$.`.
Leaves = dict[str, Any]

MAX_TRADES = 5_000
MAX_PATHS = 200
MAX_DEPTH = 4
_MAX_KEYS = 5_000

_CHANNEL_KEYS = {"channel", "ch", "topic", "stream"}
_KIND_KEYS = {*_CHANNEL_KEYS, "type", "msgtype", "event", "e", "ev", "t", "feed", "table", "kind"}
_TRADE_WORDS = {"trade", "trades", "match", "matches", "execution", "executions", "deal", "deals"}
_PLAIN_WORDS = {*_TRADE_WORDS, "agg", "all", "futures", "market", "public", "spot"}
_BOOK_WORDS = {
    *("book", "books", "orderbook", "depth", "l2", "l2update", "level2", "bids", "asks"),
    *("order", "orders", "open", "done", "received"),
}
_OTHER_WORDS = {*_BOOK_WORDS, "quote", "quotes", "bid", "ask", "bbo", "ticker", "tickers", "kline"}
# What feeds call each field, best first, and what its values must look like.
_FEED_NAMES = {
    "amount": ("price tradeprice px p rate last lastprice close", {Kind.NUMBER, Kind.EPOCH}),
    "timestamp": (
        "tradetime tradetimestamp transacttime tsevent microtimestamp timestampms timestamp"
        " datetime ts time timems t createtimems createtime eventtime",
        {Kind.EPOCH, Kind.INSTANT},
    ),
    "instrument": (
        "instrument symbol ticker sym productid instrumentname instid pair currencypair market"
        " contract coin code product s instrumentid",
        {Kind.TEXT},
    ),
    "size": (
        "size quantity qty tradesize tradevolume lastsize sz q amount s v volume",
        {Kind.NUMBER},
    ),
    "trade_id": ("tradeid tid execid uid id i", {Kind.NUMBER, Kind.EPOCH, Kind.TEXT}),
    "side": ("takerside aggressorside side direction s", {Kind.TEXT}),
}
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
        return f"Keep the trades with {_spelt(self.where)}"

    @property
    def where(self) -> tuple[Condition, ...]:
        # A value such as trade.BTC would also leave out every other instrument.
        if len(self.trades) == 1 and _PLAIN_WORDS.issuperset(words(self.trades[0])):
            return (Condition(self.path, (self.trades[0],)),)
        return tuple(Condition(self.path, (value,), negated=True) for value in self.others)


def unsettled_mixture(rows: Sequence[Leaves], price: str, flags: Mapping) -> Mixture | None:
    """Whether rows that are no trades have a price too, with no `--where` about their kind."""
    amending = (Condition("action", ("cancel", "correct")), *flags.cancel_when)
    cancels = [(each.path, value) for each in amending for value in each.values]
    rows = [row for row in rows if all(row.get(path) != value for path, value in cancels)]
    mixture = _find_mixture([row for row in rows if price in row])
    return None if any(_is_kind_key(condition.path) for condition in flags.where) else mixture


def _is_kind_key(path: str) -> bool:
    return bool(_KIND_KEYS.intersection(words(path)[-1:]))


def _find_mixture(rows: Sequence[Leaves]) -> Mixture | None:
    """A key whose values tell the trades among these rows from something else."""
    found = []
    for path in filter(_is_kind_key, _paths(rows)):
        shapes: dict[str, set[frozenset[str]]] = defaultdict(set)
        for row in rows:
            if isinstance(value := row.get(path, "null"), str) and value.isprintable():
                shapes[value].add(frozenset(row) - {path})
        others = [value for value in shapes if _OTHER_WORDS.intersection(words(value))]
        trades = [value for value in shapes if _TRADE_WORDS.intersection(words(value))]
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


def _paths(rows: Sequence[Leaves]) -> list[str]:
    return list(dict.fromkeys(path for row in rows for path in row))[:MAX_PATHS]


class Proposal(NamedTuple):
    format: Format
    ticks: int
    remarks: str = ""  # about flags that only the user can judge

    def narrows(self, typed: Format) -> bool:
        """Whether it picks other messages than the typed flags, without undoing any of them."""
        ours, theirs = self.format.flags, typed.flags
        if typed.preset != OWN_FORMAT or not set(theirs.where) <= set(ours.where):
            return False
        is_same = self.format.preset == OWN_FORMAT and ours.where == theirs.where
        is_same = is_same and ours.each == theirs.each
        return theirs.each in (None, ours.each) and not is_same

    def __str__(self) -> str:
        ticks = f"{self.ticks:,} tick{'s' * (self.ticks != 1)}"
        if self.format.preset != OWN_FORMAT:
            return f"Try {self.flags}, which finds {ticks}"
        return f"In place of any other mapping flags, these find {ticks}:\n  {self.flags}"

    @property
    def flags(self) -> str:
        if self.format.preset != OWN_FORMAT:
            return f"--format {self.format.preset}"
        mapping = self.format.flags
        flags = [
            f"--each {shlex.quote(mapping.each)}" if mapping.each else "",
            _spelt(mapping.where),
        ]
        flags += [f"--field {shlex.quote(f'{name}={at}')}" for name, at in mapping.fields.items()]
        flags += [f"--time-unit {mapping.time_unit}"] * bool(mapping.time_unit)
        flags += [f"--price-scale {mapping.price_scale}"] * bool(mapping.price_scale)
        flags += ["--signed-size"] * mapping.signed_size
        return " ".join(filter(None, flags))


def _spelt(where: Sequence[Condition]) -> str:
    texts = (f"{each.path}{'!' * each.negated}={each.values[0]}" for each in where)
    return " ".join(f"--where {shlex.quote(text)}" for text in texts)


def best_preset(format: Format, trial: Trial) -> Proposal | None:
    """The exchange feed's preset that finds the most ticks with no other mapping flag."""
    formats = [replace(format, preset=preset, flags=Mapping(), dedupe=None) for preset in PRESETS]
    tried = [Proposal(each, trial(each)) for each in formats if each.preset != OWN_FORMAT]
    return max((each for each in tried if each.ticks), key=lambda each: each.ticks, default=None)


def propose(texts: Sequence[bytes | None], format: Format, trial: Trial) -> Proposal | None:
    """A preset, else the flags that were typed made whole, else flags for the likeliest trades."""
    if preset := best_preset(format, trial):
        return preset
    typed = format.flags
    bare = Mapping(time_unit=typed.time_unit, price_scale=typed.price_scale)
    routes = dict.fromkeys(route for text in texts for route in _routes(_whole_messages.read(text)))
    starts = [replace(bare, each=route or None) for route in list(routes)[:20]]
    if typed.each or typed.where:
        starts.insert(0, replace(bare, each=typed.each, where=typed.where))
    ranked = []
    for start in starts:
        trades, _ = kept_trades(texts, start)
        if (found := _complete(start, trades, typed.fields)) is None:
            continue
        mapping, remarks, says_trade = found
        tried = replace(format, preset=OWN_FORMAT, flags=mapping, dedupe=None)
        if not (ticks := trial(tried)) and not format.timezone:
            ticks = trial(replace(tried, timezone=ZoneInfo("UTC")))
            remarks = f"The times have no offset, so add --timezone with their zone. {remarks}"
        if ticks:
            merit = (bool(start.where), says_trade, bool(mapping.instrument), ticks)
            depth = (mapping.price or "").count(".")
            ranked.append(((*merit, -depth), Proposal(tried, ticks, remarks.strip())))
    return max(ranked, key=lambda pair: pair[0])[1] if ranked else None


def _routes(node: Any, route: str = "") -> Iterator[str]:
    """The values of --each that lead to objects."""
    for item in node[:10] if isinstance(node, list) else [node]:
        if isinstance(item, dict):
            yield route
            for key, value in item.items() if route.count(".") < MAX_DEPTH else ():
                # `before` is a changed row's old state.
                if _is_step(key) and key[0] != "@" and key not in (*_BOOK_WORDS, "before"):
                    yield from _routes(value, f"{route}.{key}".removeprefix("."))


def _complete(
    start: Mapping, rows: list[Leaves], typed: dict[str, str]
) -> tuple[Mapping, str, bool] | None:
    """With `where` and every field; remarks; and whether the feed itself calls these trades."""
    every_row = rows
    if mixture := _find_mixture(rows):
        rows = [row for row in rows if row.get(mixture.path, "null") in mixture.trades]
    fields = _find_fields(rows, {name: at for name, at in typed.items() if at in _paths(rows)})
    if fields.get("amount", "$.").startswith("$."):
        return None
    rows = [row for row in rows if fields["amount"] in row]
    kinds = {str(row.get(path)) for path in filter(_is_kind_key, _paths(rows)) for row in rows}
    said = {word for text in (*kinds, start.each or "") for word in words(text)}
    if said & _BOOK_WORDS and not said & _TRADE_WORDS:
        return None
    if "timestamp" not in fields and _times(rows):
        return None
    remarks = "" if "timestamp" in fields else "No key holds a time, so this takes the record's. "
    if (side := fields.pop("side", None)) and (
        buys := {row[side] for row in rows if str(row.get(side)).lower() in ("buy", "b")}
    ):
        flag = shlex.quote(f"{side}={min(buys)}")
        remarks += f"If {show(side)} is the aggressor's side, add --buy-when {flag}. "
    if trade_id := fields.pop("trade_id", None):
        flag = shlex.quote(f"trade_id={trade_id}")
        remarks += f"If trades can come twice, add --field {flag} --dedupe trade_id."
    named: dict[str, Any] = {"timestamp": RECORD_TIME} | fields
    is_signed = any(str(row.get(fields.get("size", ""))).startswith("-") for row in rows)
    where = start.where
    # Kinds are left out one by one only if they would otherwise count.
    if mixture and (
        not mixture.where[0].negated
        or sum(fields["amount"] in row for row in every_row) > len(rows)
    ):
        where += mixture.where
    mapping = replace(start, where=where, signed_size=is_signed).with_fields(named)
    return mapping, remarks, bool(said & _TRADE_WORDS)


def _kind_at(path: str, rows: Sequence[Leaves]) -> Kind:
    return usual_kind(str(row[path]) for row in rows if path in row)


def _times(rows: Sequence[Leaves]) -> list[str]:
    return [path for path in _paths(rows) if _kind_at(path, rows) in _FEED_NAMES["timestamp"][1]]


def _find_fields(rows: Sequence[Leaves], typed: dict[str, str]) -> dict[str, str]:
    """By both name and values. A name that two paths share settles nothing."""
    fields, paths = dict(typed), _paths(rows)
    for role, (names, kinds) in _FEED_NAMES.items():
        ranks = {name: rank for rank, name in enumerate(names.split())}
        ranked = defaultdict(list)
        for path in paths:
            name = "".join(words(path.rpartition(".")[2]))
            is_number_id = role == "instrument" and len(name) > 1
            if name in ranks and path not in fields.values():
                values = {str(row.get(path)).lower() for row in rows}
                is_side = role == "instrument" and values <= {"buy", "sell", "b", "s", "none"}
                if not is_side and (is_number_id or _kind_at(path, rows) in kinds):
                    ranked[path.startswith("$."), path.count("."), ranks[name]].append(path)
        if ranked and len(best := ranked[min(ranked)]) == 1:
            fields.setdefault(role, best[0])
        if role == "amount" and not ranked:
            # Elsewhere `amount` is the quantity, so it is the price only for want of any other.
            numbers = [path for path in paths if _kind_at(path, rows) is Kind.NUMBER]
            numbers = [path for path in numbers if path.lower() not in ("size", "trade_id")]
            if len(numbers) == 1 and numbers[0].lower() in ("amount", "value"):
                fields.setdefault(role, numbers[0])
    for path in filter(_is_kind_key, paths):  # a channel such as trades.btcusd
        said = {word for row in rows for word in words(str(row.get(path, "")))}
        if said & _TRADE_WORDS and said - _PLAIN_WORDS and words(path)[-1] in _CHANNEL_KEYS:
            fields.setdefault("instrument", path)
    if "timestamp" not in fields and len(times := _times(rows)) == 1:
        fields["timestamp"] = times[0]
    return {role: path for role, path in fields.items() if not path.startswith("@")}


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
