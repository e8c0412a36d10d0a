"""Debian's Chromium, driven by Playwright, and kept from calling out."""

import os
import re
from contextlib import closing, contextmanager

_QUIET = [
    *("--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"),
    *("--disable-component-update", "--disable-sync", "--no-proxy-server"),
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.*",
]


@contextmanager
def chromium(path):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=path, args=_QUIET, chromium_sandbox=os.geteuid() != 0
        )
        try:
            yield browser
        finally:
            browser.close()


@contextmanager
def opened(browser, url, prepare=lambda page: None, **options):
    """A page that loads once, from the dashboard alone, and has no error."""
    with closing(browser.new_page(**options)) as page:
        errors, requests = [], []
        page.set_default_timeout(60_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: requests.append(request.url))
        prepare(page)
        page.goto(url)
        see(page, "#pulse", "Live")
        try:
            yield page
        finally:
            assert errors == []
        assert requests.count(url) == 1
        assert all(request.startswith(url) for request in requests)


def see(page, selector, text):
    page.locator(selector).filter(has_text=re.compile(re.escape(text))).first.wait_for()


def go(page, place):
    """Returns once the view has been drawn."""
    script = """place => new Promise((done) => {
        if (location.hash === `#/${place}`) return done();
        addEventListener("hashchange", () => done(), {once: true});
        location.hash = `#/${place}`;
    })"""
    page.evaluate(script, place)
