"""What cannot be read, or can be read in two ways, is never passed over in silence."""

import gzip

import pytest

from tests.files.test_layouts import as_zip
from tickstats._files import source

GOOD = "id,time,price,qty\n" + "".join(f"A,{time},1.5,7\n" for time in range(40))


@pytest.mark.usefixtures("small_blocks")
@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("A,50,abc,7", "the price 'abc' is not a number"),
        ("A,50,(-2),7", "the price '(-2)' is not a number"),
        ("A,50,,7", "the price ('price') is missing"),
        ("A,50,1e101,7", "is not a finite number"),
        ('A,50,"1,5",7', "--decimal-mark"),
        ("A,50,1,5,7", "expected 4 cells, found 5"),
        ("A,50,7", "expected 4 cells, found 3"),
        ("A,soon,1,7", "the time 'soon' is not a time"),
        ("A,,1,7", "the time is missing"),
        (",50,1,7", "the instrument ('id') is missing"),
        ("A" * 257 + ",50,1,7", "longer than 256"),
        ('"A,50,1,7', "quotes do not pair up"),
    ],
)
def test_a_bad_row_is_named_or_counted(run, row, cause):
    text = f"{GOOD}\n{row}\nA,60,2,7\n"
    stopped, skipping = run("rolling", text), run("rolling", text, "--skip-bad")
    assert "ticks.csv: line 43: " in stopped.refusal
    assert cause in stopped.errors
    assert len(stopped.text.splitlines()) == 41
    assert [row[1] for row in skipping.rows] == [*map(str, range(40)), "60"]
    assert "skipped 1 bad row, the first at line 43" in skipping.errors


def test_a_long_and_a_short_row_do_not_hide_each_other(run):
    assert (
        "skipped 2 bad rows" in run("rolling", GOOD + "A,50,7\nA,50,1,5,7\n", "--skip-bad").errors
    )


@pytest.mark.parametrize("first", ["1000 oops", "1000", "oops 1.5"])
def test_a_damaged_first_row_is_not_taken_for_a_title(run, first):
    assert "line 1: " in run("rolling", f"{first}\n1001 2\n1002 3\n").refusal


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ('{"id": "A", "time": 2', "not JSON"),
        ('{"id": "A", "time": 2, "price": true}', "the price 'true' is not a number"),
        ('{"id": {}, "time": 2, "price": 1}', "the instrument ('id') is missing"),
        ('{"id": "\\ud800", "time": 2, "price": 1}', "the instrument"),
        ("7", "the time is missing"),
    ],
)
def test_a_bad_json_line_is_named(run, line, cause):
    text = '{"id": "A", "time": 1, "price": 1}\n\n' + line
    assert f"line 3: {cause}" in run("summarize", text).refusal


@pytest.mark.parametrize(
    ("content", "cause", "flag", "price"),
    [
        ("time;price\n1;1,234\n", "--decimal-mark", "--decimal-mark=,", "1.234"),
        ('time,price\n1,"1,234"\n', "--decimal-mark", "--decimal-mark=.", "1234"),
        ("time;price;qty\n1;1.234;0,5\n", "--decimal-mark", "--decimal-mark=,", "1234"),
        ("time,bid,ask\n1,2,3\n", "could be 'bid' or 'ask'", "--field=amount=ask", "3"),
        ("time,price,Price\n1,2,3\n", "--field amount=", "--field=amount=Price", "3"),
        ("time,volume\n1,2\n", "no column looks like the price", "--field=amount=2", "2"),
        ("1700000000,7,1.5\n", "column 2 or column 3", "--field=amount=3", "1.5"),
        ("1,1000,1.5\n", "the time could be", "--field=timestamp=2", "1.5"),
        (b"id,time,price\nNestl\xe9,1,2\n", "--encoding", "--encoding=cp1252", "2"),
    ],
)
def test_doubt_names_the_flag_that_settles_it(run, content, cause, flag, price):
    assert cause in run("rolling", content).refusal
    assert run("rolling", content, flag).rows[0][-1] == price


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("1315922016,5.8,1\n", "reading column 1 as time, 2 as price"),
        ("Papier,time,price\nA,1,2\nX,1,2\n", "If 'Papier' tells instruments apart"),
        ("id,time,price\nibm,1,2\nA,1,2\nIBM,1,2\n", "'IBM' and 'ibm' look alike"),
        ("", "no rows"),
        ("id,time,price\n", "no rows"),
    ],
)
def test_a_reading_that_may_surprise_is_announced(run, content, note):
    outcome = run("rolling", content)
    assert outcome.status == 0
    assert note in outcome.errors


@pytest.mark.parametrize(
    ("content", "flags", "cause"),
    [
        (gzip.compress(GOOD.encode())[:-20], [], "cannot be read to its end"),
        (b"PK\x03\x04....", [], "save it as CSV"),
        pytest.param(as_zip({"a.csv": GOOD, "b.csv": GOOD}), [], "a zip of 2 files", id="zip"),
        (b"ARROW1 and no more", [], "cannot be read as Feather"),
        (b"\x7fELF\0\1\2\0\n", [], "is not text"),
        pytest.param("\n" * 300 + GOOD, [], "found no row", id="blank"),
        pytest.param("1,2" * 7_000_000, [], "line 1 is longer than 16,777,216", id="line"),
        pytest.param(
            "1,2" * 5_600_000 + "\n", [], "line 1 is longer than 16,777,216", id="whole line"
        ),
        pytest.param(("1.5," * 9_999 + "1\n") * 9, [], "10,000 columns; the limit", id="wide"),
        (b"PAR1 and no more", [], "cannot be read as Parquet"),
        ("Dear reader,\nhello\n", [], "found no row with a time and a value"),
        ('[\n  {\n    "a": 1\n  }\n]\n', [], "no column looks like the time"),
        ("Trade Time Price Size\n1 2 3\n", [], "more words than the rows have cells"),
        ("time,price\n1,2,5\n", [], "line 2: expected 2 cells, found 3"),
        (GOOD, ["--encoding=utf-16"], "does not fit --encoding"),
        (GOOD, ["--field=amount=cost"], "there is no column 'cost'"),
        (GOOD, ["--field=amount=5"], "there is no column '5'"),
        (GOOD, ["--each=data"], "--each is for JSON Lines"),
        (
            GOOD,
            ["--field=amount=id", "--field=instrument=@none", "--skip-bad"],
            "none of its 40 rows",
        ),
        ('{"time": 1, "px": 1}', ["--where=@key=A"], "a file has none"),
        ('{"time": 1, "px": 1}', ["--field=amount=@none"], "is not a path"),
        ('{"time": 1, "px": 1}', ["--field=amount=a[0]"], "is not a path"),
    ],
)
def test_a_file_that_cannot_be_read_says_why_and_prints_nothing(run, content, flags, cause):
    outcome = run("rolling", content, *flags)
    assert cause in outcome.refusal
    assert outcome.text == ""


def test_a_row_of_several_megabytes_is_read(run):
    notes = ",".join(["x" * 100_000] * 50)
    header = "time,price," + ",".join(f"note{number}" for number in range(50))
    rows = [f"{time},{price},{notes}" for time, price in [(1_000, 2), (2_000, 4)]]
    plain = run("rolling", "time,price\n1000,2\n2000,4\n")
    assert run("rolling", "\n".join([header, *rows]) + "\n").text == plain.text != ""


@pytest.mark.usefixtures("small_blocks")
def test_a_line_has_a_limit(run, monkeypatch):
    monkeypatch.setattr(source, "MAX_LINE_BYTES", 1_000)
    assert "line 42 is longer than 1,000 bytes" in run("rolling", GOOD + "x" * 2_000).refusal


def test_compressed_parquet_has_a_limit(run, monkeypatch):
    monkeypatch.setattr(source, "MAX_UNPACKED_BYTES", 100_000)
    bomb = gzip.compress(b"PAR1" + bytes(1_000_000))
    assert "unpacks to more than 100,000 bytes" in run("summarize", bomb).refusal


@pytest.mark.parametrize(
    "flag",
    ["--timezone=Mars/Olympus", "--time-format=yyyy", "--encoding=hex", "--window=0s"],
)
def test_a_bad_flag_is_wrong_usage(run, flag):
    outcome = run("rolling", GOOD, flag)
    assert outcome.status == 2
    assert flag.partition("=")[0] in outcome.errors
