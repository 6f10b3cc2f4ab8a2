"""Statistics with a fixed number of decimals, rounded half up as a person would."""

from decimal import Context, Decimal
from fractions import Fraction

import msgspec

from tickstats._ticks import Floats
from tickstats._window.summaries import SCALE

MAX_DECIMALS = 12
# A double holds 15 decimal digits for certain. The rest is noise, which could tip a tie.
_CERTAIN_DIGITS = Context(prec=15)


class RoundedStatistics(msgspec.Struct, frozen=True):
    """The prices in the window, as text with a fixed number of decimals."""

    sum: str
    avg: str
    max: str
    min: str
    count: int


def rounded_statistics_of(totals: Floats, decimals: int) -> RoundedStatistics:
    count, scaled, residual, low, high = totals.tolist()
    if not count:
        zero = _half_up(Fraction(0), decimals)
        return RoundedStatistics(zero, zero, zero, zero, 0)
    total = Fraction(scaled) / SCALE
    if residual or abs(scaled) > 2**53:
        total += Fraction(residual)
        total = Fraction(_CERTAIN_DIGITS.divide(total.numerator, total.denominator))
    lowest, highest = Fraction(repr(low)), Fraction(repr(high))
    avg = min(max(total / int(count), lowest), highest)
    return RoundedStatistics(
        sum=_half_up(total, decimals),
        avg=_half_up(avg, decimals),
        max=_half_up(highest, decimals),
        min=_half_up(lowest, decimals),
        count=int(count),
    )


def _half_up(value: Fraction, decimals: int) -> str:
    units = int(abs(value) * 10**decimals + Fraction(1, 2))
    return f"{Decimal(f'{-units if value < 0 else units}e-{decimals}'):f}"
