"""`tickstats publish`."""

import click

from tickstats._errors import TickstatsError
from tickstats._files.options import Needs, ReadOptions
from tickstats._files.replay import replay
from tickstats._kafka import producer
from tickstats._kafka.settings import KafkaSettings
from tickstats_cli.file_options import FILE, file_options, open_recording, sort_option, speed_option
from tickstats_cli.kafka_options import kafka_options, require_brokers, topic_name
from tickstats_cli.process import stop_on_signal


@click.command()
@click.argument("file", type=FILE)
@kafka_options
@click.option("--topic", type=topic_name, default="ticks", show_default=True, metavar="NAME")
@speed_option
@sort_option
@file_options
def publish(
    file: str,
    kafka: KafkaSettings | None,
    topic: str,
    speed: float,
    sort: bool,
    reading: ReadOptions,
) -> None:
    """Replay a file into the topic, moved to the present.

    Ticks are keyed by instrument and keep their rhythm. The exit status is 0 only if Kafka took
    them all. FILE is CSV, TSV, white-space columns, JSON, Parquet or Feather, or - for standard
    input.
    """
    settings = require_brokers(kafka)
    with open_recording(file, reading, Needs.TICKS, show_progress=True) as recording:
        stop = stop_on_signal()
        sent = producer.publish(settings, topic, replay(recording, speed, sort), stop)
    if stop.is_set():
        raise TickstatsError(f"stopped after {sent:,} ticks, before the end of {recording.name}")
    click.echo(f"Published {sent:,} ticks to {topic!r}.", err=True)
