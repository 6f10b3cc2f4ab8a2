"""The table and the chart."""

import re

from playwright.sync_api import expect

from tests.dashboard.market import figure, names, publish, row, set_hidden

MARKUP = "<img src=x onerror=alert(1)>"


def test_the_table_updates_and_a_click_shows_the_chart(page, service):
    publish(service, "AAPL", 200, 201, 202, 203, 204)
    publish(service, "IBM.N", 100, 90, 120)
    answer = page.goto(service.url)

    assert "default-src 'none'" in answer.headers["content-security-policy"]
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#name")).to_have_text("AAPL")
    expect(row(page, "IBM.N").locator("td")).to_have_text(
        ["120.00", "+20.00", "+20.0%", "", "90.00", "120.00", "103.33", "3", "3"]
    )
    sparkline = row(page, "IBM.N").locator("polyline")
    expect(sparkline).to_have_attribute("points", re.compile(r",20\.0 .*,2\.0$"))

    row(page, "IBM.N").click()
    expect(page.locator("#name")).to_have_text("IBM.N")
    expect(page.locator("#chart .candle")).to_have_count(3)
    expect(page.locator("[data-figure='Std deviation'] dd")).to_have_text("12.472")
    # In one step, since each refresh replaces the shapes.
    first, second, third = page.evaluate(
        "[...document.querySelectorAll('#chart .body')].map(body => body.getBoundingClientRect())"
    )
    assert first["x"] < second["x"] < third["x"]
    assert third["y"] < first["y"] < second["y"]

    publish(service, "IBM.N", 99.5)
    expect(row(page, "IBM.N").locator(".last")).to_have_text("99.50")
    expect(page.locator("#change")).to_have_text("\N{MINUS SIGN}0.50 (\N{MINUS SIGN}0.500%)")
    expect(page.locator("#chart .last text")).to_have_text("99.50")
    expect(page.locator("#count")).to_have_text("9")


def test_any_name_stays_text_and_has_its_chart(page, service):
    odd_names = [MARKUP, ".", "a/../b", "50% + #1?&x=y", "日経225", "__proto__", "W" * 256]
    for index, name in enumerate(odd_names):
        publish(service, name, index, index + 1)
    page.goto(service.url)

    for index, name in enumerate(odd_names):
        row(page, name).click()
        expect(page.locator("#name")).to_have_text(name)
        expect(page.locator("#chart .last text")).to_have_text(f"{index + 1}.00")
        expect(page.locator("#chart .candle")).to_have_count(2)

    row(page, MARKUP).click()
    page.reload()
    expect(page.locator("#name")).to_have_text(MARKUP)
    page.locator("#search").fill(f"{MARKUP}!")
    expect(page.locator("#no-rows")).to_contain_text(f"{MARKUP}!")
    expect(page.locator("main img")).to_have_count(0)


def test_prices_of_every_size_read_well_and_fit_a_phone(page, service):
    shown = {
        0.00001234: "0.00001234",
        0.1 + 0.2: "0.30",
        1.08425: "1.08425",
        100_000: "100,000.00",
        1e9 + 0.01: "1,000,000,000.01",
        0: "0.00",
        -37.63: "\N{MINUS SIGN}37.63",
        1e12: "1E12",
        1e100: "1E100",
        1e-300: "1E\N{MINUS SIGN}300",
    }
    for price in shown:
        publish(service, f"{price} {'W' * 200}", price)
    page.set_viewport_size({"width": 360, "height": 740})
    page.goto(service.url)

    for price, text in shown.items():
        listed = row(page, f"{price} {'W' * 200}")
        expect(listed.locator(".last")).to_have_text(text)
        listed.click()
        expect(page.locator("#chart .last text")).to_have_text(text)
        expect(page.locator("#last")).to_be_in_viewport()
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert (
            max(value.bounding_box()["height"] for value in page.locator("#figures dd").all()) < 25
        )


def test_searching_sorting_and_paging(page, service):
    for index in range(22):
        publish(service, f"S{index:02}", 100, 100 + index)
    publish(service, "BTC/USD", 100, 90)
    publish(service, "ethusdt", 100, 95)
    page.goto(service.url)

    page.get_by_role("button", name="Gainers").click()
    expect(names(page)).to_have_text([f"S{index:02}" for index in range(21, 1, -1)])
    page.get_by_role("button", name="Next").click()
    expect(names(page)).to_have_text(["S01"])
    expect(page.locator("#range")).to_have_text("21\N{EN DASH}21 of 21")
    page.get_by_role("button", name="Losers").click()
    expect(names(page)).to_have_text(["BTC/USD", "ethusdt"])
    page.get_by_role("button", name="Gainers").click()

    page.get_by_role("button", name="Change %").click()
    expect(page.locator("[aria-sort=ascending]")).to_have_text("Change %")
    expect(names(page)).to_have_count(20)
    expect(names(page).first).to_have_text("BTC/USD")

    for typed, found in {"btc": ["BTC/USD"], "ETH": ["ethusdt"], "s2": ["S20", "S21"]}.items():
        page.locator("#search").fill(typed)
        expect(names(page)).to_have_text(found)

    page.locator("#search").fill("new")
    expect(page.locator("#no-rows")).to_be_visible()
    publish(service, "NEW.L", 1)
    expect(names(page)).to_have_text(["NEW.L"])

    page.locator("#search").clear()
    page.get_by_role("button", name="Active").click()
    expect(page.locator("#total")).to_have_text("25")


def test_a_hidden_tab_gives_up_its_stream(page, service):
    page.goto(service.url)
    expect(page.locator("#state")).to_have_text("Live")
    with page.expect_event("requestfailed", lambda request: "/stream?" in request.url):
        set_hidden(page, True)
    expect(page).to_have_title("Paused · tickstats")

    publish(service, "AAPL", 1)
    set_hidden(page, False)
    expect(names(page)).to_have_text(["AAPL"])
    expect(page.locator("#state")).to_have_text("Live")


def test_the_keyboard_alone_is_enough(page, service):
    publish(service, "MSFT", 1, 2, 3, 4)
    publish(service, "AAPL", 10, 11, 12)
    publish(service, "AMZN", 20, 21)
    page.goto(service.url)
    expect(names(page)).to_have_count(3)

    page.keyboard.press("/")
    page.keyboard.type("a")
    page.keyboard.press("Enter")
    expect(page.locator("#name")).to_have_text("AAPL")
    page.keyboard.press("ArrowDown")
    expect(page.locator("#name")).to_have_text("AMZN")

    publish(service, "AMZN", 22, 23)
    expect(names(page)).to_have_text(["AMZN", "AAPL"])
    expect(row(page, "AMZN").get_by_role("button")).to_be_focused()

    page.keyboard.press("ArrowDown")
    expect(page.locator("#readout")).to_contain_text("C 12.00")
    for stop in ["#previous", "#next", "#watch", "#chart"]:
        page.keyboard.press("Tab")
        expect(page.locator(stop)).to_be_focused()
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#readout")).to_contain_text("C 11.00")


def test_the_watchlist_and_the_theme_are_remembered(page, service):
    publish(service, "AAPL", 1, 2)
    publish(service, "IBM.N", 3)
    page.goto(service.url)
    row(page, "IBM.N").click()
    page.locator("#watch").click()
    expect(page.locator("#watch")).to_have_text("Unwatch")
    page.locator("#theme").click()

    page.route(
        "**/main.js", lambda route: route.fulfill(body="", content_type="text/javascript"), times=1
    )
    page.reload()  # The modules run only after the first paint.
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

    page.goto(f"{service.url}/?again")
    page.get_by_role("button", name="Watchlist").click()
    expect(names(page)).to_have_text(["IBM.N"])
    expect(page.locator("html")).to_have_css("color-scheme", "dark")

    assert service.http.delete("/ticks").status_code == 204
    expect(page.locator("#rows .count")).to_have_text("0")
    expect(page.locator("#chart")).to_have_text("No ticks in the window")


def test_the_window_can_be_chosen_and_long_ones_have_longer_candles(page, serve):
    service = serve("--embedded", "--window", "15m", "--decimals", "2")
    publish(service, "AAPL", *range(1, 101))
    page.goto(f"{service.url}/#window_ms=7&sort=nonsense")

    expect(page.locator("#change")).to_contain_text("+99.00")
    expect(page.locator("#readout")).to_contain_text("10 s")
    assert page.locator("#chart .candle").count() in (10, 11)
    expect(page.locator("#count")).to_have_text("100")

    page.locator("#window").select_option(label="60 s")
    expect(page.locator("#readout")).to_contain_text("1 s")
    expect(page.locator("#rows .count")).to_have_text(re.compile(r"^[3-6]\d$"))
    page.locator("#window").select_option(label="1 s")
    expect(page.locator("#no-rows")).to_contain_text("No ticks in this window")
    expect(page.locator("#search")).to_be_visible()
    expect(page.locator("#welcome")).to_be_hidden()


def test_a_search_finds_every_name_that_holds_the_text(page, service):
    for name in ["EUR/USD", "Eurodollar", "^GSPC", "btceur", "ethusdt"]:
        publish(service, name, 1)
    page.goto(f"{service.url}/#sort=instrument")

    for typed, found in {
        "usd": ["EUR/USD", "ethusdt"],
        "gspc": ["^GSPC"],
        "eur": ["EUR/USD", "Eurodollar", "btceur"],
        "eurusd": ["EUR/USD"],
    }.items():
        page.locator("#search").fill(typed)
        expect(names(page)).to_have_text(found)


def test_back_undoes_each_choice_and_the_address_has_the_page(page, serve):
    service = serve("--embedded", "--window", "10m")
    for index in range(22):
        publish(service, f"S{index:02}", index)
    page.goto(service.url)
    expect(page.locator("#name")).to_have_text("S00")
    page.locator("#window").select_option(label="5 min")
    page.get_by_role("button", name="Last").click()
    expect(names(page).first).to_have_text("S21")
    row(page, "S21").click()
    row(page, "S20").click()
    page.get_by_role("button", name="Next").click()
    page.reload()
    expect(names(page)).to_have_text(["S01", "S00"])
    assert "page=2" in page.url

    page.go_back()
    expect(names(page)).to_have_count(20)
    for name in ["S21", "S00"]:
        page.go_back()
        expect(page.locator("#name")).to_have_text(name)
    page.go_back()
    expect(names(page).first).to_have_text("S00")
    page.go_back()
    expect(page.locator("#window")).to_have_value("600000")


def test_a_moving_pointer_pauses_the_order_visibly_and_not_for_long(page, serve):
    service = serve("--embedded", "--window", "10m")
    publish(service, "A", 100, 103)
    publish(service, "B", 100, 102)
    page.clock.install()
    page.goto(f"{service.url}/#sort=-change_pct&movers=up")
    expect(names(page)).to_have_text(["A", "B"])
    page.clock.pause_at(page.evaluate("Date.now()") / 1_000 + 2)
    # Whatever the jump in time did to the stream, it is open again after this.
    page.get_by_role("button", name="Active").click()
    expect(page.locator("#total-label")).to_have_text("Instruments")
    page.get_by_role("button", name="Gainers").click()
    expect(page.locator("#total-label")).to_have_text("Matches")

    names(page).first.hover()
    publish(service, "B", 110)
    publish(service, "C", 100, 120)
    expect(row(page, "B").locator(".last")).to_have_text("110.00")
    expect(page.locator("#total")).to_have_text("3")
    expect(page.locator("#held")).to_be_visible()
    expect(names(page)).to_have_text(["A", "B"])

    for step in range(4):
        page.locator("#rows").hover(position={"x": 50 + step, "y": 10})
        page.clock.run_for(800)
    expect(names(page)).to_have_text(["C", "B", "A"])
    expect(page.locator("#held")).to_be_hidden()


def test_the_panel_and_its_candles_are_of_one_instant(page, service):
    def after_another_tick(route):
        publish(service, "AAPL", next(prices))
        route.continue_()

    prices = iter(range(900, 0, -1))
    publish(service, "AAPL", 901)
    page.route("**/bars?*", after_another_tick)
    page.goto(service.url)
    expect(page.locator("#readout")).to_contain_text("L ")

    panel = page.locator("#detail").text_content()
    [low] = re.findall(r"Low([\d.]+)", panel)
    assert f"L {low} C {low} " in panel
    assert re.search(rf"Watch\s+\S+\s+{low} ", panel)
    page.unroute_all(behavior="ignoreErrors")


def test_a_stray_price_does_not_set_the_decimals_and_a_huge_one_hides_no_column(page, service):
    publish(service, "BTC", 0.00000001)
    publish(service, "HUGE", 1e12, 1.5e12)
    page.goto(f"{service.url}/#instrument=BTC")
    expect(page.locator("#last")).to_have_text("0.00000001")

    publish(service, "BTC", 97000.5)

    expect(row(page, "BTC").locator(".last")).to_have_text("97,000.50")
    expect(page.locator("#last")).to_have_text("97,000.50")
    expect(figure(page, "Low")).to_have_text("0.00000001")
    expect(row(page, "HUGE").locator(".last")).to_have_text("1.5E12")
    expect(row(page, "HUGE").locator(".count")).to_be_in_viewport(ratio=0.95)
