"""From cells to events, and the words for a row that gives none."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import polars as pl

from tickstats._decode.values import MAX_TRADE_ID_CHARS, scale_prices, show
from tickstats._files.columns import unit_in
from tickstats._files.numbers import find_decimal_mark, read_numbers
from tickstats._files.options import NO_COLUMN, Needs, ReadOptions
from tickstats._files.tables import Table
from tickstats._files.times import SAMPLE_ROWS, TimeReader
from tickstats._ticks import MAX_INSTRUMENT_CHARS, MAX_MAGNITUDE

_AS_THEY_ARE = ("side", "action", "new_trade_id")
_UNDECODABLE = "\ufffd"
_PADDING = " \t\n\0\u00a0\u3000\ufeff"


class Parsed(NamedTuple):
    events: pl.DataFrame
    bad_rows: int = 0
    first_bad_line: int = 0
    first_fault: str = ""


class _Check(NamedTuple):
    fails: pl.Series
    explain: Callable[[int], str]  # given the row's index


class EventReader:
    def __init__(
        self, table: Table, sample: pl.DataFrame, options: ReadOptions, needs: Needs, stem: str
    ) -> None:
        flags = options.format.flags
        self._names, self._needs, self._scale = table.names, needs, flags.price_scale
        self._is_signed = flags.signed_size
        self._dedupes_by_id = options.format.dedupe == "trade_id"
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
            "value": self._values(cells, checks),
            "instrument": self._instruments(cells, checks).cast(self._instrument_type),
        }
        columns |= {name: cells[name] for name in _AS_THEY_ARE if name in cells}
        if "trade_id" in cells:
            columns["trade_id"] = self._ids(cells, checks)
        if "size" in cells:
            columns |= self._sizes(cells, checks)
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

    def _values(self, cells: pl.DataFrame, checks: list[_Check]) -> pl.Series:
        texts = cells["amount"]
        values = read_numbers(texts, self._mark)

        def unreadable(row: int) -> str:
            is_numeric = not texts[row].strip("0123456789.,+- ")
            advice = "; see --decimal-mark" if is_numeric else ""
            return f"the price {show(texts[row])} is not a number{advice}"

        def unusable(row: int) -> str:
            if not texts[row]:
                return f"the price ({self._names['amount']}) is missing"
            return f"the price {show(texts[row])} is not a finite number within ±1e100"

        is_needed: pl.Series | bool = True
        must_be_finite: pl.Series | bool = self._needs is not Needs.ANY_VALUES
        if "action" in cells:
            has_id = cells["trade_id"].is_not_null() if "trade_id" in cells else pl.Series([False])
            is_needed = ~(cells["action"].eq_missing("cancel") & has_id)
            must_be_finite = is_needed & (cells["action"].is_not_null() | must_be_finite)
            lacks_id = cells["action"].eq_missing("correct") & ~has_id
            checks.append(_Check(lacks_id, lambda _: "a correction needs a trade_id"))
        checks.append(_Check(values.is_null() & is_needed, unreadable))
        if self._scale is not None:
            values = pl.Series(scale_prices(values.to_numpy(), self._scale))
        if must_be_finite is not False:  # to Polars, NaN is above every number
            checks.append(_Check((values.abs() > MAX_MAGNITUDE) & must_be_finite, unusable))
        return values

    def _sizes(self, cells: pl.DataFrame, checks: list[_Check]) -> dict[str, pl.Series]:
        texts = cells["size"]
        if "action" in cells:
            texts = texts.set(cells["action"].eq_missing("cancel"), None)
        sizes = read_numbers(texts, self._mark)
        is_sound = sizes.is_nan() | (sizes.abs() if self._is_signed else sizes).is_between(
            0, MAX_MAGNITUDE
        )

        def explain(row: int) -> str:
            fault = f"the size {show(texts[row])} is not a number from 0 to 1e100"
            signed = " --signed-size takes a negative one for a sell, and" * ((sizes[row] or 0) < 0)
            return f"{fault};{signed} --field size={NO_COLUMN} sends no sizes"

        checks.append(_Check(~is_sound.fill_null(False), explain))
        if not self._is_signed:
            return {"size": sizes}
        sides = sizes.sign().replace_strict(
            {1.0: "buy", -1.0: "sell"}, default=None, return_dtype=pl.String
        )
        return {"size": sizes.abs(), "side": sides}

    def _ids(self, cells: pl.DataFrame, checks: list[_Check]) -> pl.Series:
        """As in the service, a bad id costs no trade unless something depends on it."""
        ids = cells["trade_id"]
        is_rounded = ids.str.contains(r"\d[.,]\d+E\+\d\d$")
        is_bad = (is_rounded | (ids.str.len_chars() > MAX_TRADE_ID_CHARS)).fill_null(False)

        def explain(row: int) -> str:
            if is_rounded[row]:
                return f"the trade_id {show(ids[row])} was rounded off by a spreadsheet"
            return f"the trade_id is longer than {MAX_TRADE_ID_CHARS} characters"

        if self._dedupes_by_id:
            checks.append(_Check(is_bad, explain))
        elif "action" in cells:
            checks.append(_Check(is_bad & cells["action"].is_not_null(), explain))
        return ids.set(is_bad, None)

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
