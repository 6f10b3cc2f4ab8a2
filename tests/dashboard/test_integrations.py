"""The examples of docs/integrations.md, taken from the page itself."""

import json
import re
import sys

import pytest
from playwright.sync_api import expect

from tests.dashboard.market import publish
from tests.support.ports import free_port
from tests.support.service import Server
from tests.support.tools import ROOT


def example(language, service):
    text = (ROOT / "docs" / "integrations.md").read_text(encoding="utf-8")
    [code] = re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)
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


def test_the_grafana_panel_selects_what_the_service_answers(service):
    publish(service, "AAPL", 100, 90)
    publish(service, "IBM.N", 100, 150, size=3)
    [query] = json.loads(example("json", service))["targets"]

    rows = service.http.get(query["url"]).json()[query["root_selector"].removeprefix("$.")]

    table = [[row[column["selector"]] for column in query["columns"]] for row in rows]
    assert table == [["IBM.N", 150, 50, 125, 6], ["AAPL", 90, pytest.approx(-10), 95, 2]]
