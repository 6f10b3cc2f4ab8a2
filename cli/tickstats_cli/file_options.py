"""The flags that the file commands share, and how those commands talk to a terminal."""

import functools
import math
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any, get_args

import click

from tickstats._decode.format import Format
from tickstats._decode.mapping import OWN_FORMAT
from tickstats._decode.protocol import Identity
from tickstats._errors import TickstatsError
from tickstats._files.options import Needs, ReadOptions, Style
from tickstats_cli.mapping_options import mapping_options
from tickstats_cli.parameters import Command, Parsed, together

if TYPE_CHECKING:  # `tickstats demo` has these flags too, and loads Polars only for a file
    import polars as pl

    from tickstats._files.recording import Listener, Recording

FILE = click.Path(exists=True, dir_okay=False, allow_dash=True)


def known_zone(name: str) -> str:
    """To Polars, which reads a file's times."""
    if name != "UTC":
        from tickstats._files.times import is_timezone

        if not is_timezone(name):
            raise ValueError(f"{name!r} is not a time zone such as America/New_York")
    return name


def _time_format(text: str) -> str:
    if "%" not in text:
        raise ValueError(f"{text!r} is not a strftime format such as '%d/%m/%Y %H:%M:%S'")
    return text


def _encoding(name: str) -> str:
    try:
        b"\0\0\0\0".decode(name, "replace")
    except (LookupError, UnicodeError):
        raise ValueError(f"{name!r} is not an encoding such as cp1252") from None
    return name


def _speed(text: str) -> float:
    if not 0.001 <= (speed := float(text)) < math.inf:
        raise ValueError(f"{text} is not a finite factor of at least 0.001")
    return speed


_timezone_option = click.option(
    "--timezone",
    type=Parsed("ZONE", known_zone),
    default="UTC",
    show_default=True,
    help="The zone of times that have no offset.",
)
_dedupe_option = click.option(
    "--dedupe",
    type=click.Choice(get_args(Identity)),
    help="Count only the first trade of each instrument with this field's value.",
)
LAYOUT_FLAGS = ("time_format", "decimal_mark", "encoding", "skip_bad")
# The flags that a topic has no use for.
layout_options = together(
    click.option(
        "--time-format",
        type=Parsed("FORMAT", _time_format),
        help="The strftime layout of the times, or of just their dates.",
    ),
    click.option(
        "--decimal-mark",
        type=click.Choice([".", ","]),
        help="For numbers such as 1,234.  [default: as the file shows]",
    ),
    click.option(
        "--encoding",
        type=Parsed("NAME", _encoding),
        help="For text that is not UTF-8, UTF-16 or UTF-32.",
    ),
    click.option("--skip-bad", is_flag=True, help="Count rows that cannot be read, and go on."),
)

output_option = click.option(
    "--output", type=click.Choice(["table", "csv", "json"]), default="table", show_default=True
)
sort_option = click.option(
    "--sort", is_flag=True, help="Put the rows in order of time first, in memory."
)
speed_option = click.option(
    "--speed",
    type=Parsed("FACTOR", _speed),
    default="1",
    show_default=True,
    help="How many times faster than it was recorded to replay the file.",
)


def file_options(command: Command) -> Command:
    """Adds the mapping flags and those for reading a file, and passes `reading: ReadOptions`."""

    @functools.wraps(command)
    def with_reading(format: Format, **given: Any) -> Any:
        names = ("timezone", *LAYOUT_FLAGS)
        format = replace(format, dedupe=given.pop("dedupe"))
        reading = ReadOptions(format, **{name: given.pop(name) for name in names})
        return command(reading=reading, **given)

    return mapping_options(_timezone_option(_dedupe_option(layout_options(with_reading))))


@contextmanager
def open_recording(
    file: str, reading: ReadOptions, needs: Needs, show_progress: bool
) -> Iterator["Recording"]:
    from tickstats._files.recording import Recording

    if needs is not Needs.TICKS:
        _refuse_idle_flags(reading.format)
    with (
        terminal(show_progress) as listener,
        Recording(file, reading, needs, listener) as recording,
    ):
        yield recording


def _refuse_idle_flags(format: Format) -> None:
    """For the commands whose result has only times and prices."""
    flags = format.flags
    if flags.buy_when or flags.signed_size:
        flag = "--buy-when" if flags.buy_when else "--signed-size"
        raise click.UsageError(
            f"This result has no sizes or sides, so {flag} would change nothing: leave it out."
            " It is for query, publish and demo."
        )
    amends = flags.cancel_when or (format.preset != OWN_FORMAT and format.mappings[0].cancel_when)
    if flags.trade_id and format.dedupe != "trade_id" and not amends:
        raise click.UsageError(
            "--field trade_id changes nothing by itself. Add --dedupe trade_id to count each trade"
            " once, or --cancel-when to apply cancels."
        )


@contextmanager
def terminal(show_progress: bool) -> Iterator["Listener"]:
    """Notes go to standard error, and so does a progress bar if that is a terminal."""
    from tickstats._files.recording import Listener

    def note(text: str) -> None:
        print(text, file=sys.stderr)

    if not (show_progress and sys.stderr.isatty()):
        yield Listener(note, lambda rows, fraction: None)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Reading", total=None)

        def progress(rows: int, fraction: float | None) -> None:
            total = None if fraction is None else 1
            bar.update(task, description=f"{rows:,} rows", completed=fraction, total=total)

        yield Listener(note, progress)


def print_result(
    style: Style, columns: Sequence[str], batches: Iterable["pl.DataFrame"], epochs: Collection[str]
) -> None:
    from tickstats._files.output import write

    try:
        write(sys.stdout.buffer, style, columns, batches, epochs)
    except BrokenPipeError:
        # The reader has all it wants, as with `| head`. Without a stream, exit flushes nothing.
        sys.stdout = None
        sys.exit(0)
    except OSError as error:
        sys.stdout = None
        raise TickstatsError(f"cannot write the result: {error.strerror}") from None
