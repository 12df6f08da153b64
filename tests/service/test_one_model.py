"""Decisions, stats and warnings read one posterior, which allows for voids, refunds, offers and repeat users."""

import tracemalloc

import numpy as np
import pytest

from tests.harness import ok, one_store, pull_item

pytestmark = [pytest.mark.anyio, one_store]
DAY = 86_400


def codes(stats):
    return [warning["code"] for warning in stats["warnings"]]


async def preview(api, **fields):
    return ok(await api.post("/experiments/ads/preview", json=fields))["probabilities"]


async def test_the_policy_stats_and_warnings_agree(api, clock):
    await api.define("abcd", window_seconds=640, explore_floor=0.3)
    rng, rates = np.random.default_rng(1), {"a": 0.3, "b": 0.28, "c": 0.2, "d": 0.25}

    async def agree(batches, kind):
        for _ in range(batches):
            await api.reward_all(await api.select_many(500), lambda arm: 1 if rng.random() < rates[arm] else None, kind)
            clock.advance(10)
        stats, served = await api.stats(), await preview(api)
        favourite = stats["arms"][max(served, key=served.get)]
        level = favourite["current"]["estimate"] / favourite["index"]["mean"]  # draws are at the mean level
        for name, share in served.items():
            arm = stats["arms"][name]
            assert (share - 0.3 / len(served)) / 0.7 == pytest.approx(arm["probability_best"], abs=0.1)
            assert arm["current"]["lower"] <= arm["index"]["mean"] * level <= arm["current"]["upper"]
        return stats

    await agree(4, "short")  # before any long reward
    await api.change(arms=list("abc"))
    assert "arm_changed" not in codes(await agree(6, "long"))
    rates["a"] = 0.03
    stats = await agree(6, "long")
    assert [it["arm"] for it in stats["warnings"] if it["code"] == "arm_changed"] == ["a"]
    assert stats["arms"]["a"]["probability_best"] < 0.01


async def lose_visitors(api, clock, lost):
    """Both arms sell to a tenth. `lost` has the share of each one's other visitors that are voided."""
    rng = np.random.default_rng(1)
    for _ in range(6):
        pulls = [(pull, rng.random() < 0.1) for pull in await api.select_many(1000)]
        await api.batch(
            pull_item("long", pull, reward=1) if buys else pull_item("void", pull)
            for pull, buys in pulls
            if buys or rng.random() < lost[pull["arm"]]
        )
    clock.advance(10)
    return await api.stats()


async def test_an_arm_that_loses_its_visitors_gets_no_verdict_and_no_lift(api, clock):
    await api.define(policy="uniform", window_seconds=5, holdout={"arm": "a", "share": 0.3})
    stats = await lose_visitors(api, clock, {"a": 0, "b": 0.4})
    assert [(it["code"], it.get("arm")) for it in stats["warnings"]] == [("uneven_split", "b"), ("uneven_split", None)]
    assert stats["verdict"]["winner"] is None and "voided" in stats["verdict"]["reason"]
    assert stats["holdout"]["lift"]["estimate"] is None
    assert stats["arms"]["b"]["lower"] < 0.1 < stats["arms"]["b"]["upper"]
    assert 0.02 < stats["arms"]["b"]["probability_best"] < 0.98


async def test_voids_that_hit_all_arms_alike_raise_nothing(api, clock):
    await api.define(window_seconds=5, holdout={"arm": "a", "share": 0.3})
    stats = await lose_visitors(api, clock, {"a": 0.4, "b": 0.4})
    assert codes(stats) == [] and stats["holdout"]["lift"]["estimate"] is not None


async def test_voiding_a_bot_is_no_uneven_split(api):
    await api.define(policy="uniform", holdout={"arm": "a", "share": 0.5})
    for unit in range(200):
        await api.select(unit=str(unit))
    await api.select_many(500, unit="bot")
    ok(await api.post("/experiments/ads/void", json={"unit": "bot"}))
    assert "uneven_split" not in codes(await api.stats())


async def test_refunds_that_are_still_to_come_are_allowed_for(api, clock):
    await api.define(policy="uniform", window_seconds=DAY)
    rng, orders = np.random.default_rng(1), []
    for day in range(30):
        sold = [it for it in await api.select_many(500) if rng.random() < {"a": 0.24, "b": 0.18}[it["arm"]]]
        await api.batch(pull_item("long", it, reward=1) for it in sold)
        orders += [(day + rng.integers(10, 15), it) for it in sold if it["arm"] == "a" and rng.random() < 0.4]
        await api.batch(
            [pull_item("long", it, reward=0, revision=1) for due, it in orders if due == day]
            or [pull_item("long", sold[0], reward=1)]
        )
        clock.advance(DAY)
        if day == 12:
            assert (await api.stats())["verdict"]["winner"] is None
    stats = await api.stats()
    net = stats["arms"]["a"]["projected_long"]
    assert net["lower"] < 0.144 < net["upper"] < stats["arms"]["a"]["long_mean"] and stats["verdict"]["winner"] != "a"
    assert stats["arms"]["b"]["probability_best"] > 0.95


async def test_a_few_busy_users_are_no_change_of_an_arm(api, clock):
    await api.define(policy="uniform", window_seconds=20, sticky_seconds=0)
    rng = np.random.default_rng(1)
    for unit in range(30):
        taste = dict(zip("ab", rng.uniform(0.05, 0.6, 2), strict=True))
        await api.play(1, 400, lambda arm, taste=taste: 1 if rng.random() < taste[arm] else None, unit=str(unit))
        clock.advance(5)
    assert "arm_changed" not in codes(await api.stats())


@pytest.mark.slow
async def test_many_offers_are_allowed_for(api, clock):
    """Arm a is 1.5 times b on every query, but is mostly offered on poor ones."""
    others = [f"o{it}" for it in range(12)]
    await api.define(["a", "b", *others], window_seconds=20)
    rng = np.random.default_rng(1)
    for turn in range(1_200):
        is_poor = rng.random() < 0.5
        offer = [
            *["a"] * (rng.random() < (0.9 if is_poor else 0.1)),
            *["b"] * (rng.random() < (0.1 if is_poor else 0.9)),
        ]
        offer += rng.choice(others, 4, replace=False).tolist()
        rates = {"a": 0.45, "b": 0.3} | dict.fromkeys(others, 0.25)
        sold = [
            it
            for it in await api.select_many(5, eligible=offer)
            if rng.random() < rates[it["arm"]] * (0.25 if is_poor else 1)
        ]
        if sold:
            await api.reward_all(sold, lambda arm: 1)
        if turn % 40 == 39:
            clock.advance(3)
            await api.learn()
    assert (await preview(api, eligible=["a", "b"]))["a"] > 0.8 and (await api.stats())["context"] is None


@pytest.mark.slow
async def test_memory_follows_the_data(api, clock):
    await api.define(map(str, range(1_000)), window_seconds=64)
    for turn in range(300):
        await api.reward_all((await api.slate(50))[:5], lambda arm: 1, "short" if turn % 2 else "long")
        clock.advance(0.25)
    tracemalloc.start()
    await api.stats()
    assert (await api.get("/metrics")).is_success
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


@pytest.mark.slow
async def test_eligible_sets_stay_apart_through_many_changes_of_arms(api, clock):
    rng = np.random.default_rng(1)
    await api.define(["a", "b", "c"], policy="uniform", window_seconds=20)
    for turn in range(70):
        await api.change(arms=["a", "b", "c", f"new{turn}"])
        for eligible, base in ((["a", "c"], 0.08), (["b", "c"], 0.4)):
            await api.play(
                1,
                100,
                lambda arm, base=base: 1 if rng.random() < base * (1.5 if arm == "a" else 1) else None,
                eligible=eligible,
            )
        clock.advance(5)
    stats = await api.stats()
    assert (
        stats["arms"]["a"]["lower"] < 0.36 < stats["arms"]["a"]["upper"]
        and stats["arms"]["b"]["probability_best"] < 0.01
    )
    assert "arm_changed" not in codes(stats)


async def test_a_side_that_loses_its_visitors_is_noticed_among_many_offers(api):
    rng, others = np.random.default_rng(1), [f"o{it}" for it in range(20)]
    await api.define(["a", *others], policy="uniform", holdout={"arm": "a", "share": 0.5})
    pulls = [
        it
        for _ in range(200)
        for it in await api.select_many(4, eligible=["a", *rng.choice(others, 5, replace=False).tolist()])
    ]
    await api.batch(pull_item("void", it) for it in pulls if not it["holdout"] and rng.random() < 0.4)
    assert "uneven_split" in codes(await api.stats())


async def test_batches_of_rewards_that_are_posted_a_little_sooner_or_later_are_no_stoppage(api, clock):
    await api.define("a", window_seconds=20)
    rng = np.random.default_rng(1)
    for wait in rng.uniform(0.02, 0.6, 8):
        pulls = await api.select_many(1000)
        clock.advance(wait)
        assert codes(await api.stats()) == []
        await api.reward_all(pulls, lambda arm: 1 if rng.random() < 0.3 else None, "short")
        clock.advance(3)
        assert codes(await api.stats()) == []


async def test_a_backlog_without_dates_is_not_taken_for_the_first_of_many_rewards(api, clock):
    await api.define(policy="uniform")
    pulls = []
    for _ in range(10):
        pulls += await api.select_many(300)
        clock.advance(0.5)
    await api.reward_all(pulls[::4], lambda arm: 1)
    long = (await api.arm())["projected_long"]
    assert long["lower"] < 0.25 < long["upper"] and long["estimate"] == pytest.approx(0.25, abs=0.03)
