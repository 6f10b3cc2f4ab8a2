"""Whatever a release offered is still offered. Additions are free."""

from pathlib import Path

from tests.compatibility.offered import everything
from tests.support.traffic import now_ms, plain_producer


def test_nothing_that_a_release_offered_is_gone(kafka):
    releases = Path(__file__).parent.glob("*.txt")
    promised = {line for release in releases for line in release.read_text().splitlines()}
    assert promised
    assert sorted(promised - everything(kafka)) == []


def test_records_that_the_first_release_stored_mean_the_same(kafka, serve):
    topic, producer, now = kafka.create_topic(1), plain_producer(kafka), now_ms()
    plain = b'{"instrument":"A","amount":12.5,"timestamp":%d}' % now
    sized = b'{"instrument":"A","amount":0.5,"timestamp":%d,"size":2.0,"trade_id":"7"}' % now
    in_nanoseconds = b'{"instrument":"A","amount":1.0,"timestamp":%d000001}' % now
    producer.produce(topic, plain, b"A")
    producer.produce(topic, None, b"tickstats-reset", headers={"tickstats-reset": b"1"})
    for value in (plain, sized, sized, in_nanoseconds):
        producer.produce(topic, value, b"A")
    assert producer.flush(30) == 0
    service = serve("--brokers", kafka.address, "--topic", topic, "--dedupe", "trade_id")
    figures = service.http.get("/instruments/A").json()
    assert (figures["count"], figures["sum"], figures["volume"]) == (3, 14, 2)
