import pytest

from tests.support.registry import SmallRegistry


@pytest.fixture
def registry():
    with SmallRegistry() as small:
        yield small
