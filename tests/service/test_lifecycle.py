"""Changing an experiment while it runs."""

import hashlib
import logging

import pytest

from afterpull.api.access import Access
from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio


async def test_patch_changes_only_what_it_names_and_is_logged(start_worker, clock, caplog):
    caplog.set_level(logging.INFO, "afterpull")
    api = await start_worker(access=Access({"admin": ["a-long-admin-key"]}))
    api.headers["authorization"] = "Bearer a-long-admin-key"
    before = await api.define(holdout={"arm": "a", "share": 0.1}, explore_floor=0.1, retention_seconds=1e7)
    await api.select()
    assert await api.change(arms=["a", "c"], long_label="sales") == before | {"arms": ["a", "c"], "long_label": "sales"}
    await api.change(arms=["a", "c"])
    assert (await api.change(holdout=None))["holdout"] is None

    key = hashlib.sha256(b"a-long-admin-key").hexdigest()[:8]
    assert ok(await api.get("/experiments/ads/changes"))["changes"] == [
        {"time": clock.text(), "key": key, "fields": {"arms": [["a", "b"], ["a", "c"]], "long_label": [None, "sales"]}},
        {"time": clock.text(), "key": key, "fields": {"holdout": [before["holdout"], None]}},
    ]
    await api.delete("/experiments/ads")
    assert f"holdout changed, with the key {key}" in caplog.text and "deleted" in caplog.text
    assert "a-long-admin-key" not in caplog.text


async def test_evidence_and_pending_pulls_survive_a_change_of_policy(api):
    await api.define(policy="se", horizon=100)
    await api.play(4, 100, {"a": 1, "b": 0}.get)
    pending = await api.select()
    assert not (await api.arm("b"))["active"]
    assert (await api.change(policy="thompson"))["unreported"] == "ignore"
    ok(await api.feedback("long", pending, 1))
    assert (await api.arm("b"))["active"] and (await api.stats())["pulls"] == 401
    assert ok(await api.post("/experiments/ads/preview", json={}))["probabilities"]["a"] > 0.9


async def test_grace_can_be_extended_during_an_outage(api, clock):
    await api.define("a", window_seconds=100)
    closed = await api.select()
    clock.advance(50)
    pull = await api.select()
    clock.advance(60)
    await api.worker.tick()
    assert "retention_seconds" in refusal(await api.patch("/experiments/ads", json={"grace_seconds": 500}), 422)
    await api.change(grace_seconds=500, retention_seconds=2000)
    clock.advance(300)
    ok(await api.feedback("long", pull, 1, occurred_at=clock.text(-330)))
    refusal(await api.feedback("long", closed, 1, occurred_at=clock.text(-380)), 410)
    clock.advance(300)
    stats = await api.stats()
    assert (stats["arms"]["a"]["long_mean"], stats["delay"]["quantiles"]["p50"]) == (0.5, pytest.approx(30, rel=0.25))


@one_store
async def test_anything_may_change_before_the_first_pull_and_not_after(api, clock):
    await api.define("a")
    assert (await api.change(window_seconds=10, long_max=5, unreported="ignore", horizon=1e3))["long_max"] == 5
    pull = await api.select()
    assert pull["expires_at"] == clock.text(10)
    assert "long_max (now 5" in refusal(await api.patch("/experiments/ads", json={"long_max": 9}), 409)


@one_store
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"pined": "a"}, "pined"),
        ({"pinned": "z"}, "pinned"),
        ({"arms": None}, "arms"),
        ({"unreported": None}, "null"),
        ({"arms": ["a", "a"]}, "distinct"),
        ({"kappa": 2}, "kappa"),
    ],
)
async def test_a_bad_patch_names_its_cause(api, fields, cause):
    await api.define()
    assert cause in refusal(await api.patch("/experiments/ads", json=fields), 422)


@one_store
async def test_conditions_stop_a_lost_update_and_an_overwrite(api):
    only_new = {"if-none-match": "*"}
    created = await api.put("/experiments/ads", json={"arms": ["a"]}, headers=only_new)
    refusal(await api.put("/experiments/ads", json={"arms": ["b"]}, headers=only_new), 412)
    seen = {"if-match": created.headers["etag"]}
    ok(await api.patch("/experiments/ads", json={"pinned": "a"}, headers=seen))
    refusal(await api.patch("/experiments/ads", json={"pinned": None}, headers=seen), 412)
    refusal(await api.patch("/experiments/nope", json={}), 404)


@one_store
async def test_a_put_that_predates_a_field_leaves_it_alone(api):
    await api.define()
    await api.change(pinned="a", sticky_seconds=5)
    assert (await api.define("abc")).items() >= {"pinned": "a", "sticky_seconds": 5}.items()
    assert (await api.define("abc", pinned=None))["pinned"] is None


@one_store
async def test_a_pinned_arm_gets_all_traffic_but_the_holdouts_and_the_verdict_stays(api):
    await api.define("abc", policy="uniform", holdout={"arm": "c", "share": 0.2})
    await api.play(2, 300, {"a": 0.9, "b": 0.2, "c": 0}.get)
    await api.change(pinned="b")
    pulls = await api.play(8, 500, {"b": 1, "c": 0}.get)
    assert {(it["arm"], it["propensity"], it["holdout"]) for it in pulls} == {("b", 1, False), ("c", 1, True)}
    assert (await api.select(eligible=["a"]))["arm"] == "a"
    assert ok(await api.post("/experiments/ads/preview", json={}))["probabilities"] == {"a": 0, "b": 1, "c": 0}
    assert (await api.stats())["verdict"]["winner"] == "a"
