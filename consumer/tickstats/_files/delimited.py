"""CSV, TSV and columns separated by white space."""

import csv
from collections.abc import Iterator
from functools import partial
from itertools import chain

import polars as pl

from tickstats._decode.mapping import OWN_FORMAT
from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.layout import SAMPLE_LINES, WHITE_SPACE, Layout, find_layout, split_line
from tickstats._files.options import ReadOptions
from tickstats._files.roles import Roles
from tickstats._files.selection import Selection
from tickstats._files.source import Block, count_byte
from tickstats._files.table import Table, no_rows


def delimited_table(blocks: Iterator[Block], options: ReadOptions, with_size: bool) -> Table:
    fields = column_fields(options)
    opening, lines, layout = b"", [], None
    for block in blocks:  # a pipe may give the header long before the first row
        opening += block.data
        lines = [line.decode() for line in opening.split(b"\n", SAMPLE_LINES)[:-1]]
        layout = find_layout(lines, [path for path in fields.values() if not path.isdecimal()])
        if (layout and layout.rows) or len(lines) >= SAMPLE_LINES:
            break
    if layout is None:
        if first := next(filter(str.strip, lines), None):
            raise TickstatsError(
                f"found no row with a time and a value; the file begins {show(first)}."
                " Columns may be separated by commas, semicolons, tabs, bars or spaces"
            )
        return no_rows()
    if layout.separator == WHITE_SPACE and layout.usual_width < len(layout.header or ()):
        raise TickstatsError(
            f"line {layout.skipped_lines}: the header has more words than the rows have cells."
            " Put names with spaces in quotes"
        )
    roles = Roles(layout.header, layout.rows, fields, with_size)
    splitter = _Splitter(layout, Selection(roles, options.format.flags.where))
    first_block = Block(layout.skipped_lines + 1, opening.split(b"\n", layout.skipped_lines)[-1])
    pieces = (partial(splitter.cells, block) for block in chain([first_block], blocks))
    # Between commas, a cell such as "12,37" is likelier a list than a sign of decimal commas.
    witnesses = [] if layout.separator == "," else list(chain.from_iterable(layout.rows))
    return Table(roles.names, pieces, roles.notes, witnesses)


def column_fields(options: ReadOptions) -> dict[str, str]:
    """The columns that the flags name. A feed's own field names serve as columns' names too."""
    format = options.format
    if format.flags.each is not None:
        raise TickstatsError("has columns, and --each is for JSON Lines")
    return (format.flags if format.preset == OWN_FORMAT else format.mappings[0]).fields


class _Splitter:
    def __init__(self, layout: Layout, selection: Selection) -> None:
        self._separator = layout.separator
        self._header = layout.header
        self._selection = selection
        self._width = len(layout.header or layout.rows[0])
        named = [at + 1 for at, name in enumerate(layout.header or layout.rows[0]) if name]
        self._least_width = min(layout.usual_width, named[-1])

    def cells(self, block: Block) -> pl.DataFrame:
        columns = self._split_regular(block)
        if columns is None:
            columns = self._split_carefully(block)
        return self._selection.apply(columns)

    def _split_regular(self, block: Block) -> pl.DataFrame | None:
        """At Polars' speed, if each line is one row with just the right number of separators."""
        data, separator = block.data, self._separator
        if separator == WHITE_SPACE and b"\t" in data:
            if b" " in data:
                return None
            separator = "\t"
        lines = count_byte(data, "\n")
        if not lines or count_byte(data, separator) != lines * (self._width - 1):
            return None
        if b'"' in data and b' "' in data:
            return None
        schema = {str(at): pl.String for at in range(self._width)}
        try:
            columns = pl.read_csv(data, has_header=False, separator=separator, schema=schema)
        except pl.exceptions.PolarsError:
            return None
        time_at = self._selection.positions["timestamp"]
        times = columns[str(time_at)]
        if len(columns) != lines or times.has_nulls():  # a row of bare separators has no time
            return None
        if self._header and (times == self._header[time_at]).any():
            return None
        if self._separator == WHITE_SPACE and any(column.has_nulls() for column in columns):
            return None
        return columns.with_row_index("line", block.first_line)

    def _split_carefully(self, block: Block) -> pl.DataFrame:
        """Passes over blank rows and repeated headers, and says what is wrong with a row."""
        width, wanted = self._width, self._selection.wanted
        blank = [""] * width
        lines, faults, rows = [], [], []
        for index, row in self._rows(block.data.decode().split("\n")[:-1]):
            fault = None
            if isinstance(row, str):
                fault, row = row, blank
            elif row == self._header or not "".join(row).strip():
                continue
            elif len(row) != width:
                fault = self._width_fault(row)
                row = blank if fault else row + blank
            lines.append(block.first_line + index)
            faults.append(fault)
            rows.append(row)
        columns = {str(at): [row[at] for row in rows] for at in wanted}
        schema = {"line": pl.Int64, **dict.fromkeys([*columns, "fault"], pl.String)}
        return pl.DataFrame({"line": lines, **columns, "fault": faults}, schema)

    def _rows(self, lines: list[str]) -> Iterator[tuple[int, list[str] | str]]:
        """The index of each row's first line, with its cells or else what is wrong."""
        if self._separator == WHITE_SPACE:
            yield from enumerate(split_line(line, WHITE_SPACE) for line in lines)
            return
        start = 0
        while start < len(lines):
            rest = (lines[at] + "\n" for at in range(start, len(lines)))
            reader = csv.reader(rest, delimiter=self._separator, skipinitialspace=True, strict=True)
            offset = start
            try:
                for row in reader:
                    yield start, row
                    start = offset + reader.line_num
            except csv.Error as error:
                # An unclosed quote has swallowed the next lines, so they are read again.
                yield start, f"its quotes do not pair up ({error})"
                start += 1

    def _width_fault(self, row: list[str]) -> str | None:
        if len(row) > self._width:
            is_sound = not "".join(row[self._width :]).strip()
        else:
            # Any other short row may have lost a cell in the middle, shifting the rest.
            lacks_price = len(row) == self._selection.positions["amount"] == self._width - 1
            is_sound = len(row) >= self._least_width or lacks_price
        text = show(self._separator.join(row))
        return None if is_sound else f"expected {self._width} cells, found {len(row)} in {text}"
