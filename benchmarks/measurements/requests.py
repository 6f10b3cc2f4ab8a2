"""How many requests the service answers, and how soon while it has other work."""

import json
import re
import subprocess
import sys
import time
from functools import partial

from benchmarks.backlog import Market, WrongResult, instrument_name, now_ms
from benchmarks.bench import Bench, loaded_service
from benchmarks.formats import ARRAYS
from benchmarks.latency import latencies_during, median_s, p99_ms, seconds
from benchmarks.probe import Connection, check_service, outcomes
from benchmarks.report import Row, ratios
from tests.support.ports import free_port
from tests.support.service import READY_TIMEOUT_S, Server, Service
from tests.support.tools import ROOT, find_program
from tests.support.waiting import wait_until

WRK_SECONDS = 4
WRK_CONNECTIONS = 32
POSTS = 2_000
RANKINGS = 50
WATCHLISTS = 200


def throughput(bench: Bench) -> list[Row]:
    wrk = partial(_wrk, find_program("wrk"), min(bench.scaled(WRK_SECONDS), WRK_SECONDS))

    def service_rate() -> float:
        backlog = bench.new_backlog(Market(bench.scaled(500_000), format=ARRAYS))
        # The window's edge starts in the oldest ticks and moves through them, as on a live feed.
        with bench.serve(backlog.topic, "--window", f"{backlog.age_ms() // 1000}s") as service:
            return wrk(service.wait_ready())

    port = free_port()
    with Server([sys.executable, "-m", "benchmarks.empty_app", port], port, cwd=ROOT) as empty:
        empty.wait_listening()
        rates = bench.alternate(
            {"An empty Starlette route": partial(wrk, empty), "`/statistics`": service_rate}
        )
    ceiling, ours = rates.values()
    return [
        *(Row(name, samples, "requests/s") for name, samples in rates.items()),
        Row("`/statistics` ÷ the empty route", ratios(ours, ceiling), at_least=0.5),
    ]


def _wrk(program: str, duration_s: int, server: Server) -> float:
    command = [program, "-t1", f"-c{WRK_CONNECTIONS}", f"-d{duration_s}s"]
    output = subprocess.check_output([*command, f"{server.url}/statistics"], text=True)
    if "Non-2xx" in output or "Socket errors" in output:
        raise WrongResult(f"not every request was answered with 200:\n{output}")
    return float(re.search(r"Requests/sec:\s+([\d.]+)", output)[1])


def while_saturated(bench: Bench) -> list[Row]:
    def run() -> float:
        backlog = bench.backlog(Market(bench.ticks))
        with Service(*backlog.serve_flags()) as service:
            service.wait_listening()
            wait_until(lambda: outcomes(service), explain=service.log)
            path = "/statistics?allow_stale=true"
            latencies = latencies_during(partial(_wait_caught_up, service), service, path)
            check_service(service, backlog)
        return p99_ms(latencies)

    name = "`/statistics` p99 while ingest is saturated"
    return [Row(name, bench.repeat(name, run), "ms", at_most=10)]


def _wait_caught_up(service: Service) -> None:
    """Rarely and cheaply, so that watching does not delay the requests that are timed."""
    deadline = time.monotonic() + READY_TIMEOUT_S
    with Connection(service) as connection:
        while time.monotonic() < deadline:
            connection.request("GET", "/readyz")
            with connection.getresponse() as response:
                if response.read() and response.status == 200:
                    return
            time.sleep(0.1)


def ranking(bench: Bench) -> list[Row]:
    instruments = min(100_000, bench.ticks)
    backlog = bench.new_backlog(Market(bench.ticks, instruments, ARRAYS))
    names = [instrument_name(number) for number in range(0, instruments, instruments // 200)][:200]
    watchlist = "/instruments?" + "&".join(f"instrument={name}" for name in names)
    rankings_ms, others_ms, watchlists_ms = [], [], []

    def rank(connection: Connection) -> None:
        top = connection.get_json("/instruments?sort=-change_pct&limit=20")
        if top["total"] != instruments or len(top["instruments"]) != 20:
            raise WrongResult(f"ranked {top['total']:,} of {instruments:,} instruments")

    def keep_ranking(connection: Connection) -> None:
        rankings_ms.append(1000 * median_s(partial(rank, connection), bench.scaled(RANKINGS)))

    with loaded_service(backlog) as service, Connection(service) as connection:
        if not all(row["count"] for row in connection.get_json(watchlist)["instruments"]):
            raise WrongResult("the watchlist shows a live instrument as quiet")
        for _ in range(bench.rounds):
            work = partial(keep_ranking, connection)
            others_ms.append(p99_ms(latencies_during(work, service, "/statistics")))
            watch = partial(connection.get, watchlist)
            watchlists_ms.append(1000 * median_s(watch, bench.scaled(WATCHLISTS)))
    return [
        Row(f"Top 20 of {instruments:,} by `change_pct`", rankings_ms, "ms", at_most=250),
        Row("`/statistics` p99 meanwhile", others_ms, "ms", at_most=25),
        Row(f"A watchlist of {len(names)} of them", watchlists_ms, "ms", at_most=10),
    ]


def posts(bench: Bench) -> list[Row]:
    count = bench.scaled(POSTS)

    def run() -> float:
        # The long window lets a slow run be reported as slow, and not as wrong.
        with (
            bench.serve(bench.empty_topic(), "--window", "5m") as service,
            Connection(service.wait_ready()) as connection,
        ):
            return sum(_post_and_read_back(connection, number) for number in range(1, count + 1))

    name = f"{count:,} POSTs in a row, each read back at once"
    return [Row(name, bench.repeat(name, run), "s", at_most=15 * bench.scale)]


def _post_and_read_back(connection: Connection, number: int) -> float:
    """The seconds that the POST took."""
    tick = {"instrument": instrument_name(number % 10), "amount": 12.3, "timestamp": now_ms()}
    elapsed_s = seconds(partial(connection.post, "/ticks", json.dumps(tick).encode()))
    if (count := connection.get_json("/statistics")["count"]) != number:
        raise WrongResult(f"after {number} POSTs, the count is {count}")
    return elapsed_s
