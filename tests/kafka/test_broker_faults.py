"""The broker fails. Each test ends with exact answers, and nothing is restarted by hand."""

import pytest

from tests.support.problems import problem
from tests.support.traffic import Traffic, now_ms, wait_refusing

LONG_WINDOW = ("--window", "5m", "--max-lag", "2s")


def post(service, timestamp_ms):
    return service.http.post(
        "/ticks", json={"instrument": "X", "amount": 1, "timestamp": timestamp_ms}
    )


@pytest.mark.parametrize(("fail", "mend"), [("kill", "start"), ("freeze", "thaw")])
def test_an_outage_is_no_quiet_market(own_kafka, serve, fail, mend):
    traffic = Traffic(own_kafka)
    traffic.send()
    service, stopping = serve(*traffic.flags, *LONG_WINDOW), serve(*traffic.flags, *LONG_WINDOW)
    getattr(own_kafka, fail)()
    failed_ms = now_ms()

    while (response := service.http.get("/statistics")).status_code == 200:
        assert int(response.headers["tickstats-as-of"]) <= failed_ms + 2_000
    assert "Kafka" in problem(response, 503, "incomplete")
    wait_refusing(service, "Kafka is not answering")
    assert service.http.get("/healthz").status_code == 200
    assert service.http.get("/readyz").status_code == 503
    assert service.http.get("/readyz?serving=true").status_code == 200
    assert service.http.get("/statistics?allow_stale=true").json()["count"] == 200
    assert problem(post(service, now_ms()), 503, "not-written")
    assert problem(service.http.delete("/ticks"), 503, "not-written")
    assert stopping.stop(timeout=5) == 0

    getattr(own_kafka, mend)()
    traffic.send()
    traffic.check(service, 300_000)
    assert post(service, now_ms()).status_code == 201


def test_a_write_into_a_frozen_broker_may_have_been_written(own_kafka, serve):
    traffic = Traffic(own_kafka)
    service = serve(*traffic.flags, "--max-lag", "30s", "-X", "delivery.timeout.ms=1500")
    assert post(service, now_ms()).status_code == 201
    own_kafka.freeze()
    assert problem(post(service, now_ms()), 503, "may-be-written")
    own_kafka.thaw()
    assert post(service, now_ms()).status_code in (201, 202)


def test_down_at_start_then_a_topic_created_anew_after_a_restart(unstarted_kafka, serve):
    kafka = unstarted_kafka
    service = serve("--brokers", kafka.address, *LONG_WINDOW, ready=False)
    wait_refusing(service, "Kafka is not answering")
    assert service.http.get("/healthz").status_code == 200
    assert service.http.get("/readyz?serving=true").status_code == 503
    assert problem(post(service, now_ms()), 503, "not-written")

    kafka.start()
    wait_refusing(service, "topic 'ticks' does not exist")
    old = Traffic(kafka, topic=kafka.create_topic(3, name="ticks"))
    old.send()
    old.check(service, 300_000, timeout=15)

    kafka.kill()
    service.freeze()  # It sees neither the deletion nor any offset go back.
    kafka.start().delete_topic("ticks")
    new = Traffic(kafka, topic=kafka.create_topic(3, name="ticks"))
    new.send(1_000)
    service.thaw()
    new.check(service, 300_000, timeout=15)
    assert post(service, now_ms()).status_code == 201
