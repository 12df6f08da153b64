"""Requests with candidates: what is refused, what is repeated, and what the export keeps."""

import numpy as np
import pytest

from afterpull.offline import replay
from tests.harness import ok, one_store, real_stores, refusal
from tests.service.catalogs import catalog, item, train

pytestmark = pytest.mark.anyio


@one_store
@pytest.mark.parametrize("policy", ["ucb", "se", "pse", "uniform"])
async def test_other_policies_take_candidates_as_the_eligible_arms(api, policy):
    await api.define("abc", policy=policy, log_candidates=0.5)
    pulls = await api.select_many(60, candidates=["c", {"arm": "a", "features": {"x": 1}, "boost": 9}])
    assert {(it["arm"], it["propensity"]) for it in pulls} == {("a", 0.5), ("c", 0.5)}
    assert {str([it["probability"] for it in row["candidates"] or ()]) for row in await api.rows()} == {
        "[]",
        "[0.5, 0.5]",
    }


@real_stores
@pytest.mark.parametrize("shards", [1, 2])
async def test_users_keep_their_arms_and_orders_find_them_by_name(api, clock, shards):
    await catalog(api, sticky_seconds=100, attribution="last_click", shards=shards)
    slate = await api.slate(3, candidates=list("abc"), unit="u")
    assert await api.slate(3, candidates=list("xcba"), unit="u") == [it | {"repeat": True} for it in slate]
    assert not (await api.slate(3, candidates=list("xyc"), unit="u"))[0]["repeat"]
    by_arm = {it["arm"]: it["pull_id"] for it in slate}
    clock.advance(10)
    assert ok(await api.order("u", "o1", arm="a"))["pull_id"] == by_arm["a"]
    assert ok(await api.order("u", "o1", 0.5, arm="b"))["pull_id"] == by_arm["b"]
    assert ok(await api.order("u", "o1", arm="a"))["status"] == "duplicate"
    for _ in range(2):
        assert ok(await api.order("u", "o1", arm="never shown"))["status"] == "unattributed"
    assert ok(await api.order("u", "o2", 0.25, arm="c"))["pull_id"] != by_arm["c"]
    ok(await api.feedback("short", {"pull_id": by_arm["c"]}, 1, occurred_at=clock.text(-5)))
    assert await api.revenue() == {by_arm["a"]: 1, by_arm["b"]: 0.5, by_arm["c"]: 0.25}
    assert (await api.stats())["unattributed"] == 1


@one_store
async def test_a_request_id_covers_the_candidates(api):
    await catalog(api)
    first = await api.select(candidates=[item(0), item(1)], request_id="r")
    assert await api.select(candidates=[item(0), item(1)], request_id="r") == first
    other = {"experiment": "ads", "candidates": [item(0), item(3)], "request_id": "r"}
    assert "another body" in refusal(await api.post("/select", json=other), 409)


@one_store
@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, "candidates: 'ads' is a catalogue"),
        ({"candidates": []}, "at least 1 item"),
        ({"candidates": "a"}, "valid array"),
        ({"candidates": list(map(str, range(501)))}, "has 501 entries; the limit is 500"),
        ({"candidates": ["a", {"arm": "a"}]}, "'a' is sent more than once"),
        ({"candidates": [1, 2]}, "each must be the name of an arm, as a string"),
        ({"candidates": ["a"], "eligible": ["a"]}, "only one of the two"),
        ({"candidates": [{"features": {}}]}, "candidates.0.arm: Field required"),
        ({"candidates": ["a", {"arm": "b", "score": 1}]}, "candidates.1.score: unknown field"),
        ({"candidates": ["a\tb"]}, "candidates.0.arm"),
        ({"candidates": [{"arm": "a", "boost": 0}]}, "candidates.0.boost: Input should be greater than 0"),
        ({"candidates": [{"arm": "a", "features": {"tags": ["x"]}}]}, "candidates.0.features.tags: must be a string"),
        ({"candidates": [{"arm": "a", "features": {"n": 1e101}}]}, "candidates.0.features.n: must be a string"),
        ({"candidates": [{"arm": "a", "features": {"": 1}}]}, "at least 1 character"),
        ({"candidates": [{"arm": "a", "features": dict.fromkeys(map(str, range(51)), 1)}]}, "at most 50 items"),
        ({"candidates": [{"arm": "a", "features": dict.fromkeys(map(str, range(50)), "é" * 256)}]}, "limit is 16384"),
    ],
)
async def test_bad_candidates_are_refused_with_their_cause(api, fields, cause):
    await catalog(api)
    response = await api.post("/select", json={"experiment": "ads", **fields})
    assert cause in refusal(response, 422) and response.json()["field"] == "candidates"


@one_store
async def test_what_a_catalogue_cannot_be(api):
    for fields, cause in (({"policy": "ucb"}, "policy: ucb needs a list"), ({"arms": ["a"]}, "arms: a catalogue has")):
        assert cause in refusal(await api.put("/experiments/ads", json={"catalog": True, **fields}), 422)
    assert ok(await api.put("/experiments/ads", json=(made := await catalog(api)))) == made
    assert (await api.stats())["arms"] == {} and ok(await api.get("/experiments/ads/history"))
    assert "needs a list" in refusal(await api.patch("/experiments/ads", json={"policy": "se"}), 422)
    many = {"experiment": "ads", "eligible": list(map(str, range(501)))}
    assert "the limit is 500" in refusal(await api.post("/select", json=many), 422)
    assert "catalog" in refusal(await api.patch("/experiments/ads", json={"catalog": False, "arms": ["a"]}), 409)


@one_store
async def test_large_candidates_are_kept_within_bounds(api):
    await catalog(api, log_candidates=1)
    rng = np.random.default_rng(1)
    candidates = [{"arm": str(at), "features": {"text": rng.bytes(128).hex()}} for at in range(500)]
    await api.select_many(1000, candidates=candidates)
    pages = [ok(await api.get("/experiments/ads/pulls"))]
    while pages[-1]["next"]:
        pages.append(ok(await api.get("/experiments/ads/pulls", params={"after": pages[-1]["next"]})))
    rows = [row for page in pages for row in page["pulls"]]
    assert len(rows) == 1000 and len(pages) > 1 and 40 < sum(bool(row["candidates"]) for row in rows) < 70


@one_store
@pytest.mark.parametrize("listed", [False, True])
@pytest.mark.slow
async def test_an_export_is_replayed_alike_in_every_format(api, clock, tmp_path, listed):
    odd = {"arm": 'hats-"é\\', "features": {"kind": 'a "b"\\\n\t,é', "new": True, "none": None}}
    names = [item(it)["arm"] for it in range(40)] + [odd["arm"]]
    await catalog(api, policy="uniform", log_candidates=0.6, **{"catalog": False, "arms": names} if listed else {})
    await api.select_many(9, candidates=[odd])
    await train(api, clock, rounds=10)
    clock.advance(1100)
    results = [replay(await api.rows(), ["thompson"])]
    for ending in ("csv", "jsonl", "parquet"):
        page = await api.get("/experiments/ads/pulls", params={"format": ending, "limit": 10_000})
        (path := tmp_path / f"log.{ending}").write_bytes(page.content)
        results.append(replay(path, ["thompson"]))
    first, *others = (it.policies["thompson"].gain for it in results)
    assert 0 < first.interval[0] < 0.17 < first.interval[1]
    assert [it.value for it in others] == pytest.approx([first.value] * 3)
