"""Shares the event loop between the consumer's steps and long reads, which need them to pause."""

import asyncio
import ctypes
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tickstats._engine.partial import Steps
from tickstats._service.consumer import Consumer
from tickstats._service.recalls import TooBusyError

T = TypeVar("T")

MAX_WAITING_READS = 64
_SLICE_S = 0.002
# A read that ends within this time goes ahead of those that are waiting.
_BRIEF_S = 0.010
_IDLE_WAIT_S, _SHORT_WAIT_S = 0.04, 0.003
_STUCK_AFTER_MS = 30_000
_WORTH_RETURNING_BYTES = 2_000_000


class Scheduler:
    def __init__(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self._stopwatch_s = consumer.clock.stopwatch_s
        self._stepping = asyncio.Lock()
        self._reading = asyncio.Lock()
        self._waiting_reads = 0
        self._owed_to_steps_until_s = 0.0
        self._stepped_ms = consumer.clock.monotonic_ms()
        self._awaited: dict[asyncio.Future[None], Callable[[], bool]] = {}
        self._peak_bytes = 0

    @property
    def is_turning(self) -> bool:
        return self._consumer.clock.monotonic_ms() - self._stepped_ms < _STUCK_AFTER_MS

    async def run(self) -> None:
        """Ends only by being cancelled, or with an error that the process should not survive."""
        consumer, loop, fetched = self._consumer, asyncio.get_running_loop(), None
        idle_wait_s = min(_IDLE_WAIT_S, consumer.settings.max_lag_ms / 10_000)
        waiter = ThreadPoolExecutor(1, "reader")
        while True:
            async with self._stepping:
                is_busy = consumer.step(fetched)
            self._stepped_ms, fetched = consumer.clock.monotonic_ms(), None
            for future, has_come in self._awaited.items():
                if not future.done() and has_come():
                    future.set_result(None)
            self._return_memory()
            if is_busy:
                # A request takes two turns of the loop: one to be read, and one to be answered.
                await asyncio.sleep(0)
                await asyncio.sleep(0)
            else:
                wait_s = _SHORT_WAIT_S if consumer.is_reading_the_past else idle_wait_s
                fetched = await loop.run_in_executor(waiter, consumer.wait, wait_s)

    async def until(self, has_come: Callable[[], bool], timeout_s: float) -> bool:
        """Asks after each step. False if the time ran out."""
        if has_come():
            return True
        future = asyncio.get_running_loop().create_future()
        self._awaited[future] = has_come
        try:
            await asyncio.wait([future], timeout=max(timeout_s, 0))
            return future.done()
        finally:
            del self._awaited[future]

    async def in_slices(self, steps: Steps[T]) -> T:
        """Lets requests in between. Only for work that does not read the engine."""
        pause_at_s = self._stopwatch_s() + _SLICE_S
        while True:
            try:
                next(steps)
            except StopIteration as end:
                result: T = end.value
                return result
            if self._stopwatch_s() > pause_at_s:
                await asyncio.sleep(0)
                pause_at_s = self._stopwatch_s() + _SLICE_S

    async def brief_read(self, begin: Callable[[], Steps[T]]) -> T:
        """Runs at once and in one go. If it turns out long, it starts again as a long read."""
        steps, give_up_at_s = begin(), self._stopwatch_s() + _BRIEF_S
        try:
            while self._stopwatch_s() < give_up_at_s:
                next(steps)
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        return await self.long_read(begin)

    async def long_read(self, begin: Callable[[], Steps[T]]) -> T:
        """Steps wait for it, and then have as long again to catch up before the next begins."""
        if self._waiting_reads >= MAX_WAITING_READS:
            raise TooBusyError(f"{MAX_WAITING_READS} rankings are already waiting")
        self._waiting_reads += 1
        try:
            async with self._reading:
                await self.until(
                    self._has_caught_up, self._owed_to_steps_until_s - self._stopwatch_s()
                )
                async with self._stepping:
                    began_s = self._stopwatch_s()
                    try:
                        return await self.in_slices(begin())
                    finally:
                        self._owed_to_steps_until_s = 2 * self._stopwatch_s() - began_s
        finally:
            self._waiting_reads -= 1

    def _has_caught_up(self) -> bool:
        consumer = self._consumer
        is_owed = self._stopwatch_s() < self._owed_to_steps_until_s
        return not (is_owed and (consumer.is_busy or consumer.is_reading_the_past))

    def _return_memory(self) -> None:
        """Hands freed memory back to the system after a burst. glibc would keep most of it."""
        held_bytes = self._consumer.engine.nbytes + self._consumer.rereads.recalls.nbytes
        self._peak_bytes = max(self._peak_bytes, held_bytes)
        if self._peak_bytes - held_bytes > max(_WORTH_RETURNING_BYTES, self._peak_bytes // 4):
            self._peak_bytes = held_bytes
            libc = ctypes.CDLL(None) if sys.platform == "linux" else None
            if trim := getattr(libc, "malloc_trim", None):
                threading.Thread(target=trim, args=(0,), name="trim", daemon=True).start()
