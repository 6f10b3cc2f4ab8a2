import pytest

from tests.support.traffic import Traffic


@pytest.fixture
def traffic(kafka):
    return Traffic(kafka)
