"""Runs an iterator ahead of its reader, so that a quiet pipe never blocks the reader."""

import queue
import threading
from collections.abc import Generator, Iterable
from contextlib import suppress
from typing import TypeVar

Item = TypeVar("Item")

IDLE_S = 0.05


def read_ahead(items: Iterable[Item], depth: int) -> Generator[Item | None]:
    """Yields the items, and None for each IDLE_S spent waiting. At most `depth` are held."""
    ready: queue.Queue[Item | BaseException] = queue.Queue(depth)
    abandoned = threading.Event()

    def hand_over(item: Item | BaseException) -> bool:
        while not abandoned.is_set():
            with suppress(queue.Full):
                ready.put(item, timeout=IDLE_S)
                return True
        return False

    def produce() -> None:
        try:
            if all(map(hand_over, items)):
                hand_over(StopIteration())
        except BaseException as error:
            hand_over(error)

    # A daemon, because nothing can interrupt a read from a pipe.
    threading.Thread(target=produce, name="read-ahead", daemon=True).start()
    try:
        while True:
            try:
                item = ready.get(timeout=IDLE_S)
            except queue.Empty:
                yield None
                continue
            if isinstance(item, StopIteration):
                return
            if isinstance(item, BaseException):
                raise item
            yield item
    finally:
        abandoned.set()
