"""`tickstats demo`."""

import logging
import threading
from collections.abc import Iterator
from dataclasses import replace
from typing import NoReturn

import click

from tickstats._clock import Clock
from tickstats._files.options import Needs, ReadOptions
from tickstats._interface import Session, Settings, Span
from tickstats._kafka.producer import Feed, publish
from tickstats._kafka.settings import EmbeddedBroker
from tickstats._simulator import simulated_market
from tickstats._ticks import Tick
from tickstats_api.server import listen
from tickstats_cli.file_options import FILE, file_options, open_recording, sort_option, speed_option
from tickstats_cli.parameters import PORT
from tickstats_cli.service import Plan, run_service, url_of

_RATE = 400
_INSTRUMENTS = 50
_HOUR_MS = 3_600_000
_MARKET_HOURS, _SESSION_HOURS = 4, 2
# The embedded broker keeps 5 MiB a partition. Compressed, that is about half an hour of the feed.
_COMPACT_BATCHES = {"compression.type": "zstd", "linger.ms": "100"}


@click.command(context_settings={"show_default": True})
@click.argument("file", type=FILE, required=False)
@click.option("--port", type=PORT, default=8000, help="The port to listen on, on loopback.")
@speed_option
@sort_option
@file_options
def demo(file: str | None, port: int, speed: float, sort: bool, reading: ReadOptions) -> None:
    """Run a broker, a market and the service, all in this process.

    The market is simulated, or with FILE a recording, replayed as `tickstats publish` would.
    """
    if file is not None:
        from tickstats._files.replay import replay  # loads Polars, which only a file needs

        with open_recording(file, reading, Needs.TICKS, show_progress=False) as recording:
            _run(port, _then_say_so(replay(recording, speed, sort)))
    if (speed, sort, reading) != (1, False, ReadOptions()):
        raise click.UsageError("The flags for reading and replaying a file need a FILE.")
    market = simulated_market(
        rate=_RATE,
        instruments=_INSTRUMENTS,
        seed=None,
        duration_ms=None,
        backfill_ms=Span().window_ms,
        history_ms=_MARKET_HOURS * _HOUR_MS,
    )
    _run(port, market, backfill=_until_the_present(market))


def _run(port: int, feed: Feed, backfill: Feed | None = None) -> NoReturn:
    # On a whole hour, late enough for the market to have a close before it.
    opening_hour = (Clock().wall_ms() // _HOUR_MS - _SESSION_HOURS) % 24
    session = Session.parse(f"{opening_hour}:00 UTC")
    settings = Settings(span=Span(history_ms=26 * _HOUR_MS, session=session))
    listener = listen("127.0.0.1", port)
    broker = EmbeddedBroker()
    feed_kafka = replace(
        broker.settings, overrides={**broker.settings.overrides, **_COMPACT_BATCHES}
    )
    if backfill is not None:
        # Before the first answer, so that it finds the window full.
        publish(feed_kafka, settings.topics[0], backfill, threading.Event())
    url = url_of(listener)
    click.echo(
        f"Dashboard   {url}/\n"
        f"Statistics  curl {url}/statistics\n"
        f"Session     curl '{url}/instruments?window=session&limit=5'\n"
        f"Broker      {broker.settings.brokers} (topic {settings.topics[0]})\n"
        "Ctrl-C stops it."
    )
    logging.getLogger("tickstats").setLevel(logging.WARNING)
    run_service(Plan(broker.settings, settings, feed=(feed_kafka, feed)), listener)


def _until_the_present(feed: Iterator[list[Tick]]) -> Feed:
    present_ms = Clock().wall_ms()
    for ticks in feed:
        yield ticks
        if any(tick.timestamp >= present_ms for tick in ticks):
            return


def _then_say_so(feed: Feed) -> Feed:
    yield from feed
    click.echo("The file has ended, and the window now drains.")
