"""A tiny run keeps the benchmarks working. No figure is judged."""

import os
from xml.etree import ElementTree

import pytest

from benchmarks import measurements
from benchmarks.backlog import Market, WrongResult
from benchmarks.bench import Bench
from benchmarks.chart import chart
from benchmarks.probe import drain
from benchmarks.report import Row, figure, ratios, table
from tickstats import _compiled

# The others wait for a window to pass, or for a group to form three times over.
QUICK = ["ingest", "arrays", "instruments", "presets", "dedupe", "flood", "saturated", "replay"]
QUICK += ["visibility", "library", "routes", "requests", "ranking", "posts"]
QUICK += ["partitions", "scattered", "day", "instant"]


@pytest.fixture(scope="module")
def bench(kafka):
    if not (_compiled.IS_USABLE or os.environ.get("CI")):
        pytest.skip(_compiled.WHY_UNUSABLE)
    return Bench(kafka, scale=0.002, rounds=1)


@pytest.mark.parametrize("name", measurements.plan(QUICK))
def test_a_tiny_run_gets_right_answers_and_fills_its_rows(bench, name):
    rows = measurements.plan(QUICK)[name](bench)
    assert bench.failed == []
    assert any(row.target() for row in rows)
    assert all(row.median > 0 for row in rows)


def test_a_tick_dropped_as_too_old_is_no_tick_processed(bench):
    backlog = bench.new_backlog(Market(1_000))
    with (
        bench.serve(backlog.topic, "--window", "30s") as service,
        pytest.raises(WrongResult, match="too_old"),
    ):
        drain(service, backlog.ticks)


def test_totals_that_differ_from_the_topic_are_refused(bench):
    backlog = bench.new_backlog(Market(1_000))
    total = sum(backlog.table["amount"])
    backlog.check_totals("rival", 1_000, total)
    for wrong in [(999, total), (1_000, total + 0.01)]:
        with pytest.raises(WrongResult, match="rival"):
            backlog.check_totals("rival", *wrong)


def test_the_table_judges_targets_on_the_median():
    rows = [
        Row("Ratio", ratios([4, 6, 1], [10, 10, 10]), at_least=0.5),
        Row("Delay", [7.123], "ms", at_most=10),
    ]
    assert table(rows).splitlines()[2:] == [
        "| Ratio | 0.40 | 0.10 to 0.60 | ≥ 0.5: **missed** |",
        "| Delay | 7.12 ms | one run | ≤ 10: met |",
    ]


@pytest.mark.parametrize(
    ("value", "text"), [(1_234_567, "1,230,000"), (23.46, "23.5"), (-0.001, "0"), (-2, "-2.00")]
)
def test_figures_keep_three_digits(value, text):
    assert figure(value) == text


def test_the_chart_draws_bars_in_proportion_and_keeps_names_as_text():
    rows = [Row("slow <&>", [100], series="a"), Row("quick", [300, 400, 500], series="b")]
    svg = ElementTree.fromstring(chart("Title", rows))
    *_, quick, slow = (float(bar.get("width")) for bar in svg.findall("{*}rect"))
    assert quick / slow == pytest.approx(4)
    assert "slow <&>" in svg.itertext()
