"""An empty service, and one whose numbers cannot be trusted."""

import re
import shlex

import pytest
from playwright.sync_api import expect

from tests.dashboard.market import FAILED_REQUEST, names, publish, row, run_in_shell, set_hidden
from tests.support.ports import free_port
from tests.support.service import Process
from tests.support.tools import find_program
from tests.support.traffic import plain_producer
from tests.support.waiting import wait_until


def run_recipe(page, program, **environment):
    find_program(program)
    run_in_shell(page.locator("#welcome pre", has_text=program).inner_text(), **environment)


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


@pytest.mark.parametrize("program", ["kcat", "tickstats"])
def test_the_commands_reach_an_embedded_broker_under_max_silence(
    page, serve, expected_errors, program
):
    expected_errors.append(FAILED_REQUEST)
    page.goto(serve("--embedded", "--max-silence", "1s", ready=False).wait_listening().url)
    expect(page.locator("#reason")).to_contain_text("--max-silence")
    expect(page.locator("#welcome")).to_be_visible()

    command = page.locator("#welcome pre", has_text=program).inner_text()
    if program == "kcat":
        run_recipe(page, program)
        expect(names(page)).to_have_text(["IBM.N"])
    else:
        with Process([find_program(program), *shlex.split(command)[1:]]):
            expect(names(page)).to_have_count(20)


def test_a_foreign_feed_is_offered_nothing_that_writes(page, serve, kafka):
    topic = kafka.create_topic(partitions=1)
    producer = plain_producer(kafka)
    producer.produce(
        topic, b'{"e":"trade","s":"BTCUSDT","t":1,"p":"1.5","q":"2","T":1700000000000}'
    )
    assert producer.flush(30) == 0
    page.goto(serve("--brokers", kafka.address, "--topic", topic, "--format", "binance").url)

    expect(page.locator("#welcome")).to_be_visible()
    [command] = page.locator("#welcome pre").all_inner_texts()
    find_program("kcat")
    assert command.startswith("kcat -C ")
    assert "BTCUSDT" in run_in_shell(command, BROKERS=kafka.address)


def test_a_part_whose_requests_fail_is_marked_stale(page, service, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    publish(service, "AAPL", 1)
    page.goto(service.url)
    expect(page.locator("#last")).to_have_text("1.00")

    for route, part, value in [("bars", "#detail", ".quote"), ("statistics", "#totals", "#count")]:
        page.route(f"**/{route}?*", lambda route: route.fulfill(status=502))
        expect(page.locator(value)).to_have_css("filter", "grayscale(1)")
        badge = page.locator(part).evaluate("part => getComputedStyle(part, '::before').content")
        assert "Stale" in badge
        page.unroute_all(behavior="ignoreErrors")
        expect(page.locator(value)).to_have_css("filter", "none")


def test_a_window_that_is_short_beside_the_lag_is_not_live(page, service, expected_errors):
    expected_errors.append(FAILED_REQUEST)
    publish(service, "AAPL", 1)
    lagging = service.http.get("/instruments").json() | {"lag_ms": 2_000}
    page.route("**/stream?*", lambda route: route.fulfill(status=503))
    page.route("**/instruments?*", lambda route: route.fulfill(json=lagging))
    page.goto(f"{service.url}/#window_ms=1000")

    expect(page.locator("#state")).to_have_text("Behind")
    expect(page.locator("#reason")).to_contain_text("The lag is 2 s and the window 1 s")
    page.locator("#window").select_option(label="60 s")
    expect(page.locator("#state")).to_have_text("Live")


def test_seven_windows_of_one_browser_are_all_live(page, service):
    pages = [page, *(page.context.new_page() for _ in range(6))]
    for one in pages:
        one.goto(service.url)
        expect(one.locator("#welcome")).to_be_visible()

    publish(service, "AAPL", 1)

    for one in pages:
        expect(one.locator("#last")).to_have_text("1.00")
        expect(one.locator("#state")).to_have_text("Live")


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
    expect(page.locator("#rows")).to_have_css("opacity", "1")
    set_hidden(page, True)
    set_hidden(page, False)
    expect(page.locator("#reason")).to_contain_text(re.compile(r"last snapshot is from \d\d:"))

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

    expect(page.locator("#reason")).to_have_text("Kafka is not answering.")
    page.get_by_text("Details").click()
    expect(page.locator("#exact")).to_be_visible()
    expect(page.locator("#no-rows")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()


def test_a_replay_and_warnings_are_shown_as_text(page, service, expected_errors):
    # A real replay is over too soon to be caught reliably.
    expected_errors.append(FAILED_REQUEST)
    replaying = service.http.get("/readyz").json() | {
        "ready": False,
        "state": "replaying",
        "reason": "<b>3</b> partitions to go",
        "warnings": ["<i>first</i>", "try `tickstats check`"],
    }
    page.route("**/readyz", lambda route: route.fulfill(status=503, json=replaying))
    page.goto(service.url)

    expect(page.locator("#state")).to_have_text("Replaying")
    expect(page.locator("#reason")).to_have_text(replaying["reason"])
    expect(page.locator("#warnings li")).to_have_text(["<i>first</i>", "try tickstats check"])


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
