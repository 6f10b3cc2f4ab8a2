"""A thread for blocking calls. Unlike an executor's, it does not hold up the process's exit."""

import asyncio
import contextlib
import queue
import threading
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def settle_from_thread(future: "asyncio.Future[T]", result: T | BaseException) -> None:
    def settle() -> None:
        if future.done():
            return
        if isinstance(result, BaseException):
            future.set_exception(result)
        else:
            future.set_result(result)

    with contextlib.suppress(RuntimeError):  # The loop has closed, and nobody is waiting.
        future.get_loop().call_soon_threadsafe(settle)


class Worker:
    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[tuple[Callable[[], Any], asyncio.Future[Any]]]
        self._calls = queue.SimpleQueue()
        threading.Thread(target=self._serve, name=name, daemon=True).start()

    async def run(self, call: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._calls.put((lambda: call(*args, **kwargs), future))
        return await future

    def _serve(self) -> None:
        while True:
            call, future = self._calls.get()
            if not future.cancelled():
                try:
                    settle_from_thread(future, call())
                except Exception as error:
                    settle_from_thread(future, error)
