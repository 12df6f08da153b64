"""What the dashboard must not claim, and what it must not keep quiet about."""

import os
import re
import subprocess

import pytest
from playwright.sync_api import expect

from afterpull.client import Feedback
from loadtest import servers
from tests.pages.steps import KEY, SHOP, card, personalise, sell, visit

pytestmark = pytest.mark.slow


def test_the_model_is_said_to_steer_the_traffic_only_when_it_does(page, site):
    site.put_experiment("ads", ["a", "b"], policy="uniform", **SHOP)
    pulls = [pull.pull_id for pull in site.select_batch("ads", 1000) if pull.arm == "b"]
    site.feedback_batch(Feedback("long", pull_id, 150) for pull_id in pulls[:300])
    steering = {"policy": "thompson", "pinned": None, "explore_floor": 0, "holdout": None}
    others = {"policy": "uniform"}, {"pinned": "a"}, {"explore_floor": 1}, {"holdout": {"share": 1}}
    for change in ({}, *others):
        site.patch_experiment("ads", **steering | change)
        page.goto("data:,")
        visit(page, site, "ads")
        assert "chance that 'b' is best" in (verdict := page.locator("#verdict").inner_text())
        assert ("steers the traffic" in verdict) == (not change)


def test_visitors_are_not_said_to_get_an_arm_that_is_stopped(page, site, clock):
    personalise(site, clock)
    visit(page, site, "ads")
    expect(card(page, "Who gets which arm")).to_contain_text("device is desk")
    stats = site.stats("ads")
    stats["arms"]["b"]["active"] = False
    page.route("**/stats", lambda route: route.fulfill(json=stats))
    expect(card(page, "Which arm would suit whom")).to_contain_text("because 'b' is no longer served")


def test_a_carousel_s_holdout_and_pin_are_about_its_first_slot(page, site, clock):
    site.put_experiment("home", ["Lamp", "Rug", "Mug"], holdout={"arm": "Rug", "share": 0.5}, pinned="Mug", **SHOP)
    pulls = [pull for _ in range(40) for pull in site.select_slate("home", 2)]
    site.feedback_batch(Feedback("long", pull.pull_id, 50) for pull in pulls[::3])
    clock.advance(7200)
    visit(page, site, "home")
    for part in ("#gain", ".tiles"):
        expect(page.locator(part)).to_contain_text("'Rug' first, then the order sent")
    expect(card(page, "Can we ship")).to_contain_text("Pinned to Mug. It takes the first slot")
    expect(page.locator("main")).not_to_contain_text("always")


def test_the_overview_says_in_view_that_the_service_hangs_during_a_refresh(page, site):
    for number in range(8):
        site.put_experiment(f"ads-{number}", ["a", "b"])
    page.set_viewport_size({"width": 390, "height": 400})
    page.goto(f"{site.url}/dashboard")
    expect(page.locator("#updated")).to_contain_text("Updated")
    page.get_by_role("link", name="ads-7").scroll_into_view_if_needed()
    page.route("**/stats", lambda route: None)  # the list still comes, and then nothing does
    expect(page.get_by_role("alert")).to_contain_text(re.compile("slow to answer.*figures below are from"))
    expect(page.get_by_role("alert")).to_be_in_viewport(ratio=1)
    assert page.evaluate("scrollY") > 400


def test_one_experiment_that_fails_is_told_from_an_outage(page, site):
    def go_down(route):
        page.route("**/experiments", lambda it: it.abort())
        route.abort()

    for name in ("first", "second"):
        site.put_experiment(name, ["a", "b"])
    page.route("**/first/stats", lambda route: route.fulfill(status=500))
    page.goto(f"{site.url}/dashboard")
    expect(page.get_by_role("row", name="first")).to_contain_text("cannot be loaded")
    expect(page.get_by_role("row", name="second")).to_contain_text("No traffic yet")
    expect(page.get_by_role("alert")).to_be_hidden()
    page.route("**/second/stats", go_down)
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    expect(page.get_by_role("row", name="second")).to_contain_text("No traffic yet")


def test_the_empty_page_s_command_works_on_a_service_with_keys(page, program, tmp_path):
    program("curl")
    with servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", env={"AFTERPULL_ADMIN_KEYS": KEY}) as service:
        page.goto(service.url)
        page.get_by_label("Reader key").fill(KEY)
        page.get_by_role("button", name="Show").click()
        command = page.locator("pre").inner_text()
        assert KEY not in command and service.url in command
        environment = {"PATH": os.environ["PATH"], "KEY": KEY}
        subprocess.run(command, shell=True, check=True, capture_output=True, env=environment, timeout=60)
        expect(page.get_by_role("link", name="ads")).to_be_visible()


def test_an_exact_match_is_first_among_experiments_and_arms(page, site):
    names = ["a mail", "e-mail", "MAIL", "mail"]
    for name in names:
        site.put_experiment(name, names, **SHOP)
    sell(site, "mail", {"a mail": 100})
    page.goto(f"{site.url}/dashboard#search=mail")
    expect(page.locator("td:first-child")).to_have_text(["mail", "MAIL", "a mail", "e-mail"])
    visit(page, site, "mail", "&search=mail")
    expect(card(page, "How each arm").locator("td:first-child")).to_have_text(["mail", "MAIL", "a mail", "e-mail"])


def test_imported_rows_are_mentioned_and_a_key_for_other_experiments_is_explained(page, site):
    site.put_experiment("ads", ["a", "b"])
    visit(page, site, "ads")
    expect(page.locator("main")).not_to_contain_text("imported")
    stats = site.stats("ads") | {"imported": 12_000}
    page.route("**/stats", lambda route: route.fulfill(json=stats))
    expect(card(page, "Can we ship")).to_contain_text("a head start from 12,000 imported rows")

    page.evaluate("Service.setKey('limited')")
    page.route("**/stats", lambda route: route.fulfill(status=403, json={"detail": "It is for shop-* only."}))
    expect(page.get_by_role("alert")).to_have_text("That key may not read this experiment. It is for shop-* only.")
    expect(page.get_by_label("Reader key")).to_be_visible()
