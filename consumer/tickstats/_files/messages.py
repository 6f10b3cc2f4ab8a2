"""JSON, through the same paths and presets as a topic's messages."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal
from functools import cached_property, partial
from itertools import chain, groupby
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl
from msgspec import Struct

from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT, RECORD_KEY, RECORD_TIME, Mapping, resolve
from tickstats._decode.messages import MessageReader, Unreadable
from tickstats._decode.paths import Marker, Origin, Path, Rows
from tickstats._decode.protocol import LooseRecord
from tickstats._decode.trades import Reading, TradeReader
from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.advice import Proposal, best_preset, propose
from tickstats._files.columns import Roles, UnclearColumnError, is_usual
from tickstats._files.numbers import counted
from tickstats._files.options import NO_COLUMN, ReadOptions
from tickstats._files.sample import (
    MAX_TRADES,
    Leaves,
    kept_trades,
    list_paths,
    unmatched_paths,
    unsettled_mixture,
)
from tickstats._files.source import MAX_JSON_BYTES, Messages, Source
from tickstats._files.tables import Table, check_width, combined, no_rows, paths_to_read
from tickstats._ticks import Ints

SAMPLE_MESSAGES = 2_000
PIECE_MESSAGES = 20_000
_RECORD_PATHS = (RECORD_KEY, RECORD_TIME)


def json_table(
    source: Source, batches: Iterator[Messages], options: ReadOptions, with_size: bool
) -> Table:
    """By the preset that was named, else by one that finds trades, else by the usual names."""
    format, flags = options.format, options.format.flags
    if any(condition.path in _RECORD_PATHS for condition in flags.where):
        raise TickstatsError("--where asks about a Kafka record, and a file has none")
    batches = (
        Messages(lines[at : at + PIECE_MESSAGES], texts[at : at + PIECE_MESSAGES])
        for lines, texts in batches
        for at in range(0, len(texts), PIECE_MESSAGES)
    )
    first = next(batches)
    if not source.is_pipe and len(first.texts) < SAMPLE_MESSAGES and (more := next(batches, None)):
        first = Messages([*first.lines, *more.lines], first.texts + more.texts)
    sample = _Sample(first.texts[:SAMPLE_MESSAGES], options)
    batches, notes, roles = chain([first], batches), [], None
    preset = format.preset
    # Before the usual names, which would also take a feed's quotes and orders for trades.
    is_open = preset == OWN_FORMAT and not flags.fields and flags.each is None
    if is_open and (found := best_preset(sample.format, sample.trial)):
        preset = found.format.preset
        notes = [f"reading it as --format {preset}"]
    mappings = resolve(preset, flags)
    fields = [_given(mapping) for mapping in mappings]
    try:
        if preset == OWN_FORMAT:
            if not flags.cancel_when and not source.may_hold(b'"action"', options.encoding):
                mappings = (replace(mappings[0], cancel_when=(), correction=None),)
            batches, kept = _from_first_kept(batches, mappings[0])
            if not kept and flags.each and not flags.where:
                advice = sample.advice(is_stuck=True)
                raise TickstatsError(f"no message has {show(flags.each)}{advice}")
            if not kept:
                return replace(no_rows(), advice=sample.advice)
            roles, named = _usual_roles(kept, sample, with_size)
            fields, notes = [named], roles.notes
        notes += unmatched_paths(sample.texts, Format(preset, _without_absent(flags)))
        paths = map(partial(paths_to_read, options=options, with_size=with_size), mappings, fields)
        splitter = _Splitter(list(zip(mappings, paths, strict=True)), with_size)
    except ValueError as error:  # a path that cannot be followed
        raise TickstatsError(str(error)) from None
    return Table(
        {role: show(path) for role, path in fields[0].items()},
        (partial(splitter.cells, batch) for batch in batches),
        notes,
        roles,
        may_amend=any(mapping.cancel_when for mapping in mappings),
        advice=sample.advice if preset == format.preset else str,
        closing_notes=partial(splitter.closing_notes, bool(flags.where)),
    )


class _Sample:
    """A file's first messages, for trying other flags on."""

    def __init__(self, texts: list[bytes], options: ReadOptions) -> None:
        self.texts = [text for text in texts if text.strip()]
        # A file's times always have a zone, and which one changes no count.
        self.format = replace(options.format, timezone=ZoneInfo("UTC"))

    def trial(self, format: Format) -> int:
        # The key stands in for the instrument, which a file need not name.
        records = [LooseRecord(text, b"file") for text in self.texts]
        return len(format.decoder().decode(records, list(self.texts)).ticks)

    @cached_property
    def proposal(self) -> Proposal | None:
        return propose(self.texts, self.format, self.trial)

    def advice(self, is_stuck: bool = False) -> str:
        """Unless the reader is stuck, only flags that would pick other messages are news."""
        proposal = self.proposal
        return f". {proposal}" if proposal and (is_stuck or proposal.narrows(self.format)) else ""


def _from_first_kept(
    batches: Iterator[Messages], flags: Mapping
) -> tuple[Iterator[Messages], list[bytes]]:
    """The batches, less what the flags leave out at the start, and the first messages they keep."""
    probe = _Splitter([(flags, {})])
    unreadable = Messages([], [])
    faults: list[str] = []
    for batch in batches:
        cells = probe.cells(batch)
        is_fault = cells["fault"].is_not_null() if "fault" in cells else cells["line"].is_null()
        if kept := set(cells["line"].filter(~is_fault)):
            texts = [text for line, text in zip(*batch, strict=True) if line in kept]
            earlier = [unreadable] if faults else []
            return chain(earlier, [batch], batches), texts[:SAMPLE_MESSAGES]
        if len(cells):
            bad = dict(cells.select("line", "fault").rows())
            texts = [text for line, text in zip(*batch, strict=True) if line in bad]
            unreadable = Messages([*unreadable.lines, *bad], unreadable.texts + texts)
            faults += bad.values()
        if len(faults) > PIECE_MESSAGES:
            break
    if faults:
        raise TickstatsError(f"line {unreadable.lines[0]}: {faults[0]}")
    return batches, []


def _usual_roles(
    texts: list[bytes], sample: _Sample, with_size: bool
) -> tuple[Roles, dict[str, str]]:
    """Treats the kept trades' keys, and the paths that were typed, as the columns of a table."""
    flags = sample.format.flags
    typed = _given(flags)
    trades, keys = kept_trades(texts, _without_absent(flags))
    fields = {} if flags.trade_id else {"trade_id": "trade_id"}
    # In our own format each producer may call the price either, so neither is then the size.
    is_ours = not typed and {"instrument", "timestamp", "price", "amount"} <= set(keys)
    if is_ours and not any("price" in trade and "amount" in trade for trade in trades):
        keys.remove("amount")
        fields["other_price"] = "amount"
    header = list(dict.fromkeys([*keys, *typed.values()]))
    check_width(len(header))
    paths = {
        f"#{at}": key for at, key in enumerate(header) if key in typed.values() or _is_path(key)
    }
    cells = (
        _Splitter([(replace(flags, cancel_when=()), paths)])
        .cells(Messages(range(len(texts)), texts))
        .head(MAX_TRADES)
    )
    rows = [[row.get(f"#{at}") or "" for at in range(len(header))] for row in cells.to_dicts()]
    positions = {role: str(header.index(path) + 1) for role, path in typed.items()}

    def stuck(problem: str, usual_advice: str = "") -> TickstatsError:
        advice = sample.advice(is_stuck=True) or usual_advice
        return TickstatsError(
            problem + (advice or f". Choose with --field NAME=PATH{list_paths(texts)}")
        )

    if not header:
        raise stuck("its messages have no keys that name a time and a price")
    try:
        roles = Roles(header, rows, flags.fields | positions, with_size)
    except UnclearColumnError as error:
        raise stuck(error.problem, f". {error.remedy}") from None
    price = header[roles.positions["amount"]]
    # A number with an unknown name may be anything, unless there is nothing else to read.
    if roles.is_guessed("amount") and not is_usual(price) and not _is_all(price, trades, sample):
        raise stuck(f"no key names the price; {show(price)} may be any number")
    if mixture := unsettled_mixture(trades, price, flags):
        raise TickstatsError(f"{mixture}{sample.advice() or f'. {mixture.remedy}'}")
    return roles, fields | {role: header[at] for role, at in roles.positions.items()}


def _is_all(price: str, trades: list[Leaves], sample: _Sample) -> bool:
    proposed = sample.proposal.format.flags if sample.proposal else None
    if proposed and (proposed.each, proposed.price) != (sample.format.flags.each, price):
        return False
    return 2 * sum(price in trade for trade in trades) > len(trades)


def _given(mapping: Mapping) -> dict[str, str]:
    required = ("timestamp", "amount")
    return {role: at for role, at in mapping.fields.items() if at != NO_COLUMN or role in required}


def _without_absent(mapping: Mapping) -> Mapping:
    absent: dict[str, Any] = {
        role: None for role, path in mapping.fields.items() if path == NO_COLUMN
    }
    return mapping.with_fields(absent)


def _path(text: str) -> Path:
    """A file has no Kafka records, so `@timestamp` is a key like any other, as in log files."""
    return Path(text, Origin.TRADE, (text,)) if text in _RECORD_PATHS else Path.parse(text)


def _is_path(key: str) -> bool:
    try:
        Path.parse(key)
    except ValueError:
        return False
    return True


class _Finder:
    """One mapping's trades, cancels and corrections, as cells."""

    def __init__(self, mapping: Mapping, paths: dict[str, str], with_side: bool) -> None:
        reader = TradeReader(_without_absent(mapping), Reading())
        self.selection = selection = reader.selection
        self._sides = reader.sides if with_side and mapping.buy_when else None
        self._paths = {role: _path(text) for role, text in paths.items()}
        self._amends = bool(mapping.cancel_when)
        self.routes = [selection.route_to(Path("", Origin.TRADE)), *selection.routes()]
        self.routes += [(*selection.route_to(at), Marker.DIGITS) for at in self._paths.values()]
        self.routes += reader.routes() if self._sides else []

    def cells(self, found: Rows) -> pl.DataFrame:
        trades, cancels, corrections = self.selection.sort(found)
        kinds = [
            (None, trades),
            *(("cancel", rows) for rows in cancels),
            *(("correct", rows) for rows in corrections),
        ]
        return combined(pl.concat([self._cells(*kind) for kind in kinds]))

    def _cells(self, action: str | None, rows: Rows) -> pl.DataFrame:
        cells = {role: _texts(rows.column(path), role) for role, path in self._paths.items()}
        frame = pl.DataFrame({"place": rows.places, "number": rows.numbers, **cells})
        if self._amends:
            frame = frame.with_columns(action=pl.lit(action, pl.String))
        if self._sides:
            signs = pl.lit(0 if (sides := self._sides(rows)) is None else sides)
            frame = frame.with_columns(
                side=signs.replace_strict(
                    {1: "buy", -1: "sell"}, default=None, return_dtype=pl.String
                )
            )
        if "amount" in cells and cells["amount"].has_nulls():
            # An object with none of the fields is a heartbeat or a reply, and no damaged trade.
            own = [role for role, path in self._paths.items() if path.origin is Origin.TRADE]
            is_other = pl.Series([not isinstance(node, Struct) for node in rows.nodes])
            if own:
                return frame.filter(pl.any_horizontal(is_other, pl.col(own).is_not_null()))
        return frame


class _Splitter:
    """As in the service, a trade goes to the first mapping that keeps it, and the first part of a
    message that yields one is the only part that is read."""

    def __init__(
        self,
        mappings: Sequence[tuple[Mapping, dict[str, str]]],
        with_side: bool = False,
    ) -> None:
        self._finders = [_Finder(mapping, paths, with_side) for mapping, paths in mappings]
        routes = [route for finder in self._finders for route in finder.routes]
        self._reader = MessageReader(routes, MAX_JSON_BYTES)
        self._passed_over: dict[int, int] = {}  # how many in a block, by the line of the first

    def closing_notes(self, is_filtered: bool) -> list[str]:
        if not self._passed_over:
            return []
        count, line = sum(self._passed_over.values()), min(self._passed_over)
        trade = "trade" + " that --where keeps" * is_filtered
        return [f"{counted(count, 'message')} held no {trade}, the first at line {line}"]

    def cells(self, batch: Messages) -> pl.DataFrame:
        unclaimed, lines, faults = _messages(batch, self._reader)
        parts = []
        for _, group in groupby(self._finders, lambda finder: finder.selection.search):
            first, *others = group
            found = first.selection.find(unclaimed)
            cells = first.cells(found)
            for finder in others if len(cells) < len(found) else ():
                cells = pl.concat([cells, finder.cells(found)], how="diagonal")
            parts.append(cells.filter(pl.col("number").is_first_distinct()))
            unclaimed = unclaimed.where((~np.isin(unclaimed.places, cells["place"])).tolist())
            if not unclaimed:
                break
        if len(unclaimed):
            self._passed_over[int(lines[unclaimed.places[0]])] = len(unclaimed)
        cells = pl.concat(parts, how="diagonal").sort("place", "number")
        cells = cells.with_columns(line=lines[cells["place"].to_numpy()]).drop("place", "number")
        if not faults:
            return cells
        faulty = pl.DataFrame(faults, ["line", "fault"], orient="row")
        return pl.concat([cells, faulty], how="diagonal").sort("line", maintain_order=True)


def _messages(batch: Messages, reader: MessageReader) -> tuple[Rows, Ints, list[tuple[int, str]]]:
    """The readable messages, the line of each, and the line and fault of each other one."""
    lines, texts = list(batch.lines), batch.texts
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
    # "an object" is refused as a number or a time, but would pass for a name or an id.
    return None if value is None or role.endswith(("instrument", "trade_id")) else show(value)
