"""Chromium, for the pages."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        if not (CHROMIUM or shutil.which(playwright.chromium.executable_path)):
            pytest.skip("needs Chromium: `playwright install chromium`")
        expect.set_options(timeout=60_000)
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def page(browser):
    """A test fails if a script does, or if the page loads anything from another address."""
    page, problems, places = browser.new_page(), [], set()
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: "Security Policy" in line.text and problems.append(line.text))
    page.on("request", lambda request: places.add(request.url.split("/")[2]))
    yield page
    page.close()
    assert not problems
    assert len(places) == 1
