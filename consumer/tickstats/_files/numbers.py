"""Numbers as people write them, and as we print them."""

import numpy as np
import polars as pl

from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.options import DecimalMark
from tickstats._ticks import Floats

MISSING = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "\\n", "-")
# A double holds any decimal of this many digits. Beyond them a computed result is noise.
DIGITS = 15
_LARGEST_EXACT_POWER = 22

_SPACES = r"[ \u00a0\u202f'\u2019]"


def _grouped(separator: str) -> str:
    return rf"[1-9]\d{{0,2}}(?:{separator}\d{{3}})+"


def _votes(texts: pl.Series, mark: str, other: str) -> int:
    """How many of the texts can be read only with this decimal mark."""
    texts = _unadorned(texts).str.replace_all(_SPACES, "")
    fraction = rf"^[-+]?(?:\d*|{_grouped(f'[{other}]')})[{mark}]\d+(?:[eE][-+]?\d+)?$"
    could_be_thousands = texts.str.contains(rf"^[-+]?{_grouped(f'[{mark}]')}$")
    millions = texts.str.contains(rf"^[-+]?{_grouped(f'[{other}]')}[{other}]\d{{3}}$")
    return int(((texts.str.contains(fraction) & ~could_be_thousands) | millions).sum())


def _evident_mark(texts: pl.Series) -> DecimalMark | None:
    points, commas = _votes(texts, ".", ","), _votes(texts, ",", ".")
    return None if points == commas else "." if points > commas else ","


def find_decimal_mark(prices: pl.Series, witnesses: list[str]) -> DecimalMark | None:
    """None if nothing shows it. Then a point is a decimal point, and a comma is refused."""
    if mark := _evident_mark(prices):
        return mark
    mark = _evident_mark(pl.Series(witnesses, dtype=pl.String))
    doubtful = prices.filter(prices.str.contains(r"\d\.\d" if mark == "," else r"\d,\d"))
    if len(doubtful) and mark != ".":
        raise TickstatsError(
            f"the price {show(doubtful[0])} may have a fraction or thousands."
            " Say which with --decimal-mark . or --decimal-mark ,"
        )
    return mark


def _unadorned(texts: pl.Series) -> pl.Series:
    """Without a currency sign, and with the accountant's `(2.5)` and `2.5-` as `-2.5`."""
    bare = texts.str.replace(r"[$€£¥]\s*|\s*[$€£¥]$", "").str.strip_chars()
    bare = bare.str.replace("\u2212", "-", literal=True)
    if (bare.str.ends_with(")") | bare.str.ends_with("-")).any():
        bare = bare.str.replace(r"^\((\d.*?)\s*\)$|^(\d.*)-$", "-${1}${2}")
    return bare


def plain_digits(texts: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """`1.234,5` as `1234.5`. Thousands must be in threes; anything else stays unreadable."""
    thousands = {None: _SPACES, ".": f"(?:{_SPACES}|,)", ",": rf"(?:{_SPACES}|\.)"}[mark]
    is_grouped = texts.str.contains(rf"^[-+]?{_grouped(thousands)}(?:[{mark or '.'}]\d*)?$")
    if is_grouped.any():
        texts = texts.str.replace_all(thousands, "").zip_with(is_grouped, texts)
    return texts.str.replace_many({",": ".", ".": ","}) if mark == "," else texts


def read_numbers(texts: pl.Series, mark: DecimalMark | None) -> pl.Series:
    """NaN for a missing value, and null for text that is no number."""
    if mark != "," and not (numbers := texts.cast(pl.Float64, strict=False)).has_nulls():
        return numbers
    texts = _unadorned(texts.fill_null(""))
    numbers = plain_digits(texts, mark).cast(pl.Float64, strict=False)
    return numbers.set(texts.str.to_lowercase().is_in(MISSING), np.nan)


def without_noise(results: Floats, magnitudes: Floats) -> Floats:
    """Rounds each result at the 15th digit of its magnitude, or at its units if that is finer."""
    with np.errstate(all="ignore"):
        places = np.nan_to_num(DIGITS - 1 - np.floor(np.log10(magnitudes)), posinf=0, neginf=0)
        places = np.maximum(places, 0).astype(np.intp)
        powers = (10.0 ** np.arange(_LARGEST_EXACT_POWER + 1)).take(places, mode="clip")
        rounded: Floats = np.rint(results * powers) / powers
    tiny = np.flatnonzero(places > _LARGEST_EXACT_POWER)
    rounded[tiny] = list(map(round, results[tiny].tolist(), places[tiny].tolist()))
    return rounded


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"
