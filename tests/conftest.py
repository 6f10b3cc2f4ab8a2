"""Fixtures for real brokers and real service processes."""

import contextlib
import os
import signal

import pytest

from tests.support.kafka import Kafka
from tests.support.kafka_secure import SecureKafka
from tests.support.service import Service
from tests.support.tools import Unavailable


def pytest_configure():
    # Fixtures are torn down after Ctrl-C. Treat SIGTERM alike, or it would orphan the servers.
    signal.signal(signal.SIGTERM, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_what_is_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_what_is_unavailable())


def _skip_what_is_unavailable():
    try:
        return (yield)
    except Unavailable as missing:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(missing))


@pytest.fixture(scope="session")
def kafka():
    """A running broker that all tests share, each with topics of its own."""
    with Kafka() as broker:
        yield broker


@pytest.fixture
def unstarted_kafka():
    """A broker with an address, at which nothing listens until the test calls `start`."""
    with contextlib.closing(Kafka()) as broker:
        yield broker


@pytest.fixture
def own_kafka(unstarted_kafka):
    """A running broker that the test may kill, start, freeze and thaw."""
    return unstarted_kafka.start()


@pytest.fixture(scope="module")
def secure_kafka(tmp_path_factory):
    with SecureKafka(tmp_path_factory.mktemp("tls")) as broker:
        yield broker


@pytest.fixture
def serve():
    """Starts `tickstats serve` with the given flags, and waits until it is ready.

    With `ready=False` it returns at once. A failed test shows what each service logged.
    """
    with contextlib.ExitStack() as cleanup:

        def start(*flags, ready=True, **options):
            service = cleanup.enter_context(Service(*flags, **options))
            cleanup.callback(lambda: print(f"--- {service.url} ---\n{service.log()[-8000:]}"))
            return service.wait_ready() if ready else service

        yield start
