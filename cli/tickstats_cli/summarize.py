"""`tickstats summarize`."""

from dataclasses import replace

import click

from tickstats._files import summary
from tickstats._files.options import Needs, ReadOptions, Style
from tickstats_cli.file_options import (
    FILE,
    file_options,
    open_recording,
    output_option,
    print_result,
)


@click.command()
@click.argument("file", type=FILE)
@click.option("--keep-duplicates", is_flag=True, help="Count events that share id and timestamp.")
@click.option("--allow-negative", is_flag=True, help="Take negative values as valid.")
@output_option
@file_options
def summarize(
    file: str, keep_duplicates: bool, allow_negative: bool, output: Style, reading: ReadOptions
) -> None:
    """Count, time span and average of each id in a file.

    NaN, infinite, missing and negative values are invalid. Of the valid events with one id and
    timestamp, the first counts; with --dedupe trade_id, of those with one trade id. FILE is CSV,
    TSV, white-space columns, JSON, Parquet or Feather, or - for standard input. A PATH is a
    column's name or its position from 1.
    """
    dedupe = reading.format.dedupe
    if keep_duplicates and dedupe:
        raise click.UsageError("--keep-duplicates and --dedupe contradict each other: choose one.")
    if dedupe == "timestamp":  # which is what the summary does by itself, in less memory
        reading = replace(reading, format=replace(reading.format, dedupe=None))
    keep_duplicates = keep_duplicates or dedupe == "trade_id"
    with open_recording(file, reading, Needs.ANY_VALUES, show_progress=True) as recording:
        table, invalid = summary.summarize(recording, keep_duplicates, allow_negative)
    epochs = ("min_timestamp", "max_timestamp") if recording.has_epoch_times else ()
    print_result(output, table.columns, [table], epochs)
    counted, duplicates = int(table["count"].sum()), int(table["duplicates"].sum())
    advice = (
        ". --keep-duplicates counts trades that share a timestamp"
        if duplicates and not dedupe
        else ""
    )
    dropped = f"{duplicates:,} duplicate and {invalid:,} invalid"
    click.echo(f"Events: {counted:,} counted; dropped {dropped}{advice}.", err=True)
