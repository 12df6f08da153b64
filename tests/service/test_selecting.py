import asyncio
from collections import Counter

import numpy as np
import pytest

from afterpull_policies.decide.registry import POLICIES
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio
every_policy = pytest.mark.parametrize("policy", POLICIES)


def arms_of(pulls):
    return Counter(pull["arm"] for pull in pulls)


def only(arm):
    return lambda pulled: float(pulled == arm)


@real_stores
@every_policy
@pytest.mark.parametrize("workers", [1, 2])
async def test_with_no_feedback_traffic_spreads_evenly(start_worker, policy, workers):
    apis = [await start_worker(seed=seed) for seed in range(workers)]
    await apis[0].define("abcdefghij", policy=policy)
    for count in [1] * 50 + [199] * 50:
        await apis[0].select_many(count)
        apis.reverse()
    pulls = [arm["pulls"] for arm in (await apis[0].stats())["arms"].values()]
    assert sum(pulls) == 10_000 and min(pulls) > 880 and max(pulls) < 1120


@one_store
async def test_workers_do_not_repeat_one_anothers_draws(start_worker):
    apis = [await start_worker(), await start_worker()]
    await apis[0].define("abcdefghij", policy="uniform")
    first, second = [[pull["arm"] for pull in await api.select_many(50)] for api in apis]
    assert first != second


@one_store
@every_policy
async def test_the_answer_and_its_propensity_are_over_the_eligible_arms(api, policy):
    await api.define("abcd", policy=policy)
    pulls = await api.play(3, 20, only("a"), eligible=["c", "d"])
    assert set(arms_of(pulls)) == {"c", "d"}
    assert (await api.select(eligible=["b"])).items() >= {"arm": "b", "propensity": 1}.items()
    assert "'z' is not an arm" in refusal(await api.post("/select", json={"experiment": "ads", "eligible": ["z"]}), 422)


@real_stores
@pytest.mark.parametrize("policy", ["se", "pse", "se:pooled", "opse"])
async def test_elimination_is_shared_and_an_arm_never_on_offer_stalls_nothing(api, start_worker, policy):
    await api.define("abcd", policy=policy, horizon=100)
    await api.play(20, 90, {"a": 1, "b": 0.2, "c": 0}.get, eligible=list("abc"))
    other = await start_worker()
    assert [arm["active"] for arm in (await other.stats())["arms"].values()] == [True, False, False, True]
    assert set(arms_of(await other.select_many(20, eligible=list("abc")))) == {"a"}
    assert (await other.select(eligible=["c", "b"])).items() >= {"arm": "b", "propensity": 1}.items()


async def test_removing_the_last_active_arm_revives_the_others(api):
    await api.define("abc", policy="se", horizon=100)
    await api.play(5, 90, only("a"))
    late = await api.select()
    await api.define("bc", policy="se", horizon=100)
    assert set(arms_of(await api.select_many(4))) == {"b", "c"}
    before = (await api.arm("a"))["long_count"]
    ok(await api.feedback("long", late, 1))
    assert (await api.arm("a")).items() >= {"long_count": before + 1, "active": False, "removed": True}.items()
    assert (await api.select(eligible=["a", "b"]))["arm"] == "b"


@one_store
@pytest.mark.parametrize("policy", [name for name in POLICIES if name != "uniform"])
@pytest.mark.slow
async def test_a_best_arm_added_after_50000_pulls_is_tried_with_care_and_wins(api, clock, policy):
    rng, rates = np.random.default_rng(0), {"a": 0.2, "b": 0.3, "c": 0.4, "d": 0.2, "new": 0.8}
    terms = {"policy": policy, "unreported": "ignore"}

    def reward(arm):
        return float(rng.random() < rates[arm])

    await api.define("abcd", **terms)
    await api.play(50, 1000, reward)
    await api.define(rates, **terms)
    waiting = [pull for _ in range(5) for pull in await api.select_many(200)]
    assert 200 <= arms_of(waiting)["new"] <= 2 * 200
    clock.advance(60)
    await api.reward_all(waiting, reward)
    await api.play(8, 1000, reward)
    assert arms_of(await api.select_many(200))["new"] >= 190


@real_stores
@pytest.mark.parametrize("policy", ["thompson", "ucb", "pse"])
async def test_a_thousand_arms(api, policy):
    names = [f"arm{number}" for number in range(1000)]
    await api.define(names, policy=policy)
    await api.play(3, 1000, only("arm7"))
    assert (await api.select(eligible=names[-2:]))["arm"] in names[-2:]
    assert sum(arm["long_count"] for arm in (await api.stats())["arms"].values()) == 3000


async def test_a_request_id_returns_the_same_pulls_for_ten_minutes(api, start_worker, clock):
    other = await start_worker()
    await api.define()
    clock.advance(590)
    copies = await asyncio.gather(*(worker.select_many(3, request_id="r") for worker in [api, other] * 10))
    assert all(copy == copies[0] for copy in copies)
    clock.advance(600)
    assert await other.select_many(3, request_id="r") == copies[0]
    refusal(await api.post("/select", json={"experiment": "ads", "request_id": "r"}), 409)
    assert (await api.stats())["pulls"] == 3
    clock.advance(1)
    assert await api.select_many(3, request_id="r") != copies[0]


@one_store
async def test_the_explore_floor_shows_in_traffic_and_propensities(api):
    await api.define("abcd", policy="se", horizon=100, explore_floor=0.2)
    await api.play(5, 100, only("a"))
    pulls = await api.select_many(1000)
    assert {pull["arm"]: round(pull["propensity"], 9) for pull in pulls} == {"a": 0.85, "b": 0.05, "c": 0.05, "d": 0.05}
    assert 810 < arms_of(pulls)["a"] < 890


@real_stores
async def test_a_user_stays_in_the_holdout_on_every_worker(api, start_worker):
    other = await start_worker()
    await api.define(holdout={"arm": "b", "share": 0.3})
    here, there = [await asyncio.gather(*(it.select(unit=str(user)) for user in range(300))) for it in (api, other)]
    assert [pull["holdout"] for pull in here] == [pull["holdout"] for pull in there]
    held = [pull for pull in here if pull["holdout"]]
    assert 45 < len(held) < 135 and {(pull["arm"], pull["propensity"]) for pull in held} == {("b", 1)}
    assert not any(pull["holdout"] for pull in await api.select_many(50, eligible=["a"]))


@one_store
@every_policy
async def test_stats_show_the_lift_over_the_holdout(api, policy):
    await api.define(policy=policy, unreported="ignore", holdout={"arm": "b", "share": 0.2})
    pulls = await api.play(5, 200, {"a": 0.9, "b": 0.1}.get)
    treated = arms_of(pull for pull in pulls if not pull["holdout"])
    holdout = (await api.stats())["holdout"]
    assert (holdout["treated"]["pulls"], holdout["control"]["pulls"]) == (treated.total(), 1000 - treated.total())
    assert holdout["lift"]["estimate"] == pytest.approx(0.8 * treated["a"] / treated.total())
    assert 0 < holdout["lift"]["lower"] < holdout["lift"]["estimate"] < holdout["lift"]["upper"]


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_long_records_keep_their_page_compact_and_their_eligible_arms(api, redis_server):
    arms = [f"arm{number}" for number in range(1000)]
    await api.define(arms)
    offers = [arms[:25], arms[990:], arms[::10], [arms[0], arms[256], arms[512]]]
    pulls = [await api.select(eligible=offer, unit="u") for offer in offers]
    await api.reward_all(pulls, lambda arm: 0.5)
    assert {row["pull_id"]: row["eligible"] for row in await api.rows()} == {
        pull["pull_id"]: offer for pull, offer in zip(pulls, offers, strict=True)
    }
    [page] = redis_server.client.keys("*}:p:*")
    assert redis_server.client.object("encoding", page) in (b"listpack", b"ziplist")


@pytest.mark.parametrize("connect", ["sqlite"], indirect=True)
@pytest.mark.parametrize("policy", ["thompson", "uniform"])
async def test_selects_with_different_offers_share_a_draw_and_keep_their_own_propensities(api, policy):
    await api.define("abcde", policy=policy, explore_floor=0.1)
    await api.play(2, 1000, {"a": 0.5, "b": 0.5, "c": 0.45, "d": 0.4, "e": 0}.get)
    await api.change(arms=list("abcdef"))
    offers = [list(offer) for offer in ("ab", "cd", "bde", "e", "af", "abcdef")] * 3
    wanted = [ok(await api.post("/experiments/ads/preview", json={"eligible": it}))["probabilities"] for it in offers]
    pulls = await asyncio.gather(*(api.select(eligible=offer) for offer in offers))
    assert [pull["propensity"] for pull in pulls] == pytest.approx(
        [chances[pull["arm"]] for pull, chances in zip(pulls, wanted, strict=True)]
    )


async def test_a_repeat_gets_its_pull_even_if_it_would_now_be_refused(api, start_worker):
    await api.define("abc")
    pull = await api.select(request_id="r", eligible=["c"])
    await api.change(arms=["a", "b"])
    assert await (await start_worker()).select(request_id="r", eligible=["c"]) == pull
