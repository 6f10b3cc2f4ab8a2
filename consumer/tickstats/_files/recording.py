"""The one reader: any supported file as batches of sound events, parsed on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np
import polars as pl

from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.advice import refuse_doubtful_columns
from tickstats._files.columns import unit_in
from tickstats._files.delimited import delimited_table
from tickstats._files.messages import json_table
from tickstats._files.numbers import find_decimal_mark, read_numbers, without_noise
from tickstats._files.options import NO_COLUMN, Needs, ReadOptions
from tickstats._files.source import Source, looks_like_json, read_ahead, split_messages
from tickstats._files.tables import Table, columnar_table, no_rows
from tickstats._files.times import SAMPLE_ROWS, TimeReader
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE

SORTED_BATCH_ROWS = 1 << 17
_UNDECODABLE = "\ufffd"
_PADDING = " \t\n\0\u00a0\u3000\ufeff"


class Parsed(NamedTuple):
    # line, instrument (categorical), time (as given), time_ns, value and perhaps size (NaN if none)
    events: pl.DataFrame
    bad_rows: int = 0
    first_bad_line: int = 0
    first_fault: str = ""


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
                    refuse_doubtful_columns(table.roles, sample)
                self._reader = EventReader(table, sample, options, needs, self._source.stem)
            except BaseException:
                self._source.close()
                raise
        self._pieces = chain([lambda: sample], table.pieces)
        self._table = table
        self._good_rows = 0
        self.has_instruments = "instrument" in table.names
        self.has_epoch_times = self._reader.times.is_epoch
        for note in table.notes:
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

    def batches(self, sort: bool = False) -> Iterator[pl.DataFrame | None]:
        """Events as `EventReader` gives them, and None now and then while a pipe is quiet.

        A bad row raises after the rows before it were yielded, unless it is to be skipped.
        """
        if not sort:
            yield from self._in_file_order()
            return
        held = []
        for events in self._in_file_order():
            if events is not None:
                held.append(events)
            yield None
        if held:
            yield from (
                pl.concat(held).sort("time_ns", maintain_order=True).iter_slices(SORTED_BATCH_ROWS)
            )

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
            self.note(f"skipped {bad:,} bad row{'s' * (bad > 1)}, the first at {first_fault}")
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
        return json_table(split_messages(chain([first], blocks)), options, with_size)
    return delimited_table(chain([first], blocks), options, with_size)


def _first_cells(table: Table) -> pl.DataFrame:
    """The first piece with any rows, which shows how times and numbers are spelled."""
    for piece in table.pieces:
        if len(cells := piece()):
            return cells
    return pl.DataFrame(schema={"line": pl.Int64, **dict.fromkeys(table.names, pl.String)})


class _Check(NamedTuple):
    fails: pl.Series
    explain: Callable[[int], str]  # given the row's index


class EventReader:
    def __init__(
        self, table: Table, sample: pl.DataFrame, options: ReadOptions, needs: Needs, stem: str
    ) -> None:
        flags = options.format.flags
        self._names, self._needs, self._scale = table.names, needs, flags.price_scale
        self._stem = stem.encode(errors="replace").decode()
        self._instrument_type = pl.Categorical(pl.Categories.random())
        prices = sample["amount"].gather_every(len(sample) // SAMPLE_ROWS + 1)
        self._mark = options.decimal_mark or (
            "." if table.decimal_point else find_decimal_mark(prices, table.witnesses)
        )
        self.times = TimeReader(sample, options, unit_in(table.names["timestamp"]), self._mark)

    def read(self, cells: pl.DataFrame) -> Parsed:
        """Safe to call from several threads."""
        checks = []
        if "fault" in cells:
            checks.append(_Check(cells["fault"].is_not_null(), cells["fault"].__getitem__))
        given, times_ns = self.times.read(cells)
        checks.append(
            _Check(times_ns.is_null(), lambda row: f"the time {self.times.explain(given[row])}")
        )
        columns = {
            "line": cells["line"],
            "time": given,
            "time_ns": times_ns,
            "value": self._values(cells["amount"], checks),
            "instrument": self._instruments(cells, checks).cast(self._instrument_type),
        }
        if "size" in cells:
            columns["size"] = self._sizes(cells["size"], checks)
        events = pl.DataFrame(columns)
        failed = [check for check in checks if check.fails.any()]
        if not failed:
            return Parsed(events)
        is_bad = pl.Series(np.any([check.fails.fill_null(False) for check in failed], axis=0))
        row = is_bad.arg_true()[0]
        fault = next(check.explain(row) for check in failed if check.fails[row])
        return Parsed(events.filter(~is_bad), int(is_bad.sum()), cells["line"][row], fault)

    def closing_notes(self) -> list[str]:
        """Names that may be one instrument typed in two ways, though they may be two."""
        names = self._instrument_type.categories.to_series().sort()
        folded = names.str.normalize("NFKC").str.to_lowercase().str.strip_suffix(".")
        if folded.n_unique() == len(names):
            return []
        one, other = names.filter(folded == folded.filter(folded.is_duplicated())[0]).head(2)
        return [f"{show(one)} and {show(other)} look alike, but are read as two instruments"]

    def _values(self, texts: pl.Series, checks: list[_Check]) -> pl.Series:
        values = read_numbers(texts, self._mark)

        def unreadable(row: int) -> str:
            is_numeric = not texts[row].strip("0123456789.,+- ")
            advice = "; see --decimal-mark" if is_numeric else ""
            return f"the price {show(texts[row])} is not a number{advice}"

        def unusable(row: int) -> str:
            if not texts[row]:
                return f"the price ({self._names['amount']}) is missing"
            return f"the price {show(texts[row])} is not a finite number within ±1e100"

        checks.append(_Check(values.is_null(), unreadable))
        if self._scale is not None:
            scaled = (values * float(self._scale)).to_numpy()
            values = pl.Series(without_noise(scaled, np.abs(scaled)))
        if self._needs is not Needs.ANY_VALUES:  # to Polars, NaN is above every number
            checks.append(_Check(values.abs() > MAX_MAGNITUDE, unusable))
        return values

    def _sizes(self, texts: pl.Series, checks: list[_Check]) -> pl.Series:
        sizes = read_numbers(texts, self._mark)
        is_sound = sizes.is_nan() | sizes.is_between(0, MAX_MAGNITUDE)
        advice = f"is not a number from 0 to 1e100; --field size={NO_COLUMN} sends no sizes"
        checks.append(
            _Check(~is_sound.fill_null(False), lambda row: f"the size {show(texts[row])} {advice}")
        )
        return sizes

    def _instruments(self, cells: pl.DataFrame, checks: list[_Check]) -> pl.Series:
        if "instrument" not in cells:
            return pl.repeat(self._stem, len(cells), eager=True)
        names = cells["instrument"].fill_null("").str.strip_chars(_PADDING)
        lengths = names.str.len_chars()
        if (lengths != names.str.len_bytes()).any():
            names = names.str.normalize("NFC")
            advice = "is not text in the file's encoding; name that with --encoding, such as cp1252"
            checks.append(
                _Check(
                    names.str.contains(_UNDECODABLE, literal=True),
                    lambda row: f"the instrument {show(names[row])} {advice}",
                )
            )
        missing = f"the instrument ({self._names['instrument']}) is missing"
        too_long = f"the instrument is longer than {MAX_INSTRUMENT_CHARS} characters"
        checks.append(_Check(lengths == 0, lambda _: missing))
        checks.append(_Check(lengths > MAX_INSTRUMENT_CHARS, lambda _: too_long))
        return names
