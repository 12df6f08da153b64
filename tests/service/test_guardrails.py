"""An arm that breaks a guardrail is no longer served."""

import pytest

from tests.harness import ok, one_store, pull_item

pytestmark = pytest.mark.anyio
GUARDED = {"unsubscribe": {"at_most": 0.05, "label": "unsubscribes"}}


async def annoy(api, arm, count=30):
    """Each of these pulls gets the arm, a sale and an unsubscribe."""
    pulls = await api.select_many(count, eligible=[arm])
    await api.batch(pull_item(kind, it, reward=1) for it in pulls for kind in ("long", "unsubscribe"))
    await api.worker.finish_tasks()
    return pulls


async def served(api, **asked):
    return {it["arm"] for it in await api.select_many(200, **asked) if not it["holdout"]}


async def warnings(api):
    return {it["arm"]: it["message"] for it in (await api.stats())["warnings"] if it["code"] == "guardrail_broken"}


@pytest.mark.parametrize("shards", [1, 3])
async def test_every_worker_stops_serving_it_and_it_is_on_record(api, start_worker, shards):
    other = await start_worker()
    await api.define("abc", signals=GUARDED, shards=shards)
    await other.select()
    await annoy(api, "a")
    assert await served(other) == await served(api) == {"b", "c"}
    assert {it["arm"] for it in await api.slate(3)} == {"b", "c"}

    stats, rows = await other.stats(), await api.rows()
    assert [(it["stopped_by"], it["active"]) for it in stats["arms"].values()] == [
        ("unsubscribe", False),
        *[(None, True)] * 2,
    ]
    assert stats["arms"]["a"]["probability_best"] == 0 and "unsubscribes" in (await warnings(api))["a"]
    assert sum(it["eligible"] == ["b", "c"] for it in rows) == 402
    [change] = ok(await api.get("/experiments/ads/changes"))["changes"]
    assert (change["key"], change["fields"]) == (None, {"stopped": [{}, {"a": "unsubscribe"}]})
    assert 'afterpull_stopped_arms{experiment="ads",signal="unsubscribe"} 1.0' in (await api.get("/metrics")).text


@one_store
@pytest.mark.parametrize("policy", ["uniform", "ucb", "se", "pse", "opse"])
async def test_every_policy_obeys(api, policy):
    await api.define("abc", policy=policy, signals=GUARDED, explore_floor=0.2)
    await annoy(api, "a")
    assert await served(api) == {"b", "c"} and await served(api, eligible=["a"]) == {"a"}
    assert ok(await api.post("/experiments/ads/preview", json={}))["probabilities"]["a"] == 0


@one_store
async def test_the_arms_that_it_had_eliminated_come_back(api):
    await api.define("abc", policy="se", signals=GUARDED, horizon=100)
    await api.play(3, 300, lambda arm: float(arm == "a"))
    assert await served(api) == {"a"}
    await annoy(api, "a", 200)
    assert await served(api) == {"b", "c"}


@one_store
async def test_the_control_a_pin_and_the_last_arm_are_still_served(api):
    await api.define("abc", signals=GUARDED)
    await annoy(api, "a")
    await api.change(holdout={"arm": "a", "share": 0.5})
    pulls = await api.select_many(100)
    assert {(it["arm"] == "a", it["holdout"]) for it in pulls} == {(True, True), (False, False)}
    assert "control" in (await warnings(api))["a"]

    await api.change(holdout=None, pinned="a")
    assert await served(api) == {"a"} and "pinned" in (await warnings(api))["a"]

    await api.change(pinned=None)
    for arm in "cb":
        await annoy(api, arm, 100)
    assert await served(api) == {"b"} and "no other arm" in (await warnings(api))["b"]
    assert await served(api, eligible=["a", "c"]) == {"c"} and (await api.stats())["verdict"]["winner"] is None


@one_store
async def test_it_cannot_win(api, clock):
    await api.define("abc", policy="uniform", signals=GUARDED, window_seconds=1)
    pulls = await api.select_many(900)
    await api.reward_all(pulls[::2], {"a": 1, "b": 0.5}.get)
    await api.reward_all(pulls, {"a": 1}.get, "unsubscribe")
    clock.advance(5)
    assert (await api.stats())["verdict"]["winner"] == "b"


@one_store
async def test_a_sticky_user_leaves_it(api):
    await api.define(signals=GUARDED, sticky_seconds=600)
    await api.select(unit="u", eligible=["a"])
    await annoy(api, "a")
    assert [((it := await api.select(unit="u"))["arm"], it["repeat"]) for _ in range(2)] == [("b", False), ("b", True)]


@one_store
async def test_a_changed_guardrail_judges_it_anew(api):
    await api.define(policy="uniform", signals=GUARDED)
    pulls = await annoy(api, "a")
    await api.batch(pull_item("unsubscribe", it, reward=0, revision=1) for it in pulls[::2])
    for terms, arms in (
        ({"label": "opt-outs"}, {"b"}),
        ({"at_most": 0.04}, {"b"}),
        ({"at_most": 0.06}, {"b"}),
        ({"at_most": 0.9}, {"a", "b"}),
    ):
        await api.change(signals={"unsubscribe": terms})
        assert await served(api) == arms


@one_store
async def test_too_few_events_stop_an_arm_only_once_they_are_overdue(api, clock):
    await api.define(policy="uniform", signals={"loaded": {"at_least": 0.8}})
    pulls = await api.select_many(400)
    clock.advance(1)
    await api.reward_all(pulls, {"b": 1}.get, "loaded")
    clock.advance(3)
    assert await warnings(api) == {}
    clock.advance(30)
    assert list(await warnings(api)) == ["a"]
    await api.reward_all(pulls, {"a": 1}.get, "loaded")
    assert await warnings(api) == {}


@one_store
async def test_a_stop_goes_when_the_pulls_that_showed_it_are_voided(api):
    await api.define(policy="uniform", signals=GUARDED)
    await api.batch(pull_item("void", it) for it in await annoy(api, "a"))
    await api.learn()
    assert await served(api) == {"a", "b"} and len(ok(await api.get("/experiments/ads/changes"))["changes"]) == 2


@one_store
async def test_reporting_that_lags_for_all_arms_stops_none(api, clock):
    await api.define(policy="uniform", signals={"loaded": {"at_least": 0.8}})
    for reported in (1, 1, 2, 2, 2):
        await api.reward_all((await api.select_many(600))[::reported], lambda arm: 1, "loaded")
        clock.advance(3600)
        assert await warnings(api) == {}


@one_store
async def test_under_ignore_silence_is_unknown_only_once_zeros_are_posted(api, clock):
    await api.define(policy="ucb", signals=GUARDED, window_seconds=10)
    for reward, stopped in ((1, []), (0, ["a", "b"])):
        await api.reward_all(
            [it for arm in "ab" for it in (await api.select_many(1000, eligible=[arm]))[:20]],
            lambda arm, it=reward: it,
            "unsubscribe",
        )
        clock.advance(20)
        assert sorted(await warnings(api)) == stopped
        assert ("zeros_missing" in str((await api.stats())["warnings"])) == (not stopped)


@one_store
async def test_a_long_good_past_does_not_hide_a_bad_present(api, clock):
    await api.define(policy="uniform", signals=GUARDED)
    for _ in range(10):
        await api.select_many(1000)
    clock.advance(86_400)
    await annoy(api, "a", 100)
    assert list(await warnings(api)) == ["a"]
