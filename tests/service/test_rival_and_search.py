"""Which arm the verdict names beside the leader, and which arm a search finds first."""

import numpy as np
import pytest

from tests.harness import ok, one_store

pytestmark = [pytest.mark.anyio, one_store]


async def verdict_after(api, clock, rates, rare_pulls):
    """`weak` is shown only in one batch of `rare_pulls`, so least is known of it."""
    rng = np.random.default_rng(1)
    await api.define(rates, policy="uniform", window_seconds=10)
    await api.play(1, rare_pulls, lambda arm: int(rng.random() < rates[arm]))
    await api.play(2, 1000, lambda arm: int(rng.random() < rates[arm]), eligible=["best", "second"])
    clock.advance(60)
    return (await api.stats())["verdict"]["reason"]


@pytest.mark.parametrize(
    ("second", "rare_pulls", "reason"),
    [
        (0.57, 9, "'best' is not yet clearly better than 'second'"),
        (0.35, 9, "'best' has beaten its closest rival, 'second', but has not been compared enough with 'weak'"),
        (0.25, 150, "'best' has beaten every other arm; 'second' comes closest"),
    ],
)
async def test_the_rival_is_the_runner_up_and_not_the_least_known_arm(api, clock, second, rare_pulls, reason):
    assert reason in await verdict_after(api, clock, {"weak": 0, "best": 0.6, "second": second}, rare_pulls)


@pytest.mark.parametrize("catalog", [False, True])
async def test_an_exact_match_is_first_in_every_order_and_paging_meets_each_arm_once(api, catalog):
    names = ["ad-1", "AD-1", "a bad-1", "ad-10", "ad-11", "other"]
    await api.define([] if catalog else names, catalog=catalog)
    for pulls, name in enumerate(names, start=1):
        await api.reward_all(await api.select_many(pulls, eligible=[name]), lambda arm: names.index(arm) / 10)

    async def paged(sort, limit):
        query, found = {"search": "ad-1", "sort": sort, "limit": limit}, []
        while True:
            page = ok(await api.get("/experiments/ads/arms", params=query))
            found += [it["arm"] for it in page["arms"]]
            if not (after := page["next"]):
                return found
            query["after"] = after

    for limit in (1, 3):
        assert await paged("name", limit) == names[:5]
        assert await paged("pulls", limit) == await paged("long", limit) == [*names[:2], "ad-11", "ad-10", "a bad-1"]
