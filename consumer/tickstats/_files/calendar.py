"""Dates and times of day, written out, as epoch nanoseconds."""

import re
from collections.abc import Sequence
from contextlib import suppress
from datetime import date, datetime

import polars as pl

from tickstats._decode.values import show
from tickstats._errors import TickstatsError

# Both Python and Polars read these patterns.
DATE = (
    r"(?P<date>[0-9]{8}|[0-9]{1,4}[-/.][0-9]{1,2}[-/.][0-9]{1,4}|[0-9]{6}"
    r"|[0-9]{1,2}[- ]?[A-Za-z]{3,9}[- ]?(?:[0-9]{4}|[0-9]{2})|[A-Za-z]{3,9} [0-9]{1,2},? [0-9]{4})"
)
CLOCK = (
    r"(?P<hour>[0-9]{1,2}):?(?P<minute>[0-5][0-9])"
    r"(?::?(?P<second>[0-5][0-9]|60)[.,: ]?(?P<fraction>[0-9]*))?\s?(?P<half>[AaPp][Mm])?"
)
ZONE = r" ?(?P<zone>[Zz]|UTC|GMT|(?:UTC|GMT)?[-+][01][0-9](?::?[0-5][0-9])?)?"
_INSTANT = rf"^{DATE}(?:[TtD ,_-]*{CLOCK}{ZONE})?$"

# Every separator is a dash here. A date has at most one reading among the plain layouts.
_PLAIN_LAYOUTS = (
    *("%Y-%m-%d", "%Y%m%d", "%d-%b-%Y", "%d-%B-%Y", "%b-%d-%Y", "%B-%d-%Y"),
    *("%d-%b-%y", "%d%b%Y", "%d%b%y"),
)
_DAY_FIRST_LAYOUTS = ("%d-%m-%Y", "%d-%m-%y")
_DOUBTFUL_LAYOUTS = (
    *_DAY_FIRST_LAYOUTS,
    *("%m-%d-%Y", "%m-%d-%y", "%y-%m-%d", "%d%m%Y", "%m%d%Y", "%y%m%d", "%d%m%y", "%m%d%y"),
)
YEARS = range(1678, 2262)  # what 64 bits of nanoseconds hold
_NS_PER_S = 10**9


def dashed(text: str) -> str:
    return re.sub(r"[-/., ]+", "-", text)


def _day(text: str, layouts: Sequence[str]) -> int | None:
    """Days since 1970."""
    for layout in layouts:
        with suppress(ValueError, re.error):
            day = datetime.strptime(dashed(text), layout).date()
            # strptime would also take 201027 for 2010-2-7.
            if day.year in YEARS and (not text.isdigit() or day.strftime(layout) == text):
                return (day - date(1970, 1, 1)).days
    return None


def find_date_layouts(texts: pl.Series) -> tuple[str, ...]:
    """The plain layouts, and the order of day and month if the sample shows it."""
    dates = texts.str.extract(_INSTANT, 1).drop_nulls().unique(maintain_order=True).head(400)
    doubtful = [text for text in dates if _day(text, _PLAIN_LAYOUTS) is None]
    # Nobody writes the month first with dots.
    layouts = _DAY_FIRST_LAYOUTS if doubtful and "." in doubtful[0] else _DOUBTFUL_LAYOUTS
    readings = {layout: [_day(text, [layout]) for text in doubtful] for layout in layouts}
    fewest_misses = min(days.count(None) for days in readings.values())
    if fewest_misses == len(doubtful):
        return _PLAIN_LAYOUTS
    best = [layout for layout, days in readings.items() if days.count(None) == fewest_misses]
    if len(best) > 1:
        separator = re.sub(r"\d", "", doubtful[0])[:1]
        flags = " or ".join(f"--time-format {layout.replace('-', separator)}" for layout in best)
        raise TickstatsError(f"the date {show(doubtful[0])} has several readings. Pass {flags}")
    return (*_PLAIN_LAYOUTS, best[0])


def read_written(texts: pl.Series, date_layouts: Sequence[str], timezone: str) -> pl.Series:
    """Null for text that is no time, or that the zone's clocks skipped or showed twice."""
    parts = texts.str.extract_groups(_INSTANT).struct.unnest()
    days = {text: _day(text, date_layouts) for text in parts["date"].drop_nulls().unique()}
    offsets_s = {zone: _offset_s(zone) for zone in parts["zone"].drop_nulls().unique()}

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    def look_up(name: str, table: dict[str, int | None]) -> pl.Expr:
        return pl.col(name).replace_strict(table, default=None, return_dtype=pl.Int64)

    hour: pl.Expr = pl.when(number("hour") < 24).then(number("hour"))
    if parts["half"].count():
        is_late = pl.col("half").str.to_lowercase() == "pm"
        of_twelve = pl.when(hour <= 12).then(hour % 12 + 12 * is_late.cast(pl.Int64))
        hour = pl.when(pl.col("half").is_null()).then(hour).otherwise(of_twelve)
    seconds = ((look_up("date", days) * 24 + hour) * 60 + number("minute")) * 60 + number("second")
    fraction_ns = pl.col("fraction").str.head(9).str.pad_end(9, "0").cast(pl.Int64).fill_null(0)
    local_ns = seconds * _NS_PER_S + fraction_ns
    parts = parts.select(local=local_ns, offset=look_up("zone", offsets_s) * _NS_PER_S)
    return (parts["local"] - parts["offset"]).fill_null(_from_local(parts["local"], timezone))


def read_formatted(texts: pl.Series, time_format: str, timezone: str) -> pl.Series:
    """By a strftime format, in which %f is a fraction of any length, as it is in Python."""
    time_format = time_format.replace(".%f", "%.f")
    if not re.search(r"%[-_0]?[YyGFDxcs+]", time_format):  # Polars wants a date
        texts, time_format = "1970-01-01 " + texts, f"%F {time_format}"
    if time_format.endswith("%f"):
        # Polars wants a fixed length, so a point goes in after the fixed-length rest.
        length = len(datetime(2000, 10, 10).strftime(time_format[:-2]))
        texts = texts.str.head(length) + "." + texts.str.slice(length)
        time_format = time_format[:-2] + "%.f"
    try:
        coarse, fine = (
            texts.str.to_datetime(time_format.replace("%z", "%#z"), time_unit=unit, strict=False)
            for unit in ("ms", "ns")
        )
    except pl.exceptions.PolarsError as error:
        cause = str(error).partition("\n")[0]
        raise TickstatsError(f"--time-format cannot be used: {cause}") from None
    # Nanoseconds wrap around silently outside their range.
    times_ns = fine.to_physical().set(~coarse.dt.year().is_between(YEARS[0], YEARS[-1]), None)
    is_absolute = re.search(r"%[:#]*z|%s|%\+", time_format)
    return times_ns if is_absolute else _from_local(times_ns, timezone)


def _from_local(local_ns: pl.Series, timezone: str) -> pl.Series:
    if timezone == "UTC":
        return local_ns
    local = local_ns.cast(pl.Datetime("ns"))
    return local.dt.replace_time_zone(timezone, ambiguous="null", non_existent="null").to_physical()


def is_timezone(name: str) -> bool:
    try:
        _from_local(pl.Series([0]), name)
    except pl.exceptions.PolarsError:
        return False
    return bool(name)


def _offset_s(zone: str) -> int | None:
    digits = re.sub(r"\D", "", zone).ljust(4, "0")
    return (int(digits[:2]) * 3_600 + int(digits[2:]) * 60) * (-1 if "-" in zone else 1)
