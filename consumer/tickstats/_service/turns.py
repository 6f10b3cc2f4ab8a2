"""Shares the event loop between folding and long reads, which need the store to hold still."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from tickstats._window.steps import Steps

T = TypeVar("T")

MAX_WAITING_READS = 64
_SLICE_S = 0.002
# A read that ends within this time goes ahead of those that are waiting.
_BRIEF_S = 0.010


class TooBusyError(Exception):
    """Too many long reads are waiting. Try again shortly."""


async def run_in_slices(steps: Steps[T]) -> T:
    pause_at = time.perf_counter() + _SLICE_S
    while True:
        try:
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        if time.perf_counter() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.perf_counter() + _SLICE_S


class Turns:
    def __init__(self) -> None:
        self.folding = asyncio.Lock()
        self.has_backlog = False
        self._reading = asyncio.Lock()
        self._waiting = 0
        self._owed_to_folding_until = 0.0

    async def brief_read(self, begin: Callable[[], Steps[T]]) -> T:
        """Runs at once and in one go. If it turns out long, it starts again as a long read."""
        steps = begin()
        give_up_at = time.perf_counter() + _BRIEF_S
        try:
            while time.perf_counter() < give_up_at:
                next(steps)
            next(steps)
        except StopIteration as end:
            result: T = end.value
            return result
        return await self.long_read(begin)

    async def long_read(self, begin: Callable[[], Steps[T]]) -> T:
        """Folding waits for it, and then has as long again to catch up before the next begins."""
        if self._waiting >= MAX_WAITING_READS:
            raise TooBusyError(f"{MAX_WAITING_READS} rankings are already waiting")
        self._waiting += 1
        try:
            async with self._reading:
                while self.has_backlog and time.perf_counter() < self._owed_to_folding_until:  # noqa: ASYNC110
                    await asyncio.sleep(_SLICE_S)
                async with self.folding:
                    began = time.perf_counter()
                    try:
                        return await run_in_slices(begin())
                    finally:
                        self._owed_to_folding_until = 2 * time.perf_counter() - began
        finally:
            self._waiting -= 1
