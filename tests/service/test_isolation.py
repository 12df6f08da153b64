"""One experiment's trouble, or a store's, must not spread."""

import asyncio

import pytest
from prometheus_client.parser import text_string_to_metric_families

from afterpull.commit.attempt import attempt
from afterpull.commit.pause import paused
from afterpull.store.keys import PAGE, ROSTERS, TABLE, space_of
from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio


def holding(api, name, when):
    """Such reads of this experiment hang until the event that is returned is set."""
    store, released = api.worker.store, asyncio.Event()
    read = store.read

    async def held(space, wanted):
        if space == space_of(name) and when(wanted):
            await released.wait()
        return await read(space, wanted)

    store.read = held
    return released


@one_store
async def test_a_flood_of_one_experiment_leaves_room_for_another(start_worker):
    api = await start_worker(queue_limit=4000)
    await api.define(name="busy")
    await api.define(name="quiet")
    released = holding(api, "busy", lambda wanted: True)
    flood = [
        asyncio.create_task(api.post("/select/batch", json={"experiment": "busy", "count": 500})) for _ in range(12)
    ]
    assert "queue is full" in refusal(await flood[-1], 503)
    assert len(await api.select_many(1000, "quiet")) == 1000
    released.set()
    await asyncio.gather(*flood)


@one_store
async def test_a_slow_read_of_stats_holds_up_no_select(api):
    await api.define(policy="uniform")
    released = holding(api, "ads", lambda wanted: TABLE in wanted)
    stats = asyncio.create_task(api.stats())
    await asyncio.sleep(0.05)
    await asyncio.wait_for(api.select(), 20)
    released.set()
    await stats


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_a_batch_over_many_experiments_takes_few_connections_and_a_paused_one_fails_alone(
    api, start_worker, redis_server
):
    names = [str(number) for number in range(120)]
    for name in names:
        await api.define(name=name, policy="uniform")
    items = [{"kind": "void", "pull_id": (await api.select(name))["pull_id"]} for name in names]
    transaction = (await start_worker()).worker._runtime(space_of("0")).transaction
    await attempt(transaction, transaction.refresh)
    async with paused(transaction):
        results = ok(await api.post("/feedback/batch", json={"items": items}))["results"]
    assert [result["code"] for result in results] == [503] + [200] * 119
    assert redis_server.client.info("clients")["connected_clients"] < 50


@one_store
async def test_an_idle_experiment_gives_its_memory_back_and_old_rosters_go(api, clock):
    await api.define(window_seconds=100, refund_seconds=100)
    for arm in "cde":
        await api.select()
        await api.change(arms=["a", arm])
    clock.advance(1000)
    await api.worker.tick()
    assert api.worker._runtime(space_of("ads"))._selector is None
    assert list((await api.worker.read("ads", {ROSTERS: None})).found[ROSTERS]) == ["3"]
    assert (await api.select())["arm"] in "ae"


@one_store
async def test_a_slate_takes_a_place_in_the_queue_for_each_slot(start_worker):
    api = await start_worker(queue_limit=1000)
    await api.define(map(str, range(50)), policy="uniform")
    released = holding(api, "ads", lambda wanted: True)
    slates = [
        asyncio.create_task(api.post("/select/slate", json={"experiment": "ads", "slots": 50})) for _ in range(12)
    ]
    assert "queue is full" in refusal(await asyncio.wait_for(slates[-1], 10), 503)
    released.set()
    assert sum(answer.is_success for answer in await asyncio.gather(*slates)) == 10


@one_store
@pytest.mark.parametrize("fault", ["times out", "is a bug"])
async def test_upkeep_that_fails_is_logged_and_counted_and_the_others_go_on(start_worker, clock, caplog, fault):
    api = await start_worker(deadline=1)
    for name in "abc":
        await api.define(name=name, window_seconds=10)
        await api.select(name)
    clock.advance(100)
    store, buckets = api.worker.store, api.worker.store.buckets

    async def failing(space, *rest):
        if space == space_of("b"):
            await asyncio.sleep(60 if fault == "times out" else 0)
            raise KeyError("unforeseen")
        return await buckets(space, *rest)

    store.buckets = failing
    await api.worker.tick()
    store.buckets = buckets
    assert [any(it.startswith(PAGE) for it in await api.buckets(name)) for name in "abc"] == [False, True, False]
    assert (
        "Upkeep of 'b' failed" in caplog.text and ("timed out" if fault == "times out" else "unforeseen") in caplog.text
    )
    assert "afterpull_upkeep_failures_total 1.0" in (await api.get("/metrics")).text


@one_store
async def test_no_count_of_pulls_falls_as_arms_come_and_go(api):
    arms, before, served = [f"arm{number}" for number in range(60)], {}, 0
    for live in (arms, arms[::-1], arms[20:], arms[:10], [*arms, "new"]):
        await api.define(live, policy="uniform")
        served += len(pulls := await api.select_many(300))
        await api.feedback("void", pulls[0])
        families = text_string_to_metric_families((await api.get("/metrics")).text)
        now = {
            it.labels["arm"]: it.value for one in families for it in one.samples if it.name == "afterpull_pulls_total"
        }
        assert all(now.get(arm, -1) >= count for arm, count in before.items()) and sum(now.values()) == served
        before = now
