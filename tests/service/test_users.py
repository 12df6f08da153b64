"""Sticky pulls, rewards by unit, revisions and the admin void."""

import asyncio
from itertools import permutations

import numpy as np
import pytest

from afterpull.schema.messages import Select
from afterpull.stats.display import quoted
from afterpull.store.keys import UNITS, space_of
from tests.harness import distant_store, ok, one_store, pull_item, real_stores, refusal

pytestmark = pytest.mark.anyio


async def test_64_racing_first_selects_of_a_unit_make_one_pull(api, start_worker):
    workers = [api, await start_worker()]
    await api.define("abc", sticky_seconds=60)
    pulls = await asyncio.gather(*(worker.select(unit="u") for worker in workers * 32))
    assert len({pull["pull_id"] for pull in pulls}) == (await api.stats())["pulls"] == 1
    assert sorted(pull["repeat"] for pull in pulls) == [False] + [True] * 63


@real_stores
async def test_what_ends_a_sticky_pull(api, clock):
    await api.define("abc", sticky_seconds=60, window_seconds=100, grace_seconds=50)

    async def is_new(**fields):
        nonlocal pull
        before, pull = pull, await api.select(unit="u", **fields)
        assert pull["repeat"] == (pull["pull_id"] == before["pull_id"])
        return not pull["repeat"]

    pull = await api.select(unit="u")
    clock.advance(59)
    await api.feedback("short", pull, 1)
    assert not await is_new(eligible=[pull["arm"]], context={"device": "phone"})
    clock.advance(1)
    assert await is_new()
    assert await is_new(eligible=list(set("abc") - {pull["arm"]}))
    await api.feedback("void", pull)
    assert await is_new()
    await api.change(arms=list(set("abcd") - {pull["arm"]}))
    assert await is_new(eligible=list("abc"))
    await api.change(pinned=pull["arm"])
    assert not await is_new()
    await api.change(pinned="d", sticky_seconds=1000)
    assert await is_new() and (pull["arm"], pull["propensity"]) == ("d", 1)
    clock.advance(101)
    assert await is_new()


@one_store
@pytest.mark.parametrize("slots", [None, 3])
async def test_after_a_pause_a_sticky_user_is_back_on_the_same_pull_and_it_gets_the_orders(api, clock, slots):
    await api.define("abcd", sticky_seconds=600, attribution="last_pull")

    async def visit(unit="u", **fields):
        clock.advance(1)
        pulls = await api.slate(slots, unit=unit, **fields) if slots else [await api.select(unit=unit, **fields)]
        return [pull["pull_id"] for pull in pulls]

    before = await visit(eligible=list("bcd"))
    for pause in range(2):
        await api.change(pinned="a")
        paused, newcomer = await visit(), await visit(f"new{pause}")
        assert paused != before and ok(await api.order("u", f"paused{pause}"))["pull_id"] == paused[0]
        await api.change(pinned=None)
        assert (await visit(), await visit(), await visit(f"new{pause}")) == (before, before, newcomer)
        assert ok(await api.order("u", f"resumed{pause}"))["pull_id"] == before[0]


@distant_store
async def test_a_void_slot_is_given_again_as_a_new_pull_and_the_others_stay(api, start_worker, clock):
    await api.define("abcdefgh", sticky_seconds=600)
    workers, slate = [api, await start_worker()], await api.slate(4, unit="u")
    for slot in (3, 3, 0):
        clock.advance(1)
        await api.feedback("void", slate[slot])
        racing = await asyncio.gather(*(it.slate(4, unit="u", request_id=f"{clock.ms}{id(it)}") for it in workers * 2))
        assert racing == racing[:1] * 4
        for old, new in zip(slate, racing[0], strict=True):
            assert [old[it] for it in ("arm", "propensity", "slot")] == [
                new[it] for it in ("arm", "propensity", "slot")
            ]
            assert (old["pull_id"] == new["pull_id"]) == (old["slot"] != slot)
        slate = racing[0]
    ok(await api.feedback("short", slate[0], 1))
    assert (await api.stats())["pulls"] == 4
    await api.batch(pull_item("void", pull) for pull in slate)
    assert not any(pull["repeat"] for pull in await api.slate(4, unit="u"))


@one_store
@pytest.mark.parametrize(
    ("busiest", "named"), [("undefined", quoted("undefined")), ("alice", "unit_hash"), (None, None)]
)
async def test_a_unit_that_makes_an_implausible_share_of_the_selects_is_warned_of(
    api, start_worker, clock, busiest, named
):
    await api.define(policy="uniform", sticky_seconds=600)
    rng, zipf = np.random.default_rng(0), 1 / np.arange(1, 3001)
    units = [
        f"user{it}"
        for it in (rng.integers(3000, size=3000) if busiest else rng.choice(3000, 3000, p=zipf / zipf.sum()))
    ]
    units[::10] = [busiest] * 300 if busiest else units[::10]
    await asyncio.gather(*(api.worker.select(Select(experiment="ads", unit=unit)) for unit in units))
    await api.worker.tick()
    messages = [it["message"] for it in (await (await start_worker()).stats())["warnings"]]
    assert [named in it and "10%" in it and "alice" not in it for it in messages] == [True] * bool(busiest)
    clock.advance(86_400)
    assert (await api.stats())["warnings"] == []


@one_store
async def test_a_sticky_batch_is_one_pull_and_a_retry_gets_the_first_answer(api):
    await api.define(sticky_seconds=60)
    pulls = await api.select_many(3, unit="u", request_id="r")
    assert [pull["repeat"] for pull in pulls] == [False, True, True] and len({it["pull_id"] for it in pulls}) == 1
    assert await api.select_many(3, unit="u", request_id="r") == pulls
    assert len({pull["pull_id"] for pull in await api.select_many(3)}) == 3


async def test_an_order_goes_to_the_latest_pull_before_it_and_counts_once(api, start_worker, clock):
    await api.define(attribution="last_pull", long_max=100, window_seconds=100)
    first = await api.select(unit="u", eligible=["a"])
    clock.advance(10)
    second, unseen = await api.select(unit="u", eligible=["b"]), await api.select(unit="u")
    await api.feedback("void", unseen)
    clock.advance(10)
    assert ok(await api.order("u", "1", 80)) == {"status": "recorded", "pull_id": second["pull_id"]}
    assert ok(await api.order("u", "2", 5, occurred_at=clock.text(-15)))["pull_id"] == first["pull_id"]
    assert ok(await api.order("u", "3", 5, arm="a"))["pull_id"] == first["pull_id"]
    clock.advance(120)
    await api.select(unit="u")
    retries = await asyncio.gather(*(it.order("u", "1", 80) for it in [api, await start_worker()] * 5))
    assert {(ok(it)["status"], ok(it)["pull_id"]) for it in retries} == {("duplicate", second["pull_id"])}
    assert sorted(row["long"] for row in await api.rows() if row["long"]) == [10, 80]


@distant_store
async def test_racing_copies_of_an_order_count_once_while_the_user_gets_new_pulls(api, start_worker):
    other = await start_worker()
    await api.define(attribution="last_pull")
    await api.select(unit="u")
    await asyncio.gather(*(call for it in [api, other] * 8 for call in (it.order("u", "1"), it.select(unit="u"))))
    assert sum(row["long"] or 0 for row in await api.rows()) == 1


@one_store
async def test_last_click_prefers_a_clicked_pull_even_among_a_hundred(api, clock):
    await api.define(attribution="last_click")
    old, clicked = await api.select(unit="u"), await api.select(unit="u")
    assert ok(await api.order("u", "0", 0))["pull_id"] == clicked["pull_id"]
    clock.advance(1)
    click = {"experiment": "ads", "unit": "u", "reward": 1}
    latest = await api.select(unit="u")
    assert ok(await api.post("/feedback/short", json=click))["pull_id"] == latest["pull_id"]
    await api.feedback("short", old, 1)
    await api.feedback("short", clicked, 0)
    clock.advance(1)
    await api.select_many(100, unit="u")
    assert ok(await api.order("u", "1"))["pull_id"] == latest["pull_id"]
    await api.feedback("void", latest)
    assert ok(await api.order("u", "2"))["pull_id"] == old["pull_id"]


async def test_an_order_with_no_pull_is_counted_once_and_its_refund_goes_nowhere(api, clock):
    await api.define(attribution="last_pull", window_seconds=100, retention_seconds=1000)
    await api.select(unit="u")
    clock.advance(101)
    assert ok(await api.order("u", "1")) == ok(await api.order("stranger", "1")) == {"status": "unattributed"}
    await api.select(unit="u")
    assert ok(await api.order("u", "1")) == ok(await api.order("u", "1", 0.5, revision=1)) == {"status": "unattributed"}
    assert (await api.stats())["unattributed"] == 2


@one_store
async def test_an_order_that_was_posted_by_pull_id_can_be_refunded_by_unit(api):
    await api.define("a", attribution="last_pull")
    pull = await api.select(unit="u")
    await api.feedback("long", pull, 1, event_id="1")
    await api.select(unit="u")
    assert ok(await api.order("u", "1", 0, revision=1)) == {"status": "recorded", "pull_id": pull["pull_id"]}


@one_store
@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"event_id": None}, 422, "event_id"),
        ({"pull_id": "x"}, 422, "by itself"),
        ({"experiment": None}, 422, "experiment and unit"),
        ({"experiment": "nope"}, 404, "nope"),
        ({"experiment": "plain"}, 422, "attribution"),
        ({"arm": "z"}, 422, "'z'"),
        ({"reward": 2}, 422, "long_max"),
        ({"revision": -1}, 422, "revision"),
        ({"occurred_at": "2099-01-01T00:00:00Z"}, 422, "occurred_at"),
    ],
)
async def test_a_bad_order_names_its_cause(api, fields, status, cause):
    await api.define(attribution="last_pull")
    await api.define(name="plain")
    assert cause in refusal(await api.order(**{"unit": "u", "event_id": "1", **fields}), status)
    assert (await api.stats())["unattributed"] == 0


@one_store
@pytest.mark.parametrize("event", [{}, {"event_id": "1"}])
async def test_any_order_of_revisions_ends_in_the_same_totals(api, clock, event):
    await api.define("a", long_max=100, window_seconds=100, retention_seconds=1000)
    orders = list(permutations([(0, 80), (1, 0), (2, 30)]))
    pulls = await api.select_many(len(orders))
    for turn in range(3):
        for pull, order in zip(pulls, orders, strict=True):
            revision, amount = order[turn]
            status = ok(await api.feedback("long", pull, amount, revision=revision, **event))["status"]
            assert status == ("recorded" if revision == max(order[: turn + 1])[0] else "duplicate")
        clock.advance(110)
    refusal(await api.feedback("long", pulls[0], 31, revision=2, **event), 409)
    assert [(await api.arm())[field] for field in ("long_count", "long_mean", "estimate")] == pytest.approx(
        [6, 30, 0.3]
    )


@real_stores
async def test_refunds_after_closing_reach_the_policy_and_the_verdict(api, clock):
    await api.define(explore_floor=0.5, window_seconds=100, retention_seconds=1000)
    rng = np.random.default_rng(1)
    pulls = await api.play(4, 300, lambda arm: 1 if rng.random() < {"a": 0.6, "b": 0.3}[arm] else None)
    clock.advance(110)
    assert (await api.stats())["verdict"]["winner"] == "a"
    sold = [row for row in await api.rows() if row["arm"] == "a" and row["long"]]
    refunds = [{"kind": "long", "pull_id": row["pull_id"], "reward": 0, "revision": 1} for row in sold]
    ok(await api.post("/feedback/batch", json={"items": refunds}))
    stats = await api.stats()
    assert (stats["verdict"]["winner"], stats["arms"]["a"]["long_mean"], stats["pulls"]) == ("b", 0, len(pulls))
    assert ok(await api.post("/experiments/ads/preview", json={}))["probabilities"]["b"] > 0.7


@pytest.mark.parametrize("indexed", [{}, {"attribution": "last_pull"}])
async def test_an_admin_voids_a_span_or_a_unit_closed_or_not(api, clock, indexed):
    await api.define("a", window_seconds=100, retention_seconds=10_000, **indexed)
    times = []
    for _ in range(4):
        times.append(clock.text())
        await api.play(1, 400, lambda arm: 1, unit="bot")
        await api.select(unit="u")
        clock.advance(60)

    async def voided(**body):
        return ok(await api.post("/experiments/ads/void", json=body))["voided"]

    span = {"from": times[1], "to": times[2]}
    assert [await voided(**span), await voided(**span), await voided(unit="bot"), await voided(unit="no")] == [
        401,
        0,
        1200,
        0,
    ]
    clock.advance(100)
    assert [(await api.arm())[field] for field in ("pulls", "pending", "long_count", "long_mean")] == [3, 0, 0, 0]
    assert sum(ok(await api.get("/experiments/ads/history"))["pulls"]["a"]) == 3
    assert "from and to" in refusal(await api.post("/experiments/ads/void", json={"from": times[0]}), 422)


async def test_the_index_holds_no_raw_unit_and_expires_with_the_pulls(api, clock):
    await api.define(attribution="last_click", sticky_seconds=1, window_seconds=100, refund_seconds=500)
    for turn in range(40):
        await api.feedback("short", await api.select(unit="alice@example.com", request_id=str(turn)), 1)
        for unit in ("alice@example.com", "bob@example.com"):
            ok(await api.order(unit, f"order-{turn}"))
        clock.advance(8)
        await api.worker.tick()
    assert ok(await api.order("alice@example.com", "order-39"))["status"] == "duplicate"
    everything = await api.worker.store.read(space_of("ads"), dict.fromkeys(await api.buckets()))
    assert "example.com" not in str(everything) and len({row["unit_hash"] for row in await api.rows()}) == 1
    clock.advance(1500)
    await api.worker.tick()
    assert [bucket for bucket in await api.buckets() if ":" in bucket] == []


@one_store
async def test_an_experiment_that_needs_no_index_has_none(api):
    await api.define()
    await api.feedback("long", await api.select(unit="u"), 1, event_id="1")
    assert not [bucket for bucket in await api.buckets() if bucket.startswith(UNITS)]


@one_store
async def test_an_arm_with_few_users_and_no_sale_yet_is_not_ruled_out(api):
    await api.define("ab", policy="uniform", unreported="ignore")
    for user in range(40):
        arm, buys = "ab"[user >= 35], user < 35 and user % 4 == 0
        await api.reward_all(await api.select_many(50, unit=str(user), eligible=[arm]), lambda arm, it=buys: int(it))
    assert (await api.arm("b"))["upper"] > 0.25


@one_store
async def test_a_few_users_who_make_most_pulls_widen_the_lift(api):
    async def lift(name, units):
        await api.define("ab", name, policy="uniform", unreported="ignore", holdout={"arm": "a", "share": 0.5})
        for user in range(20):
            pulls = await asyncio.gather(*(api.select(name, unit=units(user, visit)) for visit in range(30)))
            await api.reward_all(pulls, lambda arm, user=user: user % 2)
        found = (await api.stats(name))["holdout"]["lift"]
        return found["upper"] - found["lower"]

    assert await lift("regulars", lambda user, visit: str(user)) > 3 * await lift("strangers", "{}-{}".format)


@one_store
async def test_capping_is_shown_and_warned_of_when_it_changes_the_leader(api, clock):
    await api.define(policy="uniform", unreported="zero", long_max=100, cap_rewards=True, window_seconds=10)
    rng, chance, basket = np.random.default_rng(1), {"a": 0.3, "b": 0.1}, {"a": 80, "b": 600}
    await api.play(2, 1000, lambda arm: basket[arm] if rng.random() < chance[arm] else None)
    clock.advance(12)
    stats = await api.stats()
    a, b = stats["arms"].values()
    assert (a["long_capped"], b["long_capped"]) == (0, b["long_count"])
    assert b["long_mean_uncapped"] == pytest.approx(6 * b["long_mean"]) and b["projected_long_uncapped"] > 50
    assert [it["code"] for it in stats["warnings"]] == ["capping_changes_leader", "many_capped"]
    assert "cap" in stats["verdict"]["reason"]
