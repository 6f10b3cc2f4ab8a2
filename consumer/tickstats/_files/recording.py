"""The one reader: any supported file as batches of sound events, parsed on all cores."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import chain
from typing import Self

import polars as pl

from tickstats._errors import TickstatsError
from tickstats._files.background import read_ahead
from tickstats._files.delimited import delimited_table
from tickstats._files.events import EventReader, Parsed
from tickstats._files.json_lines import json_table, looks_like_json
from tickstats._files.options import Needs, ReadOptions
from tickstats._files.parquet import parquet_table
from tickstats._files.source import Source
from tickstats._files.table import Table, no_rows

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
                self._reader = EventReader(table, sample, options, needs, self._source.stem)
            except BaseException:
                self._source.close()
                raise
        self._pieces = chain([lambda: sample], table.pieces)
        self._row_word, self._closing_notes = table.row_word, table.closing_notes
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
        return f"{self._row_word} {line}"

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
                    raise TickstatsError(f"{first_fault}. --skip-bad leaves out such rows")
                self._good_rows += len(events)
                if len(events):
                    yield events
                self.progress(self._good_rows)
            if bad and not self._good_rows:
                raise TickstatsError(f"none of its {bad:,} rows can be read; {first_fault}")
        for note in (*self._closing_notes(), *self._reader.closing_notes()):
            self.note(note)
        if bad:
            self.note(f"skipped {bad:,} bad row{'s' * (bad > 1)}, the first at {first_fault}")
        elif not self._good_rows:
            self.note("no rows")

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
    if source.is_parquet:
        return parquet_table(source, options, with_size)
    blocks = source.blocks(options.encoding)
    first = next(blocks, None)
    if first is None:
        return no_rows()
    if looks_like_json(first.data):
        return json_table(first, blocks, options, with_size)
    return delimited_table(chain([first], blocks), options, with_size)


def _first_cells(table: Table) -> pl.DataFrame:
    """The first piece with any rows, which shows how times and numbers are spelled."""
    for piece in table.pieces:
        if len(cells := piece()):
            return cells
    return pl.DataFrame(schema={"line": pl.Int64, **dict.fromkeys(table.names, pl.String)})
