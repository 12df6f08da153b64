"""A smoke test in a second browser engine, through the WebDriver protocol."""

import httpx
import pytest

from afterpull.client import Feedback
from afterpull.offline import simulate, write_report
from loadtest import servers


@pytest.fixture
def firefox(program, tmp_path):
    """Opens an address, and waits for an element."""
    port = servers.free_port()
    command = [program("geckodriver"), "--port", port, "--websocket-port", servers.free_port()]
    options = {"moz:firefoxOptions": {"args": ["-headless"]}, "timeouts": {"implicit": 30_000}}
    with (
        servers.Process(command, tmp_path / "geckodriver.log", {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}),
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120) as driver,
    ):

        def post(path, **body):
            answer = driver.post(path, json=body)
            assert answer.is_success, answer.text
            return answer.json()["value"]

        def text_once_there(url, selector):
            post(f"{session}/url", url=url)
            post(f"{session}/element", using="css selector", value=selector)
            return post(f"{session}/execute/sync", script="return document.body.innerText", args=[])

        servers.wait_until(lambda: driver.get("/status").is_success, "geckodriver")
        session = "/session/" + post("/session", capabilities={"alwaysMatch": options})["sessionId"]
        yield text_once_there
        driver.delete(session)


@pytest.mark.slow
def test_each_page_draws(firefox, site, tmp_path):
    site.put_experiment("ads", ["a", "b"], long_label="sales")
    site.feedback_batch(Feedback("long", pull.pull_id, 1) for pull in site.select_batch("ads", 100))
    write_report(simulate("no-delay", ["uniform"], runs=2), report := tmp_path / "report.html")
    assert "ads" in firefox(f"{site.url}/dashboard", "main table")
    assert "Sales per pull" in firefox(f"{site.url}/dashboard#experiment=ads", ".chart .share")
    assert "What uniform chose" in firefox(report.as_uri(), ".chart .share")
    assert "Start here" in firefox(f"{site.url}/docs", ".opblock")
