"""`tickstats rolling`."""

import sys

import click

from tickstats._files.options import Needs, ReadOptions, Style
from tickstats._files.rolling import COLUMNS, MAX_WINDOW_MS, rolled
from tickstats._rolling import Closed
from tickstats_cli.file_options import (
    FILE,
    file_options,
    open_recording,
    output_option,
    print_result,
    sort_option,
)
from tickstats_cli.parameters import DURATION_MS


@click.command()
@click.argument("file", type=FILE)
@click.option(
    "--window", "window_ms", type=DURATION_MS, default="60s", show_default=True, help="Its length."
)
@click.option(
    "--closed",
    type=click.Choice(["both", "right"]),
    default="both",
    show_default=True,
    help="`right` leaves out a row that is exactly one window old, as pandas does.",
)
@sort_option
@output_option
@file_options
def rolling(
    file: str, window_ms: int, closed: Closed, sort: bool, output: Style, reading: ReadOptions
) -> None:
    """Rolling count, sum, min and max for each row of a file.

    Each row's window holds the rows so far, of its instrument, that are at most --window older.
    FILE is CSV, TSV, white-space columns, JSON, Parquet or Feather, or - for standard input. A PATH
    is a column's name or its position from 1.
    """
    if not 0 < window_ms <= MAX_WINDOW_MS:
        raise click.BadParameter("must be from 1ms to 36500d", param_hint="--window")
    # Rows that scroll by are progress enough, and a bar would be drawn among them.
    with open_recording(file, reading, Needs.FINITE_VALUES, not sys.stdout.isatty()) as recording:
        columns = COLUMNS if recording.has_instruments else COLUMNS[1:]
        epochs = ("Time",) if recording.has_epoch_times else ()
        print_result(output, columns, rolled(recording, window_ms, closed, sort), epochs)
