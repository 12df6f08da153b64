import asyncio
from urllib.parse import quote

import pytest

from afterpull.schema import limits
from afterpull.schema.definition import Definition
from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio


@one_store
async def test_an_a_b_test_counts_silence_as_zero_and_an_existing_one_keeps_what_it_has(api):
    assert (await api.define(policy="uniform"))["unreported"] == "zero"
    await api.define(name="earlier", policy="uniform", unreported="ignore")
    await api.select("earlier")
    assert (await api.define(name="earlier", policy="uniform"))["unreported"] == "ignore"


async def test_an_experiment_is_created_once_and_shows_its_defaults(api):
    first, again = [await api.put("/experiments/ads", json={"arms": ["a", "b"]}) for _ in range(2)]
    assert (first.status_code, again.status_code) == (201, 200)
    assert first.json() == ok(await api.get("/experiments/ads")) == {
        "arms": ["a", "b"],
        "policy": "thompson",
        "kappa": 0,
        "short_max": 1,
        "long_max": 1,
        "cap_rewards": False,
        "refund_seconds": 7_776_000,
        "horizon": 1_000_000,
        "shards": 1,
        "window_seconds": 604_800,
        "grace_seconds": 0,
        "retention_seconds": 1_209_600,
        "explore_floor": 0,
        "holdout": None,
        "unreported": "zero",
        "sticky_seconds": 0,
        "signals": {},
        "catalog": False,
        "log_candidates": 0.01,
        **dict.fromkeys(["attribution", "pinned", "description", "short_label", "long_label"]),
    }  # fmt: skip
    assert (await api.put("/experiments/ads", json=first.json())).status_code == 200
    assert ok(await api.get("/experiments")) == {"experiments": [{"name": "ads", **first.json()}]}


@one_store
async def test_defaults_follow_the_other_fields(api):
    made = await api.define(policy="ucb", kappa=0.25, window_seconds=10, grace_seconds=5, horizon=1e4)
    assert [made[field] for field in ("short_max", "unreported", "retention_seconds")] == [0.25, "ignore", 30]


async def test_only_some_fields_may_change(api):
    await api.define()
    assert "kappa" in refusal(await api.put("/experiments/ads", json={"arms": ["a", "b"], "kappa": 0.5}), 409)
    changes = {"explore_floor": 0.1, "holdout": {"arm": "c", "share": 0.1}, "retention_seconds": 1e6}
    assert (await api.define("bc", **changes)).items() >= changes.items()


async def test_if_match_stops_a_lost_update(api):
    refusal(await api.put("/experiments/ads", json={"arms": ["a"]}, headers={"if-match": "*"}), 412)
    await api.define()
    seen = {"if-match": (await api.get("/experiments/ads")).headers["etag"]}
    ok(await api.put("/experiments/ads", json={"arms": ["a", "c"]}, headers=seen))
    refusal(await api.put("/experiments/ads", json={"arms": ["a", "d"]}, headers=seen), 412)
    refusal(await api.delete("/experiments/ads", headers=seen), 412)


async def test_deleting_leaves_nothing_and_old_ids_name_no_new_pull(api, start_worker):
    other = await start_worker()
    await api.define()
    old = await other.select(request_id="r")
    assert (await api.delete("/experiments/ads")).status_code == 204
    assert (await api.buckets(), await api.worker.store.spaces()) == ([], [])
    refusal(await other.post("/select", json={"experiment": "ads"}), 404)
    refusal(await api.delete("/experiments/ads"), 404)
    await api.define()
    assert (await other.select(request_id="r"))["pull_id"] != old["pull_id"]
    refusal(await other.feedback("long", old, 1), 404)
    assert (await api.stats())["pulls"] == 1


async def test_requests_for_unknown_names_store_nothing(api):
    refusal(await api.post("/select", json={"experiment": "nope", "request_id": "r"}), 404)
    for path in ("", "/stats", "/history", "/pulls"):
        refusal(await api.get(f"/experiments/nope{path}"), 404)
    for pull_id in ("", "x", "0" * 40):
        refusal(await api.feedback("long", {"pull_id": pull_id}, 1), 404)
    assert (await api.buckets("nope"), await api.worker.store.spaces()) == ([], [])


@pytest.mark.parametrize("name", ["Black Friday", "{a}:*", "広告", "a'; DROP TABLE cells;--", "50%?#"])
async def test_names_stay_text(api, name):
    await api.define([name, "b"], quote(name, safe=""))
    await api.feedback("long", await api.select(name, eligible=[name]), 1)
    assert (await api.stats(quote(name, safe="")))["arms"][name]["long_count"] == 1


@one_store
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"arms": []}, "arms"),
        ({"arms": ["a", "a"]}, "distinct"),
        ({"arms": ["x" * 129]}, "128"),
        ({"arms": [str(number) for number in range(1001)]}, "1000"),
        ({"policy": "greedy"}, "pse:pooled"),
        ({"kappa": 1.5}, "kappa"),
        ({"kapa": 0.5}, "kapa"),
        ({"window_seconds": 0}, "window_seconds"),
        ({"retention_seconds": 5}, "retention_seconds"),
        ({"holdout": {"arm": "z", "share": 0.1}}, "holdout.arm"),
    ],
)
async def test_a_bad_definition_names_its_cause(api, fields, named):
    assert named in refusal(await api.put("/experiments/ads", json={"arms": ["a"], **fields}), 422)


@one_store
async def test_the_number_of_experiments_is_limited(api, monkeypatch):
    monkeypatch.setattr(limits, "EXPERIMENTS", 1)
    await api.define()
    assert "at most 1" in refusal(await api.put("/experiments/more", json={"arms": ["a"]}), 422)


async def test_replicas_create_a_configured_experiment_once_and_only_warn_of_a_difference(start_worker, caplog):
    workers = await asyncio.gather(*(start_worker(experiments={"ads": Definition(arms=["a"])}) for _ in range(4)))
    assert len({(await worker.get("/experiments/ads")).headers["etag"] for worker in workers}) == 1
    late = await start_worker(experiments={"ads": Definition(arms=["a", "b"])})
    assert ok(await late.get("/experiments/ads"))["arms"] == ["a"]
    assert "differs from the config file in arms" in caplog.text
