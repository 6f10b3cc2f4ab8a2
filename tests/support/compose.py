"""Runs docker-compose.yml's services as local processes, where no Docker engine is needed.

Commands, environments, health checks and the order of starting come from the files. Only
addresses and the broker's data folder change: each container's ports become free loopback ports.
"""

import collections
import contextlib
import json
import re
import shlex
import subprocess

import yaml

from tests.support import maven
from tests.support.kafka_runtimes import kafka_jars
from tests.support.ports import free_port, is_listening
from tests.support.service import Process
from tests.support.tools import ROOT, find_program
from tests.support.waiting import wait_until

COMPOSE_FILE = ROOT / "docker-compose.yml"
HEALTHY_TIMEOUT_S = 90


def services():
    """The file's services, with each variable at its default."""
    text = re.sub(r"\$\{\w+:-(.*?)\}", r"\1", COMPOSE_FILE.read_text())
    return yaml.safe_load(text)["services"]


def instruction(name):
    """The argument of the Dockerfile's last instruction of this name."""
    return re.findall(rf"^{name} (.*)$", (ROOT / "Dockerfile").read_text(), re.MULTILINE)[-1]


def published_ports(service):
    """(host address, host port, container port) for each."""
    return [tuple(mapping.split(":")) for mapping in service.get("ports", [])]


class LocalCompose(contextlib.ExitStack):
    def __init__(self, folder):
        super().__init__()
        self._folder = folder
        self._services = services()
        self._ports = collections.defaultdict(free_port)
        self.processes = {}

    def up(self, profile=None):
        """Like `docker compose up --wait`."""
        for name, service in self._services.items():
            if profile in service.get("profiles", [profile]):
                self._start(name)
        for name in self.processes:
            self._wait_healthy(name)

    def published(self, host_port):
        """The local address that stands for a port published on the host."""
        for name, service in self._services.items():
            for _, published, container_port in published_ports(service):
                if published == str(host_port):
                    return f"127.0.0.1:{self._ports[name, container_port]}"
        raise LookupError(f"no service publishes port {host_port}")

    def _start(self, name):
        if name in self.processes:
            return
        for dependency in self._services[name].get("depends_on", {}):
            self._start(dependency)
            self._wait_healthy(dependency)
        launch = self._tickstats if "build" in self._services[name] else self._kafka
        self.processes[name] = self.enter_context(launch(name))

    def _tickstats(self, name):
        (entrypoint,) = json.loads(instruction("ENTRYPOINT"))
        environment = dict(pair.split("=") for pair in shlex.split(instruction("ENV")))
        del environment["PATH"]
        assert environment.pop("TICKSTATS_COMPILED") == "1"  # This machine may have no compiler.
        environment |= self._environment(name)
        # Reachable from other containers, or nothing here would prove anything.
        assert environment.pop("TICKSTATS_HOST") == "0.0.0.0"
        if port := environment.get("TICKSTATS_PORT"):
            environment["TICKSTATS_PORT"] = str(self._ports[name, port])
        arguments = [self._localize(name, word) for word in self._services[name]["command"]]
        return Process([find_program(entrypoint), *arguments], environment)

    def _kafka(self, name):
        """As the image does it: Kafka's own wrapper turns the environment into properties."""
        folder = self._folder / name
        defaults, final = folder / "defaults", folder / "config"
        for each in (defaults, final):
            each.mkdir(parents=True)
        for log_settings in ("log4j2.yaml", "tools-log4j2.yaml"):
            (defaults / log_settings).touch()
        java = [maven.java(), *maven.QUICK_START, "-Xmx512m", "-cp", f"{kafka_jars()}/*"]
        setup = [*java, "kafka.docker.KafkaDockerWrapper", "setup"]
        setup += ["-D", defaults, "-M", defaults, "-F", final]
        environment = self._environment(name) | {"KAFKA_LOG_DIRS": str(folder / "data")}
        subprocess.run(setup, env=environment, check=True)
        return Process([*java, "kafka.Kafka", final / "server.properties"])

    def _environment(self, name):
        environment = self._services[name].get("environment", {})
        return {key: self._localize(name, value) for key, value in environment.items()}

    def _localize(self, owner, text):
        """A container calls itself 0.0.0.0 or 127.0.0.1, and the others by their names."""

        def local(address):
            host, port = address.groups()
            name = owner if host in ("0.0.0.0", "127.0.0.1") else host
            assert name in self._services, f"{owner} names {host}, which is no service"
            return f"127.0.0.1:{self._ports[name, port]}"

        return re.sub(r"\b([a-z][\w.-]*|\d+(?:\.\d+){3}):(\d+)\b", local, text)

    def _wait_healthy(self, name):
        process = self.processes[name]

        def healthy():
            process.require_running()
            return self._passes_health_check(name)

        wait_until(healthy, HEALTHY_TIMEOUT_S, explain=process.log)

    def _passes_health_check(self, name):
        if "healthcheck" not in self._services[name]:
            return True
        _, program, *words = self._services[name]["healthcheck"]["test"]
        arguments = [self._localize(name, word) for word in words]
        port = re.search(r"127\.0\.0\.1:(\d+)", " ".join(arguments))[1]
        if not is_listening(int(port)):
            return False
        if program.startswith("/opt/kafka/"):  # The script exists only in the image.
            return True
        check = subprocess.run([find_program(program), *arguments], capture_output=True)
        return check.returncode == 0
