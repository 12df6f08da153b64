"""A batch of selects with a row for each recipient."""

from collections import Counter

import numpy as np
import pytest

from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio
any_shards = pytest.mark.parametrize("shards", [1, 3])


async def send(api, requests, **fields):
    return await api.post("/select/batch", json={"experiment": "ads", "requests": requests, **fields})


@any_shards
async def test_each_row_gets_its_own_pull_in_order(api, shards):
    await api.define("abc", shards=shards, attribution="last_pull")
    rows = [{"unit": f"u{it}", "context": {"n": it}, "eligible": ["abc"[it % 3]]} for it in range(60)]
    last = {"candidates": [{"arm": "c", "features": {"price": 3}}]}
    pulls = ok(await send(api, [*rows, last], request_id="r"))["pulls"]
    assert "".join(it["arm"] for it in pulls) == "abc" * 20 + "c"
    exported = {it["pull_id"]: it for it in await api.rows()}
    assert [exported[it["pull_id"]]["context"] for it in pulls] == [*(it["context"] for it in rows), None]
    assert exported[pulls[-1]["pull_id"]]["features"] == {"price": 3}
    assert ok(await api.order("u7", "o1"))["pull_id"] == pulls[7]["pull_id"]


@real_stores
@any_shards
async def test_a_batch_is_safe_to_repeat_by_its_own_id_or_by_those_of_its_rows(api, start_worker, shards):
    await api.define(shards=shards)
    other, rows = await start_worker(), [{"unit": f"u{it}", "request_id": f"r{it}"} for it in range(30)]
    first = ok(await send(api, rows))["pulls"]
    assert ok(await send(other, [{"request_id": "new"}, *rows[::-1]]))["pulls"][:0:-1] == first
    assert await other.select(**rows[3]) == first[3]
    whole = ok(await send(api, [{}, {}, {"unit": "u"}], request_id="whole"))
    assert ok(await send(other, [{}, {}, {"unit": "u"}], request_id="whole")) == whole
    refusal(await send(other, [{}, {}, {"unit": "v"}], request_id="whole"), 409)
    assert (await api.stats())["pulls"] == 34


@one_store
async def test_a_batch_is_not_served_again_when_the_experiment_starts_or_stops_indexing_its_units(api):
    await api.define()
    rows = [{"unit": f"u{it}"} for it in range(20)]
    ok(await send(api, rows, request_id="before"))
    await api.change(attribution="last_pull")
    refusal(await send(api, rows, request_id="before"), 409)
    during = ok(await send(api, rows, request_id="during"))
    await api.change(attribution=None)
    assert ok(await send(api, rows, request_id="during")) == during and (await api.stats())["pulls"] == 40


@one_store
@any_shards
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ({"eligible": ["z"]}, "requests.20: eligible: 'z' is not an arm"),
        ({"context": {"a": []}}, "requests.20.context"),
    ],
)
async def test_a_bad_row_is_named_and_no_pull_is_made(api, shards, bad, cause):
    await api.define(shards=shards)
    for good in ([{}] * 20, [{"request_id": str(it)} for it in range(20)]):
        assert cause in refusal(await send(api, [*good, bad], request_id="r"), 422)
    assert (await api.stats())["pulls"] == 0


@one_store
async def test_a_reused_id_fails_its_batch_and_makes_no_pull(api):
    await api.define()
    await api.select(request_id="r", unit="u1")
    assert "requests.1: This request_id" in refusal(await send(api, [{}, {"request_id": "r", "unit": "u2"}]), 409)
    assert "same request_id" in refusal(await send(api, [{"request_id": "s"}] * 2), 422)
    assert "one of count and requests" in refusal(await send(api, [{}], count=1), 422)
    assert "in each of them" in refusal(await send(api, [{}], eligible=["a"]), 422)
    refusal(await send(api, [{}], experiment="other"), 404)
    assert (await api.stats())["pulls"] == 1


@one_store
@any_shards
async def test_rows_are_checked_against_the_arms_that_another_worker_has_just_changed(api, start_worker, shards):
    await api.define(shards=shards)
    await api.select()
    other, rows = await start_worker(), [*({"request_id": str(it)} for it in range(9)), {"eligible": ["c"]}]
    await other.change(arms=["a", "b", "c"])
    assert ok(await send(api, rows[-2:]))["pulls"][1]["arm"] == "c"
    await other.change(arms=["a", "b"])
    assert "requests.9: eligible" in refusal(await send(api, rows), 422)
    assert (await api.stats())["pulls"] == 3


@one_store
async def test_rows_of_one_sticky_unit_share_a_pull(api):
    await api.define(sticky_seconds=600)
    first, _, again = ok(await send(api, [{"unit": "u"}, {"unit": "v"}, {"unit": "u"}]))["pulls"]
    assert again == first | {"repeat": True} and (await api.stats())["pulls"] == 2


@one_store
async def test_rows_are_personalised_and_their_propensities_are_exact(api):
    await api.define(explore_floor=0.2)
    rng, rows = np.random.default_rng(5), [{"context": {"likes": "ab"[it % 2]}} for it in range(1_000)]
    pulls = ok(await send(api, rows))["pulls"]
    liked = [it for at, it in enumerate(pulls) if rng.random() < (0.5 if it["arm"] == "ab"[at % 2] else 0.1)]
    await api.reward_all(liked, lambda arm: 1)
    await api.learn()
    shown = Counter(
        (it["arm"] == "ab"[at % 2], it["propensity"]) for at, it in enumerate(ok(await send(api, rows))["pulls"])
    )
    assert sum(count for (is_liked, _), count in shown.items() if is_liked) > 850
    assert sum(count / chance for (is_liked, chance), count in shown.items() if is_liked) == pytest.approx(
        1_000, rel=0.05
    )
