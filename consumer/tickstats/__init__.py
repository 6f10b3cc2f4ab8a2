"""Exact sliding-window statistics over price ticks. Only the names here are public."""

from typing import TYPE_CHECKING

from tickstats._aggregate import Aggregator, aggregate
from tickstats._engine.figures import Bar, InstrumentStatistics, Snapshot, Statistics
from tickstats._rolling import rolling
from tickstats._sliding import SlidingWindow

if TYPE_CHECKING:
    from tickstats._client import Client, ServiceError
else:

    def __getattr__(name: str) -> object:
        """The client comes on first use, so that nobody else waits for httpx to load."""
        if name not in __all__:
            raise AttributeError(f"module 'tickstats' has no attribute {name!r}")
        from tickstats import _client

        return getattr(_client, name)


__all__ = [
    "Aggregator",
    "Bar",
    "Client",
    "InstrumentStatistics",
    "ServiceError",
    "SlidingWindow",
    "Snapshot",
    "Statistics",
    "aggregate",
    "rolling",
]
