"""Parquet. Its cells become text, so that one set of rules reads every kind of file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import polars as pl

from tickstats._errors import TickstatsError
from tickstats._files.delimited import column_fields
from tickstats._files.layout import SAMPLE_LINES
from tickstats._files.options import ReadOptions
from tickstats._files.roles import Roles
from tickstats._files.selection import Selection
from tickstats._files.source import Source
from tickstats._files.table import Piece, Table

PIECE_ROWS = 1 << 18


def parquet_table(source: Source, options: ReadOptions, with_size: bool) -> Table:
    # Parquet's index is at its end, so what cannot be sought in is held in memory.
    in_memory = source.is_pipe or source.is_gzipped or source.path == "-"
    with _explained():
        file = pl.scan_parquet(
            io.BytesIO(source.read_all()) if in_memory else source.path, glob=False
        )
        schema = file.collect_schema()
        texts = file.select(
            _as_text(pl.nth(at), kind).alias(str(at)) for at, kind in enumerate(schema.dtypes())
        )
        sample = texts.head(SAMPLE_LINES).fill_null("").collect().rows()
        total = file.select(pl.len()).collect().item()
    roles = Roles(schema.names(), sample, column_fields(options), with_size)
    selection = Selection(roles, options.format.flags.where)

    def cells(start: int) -> pl.DataFrame:
        with _explained():
            columns = texts.slice(start, PIECE_ROWS).select(map(str, selection.wanted)).collect()
        return selection.apply(columns.with_row_index("line", start + 1))

    def pieces() -> Iterator[Piece]:
        for start in range(0, total, PIECE_ROWS):
            source.fraction_read = start / total
            yield partial(cells, start)

    return Table(roles.names, pieces(), roles.notes, decimal_point=True, row_word="row")


def _as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if kind.is_nested() or kind in (pl.Binary, pl.Duration):
        return pl.when(column.is_not_null()).then(pl.lit(f"<{kind.base_type()}>"))
    return column.cast(pl.String)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise TickstatsError(f"cannot be read as Parquet: {cause}") from None
