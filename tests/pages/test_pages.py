import re
import sys

import numpy as np
from playwright.sync_api import expect

from afterpull.client import Client, Feedback
from afterpull.offline import replay, simulate, write_report
from loadtest import servers
from studies.replay_coverage import COLUMNS, generated_log

MARKUP = "</script><img src=x onerror=alert(1)>"
KEY = "a-key-of-enough-length"


def test_the_dashboard_from_login_to_outage(page, tmp_path):
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", env={"AFTERPULL_ADMIN_KEYS": KEY}) as service,
        Client(service.url, key=KEY, timeout=30) as client,
    ):
        page.goto(service.url)
        for key, shown in (("wrong", "That key was refused"), (KEY, "No experiments yet")):
            page.get_by_label("Reader key").fill(key)
            page.get_by_role("button").click()
            expect(page.get_by_text(shown)).to_be_visible()

        name, holdout = "<b>ads #1?", {"arm": "plain", "share": 0.1}
        client.put_experiment(name, [MARKUP, "plain"], policy="se", horizon=100, holdout=holdout)
        expect(page.get_by_text("No pulls yet")).to_be_visible()
        pulls = client.select_batch(name, 400)
        client.feedback_batch(Feedback("short", pull.pull_id, pull.arm == "plain") for pull in pulls)
        client.feedback_batch(Feedback("long", pull.pull_id, pull.arm == MARKUP) for pull in pulls)
        client.select_batch(name, 10)

        expect(page.get_by_role("row", name="plain")).to_contain_text("eliminated")
        expect(page.locator("#verdict")).to_contain_text(f"Winner: {MARKUP!r}")
        expect(page.get_by_text("The short reward misleads")).to_be_visible()
        expect(page.get_by_text("Lift over plain")).to_be_visible()
        expect(page.locator("svg.chart")).to_have_count(2)
        expect(page.get_by_label("Experiment")).to_have_value(name)
        expect(page.locator("img, b")).to_have_count(0)

        service.kill()
        expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
        expect(page.get_by_role("row", name="plain")).to_be_visible()


def test_the_demo_shows_traffic_at_once(page, tmp_path):
    with servers.WebServer([sys.executable, "-m", "afterpull", "demo"], tmp_path, {"TMPDIR": str(tmp_path)}) as demo:
        page.goto(f"{demo.url}/dashboard")
        expect(page.get_by_role("img", name="Traffic share")).to_be_visible()
        expect(page.get_by_role("row", name="Free returns")).to_contain_text(re.compile(r"\d%"))


def test_the_api_page_needs_no_network(page, live_service):
    page.goto(f"{live_service.url}/docs")
    expect(page.get_by_text("/feedback/long", exact=True)).to_be_visible()


def test_a_simulations_report(page, tmp_path):
    arms = [
        {"name": name, "short": mean, "long": mean, "delay": {"kind": "fixed", "rounds": 10}}
        for name, mean in ((MARKUP, 0.6), ("plain", 0.3))
    ]
    results = simulate({"rounds": 500, "arms": arms}, ["thompson", "ucb"], runs=3)
    write_report(results, path := tmp_path / "report.html", MARKUP)

    page.goto(path.as_uri())

    expect(page.locator("h1")).to_have_text(MARKUP)
    expect(page.locator("#curves polyline")).to_have_count(2)
    expect(page.locator("#curves polygon")).to_have_count(2)
    expect(page.locator("#shares .legend").first).to_contain_text(MARKUP)


def test_a_replays_report(page, tmp_path):
    result = replay(generated_log(np.random.default_rng(0), 300, unequal=True), ["uniform"], **COLUMNS)
    write_report(result, path := tmp_path / "report.html")

    page.goto(path.as_uri())

    expect(page.locator(".warn").first).to_have_text(result.warnings[0])
    expect(page.locator("#shares polygon")).to_have_count(4)
