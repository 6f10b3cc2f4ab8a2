"""CSV, TSV and columns between white space: where the header and the rows are, and their cells."""

import csv
import re
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice, pairwise
from statistics import median_high

import polars as pl

from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.columns import Kind, is_data, is_usual, kind_of, matching
from tickstats._files.options import ReadOptions
from tickstats._files.source import MAX_LINE_BYTES, Block, count_byte
from tickstats._files.tables import (
    MAX_COLUMNS,
    SAMPLE_LINES,
    Selection,
    Table,
    check_width,
    no_rows,
)

WHITE_SPACE = " "
_RULE = re.compile(r"[ |]*[-=]{2}[-=+|,;\s]*")  # as SQL clients draw under a header
_SEPARATORS = ("\t", ";", "|", ",", WHITE_SPACE)  # the earlier wins a tie


@dataclass(frozen=True, slots=True)
class Layout:
    separator: str
    header: list[str] | None
    skipped_lines: int  # the header and all above it
    rows: list[list[str]]  # a sample of the data, all of one width
    usual_width: int  # less than that, if most rows leave out their last cells


def split_line(line: str, separator: str) -> list[str]:
    if separator == WHITE_SPACE:
        if '"' not in line:
            return line.split()
        line = line.strip().replace("\t", " ")
    try:
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
    except csv.Error:
        return [line]
    return [cell.strip() for cell in cells]


def find_layout(lines: list[str], typed_names: Collection[str]) -> Layout | None:
    """None if the lines hold neither a row of data nor a header with known names."""
    for number, line in enumerate(lines, 1):
        if len(line) > MAX_LINE_BYTES:
            raise TickstatsError(f"line {number} is longer than {MAX_LINE_BYTES:,} bytes")
    layouts = [_layout_with(separator, lines, typed_names) for separator in _SEPARATORS]

    def merit(layout: Layout) -> tuple[int, int]:
        return min(2, _known_names(layout.header or [], typed_names)), len(layout.rows)

    return max(filter(None, layouts), key=merit, default=None)


def _known_names(cells: list[str], typed_names: Collection[str]) -> int:
    return sum(map(is_usual, cells)) + sum(bool(matching(name, cells)) for name in typed_names)


def _layout_with(separator: str, lines: list[str], typed_names: Collection[str]) -> Layout | None:
    rows = [split_line(line, separator) for line in lines]
    check_width(median_high([len(row) for row in rows if row] or [0]))
    # A row of data has at least a time and a value. A title seldom has both, and the same width.
    data = [index for index, row in enumerate(rows) if _has_two_values(row)]
    widths = Counter(len(rows[index]) for index in reversed(data))
    width = widths.most_common(1)[0][0] if data else 0
    start = next((index for index in data if len(rows[index]) == width), len(rows))
    if separator == WHITE_SPACE:
        rows[:start] = [row[1:] if row[:1] == ["#"] else row for row in rows[:start]]
    at = _header_index(rows[:start], width, typed_names)
    if at is not None:
        header, skipped = _fitted(rows[at], rows[start] if data else [], separator), at + 1
        if skipped < len(lines) and _RULE.fullmatch(lines[skipped]):
            skipped += 1
    elif data:
        # Damaged rows above the first sound one are to be reported, not taken for a title.
        header, skipped = None, start
        while skipped and _may_be_a_row(rows[skipped - 1], width):
            skipped -= 1
    else:
        return None
    check_width(full_width := len(header) if header else width)
    sample = [rows[index] for index in data if len(rows[index]) == width] or rows[skipped:]
    padded = [(row + [""] * full_width)[:full_width] for row in sample if any(row)]
    return Layout(separator, header, skipped, padded, min(width or full_width, full_width))


def _has_two_values(row: list[str]) -> bool:
    values = (cell for cell in row[:MAX_COLUMNS] if is_data(cell))
    return len(list(islice(values, 2))) == 2


def _header_index(above: list[list[str]], width: int, typed_names: Collection[str]) -> int | None:
    known = [_known_names(row[:MAX_COLUMNS], typed_names) for row in above]
    fitting = [
        index
        for index, row in enumerate(above)
        if known[index] >= 2
        # A spreadsheet pads a title to the table's width, so a lone first cell must be a name.
        or (len(row) == width and (known[index] or any(row[1:])) and not any(map(is_data, row)))
    ]
    return max(
        fitting, key=lambda index: (len(above[index]) == width, known[index], index), default=None
    )


def _fitted(header: list[str], row: list[str], separator: str) -> list[str]:
    """Adds names to a header that is shorter than its rows, where it is clear which lack one."""
    kinds = list(map(kind_of, row))
    is_split = separator == WHITE_SPACE and (Kind.DATE, Kind.CLOCK) in pairwise(kinds)
    if is_split and len(row) == len(header) + 1:
        at = kinds.index(Kind.DATE)
        return [*header[:at], "date", "time", *header[at + 1 :]]
    # A spare number is likelier the fraction after a decimal comma, and is left to be reported.
    spare = kinds[len(header) :]
    is_text = separator != WHITE_SPACE and Kind.TEXT in spare and Kind.NUMBER not in spare
    return header + [""] * len(spare) if is_text else header


def _may_be_a_row(cells: list[str], width: int) -> bool:
    if not any(cells):
        return True
    return is_data(cells[0]) or (len(cells) == width and any(map(is_data, cells)))


def delimited_table(blocks: Iterator[Block], options: ReadOptions, with_size: bool) -> Table:
    fields = options.format.mappings[0].fields
    opening, lines, layout = b"", [], None
    for block in blocks:  # a pipe may give the header long before the first row
        opening += block.data
        lines = [line.decode() for line in opening.split(b"\n", SAMPLE_LINES)[:-1]]
        layout = find_layout(lines, [path for path in fields.values() if not path.isdecimal()])
        if (layout and layout.rows) or len(lines) >= SAMPLE_LINES:
            break
    if layout is None:
        if b"\0" in opening:
            raise TickstatsError("is not text, Parquet or Feather (version 2)")
        if opening.strip() or any(block.data.strip() for block in blocks):
            first = next(filter(str.strip, lines), "")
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
    selection = Selection(layout.header, layout.rows, options, with_size)
    splitter = _Splitter(layout, selection)
    first_block = Block(layout.skipped_lines + 1, opening.split(b"\n", layout.skipped_lines)[-1])
    pieces = (partial(splitter.cells, block) for block in chain([first_block], blocks))
    # Between commas, a cell such as "12,37" is likelier a list than a sign of decimal commas.
    witnesses = [] if layout.separator == "," else list(chain.from_iterable(layout.rows))
    return selection.table(pieces, witnesses=witnesses)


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
