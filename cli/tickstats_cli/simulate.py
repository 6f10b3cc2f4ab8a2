"""`tickstats simulate`."""

import click

from tickstats._kafka.producer import publish
from tickstats._kafka.settings import KafkaSettings
from tickstats._simulator import MAX_INSTRUMENTS, simulated_market
from tickstats_cli.kafka_options import kafka_options, require_brokers, topic_name
from tickstats_cli.parameters import DURATION_MS
from tickstats_cli.process import stop_on_signal


@click.command(context_settings={"show_default": True})
@kafka_options
@click.option("--topic", type=topic_name, default="ticks", metavar="NAME", help="The topic.")
@click.option("--rate", type=float, default=1_000, help="Ticks a second.")
@click.option(
    "--instruments", type=click.IntRange(1, MAX_INSTRUMENTS), default=50, help="How many."
)
@click.option("--duration", type=DURATION_MS, help="How long to run.  [default: until stopped]")
@click.option("--seed", type=click.IntRange(min=0), help="The same seed gives the same prices.")
def simulate(
    kafka: KafkaSettings | None,
    topic: str,
    rate: float,
    instruments: int,
    duration: int | None,
    seed: int | None,
) -> None:
    """Publish a synthetic market to a topic."""
    kafka = require_brokers(kafka)
    try:
        feed = simulated_market(rate=rate, instruments=instruments, seed=seed, duration_ms=duration)
    except ValueError as error:
        raise click.UsageError(str(error)) from None
    count = publish(kafka, topic, feed, stop_on_signal())
    click.echo(f"Published {count:,} ticks to topic {topic}.", err=True)
