"""POST and DELETE: both write to the log, then wait to read what they wrote."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple, Protocol

from tickstats._decode.posted import Posted
from tickstats._service.follower import Follower
from tickstats._service.intake import too_far_ahead
from tickstats._service.log import Partition
from tickstats._service.market import Market
from tickstats._ticks import Tick

MAX_WAITING_WRITES = 1_000
_READ_BACK_TIMEOUT_S = 3.0


class NotWrittenError(Exception):
    """The log does not have it. It is safe to try again."""


class MaybeWrittenError(Exception):
    """The log may or may not have it. A second try may write it twice."""


class TooFarAheadError(Exception):
    pass


class TooOldError(Exception):
    def __init__(self, age_ms: int) -> None:
        super().__init__(age_ms)
        self.age_ms = age_ms


class Receipt(NamedTuple):
    offsets: dict[Partition, int]
    # The offsets belong to a topic that was created anew, which readers may not have noticed yet.
    in_new_topic: bool


class Sink(Protocol):
    async def write_tick(self, instrument: str, message: bytes) -> Receipt: ...

    async def write_reset(self) -> Receipt:
        """Writes a marker to every partition."""
        ...


class Writes:
    def __init__(self, sink: Sink, follower: Follower, market: Market) -> None:
        self._sink = sink
        self._follower = follower
        self._market = market
        self._waiting = 0

    async def add(self, posted: Posted) -> bool:
        """Returns once the log has the tick: True if it has been counted too."""
        tick, span = posted.event, self._follower.settings.span
        assert isinstance(tick, Tick)
        now_ms = self._follower.now().wall_ms
        if tick.timestamp < span.start_ms(now_ms, span.retain_ms):
            raise TooOldError(now_ms - tick.timestamp)
        if tick.timestamp > now_ms + span.max_skew_ms:
            raise TooFarAheadError(too_far_ahead(tick.timestamp - now_ms, span.max_skew_ms))
        with self._admitted():
            receipt = await self._sink.write_tick(tick.instrument, posted.message)
            return await self._read_back(receipt, tick.timestamp)

    async def reset(self) -> None:
        with self._admitted():
            if not await self._read_back(await self._sink.write_reset(), None):
                raise MaybeWrittenError("Kafka has the markers, but they are not all applied yet")

    async def _read_back(self, receipt: Receipt, timestamp_ms: int | None) -> bool:
        return not receipt.in_new_topic and await self._market.has_counted(
            receipt.offsets, timestamp_ms, _READ_BACK_TIMEOUT_S
        )

    @contextlib.contextmanager
    def _admitted(self) -> Iterator[None]:
        follower = self._follower
        if self._waiting >= MAX_WAITING_WRITES:
            raise NotWrittenError(f"{MAX_WAITING_WRITES:,} writes are already waiting for Kafka")
        # A write that is bound to time out would leave its sender in doubt, after a long wait.
        outage_ms = follower.surveyed.age_ms(follower.now())
        if follower.log_problem and outage_ms > follower.settings.max_lag_ms:
            raise NotWrittenError(follower.log_problem)
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
