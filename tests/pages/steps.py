"""What the tests of the dashboard do again and again."""

import re

import numpy as np
from playwright.sync_api import expect

from afterpull.client import Feedback

MARKUP = "</script><img src=x onerror=alert(1)>\u3000"
KEY = "a-key-of-enough-length"
SHOP = {"long_max": 500, "short_label": "clicks", "long_label": "revenue", "window_seconds": 3600}


def visit(page, site, name, more=""):
    page.goto(f"{site.url}/dashboard#experiment={name}{more}")
    expect(page.locator("#verdict")).to_be_visible()


def sell(site, name, revenue, count=1000, **asked):
    """Every other pull of an arm gets a click and that arm's revenue."""
    pulls = [pull for pull in site.select_batch(name, count, **asked)[::2] if revenue.get(pull.arm)]
    site.feedback_batch(Feedback("short", pull.pull_id, 1) for pull in pulls)
    site.feedback_batch(Feedback("long", pull.pull_id, revenue[pull.arm]) for pull in pulls)


def card(page, title):
    return page.locator("section").filter(has=page.get_by_role("heading", name=title))


def next_refresh(page):
    expect(page.locator("#updated")).not_to_have_text(page.locator("#updated").inner_text())


def numbers(text):
    return [float(it.replace(",", "")) for it in re.findall(r"-?\d[\d,]*(?:\.\d+)?", text)]


def personalise(site, clock):
    """Makes the experiment `ads`, in which phones buy most from a and desks from b."""
    site.put_experiment("ads", ["a", "b"], explore_floor=0.3, **SHOP)
    rng, rewards = np.random.default_rng(0), {"short": 1, "long": 100}
    for device, liked in [("phone", "a"), ("desk", "b")] * 6:
        pulls = site.select_batch("ads", 200, context={"device": device})
        buyers = [it.pull_id for it in pulls if rng.random() < (0.5 if it.arm == liked else 0.1)]
        site.feedback_batch(Feedback(kind, it, amount) for it in buyers for kind, amount in rewards.items())
    clock.advance(120)
