import json
import time

import httpx
import pytest
from confluent_kafka import Producer

from tests.support.compose import LocalCompose, instruction, published_ports, services
from tests.support.kafka_runtimes import IMAGE
from tests.support.waiting import wait_until

SERVICE_PORT, KAFKA_PORT, MEMBER_PORTS = 8000, 9092, (8001, 8002, 8003)


@pytest.fixture(scope="module")
def compose(tmp_path_factory):
    with LocalCompose(tmp_path_factory.mktemp("compose")) as stack:
        stack.up()
        yield stack


def request(compose, method, port, path, **options):
    url = f"http://{compose.published(port)}{path}"
    return httpx.request(method, url, trust_env=False, timeout=20, **options)


def count(compose, port, path):
    """None while the answer is incomplete."""
    return request(compose, "GET", port, path).json().get("count")


def tick(instrument):
    return {"instrument": instrument, "amount": 1.5, "timestamp": int(time.time() * 1000)}


def test_the_simulated_market_reaches_the_service(compose):
    wait_until(
        lambda: (count(compose, SERVICE_PORT, "/statistics") or 0) > 100,
        explain=compose.processes["simulator"].log,
    )


def test_a_producer_on_the_host_reaches_the_service(compose):
    producer = Producer({"bootstrap.servers": compose.published(KAFKA_PORT)})
    producer.produce("ticks", json.dumps(tick("FROM-HOST")))
    assert producer.flush(20) == 0
    wait_until(lambda: count(compose, SERVICE_PORT, "/statistics/FROM-HOST") == 1)


def test_the_sharded_profile_answers_on_every_member(compose):
    compose.up("sharded")
    assert {"member-1", "member-2", "member-3"} <= compose.processes.keys()
    posted = request(compose, "POST", SERVICE_PORT, "/ticks", json=tick("POSTED"))
    assert posted.status_code == 201
    wait_until(
        lambda: [count(compose, port, "/statistics/POSTED") for port in MEMBER_PORTS] == [1, 1, 1],
        explain=compose.processes["member-1"].log,
    )


def test_ports_are_published_on_loopback_alone():
    hosts = {host for service in services().values() for host, _, _ in published_ports(service)}
    assert hosts == {"127.0.0.1"}


def test_every_server_says_who_may_write():
    """Beyond loopback, as in a container, the service refuses to start without."""
    guards = {"TICKSTATS_TOKEN", "TICKSTATS_READ_ONLY", "TICKSTATS_OPEN_WRITES"}
    servers = [each for each in services().values() if "serve" in each.get("command", [])]
    assert len(servers) == 4
    assert all(guards & server["environment"].keys() for server in servers)


def test_every_read_only_container_has_a_temporary_folder():
    mounts = [each.get("tmpfs", []) for each in services().values() if each.get("read_only")]
    assert len(mounts) == 5
    assert all("/tmp" in [mount.split(":")[0] for mount in each] for each in mounts)


def test_the_broker_is_the_one_that_the_tests_use():
    assert services()["kafka"]["image"] == IMAGE


def test_the_image_does_not_run_as_root():
    assert int(instruction("USER").split(":")[0]) > 0
