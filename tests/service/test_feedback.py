"""The life of a pull."""

import pytest

from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("order", [("short", "long"), ("long", "short")])
async def test_both_rewards_count_in_either_order(api, order):
    await api.define("a", policy="ucb", kappa=0.5, long_max=10)
    pull = await api.select()
    for kind in order:
        assert ok(await api.feedback(kind, pull, {"short": 0.25, "long": 8}[kind])) == {"status": "recorded"}
    arm = await api.arm()
    assert [arm[field] for field in ("short_count", "short_mean", "long_count", "long_mean")] == [1, 0.25, 1, 8]
    assert (arm["pending"], arm["estimate"]) == (0, pytest.approx(0.8 + 0.25))
    assert (arm["index"]["n"], arm["index"]["mean"]) == (1, pytest.approx(0.8 + 0.5))


@pytest.mark.parametrize("kind", ["short", "long"])
async def test_a_repeat_counts_once_even_after_closing_and_a_zero_is_a_reward(api, clock, kind):
    await api.define("a", policy="ucb", window_seconds=100, retention_seconds=200)
    pull = await api.select()
    ok(await api.feedback(kind, pull, 0))
    for _ in range(2):
        assert ok(await api.feedback(kind, pull, 0)) == {"status": "duplicate"}
        assert "already recorded as 0" in refusal(await api.feedback(kind, pull, 1), 409)
        clock.advance(150)
    refusal(await api.feedback(kind, pull, 0), 404)
    assert ((await api.arm())[f"{kind}_count"], (await api.arm())[f"{kind}_mean"]) == (1, 0)


@one_store
@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ('"rewrad": 1', "rewrad"),
        ('"reward": 1, "event": "x"', "event"),
        ('"reward": NaN', "finite"),
        ('"reward": 1e308', "reward"),
        ('"reward": 1' + "0" * 400, "reward"),
        ('"reward": -1', "reward"),
        ('"reward": "1"', "reward"),
        ('"reward": null', "reward"),
        ('"reward": 1.5', "long_max"),
        ('"reward": 1, "occurred_at": "2027-01-15T08:00:00"', "timezone"),
        ('"reward": 1, "occurred_at": "0001-01-01T00:00:00+14:00"', "occurred_at"),
        ('"reward": 1, "occurred_at": "2099-01-01T00:00:00Z"', "occurred_at"),
    ],
)
async def test_a_reward_that_cannot_count_gets_no_200(api, fields, named):
    await api.define("a")
    body, json = f'"pull_id": "{(await api.select())["pull_id"]}", {fields}', {"content-type": "application/json"}
    assert named in refusal(await api.post("/feedback/long", content=f"{{{body}}}", headers=json), 422)
    batch = await api.post("/feedback/batch", content=f'{{"items": [{{"kind": "long", {body}}}]}}', headers=json)
    assert ok(batch)["results"][0]["code"] == 422
    assert (await api.arm())["long_count"] == 0


async def test_the_window_and_grace(api, clock):
    await api.define("a", policy="ucb", window_seconds=100, grace_seconds=50)
    on_edge, uploaded, too_late, after_grace = await api.select_many(4)
    assert on_edge["expires_at"] == clock.text(150)
    clock.advance(100)
    ok(await api.feedback("long", on_edge, 1))
    clock.advance(40)
    ok(await api.feedback("long", uploaded, 1, occurred_at=clock.text(-130)))
    assert "occurred_at" in refusal(await api.feedback("long", too_late, 1), 410)
    clock.advance(11)
    refusal(await api.feedback("long", after_grace, 1, occurred_at=clock.text(-140)), 410)
    refusal(await api.feedback("short", after_grace, 1), 410)
    refusal(await api.feedback("void", after_grace), 410)
    clock.advance(2)
    assert [(await api.arm())[field] for field in ("pulls", "long_count", "long_late", "pending")] == [4, 2, 2, 0]


@pytest.mark.parametrize(("unreported", "while_open", "closed"), [("zero", (0.25, None), 0.25), ("ignore", (1, 1), 1)])
async def test_what_silence_means(api, clock, unreported, while_open, closed):
    await api.define("a", policy="ucb", window_seconds=100, unreported=unreported)
    pull, *_ = await api.select_many(4)
    for kind in ("short", "long"):
        await api.feedback(kind, pull, 1)
    arm = await api.arm()
    assert (arm["short_mean"], arm["long_mean"], arm["pending"]) == (*while_open, 3)
    clock.advance(102)  # the window and a fiftieth of it
    arm = await api.arm()
    assert (arm["long_mean"], arm["estimate"], arm["index"]["mean"], arm["pending"]) == pytest.approx(
        (closed,) * 3 + (0,)
    )


async def test_a_capped_reward_is_stored_whole_and_learned_as_the_maximum(api):
    await api.define("a", policy="ucb", long_max=50, cap_rewards=True)
    pull = await api.select()
    assert ok(await api.feedback("long", pull, 80)) == {"status": "recorded", "capped": True}
    refusal(await api.feedback("long", pull, 90), 409)
    assert ((await api.arm())["estimate"], (await api.rows())[0]["long"]) == (1, 80)


async def test_events_add_up_each_once(api):
    await api.define("a", policy="ucb", long_max=10)
    pull, plain = await api.select_many(2)
    statuses = [ok(await api.feedback("long", pull, 3, event_id=event))["status"] for event in "xyx"]
    assert statuses == ["recorded", "recorded", "duplicate"]
    assert ((await api.arm())["long_count"], (await api.arm())["long_mean"]) == (1, pytest.approx(6))
    refusal(await api.feedback("long", pull, 4, event_id="x"), 409)
    refusal(await api.feedback("long", pull, 3), 409)
    assert ok(await api.feedback("long", pull, 9, event_id="z"))["capped"]
    assert (await api.arm())["long_mean"] == pytest.approx(10)
    await api.feedback("long", plain, 1)
    refusal(await api.feedback("long", plain, 1, event_id="x"), 409)


@one_store
async def test_events_a_pull_are_limited(api):
    await api.define("a")
    pull_id = (await api.select())["pull_id"]
    items = [{"kind": "long", "pull_id": pull_id, "reward": 0.001, "event_id": str(number)} for number in range(101)]
    results = ok(await api.post("/feedback/batch", json={"items": items}))["results"]
    assert [result["code"] for result in results] == [200] * 100 + [422]


async def test_a_void_takes_the_pull_and_its_rewards_back(api, clock):
    await api.define("a", window_seconds=100)
    kept, pull = await api.select_many(2)
    for kind in ("short", "long"):
        await api.feedback(kind, pull, 1)
    assert [ok(await api.feedback("void", pull))["status"] for _ in range(2)] == ["recorded", "duplicate"]
    refusal(await api.feedback("long", pull, 1), 409)
    await api.feedback("long", kept, 0.5)
    clock.advance(110)
    assert [(await api.arm())[field] for field in ("pulls", "short_count", "long_count", "long_mean")] == [1, 0, 1, 0.5]


async def test_a_batch_keeps_its_order_and_a_bad_item_fails_alone(api):
    await api.define()
    await api.define(name="mail")
    ad, mail = (await api.select())["pull_id"], (await api.select("mail"))["pull_id"]
    items = [
        {"kind": "long", "pull_id": ad, "reward": 1},
        {"kind": "medium", "pull_id": ad},
        {"kind": "short", "pull_id": mail, "reward": 1},
        {"kind": "long", "pull_id": "unknown", "reward": 1},
        {"kind": "long", "pull_id": ad, "reward": 1},
        7,
        {"kind": "long", "pull_id": ad, "reward": 0},
        {"kind": "void", "pull_id": mail},
    ]
    results = ok(await api.post("/feedback/batch", json={"items": items}))["results"]
    assert [(result["code"], result["status"]) for result in results] == [
        (200, "recorded"),
        (422, "invalid"),
        (200, "recorded"),
        (404, "unknown_pull"),
        (200, "duplicate"),
        (422, "invalid"),
        (409, "conflict"),
        (200, "recorded"),
    ]


async def test_unanswered_pulls_give_their_space_back_and_totals_stay(api, clock):
    await api.define(window_seconds=100)
    for number in range(5):
        await api.select_many(300, request_id=str(number))
        clock.advance(30)
    clock.advance(1200)
    await api.worker.tick()
    assert await api.buckets() == ["entries", "export", "head", "rosters", "totals"]
    assert ((await api.stats())["pulls"], (await api.stats())["pending"]) == (1500, 0)
