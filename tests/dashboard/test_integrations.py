"""The examples of docs/integrations.md, taken from the page itself."""

import json
import re
import sys
import time

import pytest
from confluent_kafka import Producer
from playwright.sync_api import expect

from tests.dashboard.market import publish, run_in_shell
from tests.support.ports import free_port
from tests.support.service import Server
from tests.support.tools import ROOT, find_program
from tests.support.traffic import now_ms
from tests.support.waiting import wait_until


def example(language, service):
    """The first in that language."""
    text = (ROOT / "docs" / "integrations.md").read_text(encoding="utf-8")
    code = re.search(rf"```{language}\n(.*?)```", text, re.DOTALL)[1]
    return code.replace("http://localhost:8000", service.url)


@pytest.fixture
def site(tmp_path):
    port = free_port()
    command = [sys.executable, "-m", "http.server", port, "--bind", "127.0.0.1"]
    (tmp_path / "favicon.ico").touch()
    with Server(command, port, cwd=tmp_path) as server:
        yield server.wait_listening()


def test_a_page_on_an_allowed_origin_reads_the_stream(page, serve, site, tmp_path):
    service = serve("--embedded", "--cors-origin", site.url)
    (tmp_path / "index.html").write_text(example("html", service))
    page.goto(site.url)
    expect(page.locator("#state")).to_have_text("Live")

    publish(service, "BTC/USD", 100, 103)

    expect(page.locator("li")).to_have_text(
        ["BTC/USD: last 103, VWAP 101.5", "AAPL: last none, VWAP none"]
    )


def test_the_same_page_reads_nothing_without_the_flag(
    page, service, site, tmp_path, expected_errors
):
    expected_errors += ["Access to", "Failed to load resource"]
    (tmp_path / "index.html").write_text(example("html", service))
    page.goto(site.url)

    expect(page.locator("#state")).to_have_text("Disconnected")
    expect(page.locator("li")).to_have_count(0)


def test_the_command_and_the_grafana_panel_select_what_the_service_answers(serve):
    find_program("curl")
    an_hour_ago = time.strftime("%H:%M UTC", time.gmtime(time.time() - 3_600))
    service = serve("--embedded", "--session", an_hour_ago)
    producer = Producer(
        {"bootstrap.servers": service.http.get("/readyz").json()["embedded_broker"]}
    )
    for name, price, count in [("AAPL", 90, 100), ("IBM.N", 150, 100), ("THIN", 200, 1)]:
        close = {"instrument": name, "price": 100, "timestamp": now_ms() - 7_200_000}
        assert service.http.post("/ticks", json=close).is_success
        for _ in range(count):
            producer.produce(
                "ticks", json.dumps(close | {"price": price, "size": 2, "timestamp": now_ms()})
            )
        assert producer.flush(30) == 0
    wait_until(lambda: service.http.get("/statistics?window=session").json().get("count") == 201)
    [query] = json.loads(example("json", service))["targets"]

    rows = service.http.get(query["url"]).json()[query["root_selector"].removeprefix("$.")]

    table = [[row[column["selector"]] for column in query["columns"]] for row in rows]
    assert table == [["IBM.N", 150, 50, 150, 200], ["AAPL", 90, pytest.approx(-10), 90, 200]]
    assert json.loads(run_in_shell(example("sh", service)))["instruments"] == rows
