"""`tickstats demo`."""

import logging
import threading
from collections.abc import Iterator

import click

from tickstats._clock import Clock
from tickstats._kafka.embedded import EmbeddedBroker
from tickstats._kafka.publisher import Feed, publish
from tickstats._service.settings import Settings
from tickstats._simulator import simulated_market
from tickstats._ticks import Tick
from tickstats_api.server import listen
from tickstats_cli.parameters import PORT
from tickstats_cli.service import Plan, run_service, url_of

# The embedded broker keeps 5 MiB a partition, which must hold more than the first window.
_RATE = 500
_INSTRUMENTS = 50


@click.command(context_settings={"show_default": True})
@click.option("--port", type=PORT, default=8000, help="The port to listen on, on loopback.")
def demo(port: int) -> None:
    """Run a broker, a simulated market and the service, all in this process."""
    settings = Settings()
    feed = simulated_market(
        rate=_RATE,
        instruments=_INSTRUMENTS,
        seed=None,
        duration_ms=None,
        backfill_ms=settings.span.window_ms,
    )
    listener = listen("127.0.0.1", port)
    broker = EmbeddedBroker()
    # Before the first answer, so that it finds the window full.
    publish(broker.settings, settings.topics[0], _until_the_present(feed), threading.Event())
    url = url_of(listener)
    click.echo(
        f"Dashboard   {url}/\n"
        f"Statistics  curl {url}/statistics\n"
        f"Broker      {broker.settings.brokers} (topic {settings.topics[0]})\n"
        "Ctrl-C stops it."
    )
    logging.getLogger("tickstats").setLevel(logging.WARNING)
    run_service(Plan(broker.settings, settings, feed=feed), listener)


def _until_the_present(feed: Iterator[list[Tick]]) -> Feed:
    present_ms = Clock().wall_ms()
    for ticks in feed:
        yield ticks
        if any(tick.timestamp >= present_ms for tick in ticks):
            return
