"""A holdout without an arm, whose control is the order in which the candidates were sent."""

import numpy as np
import pytest

from tests.harness import one_store, pull_item
from tests.service.catalogs import catalog, train

pytestmark = pytest.mark.anyio


@one_store
@pytest.mark.parametrize("listed", [{}, {"catalog": False, "arms": list("abcd")}])
async def test_a_holdout_without_an_arm_gets_the_order_sent(api, listed):
    await catalog(api, holdout={"share": 0.3}, pinned="a", **listed)
    slates = [await api.slate(2, candidates=list("dbac"), unit=f"u{it}") for it in range(60)]
    held = [[(it["arm"], it["propensity"]) for it in slate] for slate in slates if slate[0]["holdout"]]
    assert 8 < len(held) < 30 and held == [[("d", 1), ("b", 1)]] * len(held)
    assert {slate[0]["arm"] for slate in slates if not slate[0]["holdout"]} == {"a"}
    assert {it["arm"] for it in await api.select_many(50, eligible=list("cb")) if it["holdout"]} == {"c"}
    holdout = (await api.stats())["holdout"]
    assert (holdout["arm"], holdout["control"]["pulls"] + holdout["treated"]["pulls"]) == (None, 170)


@one_store
async def test_the_backends_own_order_cannot_make_an_arm_win(api, clock):
    """Its ranker sends `a` first for keen visitors, who buy whichever arm they get."""
    await api.define("ab", policy="uniform", holdout={"share": 0.7}, window_seconds=10)
    rng = np.random.default_rng(1)
    for _ in range(8):
        for order, rate in (("ab", 0.6), ("ba", 0.1)):
            pulls = await api.select_many(300, eligible=list(order))
            await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < rate)
        clock.advance(20)
    stats = await api.stats()
    assert stats["verdict"]["winner"] is None
    assert stats["arms"]["a"]["estimate"] == pytest.approx(stats["arms"]["b"]["estimate"], rel=0.25)


@one_store
async def test_the_holdout_shows_the_gain_over_a_poor_ranker(api, clock):
    await catalog(api, holdout={"share": 0.3})
    await train(api, clock, rounds=10)
    clock.advance(2000)
    stats = await api.stats()
    gain = stats["holdout"]["gain"]["long"]["per_pull"]
    assert 0 < gain["lower"] < 0.17 < gain["upper"]
    assert stats["verdict"]["winner"] is None and "holdout's gain" in stats["verdict"]["reason"]


@one_store
async def test_a_new_share_leaves_the_holdout_its_arm(api):
    await api.define(holdout={"arm": "b", "share": 0.1})
    assert (await api.change(holdout={"share": 0.2}))["holdout"] == {"arm": "b", "share": 0.2}
    assert (await api.change(holdout={"share": 0.2, "arm": None}))["holdout"] == {"arm": None, "share": 0.2}
