import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import uvicorn
from playwright.sync_api import expect, sync_playwright

from afterpull.api.access import Access
from afterpull.api.app import create_app
from afterpull.client import Client
from afterpull.fitting.process import Fitter
from afterpull.store.urls import store_at
from afterpull.worker.worker import Worker
from loadtest import servers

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
    with browser.new_context(locale="en-US", timezone_id="UTC") as context:
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("dialog", faults.append)
        page.on("console", lambda line: ("NaN" in line.text or "Security" in line.text) and faults.append(line.text))
        page.on("request", lambda it: it.url.startswith(("http://127.0.0.1:", "file:", "data:")) or faults.append(it))
        yield page
    assert not faults


@pytest.fixture
def site(clock, tmp_path, repeatable):
    """A client of a real server whose clock the test moves. `site.url` is its address."""
    store, fitter = store_at(f"sqlite:///{tmp_path}/a.db", 30), Fitter(ThreadPoolExecutor(1))
    worker = Worker(store, deadline=30, clock=clock, rng=np.random.default_rng(0), fitter=fitter)
    server = uvicorn.Server(uvicorn.Config(create_app(worker, Access()), log_config=None, ws="none", loop="asyncio"))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        (serving := threading.Thread(target=server.run, args=([listener],))).start()
        try:
            servers.wait_until(lambda: server.started, "the server")
            with Client(url, timeout=30) as client:
                client.url = url
                yield client
        finally:
            server.should_exit = True
            serving.join()
