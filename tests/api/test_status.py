"""Readiness, warnings, rejects, metrics and the OpenAPI description."""

import json
import subprocess
import threading
from importlib.metadata import version

import jsonschema
import pytest
from prometheus_client.parser import text_string_to_metric_families
from starlette.requests import Request

from tests.support.clock import START_MS as NOW
from tests.support.memory_log import MemoryReader
from tests.support.oracle import Trade
from tests.support.problems import problem
from tests.support.tools import find_program
from tests.support.waiting import wait_until
from tickstats._decode.format import Format
from tickstats._engine.span import Span
from tickstats._service.log import Fetched
from tickstats._service.settings import Settings


def tick(**fields):
    return json.dumps({"instrument": "A", "amount": 1, "timestamp": NOW} | fields).encode()


def metric(api, name):
    families = text_string_to_metric_families(api.http.get("/metrics").text)
    samples = (sample for family in families for sample in family.samples if sample.name == name)
    return {"".join(sample.labels.values()): sample.value for sample in samples if sample.value}


def test_a_stalled_partition_is_named_and_leaves_the_service_serving(api):
    api.log.is_stalled = True
    api.log.append(1, tick())
    wait_until(lambda: api.get("/readyz")["partitions"][1]["records_behind"])
    api.clock.advance(6_000)
    wait_until(lambda: api.get("/readyz", serving=True)["partitions"][0]["state"] == "live")
    response = api.http.get("/readyz")
    assert response.status_code == 503
    assert "the lag is 6s" in response.json()["reason"]
    assert "partition 1 of topic 'ticks' is 1 records behind" in response.json()["reason"]
    assert [partition["state"] for partition in response.json()["partitions"]] == [
        "live",
        "lagging",
    ]
    assert api.get("/healthz") == {"status": "ok"}
    assert metric(api, "tickstats_ready") == {}
    assert metric(api, "tickstats_partition_lag_seconds") == {"1ticks": 6}


def test_a_loop_that_has_stopped_turning_is_unhealthy(api, monkeypatch):
    api.clock.advance(30_000)
    assert api.settle().get("/healthz") == {"status": "ok"}

    is_hanging, released = threading.Event(), threading.Event()

    def hang(*_):
        is_hanging.set()
        released.wait(30)
        return Fetched([])

    with monkeypatch.context() as hanging:
        hanging.setattr(MemoryReader, "wait", hang)
        try:
            assert is_hanging.wait(10)
            api.clock.advance(29_999)
            assert api.get("/healthz") == {"status": "ok"}
            api.clock.advance(1)
            response = api.http.get("/healthz")
        finally:
            released.set()
    assert problem(response, 503, "stuck")
    wait_until(lambda: api.http.get("/healthz").is_success)


def test_readiness_names_the_version(api):
    assert api.get("/readyz")["version"] == version("tickstats")


def test_a_failure_is_a_problem_and_reaches_the_metrics(api, monkeypatch):
    monkeypatch.setattr(Request, "stream", lambda _: 1 / 0)
    assert "log" in problem(api.post(headers={"Connection": "close"}), 500, "internal")
    assert metric(api, "tickstats_request_duration_seconds_count")["POST/ticks500"] == 1


def test_a_clock_that_jumps_ahead_and_is_put_right_replays(api):
    api.publish(Trade("A", 1, NOW - 10))
    api.clock.error_ms = 3_600_000
    assert api.settle().get("/statistics")["count"] == 0
    api.clock.error_ms = 0
    response = wait_until(lambda: (r := api.http.get("/statistics")).status_code == 200 and r)
    assert response.json()["count"] == 1


def test_silence_makes_answers_incomplete_only_when_asked_for(start_api):
    api = start_api(Settings(max_silence_ms=10_000))
    assert "--max-silence" in problem(api.http.get("/statistics"), 503)
    api.post()
    api.clock.advance(10_000)
    assert api.settle().get("/statistics")["count"] == 1
    api.clock.advance(1)
    assert "--max-silence" in problem(api.http.get("/statistics"), 503)
    assert metric(api, "tickstats_last_tick_age_seconds") == {"": 10.001}


def test_a_start_does_not_end_a_silence_longer_than_the_window(start_api):
    api = start_api(Settings(max_silence_ms=300_000))
    assert "--max-silence" in problem(api.http.get("/statistics"), 503)
    api.post()
    api.clock.advance(300_000)
    assert api.settle().get("/statistics")["count"] == 0


def test_every_message_has_one_outcome_and_refusals_can_be_found_again(start_api, caplog):
    api = start_api(Settings(format=Format(dedupe="timestamp")))
    api.log.append(0, None, is_marker=True)
    bad = [None, b"\xff\n<b>", tick(amount="x"), tick(timestamp=NOW + 19_000), b"[" * 2_000_000]
    for payload in [tick(), tick(), tick(timestamp=NOW - 70_000), *bad, tick(instrument="B")]:
        api.log.append(0, payload)
    assert api.settle().get("/statistics")["count"] == 2
    outcomes = {"counted": 2, "duplicate": 1, "too_old": 1, "refused": 5, "reset": 1}
    assert metric(api, "tickstats_ticks_total") == outcomes
    assert sum(metric(api, "tickstats_refused_total").values()) == 5
    rejects = api.get("/rejects")
    assert rejects["total"] == 5
    assert [(one["offset"], one["reason"]) for one in rejects["rejects"]] == [
        (8, "too_large"),
        (7, "too_far_ahead"),
        (6, "bad_field"),
        (5, "malformed"),
        (4, "null_value"),
    ]
    assert rejects["rejects"][3]["excerpt"] == "\\xff\n<b>"
    assert len(rejects["rejects"][0]["excerpt"]) == 200
    assert len([record for record in caplog.records if "Refused" in record.message]) == 1


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b'{"s": "A", "p": 1}', "field names"),
        (tick(timestamp=NOW - 900_000), "15m old). For a delayed feed"),
        (tick(timestamp=NOW + 30_000), "clock skew"),
        (b"\x00\x00\x00\x00\x07\x02A", "Avro"),
    ],
)
def test_when_nearly_nothing_counts_a_warning_names_the_likely_cause(api, payload, cause):
    api.log.append(0, tick())
    for _ in range(20):
        api.log.append(0, payload)
    (warning,) = api.settle().get("/readyz")["warnings"]
    assert cause in warning
    api.publish(*[Trade("A", 1, NOW)] * 5)
    assert api.get("/readyz")["warnings"] == []


@pytest.mark.parametrize("dedupe", [None, "timestamp"])
def test_past_the_memory_limit_ticks_are_shed_until_they_have_aged_out(start_api, dedupe):
    limit = 16_000_000
    api = start_api(Settings(span=Span(), format=Format(dedupe=dedupe), max_bytes=limit))
    for start in range(0, 60_000, 500):
        api.log.append_trades(0, [Trade(f"N{n}", 1, NOW) for n in range(start, start + 500)])
    detail = problem(api.settle().http.get("/statistics"), 503)
    assert "--memory" in detail
    assert "--resolution" in detail
    outcomes = metric(api, "tickstats_ticks_total")
    assert outcomes["counted"] + outcomes["shed"] == 60_000
    assert api.get("/statistics", allow_stale=True)["count"] == outcomes["counted"]
    assert metric(api, "tickstats_window_bytes")[""] <= limit
    assert api.post().status_code == 202

    api.clock.advance(60_000)
    assert problem(api.settle().http.get("/statistics"), 503)
    api.clock.advance(1_000)
    assert api.settle().get("/statistics")["count"] == 0
    wait_until(lambda: metric(api, "tickstats_window_bytes") == {})
    assert api.post().status_code == 201


def test_metrics_pass_promtool(api):
    api.post()
    command = [find_program("promtool"), "check", "metrics"]
    text = api.http.get("/metrics").text
    checked = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")
    assert 'tickstats_request_duration_seconds_count{method="POST",route="/ticks"' in text


def test_answers_match_the_description(api):
    api.post(size=2)
    api.log.append(0, b"bad")
    description = api.settle().get("/openapi.json")
    checked = 0
    for path, methods in description["paths"].items():
        if "get" in methods and path not in ("/", "/docs", "/stream", "/metrics"):
            for query in ["", "?decimals=2", "?instrument=quiet"]:
                response = api.http.get(path.replace("{instrument}", "A") + query)
                described = methods["get"]["responses"][str(response.status_code)]
                schema = described["content"][response.headers["content-type"]]["schema"]
                jsonschema.validate(
                    response.json(), schema | {"components": description["components"]}
                )
                for name, header in described.get("headers", {}).items():
                    assert (name in response.headers) == header["required"]
                checked += 1
    assert checked == 30


@pytest.mark.parametrize("slow_ms", [5_000, 30_000, 3_600_000])
def test_a_slow_clock_that_is_put_right_has_lost_nothing(api, slow_ms):
    api.clock.error_ms = -slow_ms
    api.publish(*[Trade("A", 1, NOW)] * 20)
    assert api.get("/statistics")["count"] == 0
    api.clock.error_ms = 0
    response = wait_until(lambda: (r := api.http.get("/statistics")).status_code == 200 and r)
    assert response.json()["count"] == 20


def test_ticks_that_keep_coming_ahead_of_the_clock_give_a_warning(api):
    for _ in range(6):
        api.publish(Trade("A", 1, NOW + 5_000))
    (warning,) = api.get("/readyz")["warnings"]
    assert "ahead of the service's clock (the latest by 5s)" in warning


def test_a_restart_refuses_the_wild_tick_that_was_refused_live(api, start_api):
    api.publish(Trade("A", 1, NOW), Trade("A", 2, NOW), Trade("A", 4, NOW + 20_000))
    api.clock.advance(30_000)
    for copy in (api.settle(), start_api(log=api.log)):
        assert copy.get("/statistics")["sum"] == 3
        assert copy.get("/rejects")["rejects"][0]["reason"] == "too_far_ahead"


@pytest.mark.parametrize(
    ("fields", "is_taken"),
    [
        ({"price": "1.5", "amount": None, "size": 2}, True),
        ({"price": 1, "amount": 1}, False),
        ({"price": 1, "size": ""}, False),
        ({"action": "cancel", "price": 1, "size": ""}, True),
        ({"action": "cancel", "trade_id": 0, "price": "", "amount": 1, "size": ""}, True),
        ({"action": "cancel", "trade_id": None}, False),
    ],
)
def test_the_described_body_is_the_one_that_is_taken(api, fields, is_taken):
    body = {"instrument": "A", "timestamp": 1478192204000} | fields
    described = api.get("/openapi.json")["paths"]["/ticks"]["post"]["requestBody"]
    validator = jsonschema.Draft202012Validator(described["content"]["application/json"]["schema"])
    assert validator.is_valid(body) == api.http.post("/ticks", json=body).is_success == is_taken
