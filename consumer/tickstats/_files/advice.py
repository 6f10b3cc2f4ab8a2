"""Which flags read a sample of messages rightly.

`tickstats check` and the file commands' errors both take their advice from here. Flags for JSON are
proposed only after the service's own decoder has found ticks with them.
"""

import shlex
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT, PRESETS, RECORD_TIME, Mapping
from tickstats._decode.values import show
from tickstats._files.columns import Kind, usual_kind, words
from tickstats._files.numbers import counted
from tickstats._files.sample import (
    BOOK_WORDS,
    CHANNEL_KEYS,
    PLAIN_WORDS,
    TRADE_WORDS,
    Leaves,
    find_mixture,
    kept_trades,
    kind_paths,
    paths_of,
    routes_to_objects,
    where_flags,
)

# How many ticks the service's decoder finds in the sample with some format.
Trial = Callable[[Format], int]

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
        ticks = counted(self.ticks, "tick")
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
            where_flags(mapping.where),
        ]
        flags += [f"--field {shlex.quote(f'{name}={at}')}" for name, at in mapping.fields.items()]
        flags += [f"--time-unit {mapping.time_unit}"] * bool(mapping.time_unit)
        flags += [f"--price-scale {mapping.price_scale}"] * bool(mapping.price_scale)
        flags += ["--signed-size"] * mapping.signed_size
        return " ".join(filter(None, flags))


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
    starts = [replace(bare, each=route or None) for route in routes_to_objects(texts)[:20]]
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


def _complete(
    start: Mapping, rows: list[Leaves], typed: dict[str, str]
) -> tuple[Mapping, str, bool] | None:
    """With `where` and every field; remarks; and whether the feed itself calls these trades."""
    every_row = rows
    if mixture := find_mixture(rows):
        rows = [row for row in rows if row.get(mixture.path, "null") in mixture.trades]
    fields = _find_fields(rows, {name: at for name, at in typed.items() if at in paths_of(rows)})
    if fields.get("amount", "$.").startswith("$."):
        return None
    rows = [row for row in rows if fields["amount"] in row]
    kinds = {str(row.get(path)) for path in kind_paths(rows) for row in rows}
    said = {word for text in (*kinds, start.each or "") for word in words(text)}
    if said & BOOK_WORDS and not said & TRADE_WORDS:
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
    return mapping, remarks, bool(said & TRADE_WORDS)


def _kind_at(path: str, rows: Sequence[Leaves]) -> Kind:
    return usual_kind(str(row[path]) for row in rows if path in row)


def _times(rows: Sequence[Leaves]) -> list[str]:
    return [path for path in paths_of(rows) if _kind_at(path, rows) in _FEED_NAMES["timestamp"][1]]


def _find_fields(rows: Sequence[Leaves], typed: dict[str, str]) -> dict[str, str]:
    """By both name and values. A name that two paths share settles nothing."""
    fields, paths = dict(typed), paths_of(rows)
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
    for path in kind_paths(rows):  # a channel such as trades.btcusd
        said = {word for row in rows for word in words(str(row.get(path, "")))}
        if said & TRADE_WORDS and said - PLAIN_WORDS and words(path)[-1] in CHANNEL_KEYS:
            fields.setdefault("instrument", path)
    if "timestamp" not in fields and len(times := _times(rows)) == 1:
        fields["timestamp"] = times[0]
    return {role: path for role, path in fields.items() if not path.startswith("@")}
