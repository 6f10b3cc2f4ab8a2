"""The page at /docs."""

from playwright.sync_api import expect

from tests.dashboard.market import run_in_shell
from tests.support.tools import find_program
from tests.support.traffic import now_ms

NAME = "it's <b>/USD"
TOKENS = {"TICKSTATS_TOKEN": "write", "TICKSTATS_READ_TOKEN": "look"}


def test_every_route_has_its_parameters_and_an_example_that_works(open_tab, serve):
    find_program("curl")
    service = serve("--embedded", env=TOKENS)
    service.http.headers["Authorization"] = "Bearer write"
    service.http.post("/ticks", json={"instrument": NAME, "price": 12.5, "timestamp": now_ms()})
    page = open_tab(http_credentials={"username": "", "password": "look"})
    page.goto(service.url)

    page.get_by_role("link", name="API").click()

    expect(page.locator(".answer").last).to_contain_text('"openapi"')
    expect(page.locator("#get_instruments_by_instrument .answer")).to_contain_text('"last": 12.5')
    expect(page.locator("#get_stream .answer")).to_contain_text(NAME)
    for path, methods in service.http.get("/openapi.json").json()["paths"].items():
        for method, operation in methods.items():
            section = page.locator(f"#{operation['operationId']}")
            assert section.locator("h2").inner_text() == f"{method.upper()} {path}"
            listed = section.locator("dt code").all_text_contents()
            assert {parameter["name"] for parameter in operation["parameters"]} <= set(listed)
            command = section.locator(".request").inner_text()
            status = section.locator(".answer").inner_text()[:3]
            assert status.startswith("20")
            answer = run_in_shell(command.replace("curl", "curl -si", 1), **TOKENS)
            assert answer.startswith(f"HTTP/1.1 {status}"), command
    page.set_viewport_size({"width": 320, "height": 640})
    assert page.evaluate("document.documentElement.scrollWidth") == 320


def test_a_service_that_takes_no_writes_says_so_in_place_of_an_example(serve):
    text = serve("--embedded", "--read-only").http.get("/docs").text
    assert "because the service runs with --read-only" in text
    assert "-X POST" not in text
