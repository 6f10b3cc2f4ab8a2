import json

import pytest

NAMES = ["=1+1", "@x", "a;-b", 'q"\\,', "007", "\x1b[31m\nred", "日経225"]
FILE = "id,time,price\n" + "".join('"{}",1,-1.50\n'.format(n.replace('"', '""')) for n in NAMES)


def test_csv_starts_no_formula(run):
    rows = run("rolling", FILE).rows
    assert [row[0] for row in rows] == ["'=1+1", "'@x", "a;'-b", *NAMES[3:]]
    assert rows[0][1:] == ["1", "-1.5", "1", "-1.5", "-1.5", "-1.5"]


@pytest.mark.usefixtures("small_blocks")
def test_json_is_one_array_with_names_as_they_were(run):
    rows = json.loads(run("rolling", FILE + "A,2,1\n" * 200, output="json").text)
    assert [row["Instrument"] for row in rows] == NAMES + ["A"] * 200
    assert list(rows[-1].values()) == ["A", 2, 1, 200, 200, 1, 1]


def test_json_keeps_a_calendar_time_as_text(run):
    [row] = json.loads(run("summarize", "time,price\n20161027095943,1\n", output="json").text)
    assert row["min_timestamp"] == "20161027095943"


def test_the_table_is_aligned_and_steers_no_terminal(run):
    lines = run("rolling", FILE, output="table").text.splitlines()
    assert lines[0].startswith("Instrument     Time  Value")
    assert lines[-2].startswith("\\x1b[31m\\nred  1     -1.5")
    assert lines[-1].startswith("日経225        1     -1.5")


@pytest.mark.parametrize(
    ("output", "text"),
    [
        ("table", "Time  Value  N_O  Roll_Sum  Min_Value  Max_Value\n"),
        ("csv", "Time,Value,N_O,Roll_Sum,Min_Value,Max_Value\n"),
        ("json", "[]\n"),
    ],
)
def test_no_rows(run, output, text):
    assert run("rolling", "", output=output).text == text
