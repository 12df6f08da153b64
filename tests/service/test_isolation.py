"""One experiment's trouble, or a store's, must not spread."""

import asyncio
import time

import pytest

from afterpull.engine.attempt import attempt
from afterpull.engine.clock import StoreClock
from afterpull.engine.pause import paused
from afterpull.storage.keys import DELAYS, ROSTERS, space_of
from afterpull.storage.sqlite import has_wal_reset_bug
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
    released = holding(api, "ads", lambda wanted: DELAYS in wanted)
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
    transaction = (await start_worker()).worker._station(space_of("0")).transaction
    await attempt(transaction, transaction.refresh)
    async with paused(transaction):
        results = ok(await api.post("/feedback/batch", json={"items": items}))["results"]
    assert [result["code"] for result in results] == [503] + [200] * 119
    assert redis_server.client.info("clients")["connected_clients"] < 50


@one_store
async def test_an_idle_experiment_gives_its_memory_back_and_old_rosters_go(api, clock):
    await api.define(window_seconds=100)
    for arm in "cde":
        await api.select()
        await api.change(arms=["a", arm])
    clock.advance(1000)
    await api.worker.tick()
    assert api.worker._station(space_of("ads"))._selector is None
    assert list((await api.worker.read("ads", {ROSTERS: None})).found[ROSTERS]) == ["3"]
    assert (await api.select())["arm"] in "ae"


@one_store
async def test_a_jump_of_the_stores_clock_destroys_nothing(start_worker, monkeypatch, caplog):
    api = await start_worker(clock=StoreClock())
    await api.define("a", window_seconds=20)
    pull = await api.select()

    async def a_month_ahead():
        return time.time() + 30 * 86_400

    with monkeypatch.context() as patched:
        patched.setattr(api.worker.store, "time", a_month_ahead)
        await api.worker.tick()
        assert (await api.select())["expires_at"][:7] <= time.strftime("%Y-%m", time.gmtime(time.time() + 60))
    await api.worker.tick()
    assert ok(await api.feedback("long", pull, 1)) == {"status": "recorded"} and "jumped by +2592000" in caplog.text


def test_which_sqlite_versions_have_the_wal_reset_bug():
    versions = [(3, 40, 1), (3, 44, 6), (3, 45, 0), (3, 50, 7), (3, 51, 2), (3, 51, 3)]
    assert [has_wal_reset_bug(version) for version in versions] == [True, False, True, False, True, False]
