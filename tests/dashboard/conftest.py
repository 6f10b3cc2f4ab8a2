"""A real browser, and a real service for it to look at."""

import contextlib
import os

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.tools import Unavailable, find_program

expect.set_options(timeout=20_000)


def find_browser():
    setting = os.environ.get("CHROMIUM")
    for name in [setting] if setting else ["chromium", "chromium-browser", "google-chrome"]:
        with contextlib.suppress(Unavailable):
            return find_program(name)
    raise Unavailable("Chromium is not installed; put it on the PATH or name it in CHROMIUM")


# Not for the session: Playwright keeps an event loop running, which other tests would trip over.
@pytest.fixture(scope="module")
def browser():
    path = find_browser()
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-quic"])


@pytest.fixture
def expected_errors():
    """A test adds the beginnings of the console errors that it provokes."""
    # On a busy machine any service may lag for a moment, and a loading history is a 503 too.
    return ["Failed to load resource: the server responded with a status of 503"]


@pytest.fixture
def open_tab(browser, serve, expected_errors):
    """Opens tabs that fail their test on any exception, dialog, console error or CSP violation.

    It asks for `serve` so that they are closed before the services are.
    """
    problems = []

    def watch(page):
        page.on("pageerror", lambda error: problems.append(f"uncaught: {error.stack}"))
        page.on("dialog", lambda dialog: (problems.append("a dialog opened"), dialog.dismiss()))
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))

    with contextlib.ExitStack() as contexts:

        def open_one(**options):
            usual = {"viewport": {"width": 1440, "height": 900}, "timezone_id": "UTC"}
            context = contexts.enter_context(browser.new_context(**usual | options))
            context.on("page", watch)
            return context.new_page()

        yield open_one
    assert [text for text in problems if not text.startswith(tuple(expected_errors))] == []


@pytest.fixture
def page(open_tab):
    return open_tab()


@pytest.fixture
def service(serve):
    return serve("--embedded")
