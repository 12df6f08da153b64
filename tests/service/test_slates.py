"""Several distinct arms in one request."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from afterpull.offline import replay
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio
RATES = {"a": 0.1, "b": 0.2, "c": 0.35, "d": 0.6, "e": 0.05, "f": 0.05}
SLOTS = [0.6, 1.0, 0.3]


def arms_of(slate):
    return [pull["arm"] for pull in slate]


async def show(api, rounds, rates=RATES, wait=lambda: None, **fields):
    rng, slates = np.random.default_rng(1), []
    for _ in range(rounds):
        slates += (batch := [await api.slate(len(SLOTS), **fields) for _ in range(40)])
        hits = [it for slate in batch for it in slate if rng.random() < rates[it["arm"]] * SLOTS[it["slot"]]]
        wait()
        for kind in ("short", "long"):
            await api.reward_all(hits, lambda arm: 1, kind)
    return slates


async def test_a_slate_is_one_commit_of_distinct_ordinary_pulls(api):
    await api.define("abcde")
    slate = await api.slate(4, request_id="r")
    assert len(set(arms_of(slate))) == 4 and [(it["slot"], it["propensity"]) for it in slate] == [
        (n, 0.2) for n in range(4)
    ]
    assert await api.slate(4, request_id="r") == slate
    refusal(await api.post("/select/slate", json={"experiment": "ads", "slots": 3, "request_id": "r"}), 409)
    assert sorted(arms_of(await api.slate(4, eligible=["b", "e"]))) == ["b", "e"]
    assert "slot" not in await api.select()
    ok(await api.feedback("void", slate[3]))
    rows = await api.rows()
    assert sorted(Counter(row["slate_id"] for row in rows).values()) == [1, 2, 4] and (await api.stats())["pulls"] == 6


@one_store
@pytest.mark.parametrize(("policy", "slots", "cause"), [("ucb", 2, "cannot fill"), ("thompson", 51, "50")])
async def test_a_slate_that_cannot_be_filled_names_its_cause(api, policy, slots, cause):
    await api.define(policy=policy)
    assert cause in refusal(await api.post("/select/slate", json={"experiment": "ads", "slots": slots}), 422)


@one_store
@pytest.mark.slow
async def test_the_best_arm_reaches_the_best_slot_and_estimates_allow_for_slots(api, tmp_path):
    await api.define(RATES)
    slates = await show(api, 50)
    assert Counter(map(tuple, map(arms_of, slates[-200:]))).most_common(1)[0][0] == ("c", "d", "b")
    stats = await api.stats()
    assert all(
        it["lower"] <= effect / SLOTS[0] <= it["upper"] for it, effect in zip(stats["slots"], SLOTS, strict=True)
    )
    for arm in "bcd":
        assert stats["arms"][arm]["lower"] < RATES[arm] * np.mean(SLOTS) < stats["arms"][arm]["upper"]
    (path := tmp_path / "log.csv").write_bytes((await api.get("/experiments/ads/pulls?format=csv&limit=10000")).content)
    lower, upper = replay(path, ["uniform"]).policies["uniform"].interval
    assert lower < np.mean(SLOTS) * np.mean(list(RATES.values())) < upper


@one_store
async def test_a_held_out_unit_gets_the_control_and_then_the_backends_own_ranking(api):
    await api.define("abcde", holdout={"arm": "c", "share": 1}, pinned="e")
    assert arms_of(await api.slate(3, unit="u")) == ["c", "a", "b"]
    slate = await api.slate(3, unit="u", eligible=["d", "c", "b", "a"])
    assert [(it["arm"], it["propensity"], it["holdout"]) for it in slate] == [(arm, 1, True) for arm in "cdb"]
    slate = await api.slate(3, eligible=["a", "b", "e"])
    assert [it["propensity"] for it in slate] == [1, 0.5, 0.5] and slate[0]["arm"] == "e"


@real_stores
async def test_a_whole_slate_is_sticky_and_an_order_finds_its_arm(api):
    await api.define([str(arm) for arm in range(50)], sticky_seconds=60, attribution="last_pull")
    slate = await api.slate(40, unit="u")
    single = await api.select(unit="u")
    await api.feedback("short", slate[5], 1)
    assert await api.slate(40, unit="u") == [pull | {"repeat": True} for pull in slate] and not single["repeat"]
    item = next(pull for pull in slate[1:] if pull["arm"] != single["arm"])
    assert ok(await api.order("u", "1", arm=item["arm"]))["pull_id"] == item["pull_id"]
    shorter = await api.slate(3, unit="u")
    assert not shorter[0]["repeat"] and ok(await api.order("u", "2"))["pull_id"] == shorter[0]["pull_id"]


@one_store
async def test_new_items_get_a_trial_but_not_the_page(api, clock):
    await api.define(RATES)
    await show(api, 10, wait=lambda: clock.advance(60))
    new = [f"new{number}" for number in range(30)]
    await api.change(arms=[*RATES, *new])
    slates = [arms_of(slate) for slate in await asyncio.gather(*(api.slate(4) for _ in range(400)))]
    counts = [len(set(slate) & set(new)) for slate in slates]
    assert 0.7 < np.mean(counts) < 1.3 and len({arm for slate in slates for arm in slate} & set(new)) >= 25
