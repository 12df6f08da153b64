"""How much an experiment has earned, and when that is final."""

import re
from datetime import datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from afterpull.client import Feedback
from tests.pages.steps import SHOP, card, numbers, sell, visit

HALF_HELD_OUT = {"holdout": {"arm": "old", "share": 0.5}, "pinned": "new"}


def moment(time):
    """As the page's locale writes it, whichever space that puts before AM."""
    return rf"{time:%b %-d, %Y, %-I:%M:%S}\s{time:%p}"


def test_the_page_leads_with_the_uncapped_gain_and_says_what_is_capped(page, site, clock):
    site.put_experiment("ads", ["old", "new"], cap_rewards=True, **HALF_HELD_OUT, **SHOP | {"long_max": 20})
    start = datetime.fromisoformat(clock.text())
    for _ in range(3):
        sell(site, "ads", {"old": 10, "new": 40}, count=400)
        clock.advance(86_400)
    stats = site.stats("ads")
    total = stats["holdout"]["gain"]["long"]["total"]
    visit(page, site, "ads")

    gain = page.locator("main section").first
    expect(gain.locator(".headline")).to_have_text(f"+{total['estimate']:,.0f} revenue")
    assert total["estimate"] > 1.5 * 20 * stats["holdout"]["lift"]["estimate"] * stats["holdout"]["treated"]["pulls"]
    expect(gain).to_contain_text(f"The 95% interval is +{total['lower']:,.0f} to +{total['upper']:,.0f}.")
    expect(gain).to_contain_text(re.compile(f"from {moment(start)} to {moment(start + timedelta(days=2))}"))
    expect(gain).to_contain_text("These amounts are not capped")
    expect(points := gain.locator(".gain-point:not(.open)")).to_have_count(3)
    expect(points.last).to_contain_text(f": +{total['estimate']:,.0f} (+{total['lower']:,.0f} to")
    first, second, third = (it.bounding_box()["y"] for it in points.all())
    assert first > second > third

    row = card(page, "How each arm").get_by_role("row", name="new")
    capped, whole = (
        numbers(row.locator(f"[data-label='{it}']").inner_text())[0]
        for it in ("Revenue per pull (capped at 20)", "Uncapped, over its life")
    )
    assert (capped, whole) == pytest.approx((10, 20), rel=0.3)
    expect(page.locator(".tiles")).to_contain_text(re.compile(r"(revenue per pull \(capped at 20\).*){2}"))
    expect(page.get_by_role("heading", name="Revenue per pull over time (capped at 20)")).to_be_visible()


@pytest.mark.slow
def test_an_experiment_with_only_clicks_has_a_lift(page, site):
    site.put_experiment("ads", ["old", "new"], **HALF_HELD_OUT, **SHOP)
    pulls = site.select_batch("ads", 1000)
    old, new = ([it.pull_id for it in pulls if it.arm == arm] for arm in ("old", "new"))
    site.feedback_batch(Feedback("short", it, 1) for it in old[::4] + new[::2])
    page.goto(f"{site.url}/dashboard")
    expect(page.get_by_role("row", name="ads")).to_contain_text(re.compile(r"\+1\d\d clicks"))
    page.get_by_role("link", name="ads").click()
    lift = re.compile(r"the lift is \+0\.2\d* .* per pull. Against the holdout, that is \+(9[89]|10[01])[.\d]*%")
    expect(page.locator("#gain")).to_contain_text(lift)


@pytest.mark.slow
def test_the_window_is_exact_and_results_become_final(page, site, clock):
    terms = SHOP | {"window_seconds": 365 * 86_400, "grace_seconds": 36 * 3600}
    site.put_experiment("ads", ["old", "new"], **HALF_HELD_OUT, **terms)
    sell(site, "ads", {"old": 10, "new": 40})
    clock.advance(86_400)
    sell(site, "ads", {"old": 40, "new": 10})
    final = datetime.fromisoformat(clock.text()) + timedelta(days=365, hours=36)
    clock.advance(86_400)
    visit(page, site, "ads")
    window = page.locator(".tiles .card", has_text="Window")
    expect(window).to_contain_text(re.compile(f"plus 36 hours to post365 days.*final by {moment(final)}"))
    expect(page.locator("#gain")).to_contain_text("so it could be chance")
    expect(page.locator(".gain-point")).to_have_class(["gain-point open"] * 2)
    clock.advance(366 * 86_400)
    expect(window).to_contain_text("All results are final, apart from refunds")
    expect(page.locator(".gain-point")).to_have_class(["gain-point"] * 2)


@pytest.mark.slow
def test_a_recent_loss_is_named_and_time_without_a_holdout_is_not_drawn_as_measured(page, site, clock):
    site.put_experiment("ads", ["old", "new"], **HALF_HELD_OUT, **SHOP)
    for share, revenue in [(0.5, 90), (0, 90), (0.5, 2), (0, 90)]:
        site.patch_experiment("ads", holdout={"arm": "old", "share": share})
        sell(site, "ads", {"old": 20, "new": revenue})
        clock.advance(86_400)
    visit(page, site, "ads")
    expect(page.locator("#gain")).to_contain_text(re.compile(r"On average, the lift is \+1\d.* Lately it is -\d"))
    expect(page.locator(".gain-line:not(.unmeasured)")).to_have_count(2)


@pytest.mark.slow
def test_a_gain_that_cannot_be_measured_is_not_shown(page, site, clock):
    site.put_experiment("bare", ["old", "new"], **SHOP)
    site.put_experiment("young", ["old", "new"], **HALF_HELD_OUT, **SHOP)
    site.select_batch("young", 100)
    site.put_experiment("no-zeros", ["old", "new"], unreported="ignore", **HALF_HELD_OUT, **SHOP)
    sell(site, "no-zeros", {"old": 10, "new": 40})
    site.put_experiment("voided", ["old", "new"], **HALF_HELD_OUT, **SHOP)
    rng = np.random.default_rng(0)
    pulls = site.select_batch("voided", 1000)
    site.feedback_batch(Feedback("void", it.pull_id) for it in pulls if it.holdout and rng.random() < 0.8)
    sell(site, "voided", {"old": 10, "new": 40}, count=200)
    clock.advance(7200)
    reasons = {"bare": "Without a holdout", "young": "It needs pulls", "no-zeros": "zeros", "voided": "voids"}
    for name, reason in reasons.items():
        visit(page, site, name)
        expect(page.locator("#gain")).to_contain_text(reason)
        expect(page.locator(".headline")).to_have_count(0)
