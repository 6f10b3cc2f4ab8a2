"""Putting ticks into a service, and finding them on the page."""

import os
import subprocess
import time

FAILED_REQUEST = "Failed to load resource"


def publish(service, instrument, *prices, size=1):
    """One tick a second, the last of them now."""
    now_ms = time.time_ns() // 1_000_000
    for index, price in enumerate(prices, start=1 - len(prices)):
        tick = {"instrument": instrument, "amount": price, "timestamp": now_ms + index * 1_000}
        answer = service.http.post("/ticks", json=tick | {"size": size})
        assert answer.status_code == 201, answer.text


def run_in_shell(command, **environment):
    environment = os.environ | {"no_proxy": "*"} | environment
    finished = subprocess.run(
        ["sh", "-c", command], env=environment, check=True, timeout=60, stdout=subprocess.PIPE
    )
    return finished.stdout.decode()


def set_hidden(page, hidden):
    # A headless browser's tabs are always visible.
    page.evaluate(
        """value => {
            Object.defineProperty(document, "hidden", {value, configurable: true});
            document.dispatchEvent(new Event("visibilitychange"));
        }""",
        hidden,
    )


def figure(page, name):
    return page.locator(f"[data-figure='{name}'] dd")


def names(page):
    return page.locator("#rows th")


def row(page, instrument):
    button = page.get_by_role("button", name=instrument, exact=True)
    return page.locator("#rows tr", has=button)
