"""Topics filled with ticks whose totals are known."""

import math
import time
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import polars as pl
from confluent_kafka import Producer

from benchmarks.formats import PLAIN, Format

PARTITIONS = 6
INSTRUMENTS = 1_000
# Every backlog covers this much time, so that its size sets the market's rate.
SPAN_MS = 50_000
CHUNK_TICKS = 200_000
FLUSH_TIMEOUT_S = 60
# How long after choosing a window the oldest tick must still be in it.
WINDOW_MARGIN_S = 90


class WrongResult(Exception):
    """A program's answer is not the truth, so its speed means nothing."""


@dataclass(frozen=True)
class Market:
    ticks: int
    instruments: int = INSTRUMENTS
    format: Format = PLAIN


@dataclass(frozen=True)
class Backlog:
    """A market in a topic. It may be only the first ticks there: those before `until_ms`."""

    market: Market
    brokers: str
    topic: str
    table: pl.DataFrame

    @property
    def ticks(self) -> int:
        return len(self.table)

    @property
    def first_ms(self) -> int:
        return self.table["timestamp"][0]

    @property
    def until_ms(self) -> int:
        return self.table["timestamp"][-1] + 1

    def age_ms(self) -> int:
        return now_ms() - self.first_ms

    def head(self, share: float) -> "Backlog":
        until_ms = self.first_ms + math.ceil(SPAN_MS * share)
        table = self.table.filter(pl.col("timestamp") < until_ms)
        return Backlog(self.market, self.brokers, self.topic, table)

    def serve_flags(self) -> list[str]:
        """Flags for a service that counts all of it, with the shortest window that will do."""
        minutes = math.ceil((self.age_ms() / 1000 + WINDOW_MARGIN_S) / 60)
        source = ["--brokers", self.brokers, "--topic", self.topic]
        return [*source, "--window", f"{minutes}m", *self.market.format.flags]

    def check_totals(self, who: str, count: int, total: float | None) -> None:
        """`total` is None for a program that decodes nothing."""
        true_total = self.table["amount"].sum()
        if count != self.ticks or (total is not None and not math.isclose(total, true_total)):
            raise WrongResult(
                f"{who} has {count:,} ticks summing to {total}, "
                f"where the topic has {self.ticks:,} summing to {true_total}"
            )


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def instrument_name(number: int) -> str:
    return f"SYM{number}"


def make_ticks(market: Market, end_ms: int, span_ms: int = SPAN_MS) -> pl.DataFrame:
    """Ticks at an even pace, in order of time, shared equally and at random among instruments."""
    random = np.random.default_rng(0)
    position = np.arange(market.ticks)
    number = random.permutation(position % market.instruments).astype(np.int32)
    cents = 1_000 + number % 500 * 100 + random.integers(0, 200, market.ticks)
    timestamp = end_ms - span_ms + position * span_ms // market.ticks
    return pl.DataFrame({"number": number, "amount": cents / 100, "timestamp": timestamp})


def with_names(table: pl.DataFrame) -> pl.DataFrame:
    return table.with_columns(instrument=pl.format("SYM{}", "number"))


class Writer:
    """Publishes tables of ticks, uncompressed. By default an instrument has one partition."""

    def __init__(self, brokers: str, topic: str, settings: dict[str, str] | None = None) -> None:
        self._topic = topic
        self._failures = failures = []
        self.producer = Producer(
            {
                "bootstrap.servers": brokers,
                "linger.ms": 50,
                "queue.buffering.max.messages": CHUNK_TICKS,
                "delivery.report.only.error": True,
                "on_delivery": lambda error, _: failures.append(error),
                **(settings or {}),
            }
        )

    def write(self, table: pl.DataFrame, format: Format = PLAIN) -> None:
        for chunk in table.iter_slices(CHUNK_TICKS):
            ticks = with_names(chunk)
            if "partition" not in ticks.columns:
                ticks = ticks.with_columns(partition=pl.col("number") % PARTITIONS)
            records = format.records(ticks)
            self._send(zip(*(column.to_list() for column in records), strict=True))

    def _send(self, records: Iterable[tuple[str, str, int, int]]) -> None:
        produce, topic = self.producer.produce, self._topic
        for value, key, partition, timestamp in records:
            produce(topic, value, key, partition, timestamp=timestamp)
        if self.producer.flush(FLUSH_TIMEOUT_S) or self._failures:
            raise RuntimeError(f"Kafka did not take every tick: {self._failures[:1]}")
