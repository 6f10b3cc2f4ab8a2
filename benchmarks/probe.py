"""Watching a running service from outside, at little cost to it and to the machine."""

import http.client
import json
import time
from typing import Any

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.backlog import Backlog, WrongResult
from tests.support.service import HTTP_TIMEOUT_S, Server

STALL_TIMEOUT_S = 30
MIN_PAUSE_S = 0.01
MAX_PAUSE_S = 1.0


class Connection(http.client.HTTPConnection):
    """One kept-alive connection. httpx takes longer over a request than the service does."""

    def __init__(self, server: Server) -> None:
        super().__init__("127.0.0.1", server.port, timeout=HTTP_TIMEOUT_S)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def get(self, path: str) -> bytes:
        self.request("GET", path)
        return self._answer(path, 200)

    def get_json(self, path: str) -> Any:
        return json.loads(self.get(path))

    def post(self, path: str, body: bytes) -> None:
        self.request("POST", path, body, {"Content-Type": "application/json"})
        self._answer(path, 201)

    def _answer(self, path: str, status: int) -> bytes:
        response = self.getresponse()
        body = response.read()
        if response.status != status:
            raise WrongResult(f"{path[:80]} answered {response.status}: {body[:300]!r}")
        return body


def _samples(service: Server, name: str) -> list[Any]:
    with Connection(service) as connection:
        lines = connection.get("/metrics").decode().splitlines()
    wanted = "\n".join(line for line in lines if line.startswith(name))
    return [s for family in text_string_to_metric_families(wanted) for s in family.samples]


def outcomes(service: Server) -> dict[str, int]:
    samples = _samples(service, "tickstats_ticks_total")
    return {sample.labels["outcome"]: int(sample.value) for sample in samples if sample.value}


def gauge(service: Server, name: str) -> float:
    return _samples(service, name)[0].value


def window_bytes(service: Server) -> float:
    return gauge(service, "tickstats_window_bytes")


def resident_bytes(service: Server) -> int:
    return psutil.Process(service.process.pid).memory_info().rss


def cpu_s(service: Server) -> float:
    times = psutil.Process(service.process.pid).cpu_times()
    return times.user + times.system


def drain(service: Server, ticks: int, outcome: str = "counted") -> float:
    """Wait until the service has taken `ticks` in all, and return how many it took a second.

    The clock starts with the first tick seen, unless all came at once. Any outcome but the
    expected one is an error: a tick dropped as too old is no tick processed.
    """
    service.wait_listening()
    began, taken_before = time.perf_counter(), 0
    taken, progressed = 0, began
    while True:
        seen, now = outcomes(service), time.perf_counter()
        total = seen.get(outcome, 0)
        if seen.keys() - {outcome} or total > ticks or now - progressed > STALL_TIMEOUT_S:
            raise WrongResult(f"expected {ticks:,} {outcome}, and got {seen}\n{service.log()}")
        if total == ticks:
            return (ticks - taken_before) / (now - began)
        if total > taken:
            if taken == 0:
                began, taken_before = now, total
            taken, progressed = total, now
        # Asking costs the service time, so ask often only near the end.
        left_s = (ticks - taken) * (now - began) / (taken - taken_before or float("inf"))
        time.sleep(min(max(left_s / 3, MIN_PAUSE_S), MAX_PAUSE_S))


def check_service(service: Server, backlog: Backlog) -> None:
    answer = service.wait_ready().http.get("/statistics").raise_for_status().json()
    backlog.check_totals("tickstats", answer["count"], answer["sum"])
