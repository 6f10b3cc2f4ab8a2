"""An empty service, and one whose numbers cannot be trusted."""

import os
import subprocess

import pytest
from playwright.sync_api import expect

from tests.dashboard.market import names, publish, row
from tests.support.ports import free_port
from tests.support.tools import find_program
from tests.support.waiting import wait_until

FAILED_REQUEST = "Failed to load resource"


def run_recipe(page, program, **environment):
    find_program(program)
    command = page.locator("#welcome pre", has_text=program).inner_text()
    environment = os.environ | {"no_proxy": "*"} | environment
    subprocess.run(["sh", "-c", command], env=environment, check=True, timeout=30)


@pytest.mark.parametrize("flags", [[], ["--token", "a-long-enough-secret"]])
def test_an_empty_service_shows_a_command_that_publishes_a_tick(page, serve, flags):
    page.goto(serve("--embedded", *flags).url)
    expect(page.locator("#welcome")).to_be_visible()

    run_recipe(page, "curl", TICKSTATS_TOKEN="a-long-enough-secret")

    expect(names(page)).to_have_text(["IBM.N"])
    expect(page.locator("#welcome")).to_be_hidden()


def test_a_read_only_service_shows_the_way_through_kafka(page, serve, kafka):
    topic = kafka.create_topic(partitions=1)
    page.goto(serve("--brokers", kafka.address, "--topic", topic, "--read-only").url)
    expect(page.locator("#welcome")).to_be_visible()
    expect(page.locator("#welcome")).not_to_contain_text("curl")

    run_recipe(page, "kcat", BROKERS=kafka.address)

    expect(names(page)).to_have_text(["IBM.N"])


def test_a_lost_service_shows_as_disconnected_until_it_is_back(
    page, serve, service, expected_errors
):
    expected_errors.append(FAILED_REQUEST)
    publish(service, "AAPL", 1)
    page.goto(service.url)
    expect(page.locator("#state")).to_have_text("Live")

    service.kill()
    expect(page.locator("#state")).to_have_text("Disconnected")
    expect(page.locator("#banner")).to_contain_text("frozen")
    expect(page).to_have_title("Disconnected · tickstats")
    expect(page.locator("#rows")).to_have_css("filter", "grayscale(1)")

    publish(serve("--embedded", port=service.port), "IBM.N", 2)
    expect(names(page)).to_have_text(["IBM.N"])
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#banner")).to_be_hidden()


def test_a_hung_service_does_not_pass_for_live(page, service, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    page.goto(service.url)
    expect(page.locator("#state")).to_have_text("Live")

    service.freeze()
    expect(page.locator("#state")).to_have_text("Disconnected")
    service.thaw()
    expect(page.locator("#state")).to_have_text("Live")


def test_a_stale_service_shows_its_reason_with_the_numbers(page, serve, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    service = serve("--embedded", "--max-silence", "2s", ready=False).wait_listening()
    wait_until(lambda: service.http.get("/readyz").json()["state"] == "stale")
    publish(service, "AAPL", 1)
    page.goto(service.url)

    expect(page.locator("#state")).to_have_text("Stale")
    expect(page.locator("#reason")).to_contain_text("--max-silence")
    expect(names(page)).to_have_text(["AAPL"])


def test_a_service_without_its_broker_is_not_shown_as_a_quiet_market(page, serve, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    service = serve("--brokers", f"127.0.0.1:{free_port()}", ready=False).wait_listening()
    page.goto(service.url)

    expect(page.locator("#banner")).to_be_visible()
    expect(page.locator("#no-rows")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()


def test_a_replay_and_warnings_are_shown_as_text(page, service, expected_errors):
    # A real replay is over too soon to be caught reliably.
    expected_errors.append(FAILED_REQUEST)
    replaying = service.http.get("/readyz").json() | {
        "ready": False,
        "state": "replaying",
        "reason": "<b>3</b> partitions to go",
        "warnings": ["<i>first</i>", "second"],
    }
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=replaying))
    page.goto(service.url)

    expect(page.locator("#state")).to_have_text("Replaying")
    expect(page.locator("#reason")).to_have_text(replaying["reason"])
    expect(page.locator("#warnings li")).to_have_text(replaying["warnings"])


def test_it_works_behind_a_path_prefix_that_refuses_the_stream(page, service, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    prefix = f"{service.url}/desk/"
    strays = []

    def proxy(route):
        url = route.request.url
        if not url.startswith(prefix):
            strays.append(url)
        if "/stream?" in url:
            route.fulfill(status=503)
        else:
            route.continue_(url=url.replace(prefix, f"{service.url}/"))

    page.route("**/*", proxy)
    publish(service, "AAPL", 1)
    page.goto(prefix)
    expect(page.locator("#chart .candle")).to_have_count(1)

    publish(service, "AAPL", 2)
    expect(row(page, "AAPL").locator(".last")).to_have_text("2.00")
    expect(page.locator("#state")).to_have_text("Live")
    assert strays == []
