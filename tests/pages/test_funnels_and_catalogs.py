import re

import numpy as np
import pytest
from playwright.sync_api import expect

from afterpull.client import Feedback
from tests.pages.steps import SHOP, card, numbers, visit

pytestmark = pytest.mark.slow


def test_the_funnel_exposes_clickbait_and_a_guardrail_names_its_stopped_arm(page, site, clock):
    signals = {"stop": {"at_most": 0.05, "label": "complaints"}, "checkout": {}, "cart": {"label": "carts"}}
    site.put_experiment("ads", ["bait", "good"], policy="uniform", signals=signals, **SHOP)
    pulls = site.select_batch("ads", 1000)
    bait, good = ([it.pull_id for it in pulls if it.arm == arm] for arm in ("bait", "good"))
    steps = {"short": bait[:400] + good[:100], "stop": bait[:200], "cart": bait[:8] + good[:80], "checkout": good[:50]}
    for signal, pull_ids in (steps | {"long": good[:40]}).items():
        site.feedback_batch(Feedback(signal, it, 1) for it in pull_ids)
        clock.advance(60)
    clock.advance(7200)
    site.patch_experiment("ads", signals={"cart": {"value": 2}, "share": {}})
    page.set_viewport_size({"width": 800, "height": 800})
    visit(page, site, "ads")

    funnel = card(page, "The funnel of each arm")
    order = ["Clicks", "Carts", "Checkout", "Share", "Revenue", "Complaints"]
    expect(funnel.locator("th")).to_have_text(["Arm", *(f"{it} per pull" for it in order)])
    carts = (funnel.get_by_role("row", name=arm).locator("[data-label='Carts per pull']") for arm in ("bait", "good"))
    assert [numbers(it.inner_text())[-2] for it in carts] == pytest.approx([2, 80], rel=0.1)
    expect(card(page, "Guardrails")).to_contain_text(f"at most 0.05bait (posted for 200 of {len(bait)} pulls)")
    expect(card(page, "Can we ship")).to_contain_text("A guardrail is broken")
    expect(card(page, "Changes to")).to_contain_text("guardrails: stopped bait")
    expect(card(page, "Changes to")).to_contain_text("signals: cart.value: from 0 to 2; added share")
    for width in (800, 390):
        page.set_viewport_size({"width": width, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.get_by_role("button", name="Ship").click()
    page.get_by_role("dialog").get_by_label("Arm").select_option("bait")
    expect(page.get_by_role("dialog")).to_contain_text("'bait' has broken the guardrail on complaints")


def test_a_catalogue_is_searched_beyond_its_busiest_arms_and_shows_the_features_that_matter(page, site, clock):
    site.put_experiment("ads", catalog=True, policy="uniform", signals={"cart": {}}, **SHOP)
    rng, kinds = np.random.default_rng(0), {f"ad-{it}": ("shoes", "hats")[it % 2] for it in range(10, 160)}
    candidates = [{"arm": arm, "features": {"kind": kind}} for arm, kind in kinds.items()]
    pulls = [pull for _ in range(4) for pull in site.select_batch("ads", 1000, candidates=candidates)]
    buyers = [it.pull_id for it in pulls if rng.random() < {"shoes": 0.5, "hats": 0.1}[kinds[it.arm]]]
    site.feedback_batch(Feedback(signal, it, 1) for it in buyers for signal in ("short", "cart", "long"))
    site.select("ads", candidates=["ad-1"])
    clock.advance(120)
    assert "ad-1" not in site.stats("ads")["arms"]
    visit(page, site, "ads")

    arms = card(page, "The catalogue's 151 arms")
    names = arms.locator("td:first-child")
    expect(arms.locator("th")).to_contain_text(["Clicks per pull", "Cart per pull", "Revenue per pull"])
    page.get_by_role("link", name="Arm", exact=True).click()
    page.get_by_role("link", name="Next").click()
    expect(names.first).to_have_text(sorted(["ad-1", *kinds])[25])
    page.get_by_role("link", name="Pulls").click()
    page.get_by_label("Search arms").press_sequentially("ad-1")
    expect(arms).to_contain_text("1 to 25 of 71 arms")
    expect(names.first).to_have_text("ad-1")
    expect(page.get_by_label("Search arms")).to_be_focused()
    page.get_by_label("Search arms").fill("x" * 200)
    expect(arms).to_contain_text("No arms match the search")
    effects = re.compile(r"kind is shoes: \+\d+%.*kind is hats: -\d+%")
    expect(card(page, "Which features of arms")).to_contain_text(effects)
