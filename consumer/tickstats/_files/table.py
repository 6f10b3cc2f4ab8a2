"""What each kind of file is turned into: the cells that matter, still as text."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

import polars as pl

# Cells are a frame with `line`, a text column for each of the table's roles, and, if some row
# could not be split, `fault`. The roles are among: instrument, date, timestamp, amount, size.
# A piece makes cells when called, on any thread.
Piece = Callable[[], pl.DataFrame]


@dataclass(slots=True)
class Table:
    names: dict[str, str]  # for each role, what the file calls its column
    pieces: Iterator[Piece]
    notes: list[str] = field(default_factory=list)
    # Cells from any column that show how the file writes numbers.
    witnesses: list[str] = field(default_factory=list)
    decimal_point: bool = False  # the format itself fixes it
    row_word: str = "line"
    closing_notes: Callable[[], list[str]] = list  # known once every piece has been read


def no_rows() -> Table:
    return Table({"timestamp": "timestamp", "amount": "amount"}, iter(()))
