import re
import sys

import numpy as np
import pytest
from playwright.sync_api import expect

from afterpull.client import Client, Feedback
from loadtest import servers
from tests.pages.steps import KEY, MARKUP, SHOP, card, next_refresh, numbers, personalise, sell, visit


@pytest.mark.slow
def test_from_login_to_outage(page, tmp_path):
    with (
        servers.Service(tmp_path, f"sqlite:///{tmp_path}/a.db", env={"AFTERPULL_ADMIN_KEYS": KEY}) as service,
        Client(service.url, key=KEY, timeout=30) as client,
    ):
        page.goto(service.url)
        for key, shown in (("wrong", "Check that all of it was pasted"), (KEY, "No experiments for this key")):
            page.get_by_label("Reader key").fill(key)
            page.get_by_role("button", name="Show").click()
            expect(page.get_by_text(shown)).to_be_visible()

        name, holdout = "<b>ads #1?", {"arm": "plain", "share": 0.1}
        client.put_experiment(name, [MARKUP, "plain"], policy="se", horizon=100, holdout=holdout)
        page.get_by_role("link", name=name).click()
        expect(page.get_by_text("No pulls yet")).to_be_visible()
        pulls = client.select_batch(name, 400)
        client.feedback_batch(Feedback("short", pull.pull_id, pull.arm == "plain") for pull in pulls)
        client.feedback_batch(Feedback("long", pull.pull_id, pull.arm == MARKUP) for pull in pulls)
        client.select_batch(name, 10)

        expect(page.get_by_role("row", name="plain")).to_contain_text("controleliminated")
        assert f"'{MARKUP}' has beaten" in page.locator("#verdict").text_content()
        expect(page.get_by_text("Do not judge by short reward")).to_be_visible()
        expect(page.locator("h1")).to_have_text(name)
        expect(page.locator("img, b")).to_have_count(0)

        service.kill()
        expect(page.get_by_role("alert")).to_contain_text(re.compile("cannot be reached.*figures below are from"))


def test_a_catalogue_shows_its_arms_and_its_gain_over_the_order_sent(page, site, clock):
    site.put_experiment("ads", catalog=True, holdout={"share": 0.5}, pinned="new", **SHOP)
    sell(site, "ads", {"old": 100, "new": 200}, candidates=["old", "new"])
    clock.advance(7200)
    visit(page, site, "ads")
    expect(card(page, "The catalogue's 2 arms").get_by_role("row", name="new")).to_contain_text("pinned")
    expect(page.locator("#gain")).to_contain_text("would have with the order sent")
    expect(page.get_by_text(re.compile("null|Chance best|none yet"))).to_have_count(0)


def test_a_score_and_its_lift_are_in_the_user_s_units(page, site, clock):
    site.put_experiment("ads", ["old", "new"], holdout={"arm": "old", "share": 0.5}, pinned="new", **SHOP)
    sell(site, "ads", {"old": 100, "new": 200})
    clock.advance(7200)
    site.patch_experiment("ads", kappa=0.1)
    sides = site.stats("ads")["holdout"]
    lift, control, treated = (500 * sides[it]["estimate"] for it in ("lift", "control", "treated"))
    page.goto(f"{site.url}/dashboard")
    expect(page.get_by_role("row", name="ads")).to_contain_text(re.compile(r"pinnednew\+[\d,]+ revenue"))
    page.get_by_role("link", name="ads").click()
    expect(page.get_by_text("The score is revenue + 50 × clicks")).to_be_visible()
    shown = numbers(" ".join(page.locator(".tiles strong").all_inner_texts()[2:]))
    assert shown == pytest.approx([control, treated, 100 * lift / control, lift], rel=0.01)
    expect(card(page, "Changes to the settings")).to_contain_text("kappa: from 0 to 0.1")


def test_nothing_is_projected_before_a_sale_and_a_likely_leader_is_explained(page, site):
    site.put_experiment("ads", ["a", "b"], policy="uniform", unreported="zero", **SHOP)
    pulls = [pull.pull_id for pull in site.select_batch("ads", 1000) if pull.arm == "b"]
    site.feedback_batch(Feedback("short", pull_id, 1) for pull_id in pulls)
    visit(page, site, "ads")
    revenue = page.locator("td[data-label='Revenue per pull']")
    expect(revenue).to_have_text(["none yet"] * 2)
    site.feedback_batch(Feedback("long", pull_id, 90) for pull_id in pulls[:100])
    expect(page.locator("#verdict")).to_contain_text(re.compile("No winner yet.*'b' is best .over 99%. leans"))
    expect(revenue.last).to_contain_text("none yetat most")


@pytest.mark.slow
def test_a_late_winner_among_many_arms_is_found_and_the_view_survives(page, site):
    site.put_experiment("ads", [f"arm {number}" for number in range(120)], policy="uniform", unreported="zero", **SHOP)
    sell(site, "ads", {}, eligible=[f"arm {number}" for number in range(119)])
    winning = [pull.pull_id for pull in site.select_batch("ads", 1000) if pull.arm == "arm 119"]
    site.feedback_batch(Feedback("long", pull_id, 500) for pull_id in winning)
    visit(page, site, "ads")
    names = card(page, "How each arm").locator("td:first-child")
    expect(names.first).to_have_text("arm 119")
    page.get_by_role("link", name="Arm", exact=True).click()
    page.get_by_role("link", name="Next").click()
    expect(names.first).to_have_text("arm 25")
    page.get_by_label("Search arms").press_sequentially("m 11")
    next_refresh(page)
    expect(page.get_by_label("Search arms")).to_be_focused()
    page.evaluate("scrollTo(0, 300)")
    page.reload()
    expect(names).to_have_count(11)
    next_refresh(page)
    assert page.evaluate("scrollY") == 300

    page.locator(".tiles strong").first.select_text()
    site.select("ads")
    expect(page.locator("#updated")).to_contain_text("Paused")
    assert page.evaluate("getSelection().toString()") == "2,000"


def test_one_experiment_s_figures_never_stand_for_another(page, site):
    for name in ("first", "second"):
        site.put_experiment(name, [f"arm of {name}"])
    visit(page, site, "first")
    page.route("**/experiments/second/stats", lambda route: None)  # it hangs
    page.evaluate("location.hash = 'experiment=second'")
    expect(page.locator("h1")).to_have_text("second")
    expect(page.locator("main")).to_have_text("Loading…")
    visit(page, site, "first")
    site.delete_experiment("first")
    expect(page.locator("main")).to_contain_text("There is no experiment called 'first'")
    assert page.url.endswith("#experiment=first")


@pytest.mark.slow
def test_weeks_of_history_on_a_phone_and_in_print(page, site, clock):
    site.put_experiment("ads", ["a long name for the first arm", "b"], policy="uniform", unreported="zero", **SHOP)
    for _ in range(21 * 6):
        sell(site, "ads", {"a long name for the first arm": 120, "b": 250}, count=40)
        clock.advance(4 * 3600)
    clock.advance(21 * 86_400)
    page.set_viewport_size({"width": 390, "height": 800})
    visit(page, site, "ads")
    traffic = page.get_by_role("img", name="Share of traffic")
    expect(traffic).to_contain_text(re.compile(r"Jan \d+.*Feb \d+"))
    painted, axis = traffic.locator(".share").first.bounding_box(), traffic.locator(".rule").first.bounding_box()
    assert painted["width"] / axis["width"] == pytest.approx(0.5, abs=0.03)
    boxes = [cell.bounding_box() for cell in page.locator(".measure").all()]
    assert len(boxes) == 4 and all(box["x"] + box["width"] <= 390 for box in boxes)
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    page.emulate_media(media="print")
    expect(page.get_by_role("img", name="Revenue per pull over time").locator("circle").first).to_be_visible()


@pytest.mark.slow
def test_visitors_and_slots(page, site, clock):
    personalise(site, clock)
    rng = np.random.default_rng(0)
    slates = [pull for _ in range(60) for pull in site.select_slate("ads", 2)]
    site.feedback_batch(Feedback("short", it.pull_id, 1) for it in slates if rng.random() < (0.6, 0.2)[it.slot])
    clock.advance(120)
    visit(page, site, "ads")
    expect(page.get_by_role("row", name="device is desk").locator("td").nth(2)).to_have_text("b")
    expect(card(page, "Which features of visitors matter")).to_contain_text(re.compile(r"deviceabout [\d,]+%"))
    expect(page.get_by_role("row", name="Position 2")).to_contain_text("%")


@pytest.mark.slow
def test_the_demo_shows_traffic_at_once(page, tmp_path):
    with servers.WebServer([sys.executable, "-m", "afterpull", "demo"], tmp_path, {"TMPDIR": str(tmp_path)}) as demo:
        page.goto(f"{demo.url}/dashboard")
        page.get_by_role("link", name="spring-ads").click()
        expect(page.get_by_role("img", name="Clicks per pull over time")).to_be_visible()
        expect(card(page, "The funnel of each arm")).to_contain_text("per 100 clicks")
        page.get_by_role("link", name="All experiments").click()
        page.get_by_role("link", name="recommendations").click()
        expect(card(page, "The catalogue's")).to_contain_text("Kitchen")


@pytest.mark.slow
def test_a_signals_value_is_in_the_score_and_a_stopped_arm_says_why(page, site):
    signals = {"stop": {"value": -30, "at_most": 0.05, "label": "unsubscribes"}}
    site.put_experiment("mail", ["a", "b"], policy="uniform", signals=signals, **SHOP)
    sell(site, "mail", {"a": 40, "b": 20})
    site.feedback_batch(Feedback("stop", pull.pull_id, 1) for pull in site.select_batch("mail", 200, eligible=["a"]))
    visit(page, site, "mail")
    expect(card(page, "How each arm")).to_contain_text("a stopped by unsubscribes")
    expect(card(page, "How each arm")).to_contain_text(re.compile(r"revenue − 30(\.0)? × unsubscribes"))
