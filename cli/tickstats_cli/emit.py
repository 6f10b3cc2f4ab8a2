"""`tickstats emit`."""

from urllib.parse import unquote, urlsplit

import click

from tickstats._client import Client
from tickstats._emit import Emitter
from tickstats._kafka.settings import KafkaSettings
from tickstats_cli.kafka_options import kafka_options, require_brokers, topic_name
from tickstats_cli.parameters import POSITIVE_MS, WHOLE_SECONDS_MS
from tickstats_cli.process import hide_secrets, stop_on_signal


@click.command()
@click.argument("url")
@kafka_options
@click.option(
    "--topic", type=topic_name, required=True, metavar="NAME", help="The topic to write to."
)
@click.option("--bars", type=WHOLE_SECONDS_MS, help="Closed bars this long.")
@click.option("--every", type=POSITIVE_MS, help="The figures this often.")
@click.option("--window", metavar="DURATION", help="For --every.  [default: the service's]")
@click.option(
    "--read-token",
    "--token",
    "token",
    envvar="TICKSTATS_READ_TOKEN",
    show_envvar=True,
    help="The service's --read-token.",
)
def emit(
    url: str,
    kafka: KafkaSettings | None,
    topic: str,
    bars: int | None,
    every: int | None,
    window: str | None,
    token: str | None,
) -> None:
    """Write the bars or figures of the service at URL to a topic.

    Records are JSON, keyed by instrument, and written at least once. Bars resume from the newest in
    the topic, as far back as the service's history reaches. It runs until it is stopped.
    """
    if bool(bars) == bool(every):
        raise click.UsageError("Give either --bars 1m or --every 1s.")
    if bars and window:
        raise click.UsageError("--window is for --every.")
    settings = require_brokers(kafka)
    try:
        hide_secrets([token, unquote(urlsplit(url).password or "")])
        client = Client(url, token)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    with client:
        emitter = Emitter(client, settings, topic, stop_on_signal())
        if bars:
            emitter.emit_bars(bars)
        elif every:
            emitter.emit_figures(every, window)
