"""The two ways to run Apache Kafka: its image on a Docker engine, or its jars on the local JDK.

Both run the same script on the same properties, so a broker behaves alike in either.
"""

import functools
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from tests.support import maven
from tests.support.tools import Unavailable

KAFKA_VERSION = "4.2.0"
IMAGE = f"apache/kafka:{KAFKA_VERSION}"
CLUSTER_ID = "dGlja3N0YXRzLXRlc3RzLg"
# "docker" or "jars", to insist on one of them.
RUNTIME_VARIABLE = "TEST_KAFKA_RUNTIME"

# Its arguments go to the storage tool. A restart finds the data formatted and keeps it.
LAUNCH_SCRIPT = f"""
set -e
if [ ! -f data/meta.properties ]; then
    printf '%s\\nlog.dirs=%s/data\\n' "$SERVER_PROPERTIES" "$PWD" > server.properties
    "$JAVA" $JAVA_FLAGS kafka.tools.StorageTool format -t {CLUSTER_ID} -c server.properties "$@"
fi
exec "$JAVA" $JAVA_FLAGS kafka.Kafka server.properties
"""


def kafka_jars():
    return maven.resolve(
        f"org.apache.kafka:kafka_2.13:{KAFKA_VERSION}", "org.slf4j:slf4j-simple:1.7.36"
    )


@functools.cache
def choose_runtime():
    wanted = os.environ.get(RUNTIME_VARIABLE, "")
    if wanted not in ("", "docker", "jars"):
        raise ValueError(f"{RUNTIME_VARIABLE} is 'docker' or 'jars', not {wanted!r}")
    if wanted != "jars" and _docker_answers():
        return Container
    if wanted == "docker":
        raise Unavailable(f"{RUNTIME_VARIABLE} is 'docker', and no Docker engine answers")
    try:
        maven.java()
        kafka_jars()
    except Unavailable as missing:
        raise Unavailable(
            f"real Kafka needs a Docker engine, or Java and Maven: {missing}"
        ) from None
    return LocalJvm


def _docker_answers():
    sockets = (Path("/var/run/docker.sock"), Path.home() / ".docker/run/docker.sock")
    if "DOCKER_HOST" not in os.environ and not any(path.exists() for path in sockets):
        return False

    from docker.errors import DockerException
    from testcontainers.core.docker_client import DockerClient

    try:
        return DockerClient(timeout=5).client.ping()
    except (DockerException, OSError):
        return False


class LocalJvm:
    bind_host = "127.0.0.1"

    def __init__(self, environment, format_arguments, ports):
        self._folder = tempfile.TemporaryDirectory(prefix="tickstats-kafka-")
        self._log = Path(self._folder.name) / "broker.log"
        self._command = ["sh", "-c", LAUNCH_SCRIPT, "kafka", *format_arguments]
        self._environment = (
            os.environ | environment | {"JAVA": maven.java(), "CLASSPATH": f"{kafka_jars()}/*"}
        )
        self._process = None

    def start(self):
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._folder.name,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    def is_running(self):
        return self._process is not None and self._process.poll() is None

    def kill(self):
        self._process.kill()
        self._process.wait()

    def stop(self):
        self._process.terminate()
        self._process.wait()

    def freeze(self):
        self._process.send_signal(signal.SIGSTOP)
        os.waitpid(self._process.pid, os.WUNTRACED)

    def thaw(self):
        self._process.send_signal(signal.SIGCONT)

    def log(self):
        return self._log.read_text(errors="replace")

    def remove(self):
        if self.is_running():
            self.kill()
        self._folder.cleanup()


class Container:
    bind_host = "0.0.0.0"  # Inside the container. The host publishes it on loopback alone.

    def __init__(self, environment, format_arguments, ports):
        from testcontainers.core.container import DockerContainer

        self._definition = DockerContainer(
            IMAGE,
            command=["-c", LAUNCH_SCRIPT, "kafka", *format_arguments],
            env=environment | {"JAVA": "java", "CLASSPATH": "/opt/kafka/libs/*"},
            entrypoint="sh",
            working_dir="/tmp",
        )
        # with_bind_ports takes no host address.
        self._definition.ports.update({f"{port}/tcp": ("127.0.0.1", port) for port in ports})
        self._container = None

    def start(self):
        if self._container is None:
            self._container = self._definition.start().get_wrapped_container()
        else:
            self._container.start()

    def is_running(self):
        if self._container is None:
            return False
        self._container.reload()
        return self._container.status in ("running", "paused")

    def kill(self):
        self._container.kill()
        self._container.wait()

    def freeze(self):
        self._container.pause()

    def thaw(self):
        self._container.unpause()

    def log(self):
        return self._container.logs().decode(errors="replace")

    def remove(self):
        if self._container is not None:
            self._definition.stop()
