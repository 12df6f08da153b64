"""An experiment in several shards behaves as it does in one."""

import asyncio
from collections import Counter

import pytest
from redis.crc import key_slot

from afterpull.store.interface import StoreUnavailableError
from afterpull.store.keys import LAST, address_of, shard_space, space_of
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio

UNITS = [f"user{number}" for number in range(40)]


def shard_of(pull):
    return address_of(pull["pull_id"]).shard


def ids(pulls):
    return [pull["pull_id"] for pull in pulls]


async def select_for(api, units, **fields):
    return await asyncio.gather(*(api.select(unit=unit, **fields) for unit in units))


class Outage:
    """Makes the calls for some shards fail, as they do when those shards' node is down."""

    def __init__(self, store):
        self.shards = set()
        for name in ("read", "commit", "buckets"):
            setattr(store, name, self._guarded(getattr(store, name)))

    def _guarded(self, call):
        async def guarded(space, *arguments):
            if space in {shard_space(space_of("ads"), shard) for shard in self.shards}:
                raise StoreUnavailableError("Redis: ConnectionError")
            return await call(space, *arguments)

        return guarded


@pytest.mark.parametrize(("shards", "masters", "most"), [(3, 3, 1), (12, 3, 4), (16, 3, 6), (16, 4, 6), (20, 5, 6)])
def test_shards_lie_evenly_on_a_cluster_whatever_the_name(shards, masters, most):
    for name in ["ads", "home", "checkout-button", *map(str, range(10))]:
        slots = (key_slot(shard_space(space_of(name), shard).encode()) for shard in range(shards))
        assert max(Counter(slot * masters // 16_384 for slot in slots).values()) <= most


@real_stores
async def test_pulls_spread_and_their_rewards_add_up(api, start_worker):
    await api.define(shards=4, policy="uniform", holdout={"arm": "a", "share": 0.2})
    other = await start_worker()
    pulls = await asyncio.gather(*(api.select(request_id=unit) for unit in UNITS))
    assert set(map(shard_of, pulls)) == {0, 1, 2, 3}
    assert await asyncio.gather(*(other.select(request_id=unit) for unit in UNITS)) == pulls
    await other.reward_all(pulls, {"a": 1, "b": None}.get)
    arms, chosen = (await api.stats())["arms"], Counter(pull["arm"] for pull in pulls)
    assert {arm: it["pulls"] for arm, it in arms.items()} == chosen
    assert (arms["a"]["long_count"], arms["b"]["long_count"]) == (chosen["a"], 0)
    assert f'afterpull_pulls_total{{arm="a",experiment="ads"}} {chosen["a"]}.0' in (await other.get("/metrics")).text


@one_store
async def test_requests_without_any_key_spread_too(api):
    await api.define(shards=3)
    assert {shard_of((await api.select_many(100))[0]) for _ in range(3)} == {0, 1, 2}


@one_store
async def test_shards_are_raised_but_never_lowered(api):
    await api.define(shards=4)
    await api.change(shards=2)
    await api.select()
    assert "Cannot lower" in refusal(await api.patch("/experiments/ads", json={"shards": 1}), 409)
    refusal(await api.patch("/experiments/ads", json={"shards": 65}), 422)
    assert (await api.change(shards=64))["shards"] == 64
    assert (await api.define())["shards"] == 64


@real_stores
async def test_repeats_and_orders_find_their_pulls_after_a_raise(api, start_worker):
    await api.define(sticky_seconds=600, attribution="last_pull", long_max=100)
    unaware = await start_worker()
    first = await select_for(unaware, UNITS)
    keyed = await asyncio.gather(*(unaware.select(request_id=unit) for unit in UNITS))
    for unit in UNITS[::2]:
        ok(await api.order(unit, "order", 5))
    for shards in (3, 8):
        await api.change(shards=shards)
        for worker in (unaware, api):
            assert ids(await select_for(worker, UNITS)) == ids(first)
            assert await asyncio.gather(*(worker.select(request_id=unit) for unit in UNITS)) == keyed
    receipts = [ok(await unaware.order(unit, "order", 7, revision=1)) for unit in UNITS]
    assert ids(receipts) == ids(first)
    assert sorted(row["long"] or 0 for row in await api.rows()) == [0] * len(UNITS) + [7] * len(UNITS)


@real_stores
async def test_first_visits_that_race_a_raise_make_one_pull_each(api, start_worker):
    await api.define(sticky_seconds=600, shards=2)
    other = await start_worker()
    for shards in (3, 5, 9):
        units = [f"{unit}-{shards}" for unit in UNITS]
        here, _, there = await asyncio.gather(
            select_for(api, units), api.change(shards=shards), select_for(other, units)
        )
        assert ids(here) == ids(there)
    assert len(await api.rows()) == 3 * len(UNITS)


@one_store
async def test_an_arm_that_one_shard_eliminates_is_eliminated_in_all(api, start_worker):
    await api.define(policy="se", shards=4, horizon=1000, unreported="ignore", explore_floor=0)
    await api.play(12, 100, {"a": 1, "b": 0}.get)
    other = await start_worker()
    assert {pull["arm"] for unit in UNITS for pull in [await other.select(request_id=unit)]} == {"a"}


@one_store
async def test_a_decision_learns_from_every_shard(api, start_worker):
    await api.define(shards=4, unreported="ignore")
    pulls = [pull for _ in range(8) for pull in await api.select_many(100)]
    await api.reward_all([pull for pull in pulls if shard_of(pull)], {"a": 0, "b": 1}.get)
    preview = await (await start_worker()).post("/experiments/ads/preview", json={})
    assert ok(preview)["probabilities"]["b"] > 0.9


@one_store
@pytest.mark.parametrize("shards", [1, 3])
async def test_the_context_model_counts_each_shard_s_examples_once(api, clock, shards):
    await api.define(shards=shards, unreported="ignore", policy="uniform")
    for _ in range(3):
        for device, liked in (("phone", "a"), ("writer", "b")) * 2:
            await api.play(1, 100, lambda arm, liked=liked: float(arm == liked), context={"device": device})
        clock.advance(60)
        await api.learn()
    await api.change(policy="thompson")
    preview = await api.post("/experiments/ads/preview", json={"context": {"device": "writer"}})
    assert ok(preview)["probabilities"]["b"] > 0.9
    seen = (await api.worker.read("ads", {"learner": ["seen"]})).found["learner"]["seen"]
    assert int(seen) == 2 * 1200  # each pull, and its reward


@real_stores
async def test_the_settled_export_misses_nothing_across_a_raise(api, clock):
    await api.define(shards=2, window_seconds=10, retention_seconds=1000)
    rows, cursor = {}, {}

    def outcomes(exported):
        return {row["pull_id"]: (row["long"], row["void"]) for row in exported}

    async def export_more():
        while True:
            page = ok(await api.get("/experiments/ads/pulls", params={"settled": True, "limit": 7, **cursor}))
            cursor["after"] = page["next"]
            rows.update(outcomes(page["pulls"]))
            if not page["pulls"]:
                return

    for shards in (2, 5):
        await api.change(shards=shards)
        pulls = await asyncio.gather(*(api.select(request_id=f"{unit}-{shards}", unit=unit) for unit in UNITS))
        await api.reward_all(pulls, lambda arm: 1)
        clock.advance(30)
        await export_more()
        for pull in pulls[::3]:
            ok(await api.feedback("long", pull, 0, revision=1))
    assert ok(await api.post("/experiments/ads/void", json={"unit": UNITS[1]})) == {"voided": 2}
    await export_more()
    assert rows == outcomes(await api.rows()) and len(rows) == 2 * len(UNITS)


@real_stores
async def test_a_deletion_empties_every_shard_and_nothing_comes_back(api, start_worker):
    await api.define(shards=4)
    unaware = await start_worker()
    pulls = await asyncio.gather(*(unaware.select(request_id=unit) for unit in UNITS))
    assert (await api.delete("/experiments/ads")).is_success
    for unit, pull in zip(UNITS[:8], pulls, strict=False):
        refusal(await unaware.post("/select", json={"experiment": "ads", "request_id": unit}), 404)
        refusal(await unaware.feedback("long", pull, 1), 404)
    await unaware.worker.tick()
    for shard in range(4):
        assert await api.worker.store.buckets(shard_space(space_of("ads"), shard), "", LAST, 10) == []
    await api.define(shards=4)
    assert (await unaware.stats())["arms"]["a"]["pulls"] == 0


@one_store
@pytest.mark.parametrize("down", [0, 2])
async def test_while_a_shard_is_away_the_others_serve_and_nothing_partial_is_shown(api, down):
    await api.define(shards=3, attribution="last_pull")
    before, outage = await select_for(api, UNITS), Outage(api.worker.store)
    outage.shards = {down}
    answers = await asyncio.gather(*(api.post("/select", json={"experiment": "ads", "unit": it}) for it in UNITS))
    assert [it.status_code for it in answers] == [503 if shard_of(pull) == down else 200 for pull in before]
    assert down not in {shard_of((await api.select_many(100))[0]) for _ in range(4)}
    items = [{"kind": "short", "pull_id": pull["pull_id"], "reward": 1} for pull in before]
    results = ok(await api.post("/feedback/batch", json={"items": items}))["results"]
    assert [it["code"] for it in results] == [it.status_code for it in answers]
    for path in ("stats", "pulls"):
        refusal(await api.get(f"/experiments/ads/{path}"), 503)
    assert "afterpull_pulls_total{" not in (await api.get("/metrics")).text
    outage.shards = set()
    made = len(UNITS) + sum(it.is_success for it in answers) + 400
    assert sum(arm["pulls"] for arm in (await api.stats())["arms"].values()) == made


@one_store
async def test_a_shard_that_missed_a_change_takes_it_when_it_is_back(api):
    await api.define(shards=3, attribution="last_pull")
    await select_for(api, UNITS)
    outage = Outage(api.worker.store)
    outage.shards = {1}
    assert "is stored" in refusal(await api.patch("/experiments/ads", json={"pinned": "b"}), 503)
    outage.shards = set()
    assert {pull["arm"] for pull in await select_for(api, UNITS)} == {"b"}
