"""Finds the separator, the header and the first row of data in a text file's opening lines."""

import csv
import re
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import pairwise

from tickstats._files.cells import Kind, is_data, kind_of
from tickstats._files.names import is_usual, matching

SAMPLE_LINES = 200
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
    layouts = [_layout_with(separator, lines, typed_names) for separator in _SEPARATORS]

    def merit(layout: Layout) -> tuple[int, int]:
        return min(2, _known_names(layout.header or [], typed_names)), len(layout.rows)

    return max(filter(None, layouts), key=merit, default=None)


def _known_names(cells: list[str], typed_names: Collection[str]) -> int:
    return sum(map(is_usual, cells)) + sum(bool(matching(name, cells)) for name in typed_names)


def _layout_with(separator: str, lines: list[str], typed_names: Collection[str]) -> Layout | None:
    rows = [split_line(line, separator) for line in lines]
    # A row of data has at least a time and a value. A title seldom has both, and the same width.
    data = [index for index, row in enumerate(rows) if sum(map(is_data, row)) >= 2]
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
    full_width = len(header) if header else width
    sample = [rows[index] for index in data if len(rows[index]) == width] or rows[skipped:]
    padded = [(row + [""] * full_width)[:full_width] for row in sample if any(row)]
    return Layout(separator, header, skipped, padded, min(width or full_width, full_width))


def _header_index(above: list[list[str]], width: int, typed_names: Collection[str]) -> int | None:
    known = [_known_names(row, typed_names) for row in above]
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
