"""afterpull behind an ad network's own ranker, with that ranker as the control and one advertiser's budget paced.

    afterpull serve
    python examples/ranked_ads.py

The ranker predicts clicks, so it loves loud ads, which are clicked often and sell little. Visitors are simulated.
"""

import math
import os
import random
import time
from dataclasses import dataclass
from typing import Any, NamedTuple

from afterpull.client import Client, Feedback

EXPERIMENT = "ranked-ads"
PACED_ADVERTISER, ITS_SHARE = "acme", 0.1  # of all impressions, which is what its budget pays for
CANDIDATES = 12
SECONDS_APART = 0.003


class Ad(NamedTuple):
    name: str
    advertiser: str
    tone: str
    click_rate: float

    @property
    def sales_per_click(self) -> float:
        return 0.05 if self.tone == "loud" else 0.6


@dataclass
class Pacer:
    """Lowers the boost while spending is ahead of the plan, and raises it while it is behind."""

    planned: float = 0.0
    spent: int = 0

    @property
    def boost(self) -> float:
        return math.exp(min(max((self.planned - self.spent) / 20, -5), 5))


def new_ad(number: int, rng: random.Random) -> Ad:
    tone, advertiser = rng.choice(["loud", "plain", "plain"]), rng.choice([PACED_ADVERTISER, "birch", "cobalt"])
    return Ad(f"ad-{number}", advertiser, tone, rng.uniform(0.05, 0.3) * (2 if tone == "loud" else 1))


def ranked(ads: list[Ad], pacer: Pacer, rng: random.Random) -> list[dict[str, Any]]:
    """The network's own order comes first, so that the holdout gets what it would have got without afterpull."""
    candidates: list[dict[str, Any]] = [
        {
            "arm": ad.name,
            "features": {"tone": ad.tone, "advertiser": ad.advertiser, "score": ad.click_rate * rng.uniform(0.8, 1.2)},
            "boost": pacer.boost if ad.advertiser == PACED_ADVERTISER else 1,
        }
        for ad in rng.sample(ads, CANDIDATES)
    ]
    return sorted(candidates, key=lambda it: -it["features"]["score"] * it["boost"])


def run(bandit: Client, visits: int) -> float:
    """Returns the paced advertiser's share of the impressions."""
    bandit.put_experiment(EXPERIMENT, catalog=True, holdout={"share": 0.2}, short_label="clicks", long_label="sales")
    rng, pacer = random.Random(0), Pacer()
    ads = [new_ad(number, rng) for number in range(200 + visits // 10)]
    by_name = {ad.name: ad for ad in ads}
    for visit in range(visits):
        candidates = ranked(ads[visit // 10 :][:200], pacer, rng)  # one ad ends and another starts every ten visits
        pull = bandit.select(EXPERIMENT, candidates=candidates, unit=visit, fallback=candidates[0]["arm"])
        ad = by_name[pull.arm]
        pacer.planned += ITS_SHARE
        pacer.spent += ad.advertiser == PACED_ADVERTISER
        if rng.random() < ad.click_rate:
            kinds = ("short", "long") if rng.random() < ad.sales_per_click else ("short",)
            bandit.feedback_batch(Feedback(kind, pull.pull_id, 1) for kind in kinds)
        time.sleep(SECONDS_APART)
    return pacer.spent / visits


if __name__ == "__main__":
    url, key = os.environ.get("AFTERPULL_URL", "http://127.0.0.1:8000"), os.environ.get("AFTERPULL_KEY")
    with Client(url, key=key, timeout=10) as client:
        print(f"{PACED_ADVERTISER} planned for {ITS_SHARE:.0%} of the impressions, and got {run(client, 5_000):.1%}.")
        gain = client.stats(EXPERIMENT)["holdout"]["gain"]["long"]["total"]
        print("Sales beyond the ranker's: {estimate:.0f} ({lower:.0f} to {upper:.0f}).".format(**gain))
