"""Exact sliding-window statistics over price ticks. Only the names here are public."""

from tickstats._aggregate import Aggregator, aggregate
from tickstats._engine.figures import Bar, InstrumentStatistics, Statistics
from tickstats._rolling import rolling
from tickstats._sliding import SlidingWindow

__all__ = [
    "Aggregator",
    "Bar",
    "InstrumentStatistics",
    "SlidingWindow",
    "Statistics",
    "aggregate",
    "rolling",
]
