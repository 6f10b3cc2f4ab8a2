"""The narrowest screen, and a finger."""

import pytest
from playwright.sync_api import expect

from tests.dashboard.market import names, publish, row

ALIKE = ["BINANCE:BTCUSDC", "BINANCE:BTCUSDT", "O:SPY261218C00600000", "O:SPY261218P00600000"]


@pytest.fixture
def phone(open_tab):
    return open_tab(viewport={"width": 320, "height": 640}, has_touch=True, is_mobile=True)


def assert_fits(page):
    assert page.evaluate("document.documentElement.scrollWidth") == 320
    too_small = """targets => targets
        .filter((target) => Math.min(target.offsetWidth, target.offsetHeight) < 44)
        .map((target) => target.outerHTML)"""
    targets = page.locator(":is(button, select, input, a):visible")
    assert targets.count() > 10
    assert targets.evaluate_all(too_small) == []


def test_taps_show_their_results_and_keep_the_place(phone, serve):
    service = serve("--embedded", "--window", "5m", "--history", "1h")
    for index in range(15):
        publish(service, f"S{index:02}", 100, 101 + index)
    phone.goto(service.url)

    phone.get_by_role("button", name="Gainers").tap()
    expect(names(phone).first).to_have_text("S14")
    expect(names(phone).first).to_be_in_viewport()
    assert_fits(phone)

    row(phone, "S02").tap()
    expect(phone.locator("#last")).to_have_text("103.00")
    expect(phone.locator("#last")).to_be_in_viewport()
    assert row(phone, "S02").bounding_box()["y"] < phone.locator("#detail").bounding_box()["y"]
    expect(row(phone, "S02")).to_be_in_viewport()
    assert_fits(phone)

    phone.locator("#candles").select_option(label="1 s")
    expect(phone.locator("#chart .candle")).to_have_count(2)
    phone.locator("#chart").tap(position={"x": 5, "y": 20})
    publish(service, "S02", 103.5)
    expect(phone.locator("#last")).to_have_text("103.50")
    expect(phone.locator("#readout")).to_contain_text("C 100.00")

    phone.locator("#close").tap()
    expect(phone.locator("#detail")).to_be_hidden()
    expect(row(phone, "S02")).to_be_in_viewport()
    phone.locator("#look-back").tap()
    expect(phone.locator("#state")).to_have_text("Past")
    assert_fits(phone)


def test_names_that_are_nearly_alike_are_shown_whole(page, phone, service):
    for name in ALIKE:
        publish(service, name, 97_000.5)
    is_cut = "box => box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight"

    for tab in (page, phone):
        tab.goto(service.url)
        expect(names(tab)).to_have_text(ALIKE)
        boxes = tab.locator("#rows button, .scroller").all()
        assert [box.evaluate(is_cut) for box in boxes] == [False] * 5
