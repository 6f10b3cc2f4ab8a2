"""Exact sliding-window statistics over price ticks. Only the names here are public."""

from tickstats._sliding import SlidingWindow
from tickstats._window.figures import Bar, InstrumentStatistics, Statistics

__all__ = ["Bar", "InstrumentStatistics", "SlidingWindow", "Statistics"]
