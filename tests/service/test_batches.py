import pytest

from tickstats._service.scanner import next_batch_limit


@pytest.mark.parametrize(
    ("limit", "records", "took_s", "expected"),
    [
        pytest.param(2, 2, 0.0001, 3, id="grows from the least"),
        pytest.param(8_192, 8_192, 0.0001, 8_192, id="has a ceiling"),
        pytest.param(100, 3, 0.0001, 100, id="a batch that is not full shows nothing"),
        pytest.param(100, 100, 0.002, 100, id="near the target"),
        pytest.param(1_000, 1_000, 0.005, 500, id="too slow"),
        pytest.param(1_000, 40, 0.4, 2, id="huge messages"),
    ],
)
def test_a_batch_is_sized_by_the_time_that_the_last_took(limit, records, took_s, expected):
    assert next_batch_limit(limit, records, took_s) == expected
