"""Works out from a sample how a file spells its times, then reads them as epoch nanoseconds."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import date, datetime
from itertools import pairwise

import polars as pl

from tickstats._decode.times import (
    MAX_NS,
    NS_PER_UNIT,
    UNIT_LIMITS,
    TimeUnit,
    read_offset_s,
    uniform_epochs_ns,
    unit_of,
)
from tickstats._decode.values import show
from tickstats._errors import TickstatsError
from tickstats._files.numbers import plain_digits
from tickstats._files.options import DecimalMark, ReadOptions

SAMPLE_ROWS = 2_000
# All that a spreadsheet keeps of a long number that it shows as 1.69393E+12.
_ROUNDED_OFF = r"^\d(?:[.,]\d{1,5})?E\+\d\d$"
_CLOCK_DIRECTIVE = re.compile(r"%[-_0]?[HIklTRXrcs+]")
_HHMM = r"(?:[01]\d|2[0-3])[0-5]\d"
_MMDD = r"(?:0[1-9]|1[0-2])(?:0[1-9]|[12]\d|3[01])"
_COMPACT = rf"^(?:19[7-9]|20\d)\d{_MMDD}(?:\.0+|{_HHMM}(?:[0-5]\d\.?\d*|\.0+)?)?$"
# Digits that read as a date or a clock, and are just as good as an epoch number.
_TWO_READINGS = {
    rf"^20\d\d{_MMDD}{_HHMM}[0-5]\d(?:\d\d|\d{{5}})$": "%Y%m%d%H%M%S%f",
    rf"^20\d\d{_MMDD}(?:[01]\d|2[0-3])$": "%Y%m%d%H",
    rf"^[0-3]\d{_MMDD}{_HHMM}[0-5]\d$": "%y%m%d%H%M%S",
    rf"^[0-3]\d{_MMDD}{_HHMM}[0-5]\d(?:\d{{3}}){{1,2}}$": "%y%m%d%H%M%S%f",
}
_SERIAL_DAYS = (36_526, 55_000)  # a spreadsheet's numbers for the years 2000 to 2050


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
_YEARS = range(1678, 2262)  # what 64 bits of nanoseconds hold
_NS_PER_S = 10**9


def _as_given(cells: pl.DataFrame) -> pl.Series:
    times = cells["timestamp"].str.strip_chars()
    return cells["date"].str.strip_chars() + " " + times if "date" in cells else times


class TimeReader:
    def __init__(
        self,
        cells: pl.DataFrame,
        options: ReadOptions,
        named_unit: TimeUnit | None,
        mark: DecimalMark | None,
    ) -> None:
        """`named_unit` is the one that the column's name states, as `time_ms` does."""
        self._timezone, self._mark = options.timezone, mark
        self._format = options.time_format
        self._has_date = "date" in cells
        has_clock_format = bool(self._format and _CLOCK_DIRECTIVE.search(self._format))
        times = cells["timestamp"].str.strip_chars().drop_nulls()
        sample = times.gather_every(len(times) // SAMPLE_ROWS + 1)
        unit = options.format.flags.time_unit
        if not unit and named_unit and _fits(plain_digits(sample, mark), named_unit):
            unit = named_unit
        self._unit, self._clock_digits = unit, None
        if self._has_date and not unit and not has_clock_format:
            self._clock_digits = _count_clock_digits(times)
        self._is_dateless = not self._has_date and _mostly(sample, r"^\d\d?:\d\d")
        self.is_epoch = False
        self._takes_epochs = not (self._has_date or self._format)
        if self._takes_epochs and not unit and _mostly(sample, _COMPACT):
            _refuse_two_readings(sample)
            self._takes_epochs = False
        elif self._takes_epochs and _mostly(plain_digits(sample, mark), r"^[-+]?[\d.eE+]+$"):
            self.is_epoch = True
            if not unit:
                _refuse_two_readings(sample)
                _refuse_serial_days(plain_digits(sample, mark))
        self._date_layouts: tuple[str, ...] = ()
        if not self._format:
            self._date_layouts = _find_date_layouts(
                pl.Series([], dtype=pl.String) if self.is_epoch else self._written(cells)
            )
        elif not has_clock_format:  # it settles the date, and the time of day is read as usual
            self._date_layouts = (_dashed(self._format),)

    def read(self, cells: pl.DataFrame) -> tuple[pl.Series, pl.Series]:
        """Each row's time as text to print, and in nanoseconds or else null."""
        if self.is_epoch and (whole := self._read_whole_epochs(cells["timestamp"])) is not None:
            return cells["timestamp"], whole
        given = _as_given(cells)
        times_ns = pl.repeat(None, len(cells), dtype=pl.Int64, eager=True)
        if self._format:
            times_ns = _read_formatted(given, self._format, self._timezone)
        if self.is_epoch:
            digits = plain_digits(given, self._mark)
            times_ns = self._read_epochs(digits)
            given = digits.zip_with(times_ns.is_not_null(), given)
        if self._date_layouts and times_ns.has_nulls():
            written = _read_written(self._written(cells), self._date_layouts, self._timezone)
            if self._has_date and self._unit:
                written += self._read_epochs(cells["timestamp"].str.strip_chars())
            elif self._takes_epochs:  # a bare number is never a date here
                is_number = given.str.contains(r"^[\d.]+$") & ~given.str.contains(r"\..*\.")
                is_long = given.str.contains(r"^\d{10}")
                written = written.set(is_number, None) if is_number.any() else written
                if is_long.any():
                    written = self._read_epochs(given).zip_with(is_long, written)
            times_ns = times_ns.fill_null(written)
        return given, times_ns

    def explain(self, text: str | None) -> str:
        """Why `read` gave null."""
        if not text:
            return "is missing"
        if re.search(_ROUNDED_OFF, text):
            return f"{show(text)} was rounded off by a spreadsheet; export it with all its digits"
        if self._format:
            advice = "does not fit --time-format"
        elif self.is_epoch and text.replace(".", "", 1).isdigit():
            advice = "is centuries away; give its unit with --time-unit"
        elif self._clock_digits:
            advice = (
                "is not a known time; see --time-format, or --time-unit if it counts from midnight"
            )
        else:
            advice = "is not a time in a known layout; give the layout with --time-format"
        if self._timezone != "UTC" and not self.is_epoch:
            advice += f" (or clocks in {self._timezone} skipped or repeated it: add the offset)"
        return f"{show(text)} {advice}"

    def _written(self, cells: pl.DataFrame) -> pl.Series:
        """The date and the time of day as one text."""
        times = cells["timestamp"].str.strip_chars()
        if not self._has_date:
            if not self._takes_epochs:
                times = times.str.replace(r"^(\d{8}|\d{12})\.0+$", "${1}")
            return "1970-01-01 " + times if self._is_dateless else times
        dates = cells["date"].str.strip_chars().str.replace(r"[ T]00:00:00[.0]*$|\.0$", "")
        if self._unit:
            return dates
        if width := self._clock_digits:
            parts = times.str.strip_suffix(".0").str.extract_groups(r"^(\d+)([.,]\d+)?$").struct
            whole = parts[0].set(parts[0].str.len_bytes() > width, None)
            times = whole.str.zfill(width) + parts[1].fill_null("")
        return dates + " " + times.set(times == "", None)

    def _read_whole_epochs(self, texts: pl.Series) -> pl.Series | None:
        """The usual case, at speed: whole numbers, all in one unit."""
        epochs = texts.cast(pl.Int64, strict=False)
        if epochs.has_nulls() or epochs.is_empty():
            return None
        times_ns = uniform_epochs_ns(epochs.to_numpy(), self._unit)
        return None if times_ns is None else pl.Series(times_ns)

    def _read_epochs(self, digits: pl.Series) -> pl.Series:
        # Through decimals, because a double cannot hold 1625097621.647 or 19 digits.
        digits = digits.set(digits.str.contains(_ROUNDED_OFF), None)
        billionths = digits.cast(pl.Decimal(38, 9), strict=False).to_physical()
        if self._unit:
            times_ns = billionths // (10**9 // NS_PER_UNIT[self._unit])
        else:
            times_ns = billionths
            magnitudes = billionths.cast(pl.Float64).abs() / 1e9
            for coarser, unit in pairwise(UNIT_LIMITS):
                is_finer = magnitudes >= UNIT_LIMITS[coarser]
                if is_finer.any():
                    finer_ns = billionths // (10**9 // NS_PER_UNIT[unit])
                    times_ns = finer_ns.zip_with(is_finer, times_ns)
        return times_ns.cast(pl.Int64, strict=False)


def _fits(sample: pl.Series, unit: TimeUnit) -> bool:
    """Whether these are numbers that could be in that unit. Names outlive changes of unit."""
    numbers = sample.cast(pl.Float64, strict=False)
    return bool((numbers < MAX_NS / NS_PER_UNIT[unit]).any())


def _mostly(texts: pl.Series, pattern: str) -> bool:
    """Nearly all, so that one damaged row does not change how the rest are read."""
    texts = texts.filter(texts.str.contains(r"\d"))
    return 3 * texts.str.contains(pattern).sum() >= 2 * len(texts) > 0


def _refuse_two_readings(sample: pl.Series) -> None:
    sample = sample.filter(sample.str.contains(r"^\d+$"))
    readings = dict(_TWO_READINGS)
    if sample.str.starts_with("0").any():
        readings[rf"^{_HHMM}[0-5]\d$"] = "%H%M%S"
        readings[rf"^{_HHMM}[0-5]\d(?:\d{{3}})+$"] = "%H%M%S%f"
    for pattern, time_format in readings.items():
        if len(sample) and sample.str.contains(pattern).all():
            unit = unit_of(int(sample[0]))
            if int(max(sample, key=int)) * NS_PER_UNIT[unit] > MAX_NS:
                raise TickstatsError(
                    f"the time {show(sample[0])} is no epoch number. If it is a date or a time of"
                    f" day, pass --time-format {time_format}"
                )
            raise TickstatsError(
                f"the time {show(sample[0])} may be an epoch number or a calendar time."
                f" Pass --time-unit {unit} or --time-format {time_format}"
            )


def _refuse_serial_days(sample: pl.Series) -> None:
    numbers = sample.cast(pl.Float64, strict=False)
    if numbers.is_between(*_SERIAL_DAYS).all() and sample.str.contains(r"\.\d{5}").any():
        raise TickstatsError(
            f"the time {show(sample[0])} may be a spreadsheet's count of days. Save the column"
            " formatted as date and time, or pass --time-unit s if it is seconds"
        )


def _count_clock_digits(sample: pl.Series) -> int | None:
    """The width of times of day such as 095943120, whose leading zeros may have been dropped."""
    if not _mostly(sample, r"^\d+(?:[.,]\d+)?$"):
        return None
    if sample.str.contains(r"^0[.,]\d{3}").all():
        raise TickstatsError(
            f"the time {show(sample[0])} may be a spreadsheet's fraction of a day."
            " Save the column formatted as a time"
        )
    digits = sample.str.extract(r"^(\d+)", 1).drop_nulls()
    longest = int(digits.str.len_bytes().to_numpy().max())
    if digits.str.contains(rf"^0\d{{{longest - 1}}}$").any() and longest > 3:
        return longest
    widths = [width for width in (4, 6, 9, 12, 15) if width >= longest][:2]
    # With no zero in front, 10594312 could be 10:59:43.12 or 01:05:94.312.
    if longest in (8, 11, 14):
        widths = [widths[0], longest]
    fitting = [
        width for width in widths if digits.str.zfill(width).str.contains(_clock(width)).all()
    ]
    if len(fitting) == 2 and fitting[1] < fitting[0]:
        raise TickstatsError(
            f"the time of day {show(sample[0])} may have lost a leading zero. Restore the zeros,"
            " or pass --time-format '%Y%m%d %H%M%S%f' if none was lost, or --time-unit if it"
            " counts from midnight"
        )
    return (fitting or widths or [longest])[0]


def _clock(width: int) -> str:
    return rf"^{_HHMM}" + (r"[0-5]\d" if width > 4 else "")


def _dashed(text: str) -> str:
    return re.sub(r"[-/., ]+", "-", text)


def _day(text: str, layouts: Sequence[str]) -> int | None:
    """Days since 1970."""
    for layout in layouts:
        with suppress(ValueError, re.error):
            day = datetime.strptime(_dashed(text), layout).date()
            # strptime would also take 201027 for 2010-2-7.
            if day.year in _YEARS and (not text.isdigit() or day.strftime(layout) == text):
                return (day - date(1970, 1, 1)).days
    return None


def _find_date_layouts(texts: pl.Series) -> tuple[str, ...]:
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


def _read_written(texts: pl.Series, date_layouts: Sequence[str], timezone: str) -> pl.Series:
    """Null for text that is no time, or that the zone's clocks skipped or showed twice."""
    parts = texts.str.extract_groups(_INSTANT).struct.unnest()
    days = {text: _day(text, date_layouts) for text in parts["date"].drop_nulls().unique()}
    zones = parts["zone"].drop_nulls().unique()
    offsets_s = {zone: read_offset_s(re.sub("UTC|GMT", "", zone) or "Z") for zone in zones}

    def number(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Int64).fill_null(0)

    def look_up(name: str, table: Mapping[str, int | None]) -> pl.Expr:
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


def _read_formatted(texts: pl.Series, time_format: str, timezone: str) -> pl.Series:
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
    times_ns = fine.to_physical().set(~coarse.dt.year().is_between(_YEARS[0], _YEARS[-1]), None)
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
