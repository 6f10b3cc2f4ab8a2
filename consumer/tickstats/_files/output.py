"""Writes a result as a plain table, CSV or JSON, a batch at a time."""

import io
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain
from typing import BinaryIO

import numpy as np
import polars as pl
from rich.cells import cell_len

from tickstats._files.options import Style

SLICE_ROWS = 1 << 17
_GAP = 2
_JSON_NUMBER = r"^-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?$"
_NAME_COLUMNS = {"id", "Instrument", "instrument"}  # the only ones that hold users' text


def write(
    out: BinaryIO,
    style: Style,
    columns: Sequence[str],
    batches: Iterable[pl.DataFrame],
    epochs: Collection[str],
) -> None:
    """`epochs` are text columns that hold numbers. A failure before any row writes nothing."""
    slices = chain.from_iterable(batch.select(columns).iter_slices(SLICE_ROWS) for batch in batches)
    if style == "json":
        chunks = _json(slices, epochs)
    else:
        chunks = _csv(columns, slices) if style == "csv" else _table(columns, slices)
    for chunk in chunks:
        out.write(chunk)
        out.flush()


def _as_text(frame: pl.DataFrame) -> pl.DataFrame:
    """Numbers get the fewest digits that give them back, with no exponent or trailing zero."""
    texts = frame.select(
        pl.col(name).cast(pl.String).str.strip_suffix(".0")
        if kind == pl.Float64
        else pl.col(name).cast(pl.String)
        for name, kind in frame.schema.items()
    )
    for numbers in frame.select(pl.col(pl.Float64)):
        sizes = np.abs(numbers.to_numpy())
        if len(odd := np.flatnonzero((sizes < 1e-5) | (sizes >= 1e16))):
            # The slower writer, for those that got an exponent. Adding zero turns -0 into 0.
            written = pl.DataFrame([numbers.to_numpy()[odd] + 0.0]).write_csv(
                float_scientific=False
            )
            texts = texts.with_columns(texts[numbers.name].scatter(odd, written.split()[1:]))
    return texts


def _rewrite(texts: pl.Series, pattern: str, rewrite: Callable[[str], str]) -> pl.Series:
    """Calls `rewrite` once for each distinct text that has the pattern, as few do."""
    found = texts.filter(texts.str.contains(pattern)).unique()
    return texts.replace({text: rewrite(text) for text in found}) if len(found) else texts


def _lines(texts: pl.DataFrame, parts: Iterable[pl.Expr]) -> bytes:
    buffer = io.BytesIO()
    lines = texts.select(pl.concat_str(parts))
    lines.write_csv(buffer, include_header=False, quote_style="never")
    return buffer.getvalue()


def _csv(columns: Sequence[str], batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    header = f"{','.join(columns)}\n".encode()
    for batch in batches:
        texts = _as_text(batch)
        for name in _NAME_COLUMNS.intersection(columns):
            # A spreadsheet would run these as formulas. Some also split cells at ; and tab.
            formula = r"(^|[;\t\n])([=+\-@])"
            texts = texts.with_columns(pl.col(name).str.replace_all(formula, "${1}'${2}"))
        buffer = io.BytesIO()
        texts.write_csv(buffer, include_header=False)
        yield header + buffer.getvalue()
        header = b""
    yield header


def _json(batches: Iterable[pl.DataFrame], epochs: Collection[str]) -> Iterator[bytes]:
    lead = b"[\n"
    for batch in batches:
        parts: list[pl.Expr] = []
        texts = _as_text(batch)
        for name, kind in batch.schema.items():
            value = pl.col(name)
            if not (kind.is_numeric() or kind == pl.Boolean):
                escaped = _rewrite(texts[name], r'["\\\x00-\x1f]', lambda t: json.dumps(t)[1:-1])
                texts = texts.with_columns(escaped)
                quoted = pl.format('"{}"', value)
                is_number = value.str.contains(_JSON_NUMBER) if name in epochs else pl.lit(False)
                value = pl.when(is_number).then(value).otherwise(quoted)
            parts += [pl.lit(f'{", " if parts else "{"}"{name}": '), value.fill_null("null")]
        yield lead + _lines(texts, [*parts, pl.lit("},")]).removesuffix(b",\n")
        lead = b",\n"
    yield b"[]\n" if lead == b"[\n" else b"\n]\n"


def _table(columns: Sequence[str], batches: Iterable[pl.DataFrame]) -> Iterator[bytes]:
    """Columns fit the rows so far, so a later, wider value moves those to its right."""
    header: pl.DataFrame | None = pl.DataFrame({name: [name] for name in columns})
    widths = dict.fromkeys(columns[:-1], 0)
    for batch in batches:
        texts = _as_text(batch).fill_null("-")
        for name in _NAME_COLUMNS.intersection(columns):
            texts = texts.with_columns(_rewrite(texts[name], r"[\p{Cc}\p{Cf}]", printable))
        if header is not None:
            texts, header = pl.concat([header, texts]), None
        parts = []
        for name in widths:
            shown = _shown_widths(texts[name])
            widths[name] = max(widths[name], int(shown.to_numpy().max()))
            length = texts[name].str.len_chars() + (widths[name] + _GAP - shown)
            parts.append(pl.col(name).str.pad_end(pl.lit(length)))
        yield _lines(texts, [*parts, pl.col(columns[-1])])
    if header is not None:
        yield f"{(' ' * _GAP).join(columns)}\n".encode()


def printable(text: str) -> str:
    """Other people's text must not steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _shown_widths(texts: pl.Series) -> pl.Series:
    """In a terminal's cells, of which a character such as 日 takes two."""
    lengths = texts.str.len_chars()
    unusual = texts.filter(lengths != texts.str.len_bytes()).unique()
    if unusual.is_empty():
        return lengths
    cells = {text: cell_len(text) for text in unusual}
    return texts.replace_strict(cells, default=lengths, return_dtype=pl.UInt32)
