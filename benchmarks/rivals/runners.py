"""Builds each rival in an environment of its own under .cache, and has it drain a backlog.

A rival prints one line of JSON for a pass: its `rate`, and the `count` and `sum` in its windows.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.backlog import Backlog
from tests.support import maven
from tests.support.kafka_runtimes import KAFKA_VERSION
from tests.support.ports import free_port
from tests.support.tools import CACHE, find_program

SOURCES = Path(__file__).parent
PASS_TIMEOUT_S = 300
_SETTLE_S = 0.5  # for a JVM to finish compiling and collecting

FLINK_VERSION = "2.2.0"
PATHWAY_VERSION = "0.33.0"
DEEPHAVEN_VERSION = "42.7"
CSP_VERSION = "0.19.1"

_SHARED_JARS = ("com.dslplatform:dsl-json:2.0.2", "org.slf4j:slf4j-simple:1.7.36")
_FLINK_MODULES = (
    "clients",
    "connector-base",
    "streaming-java",
    "table-api-java-bridge",
    "table-planner-loader",
    "table-runtime",
)
_JARS = {
    "StreamsRival": (f"org.apache.kafka:kafka-streams:{KAFKA_VERSION}",),
    "FlinkRival": (
        *(f"org.apache.flink:flink-{module}:{FLINK_VERSION}" for module in _FLINK_MODULES),
        "org.apache.flink:flink-connector-kafka:5.0.0-2.2",
    ),
}
_JAVA_FLAGS = (
    "-XX:+UseParallelGC",
    "-Xms2g",
    "-Xmx2g",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
)

# Drains a backlog, checks the totals, and returns ticks a second.
Drain = Callable[[Backlog], float]


@contextlib.contextmanager
def bare_loop() -> Iterator[Drain]:
    yield lambda backlog: _run_script(sys.executable, "bare_loop.py", backlog)


@contextlib.contextmanager
def pathway() -> Iterator[Drain]:
    python = _install(f"pathway=={PATHWAY_VERSION}", "opentelemetry-sdk<1.40")
    yield lambda backlog: _run_script(python, "pathway_buckets.py", backlog)


@contextlib.contextmanager
def csp() -> Iterator[Drain]:
    python = _install(f"csp=={CSP_VERSION}")
    yield lambda backlog: _run_script(python, "csp_window.py", backlog, str(backlog.first_ms))


@contextlib.contextmanager
def deephaven() -> Iterator[Drain]:
    python = _install(f"deephaven-server=={DEEPHAVEN_VERSION}")
    command = [python, SOURCES / "deephaven_window.py", str(free_port())]
    with tempfile.TemporaryDirectory(prefix="tickstats-rival-") as folder:
        java_home = str(Path(maven.java()).resolve().parents[1])
        options = f"-Ddeephaven.dataDir={folder} -Ddeephaven.cacheDir={folder}"
        env = {"JAVA_HOME": java_home, "JAVA_TOOL_OPTIONS": options}
        yield from _serve("Deephaven", command, folder, env)


@contextlib.contextmanager
def jvm(main_class: str, windows: str) -> Iterator[Drain]:
    """`windows` is "buckets" or "exact"."""
    with tempfile.TemporaryDirectory(prefix="tickstats-rival-") as folder:
        classpath = _compile(main_class, folder)
        command = [maven.java(), *_JAVA_FLAGS, f"-Djava.io.tmpdir={folder}", "-cp", classpath]
        yield from _serve(main_class, [*command, f"rivals.{main_class}", windows], folder, {})


def _serve(who: str, command: list, folder: str, env: dict[str, str]) -> Iterator[Drain]:
    """One process serves every round, so that it stays warm. Between its passes it is stopped."""
    log = Path(folder) / "errors.log"
    with (
        log.open("w") as errors,
        subprocess.Popen(
            command,
            cwd=folder,
            env=os.environ | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=errors,
            text=True,
        ) as process,
    ):

        def drain(backlog: Backlog) -> float:
            process.send_signal(signal.SIGCONT)
            request = backlog.brokers, backlog.topic, backlog.ticks, backlog.until_ms
            print(*request, file=process.stdin, flush=True)
            answered, _, _ = select.select([process.stdout], [], [], PASS_TIMEOUT_S)
            output = process.stdout.readline() if answered else ""
            time.sleep(_SETTLE_S)
            process.send_signal(signal.SIGSTOP)
            return _checked_rate(who, backlog, output, log.read_text())

        try:
            yield drain
        finally:
            process.kill()


def _install(package: str, *others: str) -> Path:
    """Gives the Python of an environment that has them."""
    environment = CACHE / "rivals" / package.replace("==", "-")
    python, built = environment / "bin" / "python", environment / "built"
    if not built.exists():
        uv = [sys.executable, "-m", "uv", "--quiet"]
        subprocess.run([*uv, "venv", "--clear", "-p", sys.executable, environment], check=True)
        subprocess.run([*uv, "pip", "install", "-p", python, package, *others], check=True)
        built.touch()
    return python


def _compile(main_class: str, folder: str) -> str:
    classpath = f"{maven.resolve(*_JARS[main_class], *_SHARED_JARS)}/*{os.pathsep}{folder}"
    sources = [SOURCES / f"{name}.java" for name in (main_class, "Pass", "Summary", "Tick")]
    processor = "com.dslplatform.json.processor.CompiledJsonAnnotationProcessor"
    options = ["-nowarn", "-processor", processor, "-cp", classpath, "-d", folder]
    command = [find_program("javac"), *options, *sources]
    javac = subprocess.run(command, capture_output=True, text=True)
    if javac.returncode != 0:
        raise RuntimeError(f"{main_class} does not compile:\n{javac.stderr}")
    return classpath


def _run_script(python: str | Path, script: str, backlog: Backlog, *more: str) -> float:
    finished = subprocess.run(
        [python, SOURCES / script, backlog.brokers, backlog.topic, str(backlog.ticks), *more],
        env=os.environ | {"PATHWAY_LICENSE_KEY": ""},  # With a key, Pathway sends telemetry.
        capture_output=True,
        text=True,
        timeout=PASS_TIMEOUT_S,
    )
    return _checked_rate(script, backlog, finished.stdout, finished.stderr)


def _checked_rate(who: str, backlog: Backlog, output: str, errors: str) -> float:
    if not output:
        raise RuntimeError(f"{who} gave no result:\n{errors[-4000:]}")
    result = json.loads(output)
    backlog.check_totals(who, result["count"], result["sum"])
    return result["rate"]
