import pytest
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser(program):
    chromium = program("chromium")
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@pytest.fixture
def page(browser):
    """Fails the test if a script throws, opens a dialog, or loads anything from elsewhere."""
    faults = []
    with browser.new_context() as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: ("NaN" in line.text or "Security" in line.text) and faults.append(line.text))
        page.on("request", lambda it: it.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(it))
        yield page
    assert not faults
