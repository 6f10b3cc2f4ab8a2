"""Timing requests."""

import statistics
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.bench import Bench
from benchmarks.probe import Connection
from tests.support.service import Server

CLIENTS = 4
REQUESTS_PER_S = 100


def seconds(action: Callable[[], object]) -> float:
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def median_s(action: Callable[[], object], repeats: int) -> float:
    return statistics.median(seconds(action) for _ in range(repeats))


def in_turn_us(
    bench: Bench, actions: Sequence[Callable[[], object]], repeats: int = 1_000
) -> list[list[float]]:
    """Each action's median time in every round.

    They take turns call by call: where the scheduler puts a process matters more than what its
    window holds, and that changes from one second to the next.
    """
    calls = range(bench.rounds * bench.scaled(repeats))
    times_s = [[seconds(action) for action in actions] for _ in calls]
    medians_s = np.median(np.reshape(times_s, (bench.rounds, -1, len(actions))), axis=1)
    return (medians_s.T * 1e6).tolist()


def p99_ms(latencies_s: list[float]) -> float:
    return float(np.percentile(latencies_s, 99, method="higher")) * 1000


def latencies_during(work: Callable[[], object], server: Server, path: str) -> list[float]:
    """The seconds that requests took, sent on a fixed schedule for as long as `work` ran."""
    done = threading.Event()
    with ThreadPoolExecutor(CLIENTS) as pool:
        first = time.perf_counter()
        clients = [
            pool.submit(_ask_steadily, server, path, first + turn / REQUESTS_PER_S, done)
            for turn in range(CLIENTS)
        ]
        try:
            work()
        finally:
            done.set()
        return [latency for client in clients for latency in client.result()]


def longest_turn_ms(work: Callable[[], object], server: Server) -> float:
    """The most CPU time that the event loop took between two answers, as no turn takes more.

    Unlike a latency, it leaves out the waits for a core.
    """
    done, used_ns = threading.Event(), []
    main_thread = Path(f"/proc/{server.process.pid}/schedstat")

    def watch() -> None:
        with Connection(server) as connection:
            while len(used_ns) < 2 or not done.wait(1 / REQUESTS_PER_S):
                connection.get("/healthz")
                used_ns.append(int(main_thread.read_text().split()[0]))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        try:
            work()
        finally:
            done.set()
        watching.result()
    return float(np.diff(used_ns).max()) / 1e6


def _ask_steadily(server: Server, path: str, due: float, done: threading.Event) -> list[float]:
    latencies = []
    with Connection(server) as connection:
        while not latencies or not done.is_set():
            if (early_s := due - time.perf_counter()) > 0:
                time.sleep(early_s)
            # A request that an earlier one held up is timed from when it was due, so that a
            # stall counts against every request that it delays.
            began = time.perf_counter() if early_s > 0 else due
            connection.get(path)
            latencies.append(time.perf_counter() - began)
            due += CLIENTS / REQUESTS_PER_S
    return latencies
