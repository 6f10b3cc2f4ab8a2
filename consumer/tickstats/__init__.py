"""Exact sliding-window statistics over price ticks. Only the names here are public."""

from tickstats._aggregate import Aggregator, aggregate
from tickstats._rolling import rolling
from tickstats._sliding import SlidingWindow
from tickstats._window.figures import Bar, InstrumentStatistics, Statistics

__all__ = [
    "Aggregator",
    "Bar",
    "InstrumentStatistics",
    "SlidingWindow",
    "Statistics",
    "aggregate",
    "rolling",
]
