"""What every file becomes: the cells that matter, still as text. Also Parquet and Feather."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import repeat
from operator import itemgetter
from typing import Any

import polars as pl

from tickstats._decode.mapping import OWN_FORMAT, Condition, Mapping
from tickstats._decode.paths import Filter
from tickstats._errors import TickstatsError
from tickstats._files.columns import Roles, matching
from tickstats._files.numbers import MISSING
from tickstats._files.options import ReadOptions
from tickstats._files.sample import unsettled_mixture
from tickstats._files.source import Source

# Cells are a frame with `line`, a text column for each of the table's roles, and, if some row
# could not be split, `fault`. The roles are among: instrument, date, timestamp, amount, size,
# trade_id, new_trade_id, side (buy or sell) and action (cancel or correct).
# A piece makes cells when called, on any thread.
Piece = Callable[[], pl.DataFrame]

SAMPLE_LINES = 200
MAX_COLUMNS = 4_096
PIECE_ROWS = 1 << 18
# For each role, where a preset may say that a correction has it.
_CORRECTED = {
    "trade_id": "trade_id",
    "new_trade_id": "new_trade_id",
    "amount": "price",
    "size": "size",
}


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
    may_amend: bool = False  # some row may cancel or correct another
    # The flags that would read the sample better, as a sentence, or nothing.
    advice: Callable[[], str] = str
    closing_notes: Callable[[], list[str]] = list  # known once every piece has been read


def check_width(columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise TickstatsError(f"has {columns:,} columns; the limit is {MAX_COLUMNS:,}")


def no_rows() -> Table:
    return Table({"timestamp": "timestamp", "amount": "amount"}, iter(()))


def paths_to_read(
    mapping: Mapping, fields: dict[str, str], options: ReadOptions, with_size: bool
) -> dict[str, str]:
    """The fields that the command needs, and the mapping's further paths, for `combined`."""
    paths: dict[str, str | None] = {**fields, "exact_size": mapping.exact_size}
    if correction := mapping.correction:
        paths |= {f"correct {role}": getattr(correction, at) for role, at in _CORRECTED.items()}
    if with_size or mapping.cancel_when or options.format.dedupe == "trade_id":
        paths |= {f"scope {at}": path for at, path in enumerate(mapping.id_scope)}
    else:
        paths["trade_id"] = None
    return {role: at for role, at in paths.items() if at and (with_size or "size" not in role)}


def combined(cells: pl.DataFrame) -> pl.DataFrame:
    """Folds the further paths of `paths_to_read` into the fields that they stand for."""
    scopes = [name for name in cells.columns if name.startswith("scope ")]
    if "exact_size" in cells:
        cells = cells.with_columns(size=pl.coalesce(pl.col("exact_size").replace("", None), "size"))
    if "other_price" in cells:
        cells = cells.with_columns(amount=pl.coalesce("amount", "other_price"))
    for role in _CORRECTED:
        if f"correct {role}" in cells and "action" in cells:
            usual = pl.col(role) if role in cells else None
            either = pl.when(pl.col("action") == "correct").then(f"correct {role}").otherwise(usual)
            cells = cells.with_columns(either.alias(role))
        if role.endswith("trade_id") and role in cells:
            text = pl.col(role).str.strip_chars()
            scoped = pl.concat_str(*scopes, text, separator=":", ignore_nulls=True)
            is_given = ~text.str.to_lowercase().is_in(MISSING)
            cells = cells.with_columns(pl.when(is_given).then(scoped).alias(role))
    return cells.select(pl.exclude("exact_size", "other_price", "^(scope|correct) .*$"))


class Selection:
    """From a table's columns to the rows that the mapping keeps and the cells that have a role."""

    def __init__(
        self,
        header: Sequence[str] | None,
        rows: Sequence[Sequence[str]],
        options: ReadOptions,
        with_size: bool,
    ) -> None:
        format, flags = options.format, options.format.flags
        if flags.each is not None:
            raise TickstatsError("has columns, and --each is for JSON Lines")
        self._header = list(header or ())
        # Of a feed's kinds of trade, the one that these rows are.
        mapping = max(format.mappings, key=lambda each: self._count_kept(each, rows))
        fields = mapping.fields
        if not flags.trade_id and mapping.trade_id not in self._header:
            fields.pop("trade_id", None)
        self.roles = roles = Roles(header, rows, fields, with_size)
        if header and not flags.where and format.preset == OWN_FORMAT:
            filled = [dict(filter(itemgetter(1), zip(header, row, strict=True))) for row in rows]
            if mixture := unsettled_mixture(filled, header[roles.positions["amount"]], flags):
                raise TickstatsError(f"{mixture}. {mixture.remedy}")

        # A flag's column must be there. A preset's, or our own format's, counts if it is.
        typed = list(filter(None, [*flags.where, *flags.cancel_when, flags.buy_when]))
        self._at = {name: at for at, name in enumerate(self._header)}
        if format.preset == OWN_FORMAT:
            self._at |= {
                n: found[0] for n in ("action", "side") if (found := matching(n, self._header))
            }
        self._at |= {each.path: roles.find(each.path) for each in typed}
        if format.preset == OWN_FORMAT and "trade_id" not in roles.positions:
            # In a table of orders, say, `action` means something else.
            mapping = replace(mapping, cancel_when=flags.cancel_when, correction=None)
        self._where = [each for each in mapping.where if each.path in self._at]
        labels = [("action", "cancel", each) for each in mapping.cancel_when]
        labels += [("action", "correct", mapping.correction.when)] if mapping.correction else []
        if with_size:
            labels += zip(repeat("side"), ("buy", "sell"), mapping.side_tests, strict=False)
        self._labels: dict[str, list[tuple[str, Condition]]] = {}
        for role, label, test in labels:
            if test.path in self._at:
                is_ours = format.preset == OWN_FORMAT and test not in typed
                test = _in_any_case(test) if is_ours else test
                self._labels.setdefault(role, []).append((label, test))
        self.may_amend = "action" in self._labels
        if not self.may_amend:
            mapping = replace(mapping, cancel_when=(), correction=None)
        paths = paths_to_read(mapping, {role: role for role in roles.positions}, options, with_size)
        self.positions = {
            role: roles.positions[role] if role in roles.positions else self._at[path]
            for role, path in paths.items()
            if role in roles.positions or path in self._at
        }
        tests = [*self._where, *(test for each in self._labels.values() for _, test in each)]
        self.wanted = sorted({*self.positions.values(), *(self._at[test.path] for test in tests)})

    def table(self, pieces: Iterator[Piece], **traits: Any) -> Table:
        roles = self.roles
        return Table(roles.names, pieces, roles.notes, roles, may_amend=self.may_amend, **traits)

    def apply(self, columns: pl.DataFrame) -> pl.DataFrame:
        """Takes text columns named by position, beside `line` and perhaps `fault`."""

        def holds(test: Condition) -> pl.Expr:
            texts = columns[str(self._at[test.path])].fill_null("")
            distinct = texts.unique()
            passes = pl.Series(_holds(test, distinct.to_list()), dtype=pl.Boolean)
            return pl.lit(texts.is_in(distinct.filter(passes).implode()))

        cells = {role: pl.col(str(at)) for role, at in self.positions.items()}
        for role, tests in self._labels.items():
            cells[role] = pl.coalesce(pl.when(holds(test)).then(pl.lit(it)) for it, test in tests)
        is_kept, is_amendment = pl.lit(True), cells.get("action", pl.lit(None)).is_not_null()
        for test in self._where:  # what a cancel does not say cannot leave it out
            is_kept &= holds(test) | is_amendment & (
                pl.col(str(self._at[test.path])).fill_null("") == ""
            )
        if "fault" in columns:
            cells["fault"] = pl.col("fault")
            is_kept |= pl.col("fault").is_not_null()
        kept = columns.select(pl.col("line").cast(pl.Int64), **cells, is_kept=is_kept)
        return combined(kept.filter("is_kept").drop("is_kept"))

    def _count_kept(self, mapping: Mapping, rows: Sequence[Sequence[str]]) -> int:
        tests = [each for each in mapping.where if each.path in self._header]
        columns = (
            _holds(each, [row[self._header.index(each.path)] for row in rows]) for each in tests
        )
        return sum(map(all, zip(*columns, strict=True)))


def _in_any_case(condition: Condition) -> Condition:
    spellings = (spell(text) for text in condition.values for spell in (str, str.title, str.upper))
    return condition if condition.negated else replace(condition, values=tuple(spellings))


def _holds(condition: Condition, cells: list[str]) -> list[bool]:
    """As for JSON, where an empty cell is also null, and `True` also true."""
    also = {"": None, "True": True, "TRUE": True, "False": False, "FALSE": False}
    meanings = [[text, also.get(text, text)] for text in map(str.strip, cells)]
    return Filter(replace(condition, path="cell")).holds(meanings)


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

    def cells(start: int) -> pl.DataFrame:
        with _explained(source):
            columns = texts.slice(start, PIECE_ROWS).select(map(str, selection.wanted)).collect()
        return selection.apply(columns.with_row_index("line", start + 1))

    def pieces() -> Iterator[Piece]:
        for start in range(0, total, PIECE_ROWS):
            source.fraction_read = start / total
            yield partial(cells, start)

    return selection.table(pieces(), decimal_point=True, row_word="row")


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
