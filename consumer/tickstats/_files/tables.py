"""What every file becomes: the cells that matter, still as text. Also Parquet and Feather."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import polars as pl

from tickstats._decode.mapping import OWN_FORMAT
from tickstats._errors import TickstatsError
from tickstats._files.advice import unsettled_mixture
from tickstats._files.columns import Roles
from tickstats._files.options import ReadOptions
from tickstats._files.source import Source

# Cells are a frame with `line`, a text column for each of the table's roles, and, if some row
# could not be split, `fault`. The roles are among: instrument, date, timestamp, amount, size.
# A piece makes cells when called, on any thread.
Piece = Callable[[], pl.DataFrame]

SAMPLE_LINES = 200
MAX_COLUMNS = 4_096
PIECE_ROWS = 1 << 18


@dataclass(slots=True)
class Table:
    names: dict[str, str]  # for each role, what the file calls its column
    pieces: Iterator[Piece]
    notes: list[str] = field(default_factory=list)
    roles: Roles | None = None  # unless a preset chose the columns
    # Cells from any column that show how the file writes numbers.
    witnesses: list[str] = field(default_factory=list)
    decimal_point: bool = False  # the format itself fixes it
    row_word: str = "line"
    # The flags that would read the sample better, as a sentence, or nothing.
    advice: Callable[[], str] = str
    closing_notes: Callable[[], list[str]] = list  # known once every piece has been read


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TickstatsError(f"has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def no_rows() -> Table:
    return Table({"timestamp": "timestamp", "amount": "amount"}, iter(()))


def column_fields(options: ReadOptions) -> dict[str, str]:
    """The columns that the flags name. A feed's own field names serve as columns' names too."""
    format = options.format
    if format.flags.each is not None:
        raise TickstatsError("has columns, and --each is for JSON Lines")
    return (format.flags if format.preset == OWN_FORMAT else format.mappings[0]).fields


class Selection:
    """From a table's columns to the rows that `--where` keeps and the cells that have a role."""

    def __init__(
        self,
        header: Sequence[str] | None,
        rows: Sequence[Sequence[str]],
        options: ReadOptions,
        with_size: bool,
    ) -> None:
        self.roles = roles = Roles(header, rows, column_fields(options), with_size)
        where = options.format.flags.where
        if header and not where:
            filled = [
                {n: cell for n, cell in zip(header, row, strict=True) if cell} for row in rows
            ]
            if mixture := unsettled_mixture(filled, header[roles.positions["amount"]], where):
                raise TickstatsError(f"{mixture}. {mixture.remedy}")
        self.positions = roles.positions
        self._conditions = [(roles.find(condition.path), condition) for condition in where]
        self.wanted = sorted({*self.positions.values(), *(at for at, _ in self._conditions)})

    def apply(self, columns: pl.DataFrame) -> pl.DataFrame:
        """Takes text columns named by position, beside `line` and perhaps `fault`."""
        has_faults = "fault" in columns
        for at, condition in self._conditions:
            holds = pl.col(str(at)).fill_null("").str.strip_chars().is_in(condition.values)
            keep = ~holds if condition.negated else holds
            columns = columns.filter(keep | pl.col("fault").is_not_null() if has_faults else keep)
        cells = {role: columns[str(at)] for role, at in self.positions.items()}
        faults = {"fault": columns["fault"]} if has_faults else {}
        return pl.DataFrame({"line": columns["line"].cast(pl.Int64), **cells, **faults})


def columnar_table(source: Source, options: ReadOptions, with_size: bool) -> Table:
    """Parquet or Feather. The cells become text, so that one set of rules reads every file."""
    scan = pl.scan_parquet if source.columnar == "Parquet" else pl.scan_ipc
    with _explained(source):
        file = scan(source.as_plain_file(), glob=False)
        schema = file.collect_schema()
        check_width(len(schema))
        texts = file.select(
            _as_text(pl.nth(at), kind).alias(str(at)) for at, kind in enumerate(schema.dtypes())
        )
        sample = texts.head(SAMPLE_LINES).fill_null("").collect().rows()
        total = file.select(pl.len()).collect().item()
    selection = Selection(schema.names(), sample, options, with_size)
    roles = selection.roles

    def cells(start: int) -> pl.DataFrame:
        with _explained(source):
            columns = texts.slice(start, PIECE_ROWS).select(map(str, selection.wanted)).collect()
        return selection.apply(columns.with_row_index("line", start + 1))

    def pieces() -> Iterator[Piece]:
        for start in range(0, total, PIECE_ROWS):
            source.fraction_read = start / total
            yield partial(cells, start)

    return Table(roles.names, pieces(), roles.notes, roles, decimal_point=True, row_word="row")


def _as_text(column: pl.Expr, kind: pl.DataType) -> pl.Expr:
    if kind == pl.Time:
        return column.dt.to_string("%H:%M:%S%.f")
    if kind.is_nested() or kind in (pl.Binary, pl.Duration):
        return pl.when(column.is_not_null()).then(pl.lit(f"<{kind.base_type()}>"))
    return column.cast(pl.String)


@contextmanager
def _explained(source: Source) -> Iterator[None]:
    try:
        yield
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        cause = str(error).partition("\n")[0]
        raise TickstatsError(f"cannot be read as {source.columnar}: {cause}") from None
