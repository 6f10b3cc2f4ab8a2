"""The one reader: any supported file as batches of sound events, parsed on all cores."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np
import polars as pl

from tickstats._decode.times import NS_PER_MS
from tickstats._engine.dedupe import SeenTicks
from tickstats._errors import TickstatsError
from tickstats._files.amendments import amended
from tickstats._files.columns import MAX_LISTED_COLUMNS, Roles, words
from tickstats._files.delimited import delimited_table
from tickstats._files.events import EventReader, Parsed
from tickstats._files.messages import json_table
from tickstats._files.numbers import counted
from tickstats._files.options import NO_COLUMN, Needs, ReadOptions
from tickstats._files.source import Source, looks_like_json, read_ahead, split_messages
from tickstats._files.tables import Table, columnar_table, no_rows
from tickstats._ticks import Floats, Mask

SORTED_BATCH_ROWS = 1 << 17


@dataclass(frozen=True, slots=True)
class Listener:
    """Hears what the user should know besides the result."""

    note: Callable[[str], None]
    progress: Callable[[int, float | None], None]  # rows so far, and the part of the file they are


class Recording:
    """Opening it settles the layout, so a file that cannot be read fails before any work."""

    def __init__(self, path: str, options: ReadOptions, needs: Needs, listener: Listener) -> None:
        self.name = "standard input" if path == "-" else path
        self._options, self._listener = options, listener
        with self._naming_the_file():
            self._source = Source(path)
            try:
                table = _open_table(self._source, options, needs is Needs.TICKS)
                sample = _first_cells(table)
                if table.roles:
                    _refuse_doubtful_columns(table.roles, sample)
                _require_fields(sample, options)
                self._reader = EventReader(table, sample, options, needs, self._source.stem)
            except BaseException:
                self._source.close()
                raise
        self._pieces = chain([lambda: sample], table.pieces)
        self._table = table
        self._good_rows = 0
        self.has_instruments = "instrument" in table.names
        self.has_epoch_times = self._reader.times.is_epoch
        self.repeats: Counter[str] = Counter()  # the trades that --dedupe left out, by instrument
        for note in (*table.notes, *self._idle_flags(needs)):
            self.note(note)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._source.close()

    def note(self, text: str) -> None:
        self._listener.note(f"{self.name}: {text}")

    def progress(self, rows_done: int) -> None:
        fraction = self._source.fraction_read
        if fraction is not None:
            fraction *= rows_done / max(self._good_rows, 1)
        self._listener.progress(rows_done, fraction)

    def place(self, line: int) -> str:
        return f"{self._table.row_word} {line}"

    def batches(
        self, sort: bool = False, is_valid: Callable[[Floats], Mask] = np.isfinite
    ) -> Iterator[pl.DataFrame | None]:
        """Trades and amendments, less duplicates, and None now and then while a pipe is quiet.

        The columns are line, instrument (categorical), time (as given), time_ns and value, and
        where the file has them size (NaN if none), side, trade_id, action and new_trade_id.
        `amendments.split` tells the trades from the rest. A bad row raises after the rows before it
        were yielded, unless it is to be skipped. Only a valid value makes later ones duplicates.
        """
        batches = self._in_file_order()
        if self._options.format.dedupe:
            batches = self._without_repeats(batches, is_valid)
        return _in_time_order(batches) if sort else batches

    def trades(
        self,
        sort: bool = False,
        is_valid: Callable[[Floats], Mask] = np.isfinite,
        is_live: bool = False,
    ) -> Iterator[pl.DataFrame | None]:
        """The same with amendments applied. `is_live`: a pipe's rows cannot wait for its end."""
        batches = self.batches(is_valid=is_valid)
        if self._table.may_amend:
            is_hurried = is_live and self._source.is_pipe and not sort
            batches = self._unamended(batches) if is_hurried else self._amended(batches)
        return _in_time_order(batches) if sort else batches

    def _amended(self, batches: Iterable[pl.DataFrame | None]) -> Iterator[pl.DataFrame | None]:
        if unmatched := (yield from amended(batches, self._options.retain_ms)):
            first = self.place(unmatched[0])
            self.note(f"amendments that match no trade: {len(unmatched):,}, the first at {first}")

    def _unamended(self, batches: Iterable[pl.DataFrame | None]) -> Iterator[pl.DataFrame | None]:
        for events in batches:
            if events is not None and events["action"].count():
                row = events["action"].is_not_null().arg_true()[0]
                yield events.head(row) if row else None
                raise TickstatsError(
                    f"{self.name}: {self.place(events['line'][row])} cancels or corrects a trade"
                    " that has been printed already. --sort reads to the end first"
                )
            yield events

    def _without_repeats(
        self, batches: Iterable[pl.DataFrame | None], is_valid: Callable[[Floats], Mask]
    ) -> Iterator[pl.DataFrame | None]:
        field = "trade_id" if self._options.format.dedupe == "trade_id" else "time_ns"
        key = pl.concat_str(pl.col("instrument").to_physical(), field, separator=" ")
        seen = SeenTicks()
        for events in batches:
            if events is not None:
                counts = pl.lit(is_valid(events["value"].to_numpy()))
                counts &= pl.col("action").is_null() if "action" in events else True
                keys = events.select(pl.when(counts).then(key)).to_series().to_list()
                # Nothing expires here, so one time serves a whole batch.
                times_ms = np.full(len(keys), events["time_ns"][0] // NS_PER_MS)
                is_repeat = ~seen.firsts(keys, times_ms)[0]
                self.repeats.update(events["instrument"].filter(is_repeat))
                events = None if is_repeat.all() else events.filter(~is_repeat)
            yield events

    def _idle_flags(self, needs: Needs) -> Iterator[str]:
        options, times = self._options, self._reader.times
        if options.format.flags.size not in (None, NO_COLUMN) and needs is not Needs.TICKS:
            yield "this result has no sizes, so --field size only sets that column aside"
        if options.timezone != "UTC" and times.is_epoch:
            yield "--timezone changes nothing, since the times are epoch numbers"
        if options.format.flags.time_unit and not (times.is_epoch or "date" in self._table.names):
            yield "--time-unit changes nothing, since the times are not epoch numbers"
        if options.encoding and self._source.columnar:
            yield f"--encoding changes nothing, since {self._source.columnar} is always UTF-8"

    def _in_file_order(self) -> Iterator[pl.DataFrame | None]:
        bad, first_fault = 0, ""
        with self._naming_the_file():
            for parsed in self._parsed():
                if parsed is None:
                    yield None
                    continue
                events, bad_count, line, fault = parsed
                if bad_count and not bad:
                    first_fault = f"{self.place(line)}: {fault}"
                bad += bad_count
                if bad and not self._options.skip_bad:
                    if len(before := events.filter(pl.col("line") < line)):
                        yield before
                    # With no good row in sight, the flags are at fault and not the row.
                    can_skip = self._good_rows or len(events)
                    skipping = ". --skip-bad leaves out such rows" if can_skip else ""
                    raise TickstatsError(first_fault + (self._table.advice() or skipping))
                self._good_rows += len(events)
                if len(events):
                    yield events
                self.progress(self._good_rows)
            if bad and not self._good_rows:
                fault = first_fault + self._table.advice()
                raise TickstatsError(f"none of its {bad:,} rows can be read; {fault}")
        for note in (*self._table.closing_notes(), *self._reader.closing_notes()):
            self.note(note)
        if bad:
            self.note(f"skipped {counted(bad, 'bad row')}, the first at {first_fault}")
        elif not self._good_rows:
            self.note("no rows" + self._table.advice())

    def _parsed(self) -> Iterator[Parsed | None]:
        workers = pl.thread_pool_size()
        with ThreadPoolExecutor(workers, "parse") as pool:
            read = self._reader.read
            futures = (pool.submit(lambda p: read(p()), piece) for piece in self._pieces)
            with closing(read_ahead(futures, depth=workers)) as ahead:
                for future in ahead:
                    if future:
                        yield future.result()
                    elif self._source.is_pipe:
                        yield None

    @contextmanager
    def _naming_the_file(self) -> Iterator[None]:
        try:
            yield
        except TickstatsError as error:
            raise TickstatsError(f"{self.name}: {error}") from None


def _open_table(source: Source, options: ReadOptions, with_size: bool) -> Table:
    if source.columnar:
        return columnar_table(source, options, with_size)
    blocks = source.blocks(options.encoding)
    first = next(blocks, None)
    if first is None:
        return no_rows()
    if looks_like_json(first.data):
        return json_table(source, split_messages(chain([first], blocks)), options, with_size)
    return delimited_table(chain([first], blocks), options, with_size)


def _refuse_doubtful_columns(roles: Roles, cells: pl.DataFrame) -> None:
    """Stops if the first cells show that a column which no flag named is the wrong one."""
    if cells.is_empty():
        return
    has_price = cells["amount"].str.contains("[1-9]").any()
    if roles.is_guessed("amount") and not has_price and (others := roles.other_prices()):
        flags = " or ".join(roles.flag("amount", at) for at in others[:MAX_LISTED_COLUMNS])
        name = roles.names["amount"]
        raise TickstatsError(f"the price column, {name}, holds no price. Choose with {flags}")
    if roles.is_guessed("instrument") and _numbers_the_rows(
        roles, cells["instrument"].drop_nulls()
    ):
        others = [at for at in roles.other_instruments() if not _all_differ(roles.cells[at])]
        raise TickstatsError(
            f"{roles.names['instrument']} seems to number the rows, not to name instruments. Pass "
            + "".join(f"{roles.flag('instrument', at)} if that names them, " for at in others[:3])
            + f"--field instrument={NO_COLUMN} if the file is one instrument, or"
            f" {roles.flag('instrument', roles.positions['instrument'])} if each row is another"
        )


def _numbers_the_rows(roles: Roles, ids: pl.Series) -> bool:
    if words(roles.header[roles.positions["instrument"]]) not in ([], ["id"]):
        return False
    is_long = ids.str.contains(r"^([1-9]\d{6,}|[-0-9a-fA-F]{16,})$").all()
    is_serial = is_long or ids.str.contains(r"^(0|[1-9]\d*)$").all()
    # Most, because a feed that reconnects sends some trades twice.
    return bool(is_serial) and ids.n_unique() >= max(2 if is_long else 10, 0.6 * len(ids))


def _all_differ(cells: list[str]) -> bool:
    return len(set(cells)) == len(cells) >= 10


def _require_fields(sample: pl.DataFrame, options: ReadOptions) -> None:
    format = options.format
    wanted = [("--dedupe trade_id", "trade_id")] * (format.dedupe == "trade_id")
    wanted += [("--signed-size", "size")] * format.flags.signed_size
    for flag, role in wanted:
        if sample["amount"].count() and not (role in sample and sample[role].count()):
            raise TickstatsError(
                f"{flag} finds no {role}. Say where it is with --field {role}=PATH"
            )


def _in_time_order(batches: Iterable[pl.DataFrame | None]) -> Iterator[pl.DataFrame | None]:
    held = []
    for events in batches:
        if events is not None:
            held.append(events)
        yield None
    if held:
        yield from (
            pl.concat(held).sort("time_ns", maintain_order=True).iter_slices(SORTED_BATCH_ROWS)
        )


def _first_cells(table: Table) -> pl.DataFrame:
    """The first piece with any rows, which shows how times and numbers are spelled."""
    for piece in table.pieces:
        if len(cells := piece()):
            return cells
    return pl.DataFrame(schema={"line": pl.Int64, **dict.fromkeys(table.names, pl.String)})
