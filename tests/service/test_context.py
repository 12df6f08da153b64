"""Personalising over HTTP."""

import asyncio
from collections import Counter

import numpy as np
import pytest

from afterpull.api.access import Access
from afterpull.experiments import backup
from afterpull.fitting import process
from afterpull.offline import replay
from afterpull.store.urls import store_at
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio
PHONE, LAPTOP = {"device": "phone"}, {"device": "laptop"}
BEST = {"phone": "a", "laptop": "b"}


async def train(api, clock, rounds=6, best=BEST):
    rng, pulls = np.random.default_rng(1), []
    for _ in range(rounds):
        for device in best:
            for country in ("FR", "DE"):
                batch = await api.select_many(100, context={"device": device, "country": country}, unit=device)
                hits = [pull for pull in batch if rng.random() < (0.5 if pull["arm"] == best[device] else 0.15)]
                for kind in ("short", "long"):
                    await api.reward_all(hits, lambda arm: 1, kind)
                pulls += batch
        clock.advance(3)
        await api.learn()
    return pulls


async def preview(api, context, **fields):
    return ok(await api.post("/experiments/ads/preview", json={"context": context, **fields}))["probabilities"]


async def personalises(api):
    return (await preview(api, PHONE))["a"] > 0.85 and (await preview(api, LAPTOP))["b"] > 0.85


@one_store
async def test_experiments_take_turns_to_be_fitted(api, clock):
    names = list("uvwxyz")
    for name in names:
        await api.define(name=name)
    for _ in range(2):  # each is due at every round
        for name in names:
            await api.select_many(50, name, context=PHONE)
        clock.advance(100)
        await api.learn()
    assert all([(await api.stats(name))["context"] for name in names])


@one_store
@pytest.mark.slow
async def test_contexts_do_not_widen_the_holdouts_lift(api, clock):
    await api.define(holdout={"arm": "a", "share": 0.3}, window_seconds=2)
    rng = np.random.default_rng(0)
    for device in list(BEST) * 6:
        await api.play(1, 500, lambda arm: 1 if rng.random() < 0.3 else None, context={"device": device})
        clock.advance(3)
        await api.learn()
    holdout = (await api.stats())["holdout"]
    binomial = 2 * 1.96 * sum(0.3 * 0.7 / holdout[side]["pulls"] for side in ("control", "treated")) ** 0.5
    assert holdout["lift"]["upper"] - holdout["lift"]["lower"] == pytest.approx(binomial, rel=0.3)


@one_store
async def test_each_visitor_gets_their_arm_and_stats_say_why(api, clock):
    await api.define()
    await train(api, clock, rounds=12)
    assert await personalises(api)
    assert (await preview(api, {"device": "watch", "age": 31})).keys() == {"a", "b"}
    assert await preview(api, PHONE, eligible=["b"]) == {"b": 1}
    stats = await api.stats()
    context = stats["context"]
    assert [(it["name"], it["matters"]) for it in context["features"]] == [("device", True), ("country", False)]
    assert {it["when"]["device"]: it["best_arm"] for it in context["segments"]} == BEST
    assert context["gain"]["lower"] < 0.175 < context["gain"]["upper"] < 0.3
    assert all(arm["lower"] < 0.325 < arm["upper"] for arm in stats["arms"].values())
    assert (stats["verdict"]["winner"], stats["warnings"]) == (None, [])


@one_store
async def test_the_propensity_is_exact_for_the_context(api, clock):
    await api.define("abc", explore_floor=0.3)
    await train(api, clock, rounds=2)
    for context in (PHONE, LAPTOP, None):
        pulls = await api.select_many(1000, context=context)
        counts = Counter(pull["arm"] for pull in pulls)
        assert all(abs(counts[pull["arm"]] / 1000 - pull["propensity"]) < 0.05 for pull in pulls)
    probabilities, pull = await preview(api, PHONE), await api.select(context=PHONE)
    assert pull["propensity"] == probabilities[pull["arm"]]


@real_stores
async def test_what_was_learned_is_shared_and_outlasts_records_and_a_backup(api, start_worker, clock, tmp_path):
    await api.define(window_seconds=100)
    await train(api, clock)
    clock.advance(500)
    await api.learn()
    assert await api.rows() == [] and await personalises(await start_worker())
    with (tmp_path / "copy.gz").open("wb") as file:
        await backup.back_up(api.worker.store, file)
    copy = await start_worker(store_at(f"sqlite:///{tmp_path}/copy.db", 30))
    await backup.restore(copy.worker.store, tmp_path / "copy.gz")
    await copy.select(context=PHONE)
    clock.advance(100)
    await copy.learn()
    assert await personalises(copy) and (await copy.stats())["context"]["as_of"] == clock.text()


@one_store
async def test_voids_reach_the_model(api, clock):
    await api.define()
    start = clock.text()
    await train(api, clock, best={"phone": "b", "laptop": "a"})
    ok(await api.post("/experiments/ads/void", json={"from": start, "to": clock.text()}))
    clock.advance(100)
    await api.learn()
    await train(api, clock, rounds=4)
    assert await personalises(api)


@real_stores
async def test_two_workers_that_fit_at_once_fold_each_example_once(api, start_worker, clock):
    other = await start_worker()
    await api.define()
    await api.select_many(200, context=PHONE)
    await other.select(context=PHONE)
    await api.worker.tick()
    clock.advance(20)  # the lease runs out, as if the first worker had hung
    await asyncio.gather(other.learn(), api.worker.finish_tasks())
    status = (await api.worker.read("ads", {"learner": None})).found["learner"]
    assert (float(status["new"]), int(status["seen"])) == (0, 201)


@one_store
async def test_a_fit_that_fails_leaves_the_last_model_serving(api, clock, monkeypatch):
    await api.define()
    await train(api, clock)
    with monkeypatch.context() as patched:
        patched.setattr(process, "fit_taught_contexts", lambda *_: 1 / 0)
        await train(api, clock, rounds=1)
        assert await personalises(api)
        assert [it["code"] for it in (await api.stats())["warnings"]] == ["fitting_failed"]
        assert 'code="fitting_failed"' in (await api.get("/metrics")).text
    await train(api, clock, rounds=1)
    assert (await api.stats())["warnings"] == []


@one_store
async def test_bad_features_are_named_and_do_no_harm(api, clock):
    await api.define()
    rng = np.random.default_rng(1)
    for turn in range(12):
        devices = rng.choice(list(BEST), 100).tolist()
        junk = [
            {"user": f"u{turn}-{n}", "sent": clock.ms, "zip": rng.choice([75, "75"], 1).tolist()[0] if n % 2 else 75}
            for n in range(100)
        ]
        pulls = await asyncio.gather(
            *(api.select(context={"device": it, **more}) for it, more in zip(devices, junk, strict=True))
        )
        hits = [
            pull
            for pull, it in zip(pulls, devices, strict=True)
            if rng.random() < (0.6 if pull["arm"] == BEST[it] else 0.1)
        ]
        await api.reward_all(hits, lambda arm: 1)
        clock.advance(3)
        await api.learn()
    assert {it["feature"] for it in (await api.stats())["warnings"] if it["code"] == "bad_feature"} == {
        "user",
        "sent",
        "zip",
    }
    assert await personalises(api)


@one_store
@pytest.mark.parametrize(
    ("context", "cause"),
    [
        ("[1]", "object"),
        ('{"a": [1]}', "'a' must be"),
        ('{"a": NaN}', "finite"),
        ('{"a": 1%s}' % ("0" * 400), "finite"),
        ('{"": 1}', "name"),
        ('{"a": "%s"}' % ("x" * 257), "256"),
        ("{" + ",".join(f'"f{n}": 1' for n in range(101)) + "}", "limit is 100"),
    ],
    ids=range(7),
)
async def test_a_bad_context_names_its_cause(api, context, cause):
    await api.define()
    body, json = f'{{"experiment": "ads", "context": {context}}}', {"content-type": "application/json"}
    assert cause in refusal(await api.post("/select", content=body, headers=json), 422)


@one_store
async def test_a_request_id_is_tied_to_its_context(api):
    await api.define(policy="ucb")
    pull = await api.select(request_id="r", context={"a": 1, "b": "x", "c": None})
    assert await api.select(request_id="r", context={"b": "x", "a": 1.0}) == pull
    refusal(
        await api.post("/select", json={"experiment": "ads", "request_id": "r", "context": {"a": 2, "b": "x"}}), 409
    )
    assert [row["context"] for row in await api.rows()] == [{"a": 1, "b": "x"}]


@one_store
async def test_an_experiment_without_context_pays_nothing_and_a_reader_may_preview(api, start_worker):
    await api.define()
    await api.select(context={"unknown": None})
    await api.learn()
    assert not {"examples", "learner", "context"} & set(await api.buckets())
    reader = await start_worker(access=Access({"reader": ["key"]}))
    reader.headers["authorization"] = "Bearer key"
    assert await preview(reader, PHONE) == {"a": 0.5, "b": 0.5} and (await api.stats())["pulls"] == 1
    refusal(await reader.post("/experiments/ads/void", json={"unit": "u"}), 403)


@one_store
async def test_a_slate_is_personalised_for_sticky_users_beside_a_holdout(api, clock):
    await api.define("abc", holdout={"arm": "c", "share": 0.0001})
    await train(api, clock)
    await api.change(sticky_seconds=60)
    for device, best in BEST.items():
        slates = await asyncio.gather(
            *(api.slate(1, context={"device": device}, unit=f"{device}{n}") for n in range(50))
        )
        assert sum(slate[0]["arm"] == best for slate in slates) > 40


@one_store
@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
@pytest.mark.slow
async def test_an_export_replays_with_its_contexts(api, clock, tmp_path, ending):
    await api.define(policy="uniform", unreported="zero")
    await train(api, clock, rounds=8)
    answer = await api.get(f"/experiments/ads/pulls?format={ending}&limit=10000")
    (path := tmp_path / f"log.{ending}").write_bytes(answer.content)
    found = replay(path, ["thompson"]).policies
    assert found["thompson"].value > found["thompson:no-context"].value + 0.05


@one_store
async def test_no_segment_is_said_to_do_best_with_an_arm_that_is_stopped(api, clock):
    await api.define("abc", signals={"complaint": {"at_most": 0.01}})
    await train(api, clock)
    await api.reward_all(await api.select_many(1_000, eligible=["a"]), lambda arm: 1, "complaint")
    assert (await api.stats())["arms"]["a"]["stopped_by"] == "complaint"
    await api.learn()
    context = (await api.stats())["context"]
    assert "a" not in {context["best_single_arm"], *(it["best_arm"] for it in context["segments"])}
