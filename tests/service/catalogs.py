"""What the tests of catalogues share: items of two kinds, and traffic that teaches which kind sells."""

import numpy as np

from tests.harness import ok, pull_item

RATES = {"shoes": 0.5, "hats": 0.1}


def item(number, **fields):
    kind = list(RATES)[number % 2]
    return {"arm": f"{kind}-{number}", "features": {"kind": kind, "weight": 1 + number % 7}, **fields}


def rate_of(arm):
    return RATES[arm.partition("-")[0]]


async def catalog(api, **fields):
    return ok(await api.put("/experiments/ads", json={"catalog": True, "window_seconds": 1000, **fields}))


async def train(api, clock, rounds=6, arms=40, rate=rate_of, kind="long"):
    rng, pulls = np.random.default_rng(7), []
    for _ in range(rounds):
        new = []
        for _ in range(8):
            new += await api.select_many(15, candidates=list(map(item, rng.choice(arms, 6, replace=False).tolist())))
        await api.batch(pull_item(kind, it, reward=1) for it in new if rng.random() < rate(it["arm"]))
        clock.advance(3)
        await api.learn()
        pulls += new
    return pulls


async def preview(api, candidates, **fields):
    return ok(await api.post("/experiments/ads/preview", json={"candidates": candidates, **fields}))["probabilities"]


async def arms(api, **query):
    return ok(await api.get("/experiments/ads/arms", params=query))
