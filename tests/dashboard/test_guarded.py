from playwright.sync_api import expect

from tests.support.kafka_secure import self_signed
from tests.support.traffic import now_ms


def test_the_dashboard_streams_over_https_with_the_read_token_as_password(browser, serve, tmp_path):
    (tmp_path / "both.pem").write_text("".join(self_signed()))
    flags = [
        "--tls-cert",
        tmp_path / "both.pem",
        "--read-token",
        "look",
        "--token",
        "write",
        "--history",
        "1h",
    ]
    service = serve("--embedded", *flags, ready=False)
    service.http.base_url = url = f"https://127.0.0.1:{service.port}"
    service.wait_ready()
    password = {"username": "anyone", "password": "look"}
    with browser.new_context(http_credentials=password, ignore_https_errors=True) as context:
        page = context.new_page()
        with page.expect_response(lambda response: "/stream" in response.url) as stream:
            page.goto(url)
        assert stream.value.status == 200
        tick = {"instrument": "GUARDED", "amount": 1, "timestamp": now_ms()}
        service.http.post("/ticks", json=tick, headers={"Authorization": "Bearer write"})
        expect(page.get_by_text("GUARDED").first).to_be_visible()
        page.locator("#window").select_option(label="1 h")
        expect(page.locator("#chart .candle")).to_have_count(1)
        page.locator("#look-back").click()
        expect(page.locator("#state")).to_have_text("Past")
        page.get_by_role("link", name="API").click()
        expect(page.locator("#get_instruments .answer")).to_contain_text("GUARDED")
    assert service.http.get("/readyz").json()["embedded_broker"] is None
