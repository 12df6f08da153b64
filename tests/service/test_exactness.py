"""Nothing acknowledged is lost and nothing counts twice, whatever races or fails."""

import asyncio

import pytest

from afterpull.store.interface import StoreUnavailableError
from tests.harness import Clock, ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio


async def test_100_racing_copies_of_a_reward_count_once(api, start_worker):
    workers = [api, await start_worker()]
    await api.define("a")
    pull = await api.select()
    answers = await asyncio.gather(*(worker.feedback("long", pull, 1) for worker in workers * 50))
    assert sorted(ok(answer)["status"] for answer in answers) == ["duplicate"] * 99 + ["recorded"]
    assert (await api.arm())["long_count"] == 1


async def test_1000_racing_distinct_rewards_all_count(api, start_worker):
    workers = {"short": api, "long": await start_worker()}
    await api.define("a", policy="ucb", kappa=1)
    pulls = await api.select_many(500)
    await asyncio.gather(*(worker.feedback(kind, pull, 1) for pull in pulls for kind, worker in workers.items()))
    arm = await api.arm()
    assert (arm["short_count"], arm["long_count"], arm["index"]["n"]) == (500, 500, 500)


def losing_every_first_reply(store, between=lambda: None):
    commit, calls = store.commit, []

    async def unreliable(*arguments):
        calls.append(await commit(*arguments))
        if len(calls) % 2:
            between()
            raise StoreUnavailableError("the reply was lost")
        return calls[-1]

    store.commit = unreliable
    return store


async def one_pull_counts_once(api):
    assert (await api.put("/experiments/ads", json={"arms": ["a"]})).status_code == 201
    pull = await api.select()
    for kind in ("short", "long"):
        assert ok(await api.feedback(kind, pull, 1)) == {"status": "recorded"}
    assert [(await api.arm())[field] for field in ("pulls", "short_count", "long_count")] == [1, 1, 1]


async def test_a_commit_whose_reply_is_lost_counts_once(start_worker, connect):
    await one_pull_counts_once(await start_worker(losing_every_first_reply(connect())))


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_a_lost_reply_counts_once_after_a_script_flush(start_worker, connect, redis_server):
    await one_pull_counts_once(
        await start_worker(losing_every_first_reply(connect(), redis_server.client.script_flush))
    )


async def test_workers_that_close_the_same_pulls_count_them_once(api, start_worker, clock):
    workers = [api, await start_worker(), await start_worker()]
    await api.define("a", policy="ucb", unreported="zero", window_seconds=100)
    for _ in range(5):
        await api.play(1, 10, lambda arm: 0.5)
        clock.advance(5)
    clock.advance(100)
    await asyncio.gather(*(worker.worker.tick() for worker in workers), api.select())
    assert [(await api.arm())["index"][field] for field in ("n", "mean")] == [50, 0.5]


@real_stores
async def test_a_restart_in_mid_phase_changes_nothing_that_is_learned(api, start_worker):
    async def learned(name, restart):
        worker = api
        await worker.define("abc", name, policy="pse", horizon=10)
        for sweep in range(50):
            worker = await start_worker() if restart and sweep % 10 == 5 else worker
            await worker.play(1, 60, {"a": 1, "b": 0.9, "c": 0}.get, experiment=name)
        return {
            arm: (it["active"], it["pulls"], it["index"]["phase"])
            for arm, it in (await api.stats(name))["arms"].items()
        }

    steady = await learned("steady", restart=False)
    assert (steady["b"][0], steady["c"][0], steady["a"][2]) == (True, False, 2)
    assert await learned("restarted", restart=True) == steady


@pytest.mark.parametrize("skew", [-500, 500])
async def test_a_skewed_clock_corrupts_nothing(api, start_worker, clock, skew):
    wrong = Clock()
    wrong.advance(skew)
    skewed = await start_worker(clock=wrong)
    await api.define("a", policy="ucb", unreported="zero", window_seconds=100, retention_seconds=10_000)
    recorded = 0
    for _ in range(10):
        for selector, poster in ((api, skewed), (skewed, api)):
            recorded += (await poster.feedback("long", await selector.select(), 1)).is_success
            await poster.worker.tick()
        clock.advance(70)
        wrong.advance(70)
    clock.advance(1000)
    arm = await api.arm()
    assert (arm["pulls"], arm["index"]["n"], arm["pending"], arm["long_count"]) == (20, 20, 0, recorded)
    assert arm["long_mean"] == pytest.approx(recorded / 20)


@one_store
async def test_a_hung_store_gets_503s_a_bounded_queue_and_a_recovery(start_worker, connect):
    store, released = connect(), asyncio.Event()
    await (await start_worker()).define()
    api = await start_worker(store, deadline=1, queue_limit=1000)
    commit = store.commit

    async def hung(*arguments):
        await released.wait()
        return await commit(*arguments)

    store.commit = hung
    batch = {"experiment": "ads", "count": 600}
    waited, refused = await asyncio.gather(*(api.post("/select/batch", json=batch) for _ in range(2)))
    assert "within 1 seconds" in refusal(waited, 503) and "queue is full" in refusal(refused, 503)
    assert waited.headers["retry-after"] == "1"
    await asyncio.sleep(0.1)
    released.set()
    await api.select()
    assert (await api.stats())["pulls"] == 1
