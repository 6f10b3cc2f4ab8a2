"""Runs the chosen measurements, and writes their table and chart."""

import os
import platform
import signal
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path

import click
import psutil

from benchmarks import measurements
from benchmarks.bench import FULL_TICKS, Bench
from benchmarks.chart import chart
from benchmarks.report import Row, table
from benchmarks.rivals.runners import CSP_VERSION, DEEPHAVEN_VERSION, FLINK_VERSION, PATHWAY_VERSION
from tests.support.kafka import Kafka
from tests.support.kafka_runtimes import KAFKA_VERSION
from tests.support.tools import CACHE, ROOT, Unavailable

FILE_ROWS = 10_000_000
BROKER_JAVA_FLAGS = ("-XX:+UseParallelGC", "-Xms1g", "-Xmx1g")

EVERYTHING = [*(name for name in measurements.NAMES if name != "soak"), "files"]
GROUPS = {
    "rivals": ["ingest", *measurements.RIVALS],
    "lanes": [
        *("ingest", "arrays", "instruments", "presets", "dedupe", "python"),
        *("flink", "peers", "saturated"),
    ],
    "service": [name for name in EVERYTHING if name not in (*measurements.RIVALS, "files")],
}
CHOICES = [*measurements.NAMES, "files", *GROUPS]


@click.command(epilog=f"Names: {', '.join(CHOICES)}.")
@click.argument("names", nargs=-1, type=click.Choice(CHOICES), metavar="[NAME]...")
@click.option(
    "--scale",
    default=1.0,
    type=click.FloatRange(0.001, 4),
    help=f"Multiplies ticks, requests and durations. 1 is a backlog of {FULL_TICKS:,} ticks.",
)
@click.option("--rounds", default=3, type=click.IntRange(1), show_default=True)
@click.option(
    "--output",
    default=CACHE / "bench",
    type=click.Path(file_okay=False, path_type=Path),
    help="The folder for results.md and ingest.svg.  [default: .cache/bench]",
)
def main(names: tuple[str, ...], scale: float, rounds: int, output: Path) -> None:
    """Measure the installed service on real Kafka. With no NAME, run everything but the soak.

    A wrong answer or a failed program makes the exit status 1. A target missed in the table
    does not.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that servers are stopped.
    chosen = [each for name in names or EVERYTHING for each in GROUPS.get(name, [name])]
    output.mkdir(parents=True, exist_ok=True)
    psutil.cpu_times_percent()  # The next call covers the time since this one.
    try:
        rows, failed = _measure(measurements.plan(chosen), scale, rounds)
    except Unavailable as missing:
        raise click.ClickException(str(missing)) from None

    sections = [_conditions(scale, rounds), table(rows)] if rows else []
    if charted := [row for row in rows if row.series]:
        title = "Ticks a second out of a Kafka backlog: median and range"
        (output / "ingest.svg").write_text(chart(title, charted), encoding="utf-8")
    if "files" in chosen:
        command = [sys.executable, "-m", "benchmarks.files", f"--rows={round(FILE_ROWS * scale)}"]
        files = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, text=True)
        sections.append(f"```text\n{files.stdout.strip()}\n```")
        if files.returncode != 0:
            failed.append("files")

    report = "\n\n".join(sections) + "\n"
    (output / "results.md").write_text(report, encoding="utf-8")
    click.echo(report)
    click.echo(f"Written to {output}", err=True)
    if failed:
        raise click.ClickException(f"these failed, as told above: {', '.join(failed)}")


def _measure(
    plan: dict[str, measurements.Measurement], scale: float, rounds: int
) -> tuple[list[Row], list[str]]:
    """The rows, and the names of what failed."""
    rows: list[Row] = []
    if not plan:
        return rows, []
    with Kafka(java_flags=BROKER_JAVA_FLAGS) as kafka:
        bench = Bench(kafka, scale, rounds)
        for name, measure in plan.items():
            click.echo(f"{time.strftime('%X')} {name}", err=True)
            with bench.isolated(name):
                rows += measure(bench)
    return rows, bench.failed


def _conditions(scale: float, rounds: int) -> str:
    memory_gib = psutil.virtual_memory().total / 2**30
    stolen_percent = getattr(psutil.cpu_times_percent(), "steal", 0)
    size = "full size" if scale == 1 else f"scale {scale:g} (the targets are set for scale 1)"
    return (
        f"{os.cpu_count()} {platform.machine()} cores and {memory_gib:.0f} GiB, shared with the "
        f"broker. Python {platform.python_version()}, confluent-kafka {version('confluent-kafka')},"
        f" Kafka and Kafka Streams {KAFKA_VERSION}, Flink {FLINK_VERSION}, Pathway "
        f"{PATHWAY_VERSION}, Deephaven {DEEPHAVEN_VERSION}, csp {CSP_VERSION}. "
        f"Rounds: {rounds}, at {size}. A hypervisor held the cores back {stolen_percent:.0f}% "
        "of the time."
    )


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
