"""Long windows, the session and the past."""

import json
import re
from datetime import UTC, datetime
from urllib.parse import parse_qsl, urlsplit

import pytest
from playwright.sync_api import expect

from tests.dashboard.market import FAILED_REQUEST, figure, names, publish, row
from tests.support.traffic import now_ms, plain_producer

MINUTE_MS = 60_000
# Instrument, minutes after the session's start, price, size and side.
TRADES = [
    ("AAPL", -60, 100, 1, None),
    *(("AAPL", 10 * step, 110 + step, 2, "sell" if step % 4 else "buy") for step in range(12)),
    ("THIN", -60, 10, 1, None),
    ("THIN", 5, 20, 1, None),
    ("GAPPED", -60, 50, 1, None),
    ("GAPPED", 1, 40, 1, None),
    ("GAPPED", 2, 45, 1, None),
]


class Day:
    """A session that started two hours ago."""

    def __init__(self):
        self.start_ms = (now_ms() // MINUTE_MS - 120) * MINUTE_MS
        self.flags = ["--history", "48h", "--session", f"{self.at(0):%H:%M} UTC"]
        self.ticks = [
            {
                "instrument": name,
                "timestamp": self.start_ms + minutes * MINUTE_MS + 30_000,
                "price": price,
                "size": size,
                "side": side,
            }
            for name, minutes, price, size, side in TRADES
        ]

    def at(self, minutes):
        return datetime.fromtimestamp(self.start_ms / 1_000 + minutes * 60, UTC)


@pytest.fixture
def day():
    return Day()


@pytest.fixture
def service(serve, day):
    service = serve("--embedded", *day.flags)
    for tick in day.ticks:
        assert service.http.post("/ticks", json=tick).is_success
    return service


@pytest.fixture
def questions(page):
    """The queries for figures, none of which may have an edge inside an old minute."""
    urls = []
    page.on("request", lambda request: "window=" in request.url and urls.append(request.url))
    yield urls
    assert urls
    for query in (dict(parse_qsl(urlsplit(url).query)) for url in urls):
        assert int(query.get("as_of", -1)) % MINUTE_MS == MINUTE_MS - 1
        if "as_of" in query or query["window"] not in ("10000ms", "60000ms"):
            assert query["resolution"] == "1m"


def test_the_session_moves_from_the_previous_close(page, service, day, questions):
    page.goto(service.url)
    expect(page.locator("#no-rows")).to_contain_text("A longer one may have some")
    expect(page.locator("#welcome")).to_be_hidden()

    page.locator("#window").select_option(label="Session")
    expect(row(page, "AAPL").locator(".change")).to_have_text("+21.00")
    expect(page.locator("#change")).to_have_text("+21.00 (+21.0%)")
    expect(page.locator("#basis")).to_have_text("on the previous close")
    expect(page.locator("#from")).to_contain_text(f"{day.at(0):%H:%M}")
    expect(page.locator("#count")).to_have_text("15")
    for name, text in {"Previous": "100.00", "Buy volume": "6", "Sell volume": "18"}.items():
        expect(figure(page, name)).to_have_text(text)
    expect(page.locator("#chart .bought:not([height='0'])")).to_have_count(3)
    expect(page.locator("#chart .sold:not([height='0'])")).to_have_count(9)

    page.get_by_role("button", name="Losers").click()
    expect(names(page)).to_have_text(["GAPPED"])
    page.get_by_role("button", name="Gainers").click()
    expect(names(page)).to_have_text(["THIN", "AAPL"])
    page.locator("#liquidity").select_option(label="10+ ticks")
    expect(names(page)).to_have_text(["AAPL"])

    page.locator("#window").select_option(label="24 h")
    expect(page.locator("#count")).to_have_text("18")
    expect(page.locator("#from")).to_contain_text("rounded")
    expect(figure(page, "Open")).to_have_text("100.00")


def test_candles_have_a_choice_of_lengths_and_zoom_and_pan(page, service, questions):
    page.goto(f"{service.url}/#session=true")
    candles, readout = page.locator("#chart .candle"), page.locator("#readout")
    page.locator("#candles").select_option(label="1 h")
    expect(candles).to_have_count(2)
    expect(readout).to_contain_text("O 116.00 H 121.00 L 116.00 C 121.00 Vol 12 Buy 2 Sell 10")
    page.locator("#candles").select_option(label="5 min")
    expect(candles).to_have_count(12)

    for _ in range(3):
        page.locator("#zoom-in").click()
    expect(candles).to_have_count(3)
    box = page.locator("#chart").bounding_box()
    page.mouse.move(box["x"] + 10, box["y"] + 50)
    for _ in range(3):
        page.mouse.down()
        page.mouse.move(box["x"] + box["width"] - 10, box["y"] + 50, steps=2)
        page.mouse.up()
        page.mouse.move(box["x"] + 10, box["y"] + 50)
    expect(readout).to_contain_text("C 110.00")
    expect(candles).to_have_count(4)

    page.mouse.wheel(0, 200)
    expect(candles).to_have_count(7)
    page.locator("#zoom-all").click()
    expect(candles).to_have_count(12)


def test_the_past_is_marked_and_asked_for_once(page, service, day, questions, expected_errors):
    page.goto(f"{service.url}/#session=true")
    expect(page.locator("#last")).to_have_text("121.00")

    page.locator("#look-back").click()
    page.locator("#until").fill(f"{day.at(25):%Y-%m-%dT%H:%M}")
    expect(page.locator("#last")).to_have_text("112.00")
    expect(page.locator("#count")).to_have_text("6")
    expect(row(page, "AAPL").locator(".last")).to_have_text("112.00")
    expect(page).to_have_title("Past · tickstats")
    expect(page.locator("#past")).to_contain_text(f"{day.at(25):%H:%M}:00")

    publish(service, "AAPL", 130)
    for _ in range(3):
        with page.expect_request("**/readyz"):
            pass
    past = [url for url in questions if f"as_of={day.start_ms + 25 * MINUTE_MS - 1}" in url]
    assert 0 < sum("/instruments?" in url for url in past) <= 2  # the table's and the panel's
    assert 0 < sum("/statistics?" in url for url in past) <= 2  # the rate and the count

    page.locator("#go-live").click()
    expect(page.locator("#last")).to_have_text("130.00")
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#past")).to_be_hidden()

    expected_errors.append(FAILED_REQUEST)
    page.goto(f"{service.url}/#until={day.start_ms - 72 * 60 * MINUTE_MS}")
    expect(page.locator("#state")).to_have_text("No answer")
    expect(page.locator("#reason")).to_contain_text("must lie within the history")
    expect(names(page).first).to_be_hidden()


def test_a_loading_history_shows_its_progress(page, service):
    # A real one is over too soon to be caught reliably.
    problem = {"detail": "in any words", "loading": {"records_read": 1_000, "records_left": 1_500}}
    partial = service.http.get("/instruments?window=session").json() | {"complete": False}
    page.route(
        re.compile(r"/statistics\?window"),
        lambda route: route.fulfill(status=503, json=problem),
    )
    page.route("**/stream?*", lambda route: route.fulfill(status=503))
    page.route("**/instruments?*", lambda route: route.fulfill(json=partial))
    page.goto(f"{service.url}/#session=true")

    expect(page.locator("#state")).to_have_text("Loading")
    expect(page.locator("#progress")).to_have_attribute("value", "40")
    expect(page.locator("#loading")).to_contain_text("1,500 records to go")

    page.unroute_all(behavior="ignoreErrors")
    expect(page.locator("#state")).to_have_text("Live")
    expect(page.locator("#loading")).to_be_hidden()


def test_the_day_outlasts_an_outage_of_kafka_and_a_restart(
    page, serve, own_kafka, day, expected_errors
):
    def produce(*ticks):
        producer = plain_producer(own_kafka)
        for tick in ticks:
            producer.produce(topic, json.dumps(tick), key=tick["instrument"])
        assert producer.flush(60) == 0

    def expect_live(last, count):
        expect(page.locator("#last")).to_have_text(last, timeout=60_000)
        expect(page.locator("#count")).to_have_text(count)
        expect(figure(page, "Previous")).to_have_text("100.00")
        expect(page.locator("#state")).to_have_text("Live")

    expected_errors.append(FAILED_REQUEST)
    topic = own_kafka.create_topic(partitions=2)
    flags = ["--brokers", own_kafka.address, "--topic", topic, "--max-lag", "3s", *day.flags]
    produce(*day.ticks)
    service = serve(*flags)
    page.goto(f"{service.url}/#session=true&instrument=AAPL")
    expect_live("121.00", "15")

    own_kafka.kill()
    expect(page.locator("#state")).to_have_text("Stale")
    expect(page.locator("#reason")).to_contain_text("Kafka is not answering.")
    expect(page.locator("#last")).to_have_text("121.00")
    own_kafka.start()
    produce({"instrument": "AAPL", "price": 122, "timestamp": now_ms()})
    expect_live("122.00", "16")

    service.kill()
    expect(page.locator("#state")).to_have_text("Disconnected")
    produce({"instrument": "AAPL", "price": 123, "timestamp": now_ms()})
    serve(*flags, port=service.port)
    expect_live("123.00", "17")
