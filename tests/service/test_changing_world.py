"""Traffic on which a service that compares lifetime means is confidently wrong."""

import heapq

import numpy as np
import pytest

from tests.harness import ok, one_store, refusal

pytestmark = [pytest.mark.anyio, one_store]
HOUR, DAY = 3600, 86_400


class Shop:
    """A purchase follows a click at once. Under `zero` only those are posted."""

    def __init__(self, api, clock, zeros=False):
        self.api, self.clock, self.zeros, self.rng = api, clock, zeros, np.random.default_rng(1)

    async def trade(self, batches, rates, size=500, seconds=5, kinds=("short", "long"), **fields):
        arms = []
        for _ in range(batches):
            pulls = await self.api.select_many(size, **fields)
            arms += [pull["arm"] for pull in pulls]
            luck = self.rng.random(size)
            for kind, scale in (("short", 2), ("long", 1)):
                hits = [(pull, float(at < scale * rates[pull["arm"]])) for pull, at in zip(pulls, luck, strict=True)]
                items = [
                    {"kind": kind, "pull_id": it["pull_id"], "reward": hit} for it, hit in hits if hit or self.zeros
                ]
                ok(await self.api.post("/feedback/batch", json={"items": items if kind in kinds else []}))
            self.clock.advance(seconds)
        return arms


@pytest.fixture
def shop(api, clock):
    return Shop(api, clock)


def codes(stats):
    return [warning["code"] for warning in stats["warnings"]]


def holds(interval, truth):
    return interval["lower"] <= truth <= interval["upper"]


@pytest.mark.slow
async def test_identical_arms_get_no_winner_when_all_rates_triple(api, shop):
    await api.define(window_seconds=20)
    await shop.trade(10, {"a": 0.1, "b": 0.1})
    await shop.trade(4, {"a": 0.3}, eligible=["a"])
    await shop.trade(20, {"a": 0.3, "b": 0.3})
    stats = await api.stats()
    assert stats["verdict"]["winner"] is None and codes(stats) == []
    assert all(
        holds(arm["current"]["long"], 0.3) and holds(arm["current"]["short"], 0.6) for arm in stats["arms"].values()
    )
    assert stats["arms"]["a"]["estimate"] == pytest.approx(stats["arms"]["b"]["estimate"], rel=0.15)


@pytest.mark.slow
async def test_the_verdict_stands_when_rates_fall_after_an_elimination(api, clock):
    shop = Shop(api, clock, zeros=True)
    await api.define(policy="se", horizon=100)
    await shop.trade(12, {"a": 0.45, "b": 0.2}, size=200)
    assert set(await shop.trade(40, {"a": 0.09, "b": 0.04})) == {"a"}
    stats = await api.stats()
    a, b = stats["arms"].values()
    assert a["long_mean"] < b["long_mean"] and a["estimate"] > b["estimate"] and stats["verdict"]["winner"] == "a"


@pytest.mark.slow
async def test_traffic_and_the_verdict_leave_a_leader_that_becomes_the_worst(api, shop, clock):
    await api.define("abc", window_seconds=20)
    await shop.trade(40, {"a": 0.3, "b": 0.15, "c": 0.08})
    assert (await api.stats())["verdict"]["winner"] == "a"
    changed_at = clock.text(-30), clock.text(30)
    assert (await shop.trade(12, {"a": 0.03, "b": 0.15, "c": 0.08}))[-2000:].count("b") > 1600

    stats = await api.stats()
    [warning] = [it for it in stats["warnings"] if it["code"] == "arm_changed"]
    assert warning["arm"] == "a" and "fell" in warning["message"] and changed_at[0] < warning["since"] < changed_at[1]
    assert stats["verdict"]["winner"] != "a" and stats["arms"]["b"]["probability_best"] > 0.9
    assert holds(stats["arms"]["a"]["current"]["long"], 0.03)
    assert 'afterpull_warning{code="arm_changed",experiment="ads"} 1' in (await api.get("/metrics")).text
    history = ok(await api.get("/experiments/ads/history"))
    rates = [rate for rate, pulls in zip(history["long"]["a"], history["pulls"]["a"], strict=True) if pulls > 300]
    assert (rates[1], rates[-1]) == pytest.approx((0.3, 0.03), abs=0.04)


@pytest.mark.slow
async def test_a_better_arm_added_after_a_sale_takes_over(api, shop):
    await api.define(window_seconds=20)
    await shop.trade(30, {"a": 0.3, "b": 0.2})
    await shop.trade(6, {"a": 0.1, "b": 0.067})
    await api.define("abc", window_seconds=20)
    assert (await shop.trade(16, {"a": 0.1, "b": 0.067, "c": 0.16}))[-2000:].count("c") > 1600


@pytest.mark.parametrize(("edge", "winner"), [(1, None), (1.6, "b")])
@pytest.mark.slow
async def test_an_arm_is_not_blamed_for_a_segment_that_buys_less(api, shop, edge, winner):
    await api.define(window_seconds=20, explore_floor=0.2)
    for _ in range(20):
        shared = await shop.trade(1, {"a": 0.2, "b": 0.2 * edge})
        await shop.trade(1, {"b": 0.02 * edge}, size=1000, eligible=["b"])
    stats = await api.stats()
    assert stats["verdict"]["winner"] == winner and (not winner or shared.count("b") > 400)
    assert stats["arms"]["b"]["estimate"] == pytest.approx(edge * stats["arms"]["a"]["estimate"], rel=0.15)


@pytest.mark.parametrize("missed", [(), (2, 3, 4)], ids=["every night", "with an outage"])
@pytest.mark.slow
async def test_intervals_hold_between_nightly_uploads(api, clock, missed):
    await api.define("a", window_seconds=2 * DAY, grace_seconds=5 * DAY)
    rng, orders, intervals, warned = np.random.default_rng(1), [], [], []
    for hour in range(3, 6 * 24 + 1, 3):
        for pull in await api.select_many(400):
            if rng.random() < 0.05:
                heapq.heappush(orders, (clock.text(rng.exponential(4 * HOUR)), pull["pull_id"]))
        clock.advance(3 * HOUR)
        if hour % 24 == 0 and hour // 24 not in missed:
            placed = [heapq.heappop(orders) for _ in range(sum(at < clock.text() for at, _ in orders))]
            items = [{"kind": "long", "pull_id": pull_id, "reward": 1, "occurred_at": at} for at, pull_id in placed]
            ok(await api.post("/feedback/batch", json={"items": items}))
        if hour >= 24:
            stats = await api.stats()
            intervals += [stats["arms"]["a"]["projected_long"], stats["arms"]["a"]["current"]["long"]]
            warned += [hour] * ("rewards_stopped" in codes(stats))
    assert np.mean([holds(interval, 0.05) for interval in intervals]) >= 0.9
    assert max(interval["upper"] for interval in intervals) < 0.12
    assert (48 < warned[0] < 72 and warned[-1] == 117) if missed else not warned


@pytest.mark.slow
async def test_intervals_hold_when_each_reward_is_posted_with_a_lag_of_its_own(api, clock):
    await api.define("a", window_seconds=64, grace_seconds=200)
    rng, orders = np.random.default_rng(1), []
    for second in range(100):
        pulls = await api.select_many(200)
        orders += [(second + rng.integers(40), clock.text(), it["pull_id"]) for it in pulls if rng.random() < 0.2]
        due = [
            {"kind": "long", "pull_id": it, "reward": 1, "occurred_at": at} for when, at, it in orders if when == second
        ]
        ok(await api.post("/feedback/batch", json={"items": due}))
        clock.advance(1)
    assert holds((await api.arm())["projected_long"], 0.2)


@pytest.mark.parametrize("kind", ["short", "long"])
@pytest.mark.slow
async def test_a_pipeline_that_stops_is_no_collapse(api, shop, kind):
    await api.define(window_seconds=640)
    rates = {"a": 0.2, "b": 0.1}
    await shop.trade(20, rates)
    await shop.trade(20, rates, kinds={"short", "long"} - {kind})
    stats = await api.stats()
    assert codes(stats) == ["rewards_stopped"] and f"any {kind} reward" in stats["warnings"][0]["message"]
    assert holds(stats["arms"]["a"]["current"]["long"], 0.2) and stats["arms"]["a"]["probability_best"] > 0.95


@pytest.mark.parametrize("pulls", [60, 1000])
async def test_basket_sizes_alone_name_no_winner(api, clock, pulls):
    await api.define(policy="uniform", unreported="ignore", long_max=100)
    rng, chance, basket = np.random.default_rng(1), {"a": 0.5, "b": 0.0625}, {"a": 20, "b": 40}
    await api.play(4, pulls, lambda arm: basket[arm] + rng.random() if rng.random() < chance[arm] else None)
    clock.advance(8 * DAY)
    verdict = (await api.stats())["verdict"]
    assert verdict["winner"] is None and "unreported 'zero'" in verdict["reason"]


async def test_a_reward_that_is_accepted_after_all_is_not_late(api, clock):
    await api.define("a", window_seconds=100, grace_seconds=100)
    pulls = await api.select_many(20)
    clock.advance(150)
    for pull in pulls:
        refusal(await api.feedback("long", pull, 1), 410)
        ok(await api.feedback("long", pull, 1, occurred_at=clock.text(-140)))
    stats = await api.stats()
    assert (stats["arms"]["a"]["long_late"], codes(stats)) == (0, [])


async def test_voiding_every_reward_leaves_no_rounding_noise(api):
    await api.define("a")
    _, *pulls = await api.select_many(4)
    for pull, reward in zip(pulls, (0.1, 0.2, 0.3), strict=True):
        for kind in ("short", "long"):
            await api.feedback(kind, pull, reward)
    for pull in pulls:
        await api.feedback("void", pull)
    stats = await api.stats()
    assert (stats["long_per_short"], stats["arms"]["a"]["short_mean"]) == (None, 0)
