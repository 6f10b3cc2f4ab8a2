"""Loopback ports for the servers that tests start."""

import os
import random
import socket

# Below the ports that systems give to outgoing connections, so that none of those takes a
# server's port while it starts or lies killed.
PORTS = range(20_000, 32_000)
# For the same reason, each of pytest's processes has a share of its own.
_WORKER = int(os.environ.get("PYTEST_XDIST_WORKER", "gw0").removeprefix("gw"))
_OWN_PORTS = PORTS[_WORKER :: int(os.environ.get("PYTEST_XDIST_WORKER_COUNT", "1"))]

_random = random.SystemRandom()  # Seeded tests in two processes must not pick alike.
_handed_out = set()


def free_port():
    for port in _random.sample(_OWN_PORTS, 200):
        if port not in _handed_out and _can_bind(port):
            _handed_out.add(port)
            return port
    raise OSError(f"found no free port in {PORTS}")


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex(("127.0.0.1", port)) == 0


def _can_bind(port):
    with socket.socket() as probe:
        try:
            probe.bind(("127.0.0.1", port))
        except OSError:
            return False
    return True
