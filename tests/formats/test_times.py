from datetime import UTC, datetime, timedelta, timezone
from zoneinfo import ZoneInfo

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tickstats._decode.times import read_time_ns, read_uniform_times_ns
from tickstats._decode.values import BadField

SECOND_NS = 1_700_000_000 * 10**9
GOOD_TEXT = "2023-11-14T22:13:20Z"


@pytest.mark.parametrize(
    ("value", "expected_ns"),
    [
        (1_700_000_000, SECOND_NS),
        ("1700000000", SECOND_NS),
        (1_700_000_000.123, SECOND_NS + 123_000_000),
        ("1700000000.1234567899", SECOND_NS + 123_456_789),
        ("1700000000." + "9" * 60, SECOND_NS + 999_999_999),
        ("1.7e12", SECOND_NS),
        (1_700_000_000_000.5, SECOND_NS + 500_000),
        (10**11, 10**17),
        (10**14, 10**17),
        (10**17, 10**17),
        (0, 0),
        (-(10**12), -(10**18)),
        ("-0.0000000001", -1),
        (GOOD_TEXT, SECOND_NS),
        ("2023-11-14t22:13:20z", SECOND_NS),
        ("2023-11-14 22:13:20.5Z", SECOND_NS + 500_000_000),
        ("2023-11-15T03:43:20+05:30", SECOND_NS),
        ("2023-11-14T18:43:20-0330", SECOND_NS),
        ("2023-11-14 17:13:20-05", SECOND_NS),
        ("2023-11-14T22:13:20.999999999999Z", SECOND_NS + 999_999_999),
        ("2016-12-31T23:59:60Z", 1_483_228_800 * 10**9),
    ],
)
def test_spellings(value, expected_ns):
    assert read_time_ns(value) == expected_ns
    column = read_uniform_times_ns([value], None)
    assert column is None or column.tolist() == [expected_ns]


def test_a_stated_unit_wins_over_magnitude():
    assert read_time_ns(1_500, "ms") == 1_500_000_000
    assert read_uniform_times_ns(["1500"], "us").tolist() == [1_500_000]


@pytest.mark.parametrize(
    "value",
    [
        *("", "now", "NaT", "2023-11-14", "2023-11-14Z", "nowZ", "2023-02-30T00:00:00Z"),
        *("2023-11-14T24:00:00Z", "2023-11-14T22:13:20.Z", "2023-11-14T22:13:20+24:00"),
        *("2623-11-14T22:13:20Z", f"{GOOD_TEXT}\n", f"{GOOD_TEXT}\n{GOOD_TEXT}", "1e999999"),
        *("2023-11-14T22:13:20+01:00Z", "\u0661\u0667", "9" * 5_000, "1_700", " 17"),
        *("1e" + "9" * 20, "1700000000.1234567890.1", "."),
        *(float("nan"), True, 10**11 - 1, 2**63, datetime(2023, 1, 1)),
    ],
    ids=lambda value: ascii(value)[:45],
)
def test_refused_alone_and_in_a_column(value):
    with pytest.raises(BadField):
        read_time_ns(value)
    for neighbour in (GOOD_TEXT, "1700000000", "1700000000.5", 1_700_000_000):
        assert read_uniform_times_ns([neighbour, value], None) is None
        assert read_uniform_times_ns([value, neighbour], None) is None


def test_a_column_of_mixed_units_or_offsets_is_not_read_as_one():
    assert read_uniform_times_ns([1_700_000_000, 1_700_000_000_000], None) is None
    assert read_uniform_times_ns([GOOD_TEXT, "2023-11-14T22:13:20+01:00"], None) is None


@settings(derandomize=True, database=None)
@given(
    st.lists(st.datetimes(datetime(2000, 1, 1), datetime(2099, 12, 31)), min_size=1, max_size=5),
    st.integers(-23 * 60, 23 * 60),
)
def test_rfc_3339_agrees_with_the_standard_library(local_times, offset_minutes):
    zone = timezone(timedelta(minutes=offset_minutes))
    moments = [time.replace(tzinfo=zone) for time in local_times]
    epoch = datetime(1970, 1, 1, tzinfo=UTC)
    expected = [(moment - epoch) // timedelta(microseconds=1) * 1_000 for moment in moments]
    texts = [moment.isoformat() for moment in moments]
    assert [read_time_ns(text) for text in texts] == expected
    assert read_uniform_times_ns(texts, None).tolist() == expected


NEW_YORK = ZoneInfo("America/New_York")


@settings(derandomize=True, database=None)
@given(st.lists(st.datetimes(datetime(2024, 3, 8), datetime(2024, 3, 12)), min_size=1, max_size=4))
def test_local_times_around_a_clock_change_agree_with_the_standard_library(local_times):
    assume(not any((time.day, time.hour) == (10, 2) for time in local_times))
    expected = [read_time_ns(time.replace(tzinfo=NEW_YORK)) for time in local_times]
    texts = list(map(str, local_times))
    assert [read_time_ns(text, zone=NEW_YORK) for text in texts] == expected
    assert [read_time_ns(time, zone=NEW_YORK) for time in local_times] == expected
    column = read_uniform_times_ns(texts, None, NEW_YORK)
    assert column is None or column.tolist() == expected


@pytest.mark.parametrize("text", ["2024-03-10 02:30:00", "2024-11-03 01:30:00"])
def test_a_local_time_that_never_was_or_was_twice_is_refused(text):
    with pytest.raises(BadField, match="skipped or repeated"):
        read_time_ns(text, zone=NEW_YORK)
    around = ["2024-01-01 00:00:00", text, "2024-12-01 00:00:00"]
    assert read_uniform_times_ns([text], None, NEW_YORK) is None
    assert read_uniform_times_ns(around, None, NEW_YORK) is None
