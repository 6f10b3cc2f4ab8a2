"""POST and DELETE: both write to the log, then wait to read what they wrote."""

import asyncio
import contextlib
from collections.abc import Collection, Iterator
from typing import NamedTuple, Protocol

from tickstats._decode.posted import Posted
from tickstats._engine import summaries
from tickstats._engine.queries import Query, Watchlist
from tickstats._engine.span import MINUTE_MS, Edges
from tickstats._service.consumer import Consumer
from tickstats._service.log import Partition, Survey
from tickstats._service.market import Market, Read
from tickstats._service.processor import too_far_ahead
from tickstats._service.recalls import TooBusyError
from tickstats._ticks import Amendment

MAX_WAITING_WRITES = 1_000
_READ_BACK_TIMEOUT_S = 3.0
_LOOK_AGAIN_S, _MAX_LOOKS = 0.05, 20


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
    async def write(self, instrument: str, message: bytes, partitions: Collection[int]) -> Receipt:
        """To each of the partitions, or with none, to the one that the instrument's name gives."""
        ...

    async def write_reset(self) -> Receipt:
        """Writes a marker to every partition."""
        ...

    def follow(self, survey: Survey) -> None: ...


class Writes:
    def __init__(self, sink: Sink, consumer: Consumer, market: Market) -> None:
        self._sink = sink
        self._consumer = consumer
        self._settings = consumer.settings
        self._market = market
        self._waiting = 0

    async def add(self, posted: Posted) -> bool:
        """Returns once the log has the tick or the amendment: True if it has been applied too."""
        event, span, now_ms = posted.event, self._settings.span, self._consumer.now().wall_ms
        time_ms = event.timestamp_ms if isinstance(event, Amendment) else event.timestamp
        oldest_ms, newest_ms = span.timely(now_ms)
        if time_ms < oldest_ms:
            raise TooOldError(now_ms - time_ms)
        if time_ms > newest_ms:
            raise TooFarAheadError(too_far_ahead(time_ms - now_ms, span.max_skew_ms))
        with self._admitted():
            partitions = await self._locate(event, now_ms) if isinstance(event, Amendment) else ()
            receipt = await self._sink.write(event.instrument, posted.message, partitions)
            return await self._read_back(receipt, time_ms)

    async def reset(self) -> None:
        with self._admitted():
            if not await self._read_back(await self._sink.write_reset(), None):
                raise MaybeWrittenError("Kafka has the markers, but they are not all applied yet")

    async def _locate(self, amendment: Amendment, asked_ms: int) -> list[int]:
        """The partitions that may hold the trade. Producers' partitioners disagree."""
        time_ms, price = amendment.timestamp_ms, amendment.price
        for _ in range(_MAX_LOOKS):
            read = await self._ticks_of(amendment.instrument, time_ms, time_ms)
            values = read.found.values
            holds = values[summaries.COUNT] > 0
            if amendment.trade_id is None and price is not None:
                holds &= (values[summaries.MIN] <= price) & (price <= values[summaries.MAX])
            # Otherwise the trade may be on its way to us.
            if holds.any() or read.query.edges.now_ms - read.completeness.lag_ms >= asked_ms:
                break
            await asyncio.sleep(_LOOK_AGAIN_S)
        if not holds.any() and amendment.trade_id is not None:
            from_ms = time_ms - self._settings.span.retain_ms
            read = await self._ticks_of(amendment.instrument, from_ms, time_ms)
            holds = read.found.values[summaries.COUNT] > 0
        # One that has been cancelled already is in no summary.
        sources = read.found.sources[holds] if holds.any() else read.found.sources
        numbers = sorted(self._settings.partition_of(one).number for one in sources.tolist())
        return numbers[:1] if amendment.trade_id is None else numbers  # A price names one tick.

    async def _ticks_of(self, instrument: str, from_ms: int, to_ms: int) -> Read:
        span, now_ms = self._settings.span, self._consumer.now().wall_ms
        retained_ms, step_ms = now_ms - span.retain_ms, span.resolution_ms
        if from_ms < min(retained_ms, to_ms):
            from_ms -= from_ms % MINUTE_MS  # which spares a re-read
        from_ms = max(from_ms - from_ms % step_ms, span.timely(now_ms)[0])
        to_ms += -(to_ms + 1) % step_ms
        edges = Edges(now_ms, now_ms, 0, from_ms, to_ms, from_ms, retained_ms, is_live=False)
        try:
            read = await self._market.read(lambda: Query(Watchlist((instrument,)), edges))
        except TooBusyError as error:
            raise NotWrittenError(str(error)) from None
        if reason := read.completeness.fault:
            raise NotWrittenError(f"the trade's partition is not known, as {reason}")
        return read

    async def _read_back(self, receipt: Receipt, timestamp_ms: int | None) -> bool:
        return not receipt.in_new_topic and await self._market.has_counted(
            receipt.offsets, timestamp_ms, _READ_BACK_TIMEOUT_S
        )

    @contextlib.contextmanager
    def _admitted(self) -> Iterator[None]:
        consumer = self._consumer
        if self._waiting >= MAX_WAITING_WRITES:
            raise NotWrittenError(f"{MAX_WAITING_WRITES:,} writes are already waiting for Kafka")
        # A write that is bound to time out would leave its sender in doubt, after a long wait.
        outage_ms = consumer.surveyed.age_ms(consumer.now())
        if consumer.log_problem and outage_ms > consumer.settings.max_lag_ms:
            raise NotWrittenError(consumer.log_problem)
        self._waiting += 1
        try:
            yield
        finally:
            self._waiting -= 1
