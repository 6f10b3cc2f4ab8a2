from datetime import datetime

import pytest

from tests.files.reading import read
from tickstats._errors import TickstatsError

MINUTE_NS = int(datetime.fromisoformat("2016-10-27T09:59Z").timestamp()) * 10**9


def seconds_past(path, **options):
    return [(time_ns - MINUTE_NS) / 1e9 for (time_ns,) in read(path, "time_ns", **options)]


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("1477562383", 43),
        ("1477562383.125", 43.125),
        ("1477562383,125", 43.125),
        ("1.477562383125e9", 43.125),
        ("1477562383125", 43.125),
        ("1477562383125.5", 43.1255),
        ("1477562383125001", 43.125001),
        ("1477562383125000001", 43.125000001),
        ("2016-10-27T09:59:43.123456789Z", 43.123456789),
        ("2016-10-27 15:29:43+05:30", 43),
        ("2016-10-27 04:59:43 -0500", 43),
        ("2016-10-27 11:59:43+02", 43),
        ("2016-10-27 09:59:43,125 UTC", 43.125),
        ("2016/10/27 9:59", 0),
        ("2016.10.27D09:59:43.5", 43.5),
        ("27.10.2016 09:59:43.125 GMT+0000", 43.125),
        ("27/10/2016 09:59:43", 43),
        ("10/27/16 9:59:43 AM", 43),
        ("10/27/2016 9:59 PM", 12 * 3_600),
        ("10/27/2016 12:59 AM", -9 * 3_600),
        ("27-Oct-2016 09:59:43", 43),
        ("October 27, 2016 09:59", 0),
        ("20161027-09:59:43.125", 43.125),
        ("20161027T095943Z", 43),
        ("20161027 095943125", 43.125),
        ("20161027 095943 1250000", 43.125),
        ("20161027", -35_940),
        ("201610270959", 0),
        ("20161027095943", 43),
        ("20161027095943.125", 43.125),
        ("201610270959431", 43.1),
        ("20161027095943125", 43.125),
        ("20161027095943125001", 43.125001),
        ("20161027095943125000001", 43.125000001),
    ],
)
def test_a_time_in_one_column(write, text, seconds):
    assert seconds_past(write(f"time;price\n{text};1\n")) == [seconds]


@pytest.mark.parametrize(
    ("date", "clock", "seconds"),
    [
        ("20161027", "095943", 43),
        ("20161027", "95943", 43),
        ("20161027.0", "95943.0", 43),
        ("20161027", "0959", 0),
        ("20161027", "959", 0),
        ("20161027", "095943.125", 43.125),
        ("20161027", "09594312", 43.12),
        ("20161027", "095943125", 43.125),
        ("20161027", "95943125", 43.125),
        ("20161027", "95943125001", 43.125001),
        ("20161027", "095943125000001", 43.125000001),
        ("27.10.16", "9:59:43", 43),
        ("27OCT2016", "09:59:43.125", 43.125),
        ("2016-10-27 00:00:00", "09:59:43", 43),
        ("2016-10-27", "1477562383", 43),
        ("2016-10-27", "2016-10-27T09:59:43Z", 43),
    ],
)
def test_a_time_in_two_columns(write, date, clock, seconds):
    assert seconds_past(write(f"Date,Time,Last\n{date},{clock},1\n")) == [seconds]


def test_dropped_zeros_are_restored_by_the_width_of_the_other_rows(write):
    path = write("date,time,last\n20161027,5,1\n20161027,959,1\n20161027,95943,1\n")
    assert seconds_past(path) == [5 - 35_940, 599 - 35_940, 43]


def test_spellings_may_change_from_row_to_row(write):
    times = ["1477562383", "1477562384000", "2016-10-27T09:59:45Z", "1477562386000000"]
    for first in range(3):
        path = write("time,price\n" + "".join(f"{time},1\n" for time in times[first:]))
        assert seconds_past(path) == [43, 44, 45, 46][first:]


def test_a_later_row_shows_which_is_the_month(write):
    path = write("time,price\n01/11/2016 09:59,1\n27/10/2016 09:59,1\n")
    assert seconds_past(path) == [5 * 86_400, 0]


@pytest.mark.parametrize(
    ("text", "cause", "options", "seconds"),
    [
        (
            "time;px\n01/11/2016 09:59;1",
            "--time-format %d/%m/%Y or",
            {"time_format": "%d/%m/%Y"},
            432_000,
        ),
        ("date;time;px\n161027;095943;1", "--time-format %y%m%d or", {"time_format": "%y%m%d"}, 43),
        (
            "time;px\n2016102709594312;1",
            "--time-unit us or",
            {"time_format": "%Y%m%d%H%M%S%f"},
            43.12,
        ),
        (
            "time;px\n161027095943;1",
            "--time-format %y%m%d%H%M%S",
            {"time_format": "%y%m%d%H%M%S"},
            43,
        ),
        (
            "time;px\n095943;1",
            "--time-format %H%M%S",
            {"time_format": "%H%M%S"},
            35_983 - MINUTE_NS / 1e9,
        ),
        (
            "date;time;px\n20161027;10000000;1",
            "leading zero",
            {"time_format": "%Y%m%d %H%M%S%f"},
            60,
        ),
        ("date;time;px\n20161027;35983000;1", "line 2", {"flags": {"time_unit": "ms"}}, 43),
        ("time;px\n9h59 27.10.16;1", "--time-format", {"time_format": "%Hh%M %d.%m.%y"}, 0),
        (
            "time;px\n43.5 59 11 +02:00 2016-10-27;1",
            "--time-format",
            {"time_format": "%S.%f %M %H %z %F"},
            43.5,
        ),
    ],
)
def test_a_doubtful_time_names_the_flag_that_settles_it(write, text, cause, options, seconds):
    with pytest.raises(TickstatsError, match=cause):
        read(write(text))
    assert seconds_past(write(text), **options) == [seconds]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1.47756E+12", "rounded off by a spreadsheet"),
        ("42670.41647", "count of days"),
        ("59:43.1", "not a time"),
        ("2016-02-30 10:00", "not a time"),
        ("2016-10-27 24:30", "not a time"),
        ("2016-10-27 10:00 EST", "not a time"),
        ("9999-10-27 10:00", "not a time"),
        ("50000000000", "--time-unit"),
        ("1e999999", "line 2"),
    ],
)
def test_what_is_no_time_is_refused(write, text, cause):
    with pytest.raises(TickstatsError, match=cause):
        read(write(f"time,price\n{text},1\n"))


def test_a_format_cannot_reach_beyond_the_years_that_fit(write):
    with pytest.raises(TickstatsError, match="does not fit --time-format"):
        read(write("time,price\n9999-01-01 10:00,1\n"), time_format="%Y-%m-%d %H:%M")


def test_a_columns_name_gives_its_unit_unless_the_numbers_deny_it(write):
    assert read(write("time_ms,price\n1500,1\n"), "time_ns") == [(1_500_000_000,)]
    assert seconds_past(write("time_seconds,price\n1477562383125,1\n")) == [43.125]


def test_the_zone_applies_only_to_times_without_an_offset(write):
    path = write("time,price\n2016-10-27 05:59,1\n2016-10-27 09:59Z,1\n2016-11-07 04:59,1\n")
    assert seconds_past(path, timezone="America/New_York") == [0, 0, 11 * 86_400]


@pytest.mark.parametrize("text", ["2016-11-06 01:30", "2016-03-13 02:30"])
def test_an_hour_that_the_clocks_repeated_or_skipped_is_refused(write, text):
    with pytest.raises(TickstatsError, match=r"line 2: .* skipped or repeated"):
        read(write(f"time,price\n{text},1\n"), timezone="America/New_York")
