"""How candidates are ranked: by their features, their boosts and their own rewards."""

from collections import Counter

import numpy as np
import pytest
from scipy.stats import chisquare

from tests.harness import one_store, pull_item, refusal
from tests.service.catalogs import catalog, item, preview, train

pytestmark = pytest.mark.anyio


async def test_an_arm_that_was_never_seen_is_ranked_by_its_features_on_every_worker(api, start_worker, clock):
    await catalog(api)
    new = [item(1000), item(1001)]
    assert await preview(api, new) == {"shoes-1000": 0.5, "hats-1001": 0.5}
    await train(api, clock)
    for worker in (api, await start_worker()):
        assert (await preview(worker, new))["shoes-1000"] > 0.9

    found = {it["name"]: it for it in (await api.stats())["candidates"]["features"] if not it["visitor_feature"]}
    assert (found["kind"]["matters"], found["weight"]["matters"]) == (True, False)
    best, worst = found["kind"]["effects"]
    assert (best["value"], worst["value"]) == ("shoes", "hats") and 2.5 < best["factor"] / worst["factor"] < 9


@one_store
@pytest.mark.parametrize("is_catalog", [True, False])
@pytest.mark.parametrize("slots", [None, 3])
async def test_propensities_are_the_frequencies_with_a_floor_and_boosts(api, clock, is_catalog, slots):
    listed = {"catalog": False, "arms": [item(it)["arm"] for it in range(40)]}
    await catalog(api, explore_floor=0.15, log_candidates=0.05, **{} if is_catalog else listed)
    await train(api, clock, rounds=3)
    candidates = [item(0), item(1, boost=4), item(2, boost=0.7), item(3, boost=2.5), item(4)]
    before = len(await api.rows())
    if slots:
        slates = [await api.slate(slots, candidates=candidates) for _ in range(300)]
        assert all(len({pull["arm"] for pull in slate}) == slots for slate in slates)
        by_slot = list(zip(*slates, strict=True))
    else:
        by_slot = [[pull for _ in range(3) for pull in await api.select_many(1000, candidates=candidates)]]
    for pulls in by_slot:
        # The policy may move on meanwhile, so each pull counts by 1 over its own propensity.
        for arm in {pull["arm"] for pull in pulls}:
            weights = np.array([(pull["arm"] == arm) / pull["propensity"] for pull in pulls])
            assert abs(weights.mean() - 1) < 4 * np.sqrt((weights.max() - 1) / len(pulls))
        assert min(pull["propensity"] for pull in pulls) >= 0.15 / 5 - 1e-12
    if not slots:
        counts, chances = (
            Counter(it["arm"] for it in pulls[:1000]),
            {it["arm"]: it["propensity"] for it in pulls[:1000]},
        )
        assert chisquare(list(counts.values()), [1000 * chances[arm] for arm in counts]).pvalue > 1e-3

    logged = [row for row in (await api.rows())[before:] if row["candidates"]]
    assert 0.02 < len(logged) / sum(map(len, by_slot)) < 0.1
    for row in logged:
        chances = {it["arm"]: it.pop("probability") for it in row["candidates"]}
        assert (chances[row["arm"]], sum(chances.values())) == pytest.approx((row["propensity"], 1))
        assert row["candidates"] == [{"boost": 1} | it for it in candidates]
        assert row["features"] == item(int(row["arm"].partition("-")[2]))["features"]


@one_store
@pytest.mark.parametrize("is_catalog", [True, False])
@pytest.mark.parametrize("signals", [{}, {"refund": {"value": -0.02}}])
async def test_a_boost_counts_for_its_request_alone_and_only_against_the_others(api, clock, is_catalog, signals):
    listed = {"catalog": False, "arms": [item(it)["arm"] for it in range(40)]}
    await catalog(api, signals=signals, **{} if is_catalog else listed)
    assert (await preview(api, [item(0), item(1, boost=3)]))["hats-1"] > 0.9
    pulls = await train(api, clock, rounds=4)
    await api.batch(pull_item(name, it, reward=1) for name in signals for it in pulls[::30])
    clock.advance(60)
    await api.learn()
    for boost in (2000, 1e100):
        assert (await preview(api, [item(0), item(1, boost=boost)]))["hats-1"] > 0.9
    doubled = await preview(api, [item(0, boost=2e-9), item(1, boost=1e-8)])
    assert doubled == pytest.approx(await preview(api, [item(0), item(1, boost=5)]), abs=0.01)
    assert (await preview(api, [item(0), item(1)]))["hats-1"] < 0.15


@one_store
async def test_listed_arms_use_a_score_that_differs_from_request_to_request(api, clock):
    await api.define("abc", window_seconds=1000)
    rng = np.random.default_rng(3)
    for _ in range(8):
        for _ in range(25):
            scores = dict(zip("abc", rng.permutation([0.05, 0.2, 0.6]).tolist(), strict=True))
            pulls = await api.select_many(
                8, candidates=[{"arm": it, "features": {"score": scores[it]}} for it in scores]
            )
            await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < scores[it["arm"]])
        clock.advance(3)
        await api.learn()
    for best in "abc":
        candidates = [{"arm": it, "features": {"score": 0.6 if it == best else 0.2}} for it in "abc"]
        assert (await preview(api, candidates))[best] > 0.85
    assert "candidates: 'z' is not an arm" in refusal(
        await api.post("/select", json={"experiment": "ads", "candidates": ["z"]}), 422
    )


@one_store
async def test_a_sender_of_hourly_batches_finds_a_better_new_arm(api, clock):
    await catalog(api)
    rng, rates = np.random.default_rng(1), {"old": 0.3, "poor": 0.1, "new": 0.6}
    for hour in range(14):
        pulls = await api.select_many(200, candidates=list(rates)[: 2 + (hour > 2)])
        await api.batch(pull_item("long", it, reward=1) for it in pulls if rng.random() < rates[it["arm"]])
        clock.advance(3600)
        await api.learn()
    assert (await preview(api, list(rates)))["new"] > 0.9


@one_store
@pytest.mark.parametrize("odd", [1e-320, -1e100, 1e100])
async def test_an_extreme_number_does_not_stop_the_learning(api, odd):
    await catalog(api)
    for number in range(20):
        pulls = await api.select_many(10, candidates=[{"arm": str(number), "features": {"score": number or odd}}])
        await api.batch(pull_item("long", it, reward=1) for it in pulls[: number // 2])
    await api.learn()
    assert (await preview(api, [{"arm": str(it), "features": {"score": it}} for it in (2.5, 18.5)]))["18.5"] > 0.5


@one_store
async def test_an_id_or_a_timestamp_as_a_feature_is_named_and_not_used(api, clock):
    await catalog(api)
    for number in range(150):
        features = {"sku": f"s{number}", "listed_at": 1.8e9 + 977 * number, "price": 3 + number % 40}
        pulls = await api.select_many(2, candidates=[{"arm": str(number), "features": features}])
        await api.batch(pull_item("long", it, reward=1) for it in pulls[: number % 2])
    await api.learn()
    warnings = (await api.stats())["warnings"]
    assert {it["feature"] for it in warnings if it["code"] == "bad_feature"} == {"sku", "listed_at"}
    assert {it.name for it in next(iter(api.worker._runtimes.values())).learner.features.fit.model.design.scales} & {
        "sku",
        "listed_at",
        "price",
    } == {"price"}


@one_store
async def test_a_price_in_millionths_is_used_and_a_numeric_id_is_named(api, clock):
    await catalog(api)
    rng = np.random.default_rng(3)
    ads = [{"price": price, "sku": sku} for price, sku in rng.integers(10**6, 10**7, (150, 2)).tolist()]
    for _ in range(100):  # a lone candidate's price could not be told from its request's level
        offered = [{"arm": str(it), "features": ads[it]} for it in rng.choice(150, 5, replace=False).tolist()]
        pulls = await api.select_many(16, candidates=offered)
        sold = [it for it in pulls if rng.random() < 0.5e6 / ads[int(it["arm"])]["price"]]
        await api.batch(pull_item("long", it, reward=1) for it in sold)
    await api.learn()
    assert [it["feature"] for it in (await api.stats())["warnings"] if it["code"] == "bad_feature"] == ["sku"]
    offered = [{"arm": arm, "features": {"price": it}} for arm, it in (("cheap", 1_500_000), ("dear", 8_000_000))]
    assert (await preview(api, offered))["cheap"] > 0.9
