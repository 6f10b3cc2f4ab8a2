"""The Kubernetes example and the alerts of docs/operations.md, taken from the page."""

import json
import subprocess
import time

import kubernetes_validate
import pytest
import yaml
from confluent_kafka import Producer

from tests.support.manual import code_blocks
from tests.support.tools import find_program
from tests.support.waiting import wait_until

HOUR_MS = 3_600_000
STOPS_WITHIN_S = 5

EXAMPLES = {
    block.heading: block.text
    for block in code_blocks("docs/operations.md")
    if block.language == "yaml"
}
DEPLOYMENT, SERVICE = yaml.safe_load_all(EXAMPLES["Kubernetes"])
POD = DEPLOYMENT["spec"]["template"]["spec"]
(CONTAINER,) = POD["containers"]


def test_promtool_accepts_the_alerts(tmp_path):
    (rules := tmp_path / "alerts.yml").write_text(EXAMPLES["Alerts"])
    subprocess.run([find_program("promtool"), "check", "rules", rules], check=True)


@pytest.mark.parametrize("manifest", [DEPLOYMENT, SERVICE], ids=lambda each: each["kind"])
def test_the_manifests_fit_kubernetes_schemas(manifest):
    kubernetes_validate.validate(manifest, kubernetes_validate.latest_version(), strict=True)


def test_an_old_pod_answers_until_a_new_one_has_taken_over():
    spec, startup = DEPLOYMENT["spec"], CONTAINER["startupProbe"]
    assert spec["strategy"]["rollingUpdate"]["maxUnavailable"] == 0
    assert spec["progressDeadlineSeconds"] > startup["periodSeconds"] * startup["failureThreshold"]
    program, seconds = CONTAINER["lifecycle"]["preStop"]["exec"]["command"]
    assert program == "sleep"
    assert 0 < int(seconds) < POD["terminationGracePeriodSeconds"] - STOPS_WITHIN_S


def test_the_startup_probe_passes_only_with_the_whole_history(kafka, serve):
    topic, now_ms, ticks = kafka.create_topic(partitions=3), int(time.time() * 1000), 20_000
    producer = Producer({"bootstrap.servers": kafka.address})
    for number in range(ticks):
        ms = now_ms - 23 * HOUR_MS + number * 4_000
        tick = {"instrument": "ACME", "price": 1, "timestamp": ms}
        producer.produce(topic, json.dumps(tick), timestamp=ms)
    assert producer.flush(20) == 0

    here = {"kafka:9092": kafka.address, "ticks": topic, "0.0.0.0": "127.0.0.1"}
    command, *flags = [here.get(word, word) for word in CONTAINER["args"]]
    pod = serve(*flags, command=command, ready=False).wait_listening()

    def probe(kind):
        answer = pod.http.get(CONTAINER[f"{kind}Probe"]["httpGet"]["path"])
        return answer.status_code == 200 and answer.json()

    assert wait_until(lambda: probe("startup"), explain=pod.log)["count"] == ticks
    assert probe("readiness")
    assert probe("liveness")
    assert pod.stop(timeout=STOPS_WITHIN_S) == 0
