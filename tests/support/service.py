"""The installed `tickstats` command, run as a process of its own."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import httpx

from tests.support.ports import free_port, is_listening
from tests.support.tools import find_program
from tests.support.waiting import wait_until

READY_TIMEOUT_S = 60
STOP_TIMEOUT_S = 15
HTTP_TIMEOUT_S = 20


class Process:
    """A running program whose output is kept. As a context manager, it is killed on exit."""

    def __init__(self, command, env=None, cwd=None):
        # A developer's own settings must not reach the program under test.
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("TICKSTATS_")}
        if lane := os.environ.get("TICKSTATS_COMPILED"):
            inherited["TICKSTATS_COMPILED"] = lane
        self._folder = tempfile.TemporaryDirectory(prefix="tickstats-process-")
        self._log = Path(self._folder.name) / "output.log"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                env=inherited | (env or {}),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.close()

    def log(self):
        """Standard output and error so far."""
        return self._log.read_text(errors="replace")

    def require_running(self):
        if self.process.poll() is not None:
            status = self.process.returncode
            raise RuntimeError(f"{self.process.args[0]} exited with {status}:\n{self.log()}")

    def stop(self, how=signal.SIGTERM, timeout=STOP_TIMEOUT_S):
        """Ask it to stop, and return its exit status."""
        self.process.send_signal(how)
        return self.process.wait(timeout)

    def kill(self):
        self.stop(signal.SIGKILL)

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def close(self):
        self.kill()
        self._folder.cleanup()


class Server(Process):
    """A process that serves HTTP on a loopback port."""

    def __init__(self, command, port, env=None, cwd=None):
        super().__init__(command, env, cwd)
        self.port = port
        self.url = f"http://127.0.0.1:{port}"
        self.http = self.new_client()

    def new_client(self):
        """One for each busy thread: a shared pool may close a connection that is in use."""
        # Plain HTTP: skipping the certificate store saves a tenth of a second.
        return httpx.Client(
            base_url=self.url, timeout=HTTP_TIMEOUT_S, trust_env=False, verify=False
        )

    def wait_listening(self, timeout=READY_TIMEOUT_S):
        def listening():
            self.require_running()
            return is_listening(self.port)

        wait_until(listening, timeout, explain=self.log)
        return self

    def wait_ready(self, timeout=READY_TIMEOUT_S):
        def ready():
            self.require_running()
            return self.http.get("/readyz").status_code == 200

        self.wait_listening(timeout)
        wait_until(ready, timeout, explain=lambda: f"{self.http.get('/readyz').text}\n{self.log()}")
        return self

    def close(self):
        self.http.close()
        super().close()


class Service(Server):
    """`tickstats serve`, or `demo`, with these flags."""

    def __init__(self, *flags, env=None, port=None, command="serve", program=None):
        port = port or free_port()
        program = program or find_program("tickstats")
        super().__init__([program, command, "--port", port, *flags], port, env)
