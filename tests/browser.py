"""Pages in the system's headless Chromium, driven by Playwright."""

import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest


@contextmanager
def open_page(address, **options):
    """A Playwright page at a URL or a file. `options` go to `new_page`. A script's error fails the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("Chromium is not on the PATH")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=program, args=["--disable-gpu", "--disable-quic"])
        try:
            page, errors = browser.new_page(**options), []
            page.on("pageerror", lambda error: errors.append(error.message))
            page.goto(address.resolve().as_uri() if isinstance(address, Path) else address)
            yield page
            assert not errors, errors
        finally:
            browser.close()


def starts_at_the_right(locator):
    """Whether the first character of an element's one text is drawn to the right of its last."""
    return locator.evaluate(
        """({ firstChild: text }) => {
            const left = (at) => {
                const range = new Range();
                range.setStart(text, at);
                range.setEnd(text, at + 1);
                return range.getBoundingClientRect().left;
            };
            return left(0) > left(text.length - 1);
        }"""
    )
