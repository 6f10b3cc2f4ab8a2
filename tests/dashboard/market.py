"""Putting ticks into a service, and finding them on the page."""

import time


def publish(service, instrument, *prices, size=1):
    """One tick a second, the last of them now."""
    now_ms = time.time_ns() // 1_000_000
    for index, price in enumerate(prices, start=1 - len(prices)):
        tick = {"instrument": instrument, "amount": price, "timestamp": now_ms + index * 1_000}
        answer = service.http.post("/ticks", json=tick | {"size": size})
        assert answer.status_code == 201, answer.text


def names(page):
    return page.locator("#rows th")


def row(page, instrument):
    button = page.get_by_role("button", name=instrument, exact=True)
    return page.locator("#rows tr", has=button)
