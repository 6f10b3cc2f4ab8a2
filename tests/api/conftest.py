"""The real server and service, on an in-memory log and a fake clock."""

import asyncio
import contextlib
import threading

import httpx
import pytest

from tests.support.clock import FakeClock
from tests.support.memory_log import MemoryLog
from tests.support.oracle import Trade
from tests.support.sockets import allow_descriptors
from tests.support.waiting import wait_until
from tickstats._interface import Service, Settings
from tickstats._service import consumer
from tickstats_api.app import create_app
from tickstats_api.backend import Backend
from tickstats_api.server import listen, serve_until


class Api:
    def __init__(self, settings=None, cors_origins=(), writes=None, log=None, **options):
        """With another's `log` it is a second copy, on the same clock."""
        self.log = log or MemoryLog(FakeClock())
        self.clock = self.log.clock
        client = self.log.client()
        self.service = Service(settings or Settings(), client, self.clock, writes or self.log)
        self.app = create_app(Backend(self.service, **options), cors_origins)
        self._listener = listen("127.0.0.1", 0)
        self.address = self._listener.getsockname()
        url = f"http://127.0.0.1:{self.address[1]}"
        self.http = httpx.Client(base_url=url, timeout=20, trust_env=False, verify=False)
        self._stop = asyncio.Event()
        self._thread = threading.Thread(target=lambda: asyncio.run(self._run()))
        self._thread.start()

    async def _run(self):
        self._loop = asyncio.get_running_loop()
        service = asyncio.create_task(self.service.run())
        await serve_until(self._stop, self.app, self._listener)
        service.cancel()

    @property
    def now_ms(self):
        return self.clock.wall_ms()

    def settle(self):
        """Waits until everything in the log has been applied, as of the clock's present."""

        def settled():
            status = self.http.get("/readyz").json()
            offsets = [partition["offset"] for partition in status["partitions"]]
            ends = [len(records) for records in self.log.records]
            return status["state"] != "replaying" and not status["lag_ms"] and offsets == ends

        wait_until(settled, explain=lambda: self.http.get("/readyz").text)
        return self

    def take_log_down(self):
        self.log.is_down = True
        wait_until(lambda: self.service._consumer.log_problem)

    def publish(self, *trades):
        for trade in trades:
            self.log.append_trades(trade.partition, [trade])
        self.settle()

    def fill(self, instruments):
        for start in range(0, instruments, 500):
            names = range(start, min(start + 500, instruments))
            self.log.append_trades(0, [Trade(f"N{n}", n, self.now_ms) for n in names])
        self.settle()

    def post(self, path="/ticks", headers=None, **fields):
        tick = {"instrument": "A", "amount": 1, "timestamp": self.now_ms} | fields
        tick = {name: value for name, value in tick.items() if value is not None}
        return self.http.post(path, json=tick, headers=headers)

    def get(self, path, **parameters):
        response = self.http.get(path, params=parameters or None)
        assert response.status_code == 200, response.text
        return response.json()

    def stop(self):
        if self._thread.is_alive():
            self._loop.call_soon_threadsafe(self._stop.set)
            self._thread.join()

    def close(self):
        self.http.close()
        self.stop()


@pytest.fixture
def start_api(monkeypatch):
    allow_descriptors(4_096)
    monkeypatch.setattr(consumer, "_CHORES_EVERY_S", 0.005)
    with contextlib.ExitStack() as cleanup:
        yield lambda *args, **options: cleanup.enter_context(
            contextlib.closing(Api(*args, **options))
        ).settle()


@pytest.fixture
def api(start_api):
    return start_api()
