"""Builds each rival in an environment of its own under .cache, and has it drain a backlog.

A rival prints one line of JSON for a pass: its `rate`, and the `count` and `sum` in its windows.
"""

import contextlib
import json
import os
import select
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.backlog import Backlog
from tests.support import maven
from tests.support.kafka_runtimes import KAFKA_VERSION
from tests.support.tools import CACHE, find_program

SOURCES = Path(__file__).parent
PASS_TIMEOUT_S = 300

FLINK_VERSION = "2.2.0"
PATHWAY_VERSION = "0.33.0"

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
_PATHWAY_PACKAGES = (f"pathway=={PATHWAY_VERSION}", "opentelemetry-sdk<1.40")

# Drains a backlog, checks the totals, and returns ticks a second.
Drain = Callable[[Backlog], float]


@contextlib.contextmanager
def bare_loop() -> Iterator[Drain]:
    yield lambda backlog: _run_script(sys.executable, "bare_loop.py", backlog)


@contextlib.contextmanager
def pathway() -> Iterator[Drain]:
    environment = CACHE / "rivals" / f"pathway-{PATHWAY_VERSION}"
    python, built = environment / "bin" / "python", environment / "built"
    if not built.exists():
        subprocess.run([sys.executable, "-m", "venv", environment], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *_PATHWAY_PACKAGES], check=True)
        built.touch()
    yield lambda backlog: _run_script(python, "pathway_buckets.py", backlog)


@contextlib.contextmanager
def jvm(main_class: str, windows: str) -> Iterator[Drain]:
    """One JVM serves every round. `windows` is "buckets" or "exact"."""
    with tempfile.TemporaryDirectory(prefix="tickstats-rival-") as folder:
        classpath = _compile(main_class, folder)
        command = [maven.java(), *_JAVA_FLAGS, f"-Djava.io.tmpdir={folder}", "-cp", classpath]
        log = Path(folder) / "errors.log"
        with (
            log.open("w") as errors,
            subprocess.Popen(
                [*command, f"rivals.{main_class}", windows],
                cwd=folder,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            ) as process,
        ):

            def drain(backlog: Backlog) -> float:
                request = backlog.brokers, backlog.topic, backlog.ticks, backlog.until_ms
                print(*request, file=process.stdin, flush=True)
                answered, _, _ = select.select([process.stdout], [], [], PASS_TIMEOUT_S)
                output = process.stdout.readline() if answered else ""
                return _checked_rate(main_class, backlog, output, log.read_text())

            try:
                yield drain
            finally:
                process.kill()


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


def _run_script(python: str | Path, script: str, backlog: Backlog) -> float:
    finished = subprocess.run(
        [python, SOURCES / script, backlog.brokers, backlog.topic, str(backlog.ticks)],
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
