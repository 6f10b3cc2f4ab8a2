"""JSON Lines, through the same paths and presets as a topic's messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import polars as pl

from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT, PRESETS, RECORD_KEY, RECORD_TIME, Mapping, resolve
from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Marker, Origin, Path, Rows, Selection
from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.layout import SAMPLE_LINES
from tickstats._files.options import NO_COLUMN, ReadOptions
from tickstats._files.roles import Roles
from tickstats._files.source import Block
from tickstats._files.table import Table
from tickstats._ticks import Ints

_ONE_A_LINE = "JSON Lines has one message a line; jq -c '.[]' makes that from an array"
_RECORD_PATHS = (RECORD_KEY, RECORD_TIME)
_TRADE = Path("", Origin.TRADE)


def looks_like_json(opening: bytes) -> bool:
    lines = opening[:10_000].lstrip().split(b"\n")[:3]
    return any(re.match(rb'\s*(\{\s*("|$)|\[\s*([-\d"{\[]|$))', line) for line in lines)


def json_table(first: Block, blocks: Iterator[Block], options: ReadOptions, size: bool) -> Table:
    if any(condition.path in _RECORD_PATHS for condition in options.format.flags.where):
        raise TickstatsError("--where asks about a Kafka record, and a file has none")
    sample = Block(1, b"\n".join(first.data.split(b"\n", SAMPLE_LINES)[:-1]))
    try:
        splitter, notes = _choose_splitter(sample, options.format, size)
    except ValueError as error:  # a path that cannot be followed
        raise TickstatsError(str(error)) from None
    pieces = (partial(splitter.cells, block) for block in chain([first], blocks))
    if options.format.flags.where:  # leaving messages out is then what was asked for
        return Table(splitter.names, pieces, notes)
    return Table(splitter.names, pieces, notes, closing_notes=splitter.closing_notes)


def _choose_splitter(
    sample: Block, format: Format, with_size: bool
) -> tuple["_Splitter", list[str]]:
    """By the preset that was named, else by one that finds trades, else by the usual names."""
    if format.preset != OWN_FORMAT:
        return _preset_splitter(format.preset, format.flags, with_size), []
    if not format.flags.fields and format.flags.each is None:
        # Before the usual names, which would also take a feed's quotes and orders for trades.
        for name in PRESETS:
            if name != OWN_FORMAT and _finds_trades(name, sample):
                splitter = _preset_splitter(name, format.flags, with_size)
                return splitter, [f"reading it as --format {name}"]
    paths, notes = _usual_paths(sample, format.flags, with_size)
    return _Splitter([(format.flags, paths)]), notes


def _preset_splitter(name: str, flags: Mapping, with_size: bool) -> "_Splitter":
    return _Splitter([(mapping, _paths_of(mapping, with_size)) for mapping in resolve(name, flags)])


def _finds_trades(preset: str, sample: Block) -> bool:
    cells = _preset_splitter(preset, Mapping(), with_size=False).cells(sample)
    return not cells.drop_nulls(["instrument", "timestamp", "amount"]).is_empty()


def _paths_of(mapping: Mapping, with_size: bool) -> dict[str, str]:
    unwanted = ("trade_id",) if with_size else ("trade_id", "size")
    return {
        role: path
        for role, path in mapping.fields.items()
        if role not in unwanted and (path != NO_COLUMN or role in ("timestamp", "amount"))
    }


def _usual_paths(
    sample: Block, flags: Mapping, with_size: bool
) -> tuple[dict[str, str], list[str]]:
    """Treats the trades' keys, and the paths that were typed, as the columns of a table."""
    selection = _selection(replace(flags, where=()))
    whole_trades = MessageReader([(*selection.route_to(_TRADE), Marker.DIGITS)])
    messages, _, faults = _messages(sample, whole_trades)
    trades = selection.find(messages).nodes
    typed = _paths_of(flags, with_size=True)
    keys = dict.fromkeys(key for trade in trades if isinstance(trade, dict) for key in trade)
    if not keys and not typed and faults:
        raise TickstatsError(f"line {faults[0][0]}: {faults[0][1]}. {_ONE_A_LINE}")
    header = list({**keys, **dict.fromkeys(typed.values())}) or ["$"]
    cells = _Splitter([(flags, {f"#{at}": key for at, key in enumerate(header) if _is_path(key)})])
    rows = [
        [row.get(f"#{at}") or "" for at in range(len(header))]
        for row in cells.cells(sample).iter_rows(named=True)
    ]
    positions = {role: str(header.index(path) + 1) for role, path in typed.items()}
    roles = Roles(header, rows, flags.fields | positions, with_size)
    return {role: header[at] for role, at in roles.positions.items()}, roles.notes


def _selection(mapping: Mapping) -> Selection:
    absent: dict[str, Any] = {
        role: None for role, path in mapping.fields.items() if path == NO_COLUMN
    }
    return Selection(replace(mapping, **absent))


def _path(text: str) -> Path:
    """A file has no Kafka records, so `@timestamp` is a key like any other, as in log files."""
    return Path(text, Origin.TRADE, (text,)) if text in _RECORD_PATHS else Path.parse(text)


def _is_path(key: str) -> bool:
    try:
        Path.parse(key)
    except ValueError:
        return False
    return True


class _Splitter:
    """Each message goes to the first mapping that finds a trade in it."""

    def __init__(self, mappings: Sequence[tuple[Mapping, dict[str, str]]]) -> None:
        self.names = {role: show(path) for role, path in mappings[0][1].items()}
        self._finders = [
            (_selection(mapping), {role: _path(text) for role, text in paths.items()})
            for mapping, paths in mappings
        ]
        routes = []
        for selection, paths in self._finders:
            routes += selection.routes()
            routes += [(*selection.route_to(path), Marker.DIGITS) for path in paths.values()]
        self._reader = MessageReader(routes)
        self._passed_over: dict[int, int] = {}  # how many in a block, by the line of the first

    def closing_notes(self) -> list[str]:
        if not self._passed_over:
            return []
        count, line = sum(self._passed_over.values()), min(self._passed_over)
        return [f"{count:,} message{'s' * (count > 1)} held no trade, the first at line {line}"]

    def cells(self, block: Block) -> pl.DataFrame:
        unclaimed, lines, faults = _messages(block, self._reader)
        parts = []
        for selection, paths in self._finders:
            trades = selection.keep(selection.find(unclaimed))
            columns = {role: _texts(trades.column(path), role) for role, path in paths.items()}
            parts.append(pl.DataFrame({"line": lines[trades.places], **columns}))
            unclaimed = unclaimed.where((~np.isin(unclaimed.places, trades.places)).tolist())
        if len(unclaimed.places):
            self._passed_over[int(lines[unclaimed.places[0]])] = len(unclaimed.places)
        if faults:
            parts.append(pl.DataFrame(faults, ["line", "fault"], orient="row"))
        return pl.concat(parts, how="diagonal").sort("line", maintain_order=True)


def _messages(block: Block, reader: MessageReader) -> tuple[Rows, Ints, list[tuple[int, str]]]:
    """The readable messages, the line of each, and the line and fault of each other one."""
    texts = block.data.removesuffix(b"\n").split(b"\n")
    lines = list(range(block.first_line, block.first_line + len(texts)))
    messages, faults = reader.read_all(texts), []
    if messages is None:
        numbered, lines, messages = zip(lines, texts, strict=True), [], []
        for line, text in numbered:
            if not isinstance(message := reader.read(text), Unreadable):
                messages.append(message)
                lines.append(line)
            elif text.strip():
                faults.append((line, message.detail))
    rows = Rows((), messages, messages, np.arange(len(messages)))
    return rows, np.array(lines, np.int64), faults


def _texts(values: list[Any], role: str) -> pl.Series:
    kinds = set(map(type, values))
    if kinds == {int}:
        values = list(map(str, values))
    elif kinds != {str} or not "".join(values).isascii():
        values = [_text(value, role) for value in values]
    return pl.Series(values, dtype=pl.String)


def _text(value: object, role: str) -> str | None:
    if isinstance(value, str):
        return re.sub("[\ud800-\udfff]", "\ufffd", value)
    if isinstance(value, int | float | Decimal) and not isinstance(value, bool):
        return str(value)
    # "an object" is refused as a number or a time, but would pass for a name.
    return None if value is None or role == "instrument" else show(value)
