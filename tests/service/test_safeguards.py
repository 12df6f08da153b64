"""One deterministic race for each safeguard of the commit protocol. `python -m studies.mutants` removes each."""

import time

import pytest

from afterpull.commit import cache, remains
from afterpull.commit.attempt import attempt
from afterpull.commit.clock import StoreClock
from afterpull.commit.pause import paused
from afterpull.store.keys import COHORT, TABLE, TOTALS
from tests.harness import Clock, ok, real_stores, refusal

pytestmark = [pytest.mark.anyio, real_stores]


def before_commit(api, interlude, when=lambda change: True):
    """Run `interlude` once, after this worker has decided on such a commit and before the store gets it."""
    store, waiting = api.worker.store, [interlude]
    commit = store.commit

    async def delayed(space, change, *rest):
        if waiting and when(change):
            await waiting.pop()()
        return await commit(space, change, *rest)

    store.commit = delayed
    return waiting


def closes_a_cohort(change):
    return any(bucket.startswith(COHORT) for bucket in change.drop)


@pytest.fixture
def long_memory(monkeypatch):
    """No worker looks at the store again just because time has passed."""
    monkeypatch.setattr(cache, "MAX_LAG", 3600)


async def test_a_reward_that_races_with_its_pulls_closing_is_refused_or_counted(api, start_worker, clock):
    lagging = await start_worker(clock=Clock())
    await api.define("a", policy="ucb", unreported="zero", window_seconds=100, retention_seconds=1000)
    pull, answers = await api.select(), []
    clock.advance(110)

    async def reward():
        answers.append(await lagging.feedback("long", pull, 1))

    before_commit(api, reward, closes_a_cohort)
    arm = await api.arm()
    assert (arm["long_count"], arm["long_mean"], arm["pending"]) == (answers[0].is_success, answers[0].is_success, 0)
    refusal(answers[0], 410)


async def test_a_reward_decided_before_the_closing_does_not_land_after_it(api, start_worker, clock):
    lagging = await start_worker(clock=Clock())
    await api.define("a", policy="ucb", unreported="zero", window_seconds=100, retention_seconds=1000)
    pull = await api.select()
    clock.advance(110)
    before_commit(lagging, api.worker.tick)
    refusal(await lagging.feedback("long", pull, 1), 410)


async def test_a_lagging_worker_puts_no_pull_into_a_closed_cohort(api, start_worker, clock):
    lagging = await start_worker(clock=Clock())
    await api.define("a", window_seconds=100, retention_seconds=1000)
    await api.select()
    clock.advance(150)
    await api.worker.tick()
    ok(await lagging.feedback("long", await lagging.select(), 1))


async def test_two_workers_that_close_one_cohort_count_it_once(api, start_worker, clock):
    other = await start_worker()
    await api.define("a", policy="ucb", unreported="zero", window_seconds=100)
    await api.select_many(10)
    clock.advance(110)
    unused = before_commit(api, other.worker.tick, closes_a_cohort)
    assert (await api.arm())["index"]["n"] == 10 and not unused


async def test_two_copies_of_a_reward_that_both_read_the_record_count_once(api, start_worker):
    other = await start_worker()
    await api.define("a")
    pull = await api.select()
    before_commit(api, lambda: other.feedback("long", pull, 1))
    assert ok(await api.feedback("long", pull, 1))["status"] == "duplicate"


@pytest.mark.parametrize("ahead", [0, 2], ids=["in the same ten minutes", "in the next"])
async def test_two_copies_of_a_select_that_both_find_nothing_make_one_pull(api, start_worker, clock, ahead):
    await api.define()
    clock.advance(599)
    (later := Clock()).advance(599 + ahead)
    other = await start_worker(clock=later)
    before_commit(api, lambda: other.select(request_id="r"))
    await api.select(request_id="r")
    assert (await api.stats())["pulls"] == 1


async def test_a_pull_decided_under_an_old_definition_is_decided_again(api, start_worker):
    other = await start_worker()
    await api.define("a")
    before_commit(api, lambda: other.define("b"))
    assert (await api.select())["arm"] == "b"


async def test_a_refusal_and_a_repeat_rest_on_the_current_definition(api, start_worker, long_memory):
    other = await start_worker()
    await api.define("a", policy="ucb")
    await api.select()
    await other.define("ab", policy="ucb")
    assert (await api.select(eligible=["b"]))["arm"] == "b"


async def test_a_pull_decided_before_a_deletion_leaves_nothing_behind(api, start_worker):
    other = await start_worker()
    await api.define()
    before_commit(api, lambda: other.delete("/experiments/ads"))
    refusal(await api.post("/select", json={"experiment": "ads"}), 404)
    assert await api.buckets() == []


async def test_a_pull_decided_before_a_deletion_fails_before_the_remains_are_swept(api, start_worker, monkeypatch):
    async def leave(transaction):
        return False

    other = await start_worker()
    await api.define()
    monkeypatch.setattr(remains, "sweep_remains", leave)
    before_commit(api, lambda: other.delete("/experiments/ads"))
    refusal(await api.post("/select", json={"experiment": "ads"}), 404)


async def test_two_workers_that_fold_the_journal_lose_no_entry(api, start_worker, clock):
    other = await start_worker()
    await api.define("a")
    for _ in range(25):
        await api.select()

    async def add_and_fold():
        await other.select()
        await other.worker.tick()

    unused = before_commit(api, add_and_fold, lambda change: TABLE in change.put)
    await api.worker.tick()
    assert sum(ok(await api.get("/experiments/ads/history"))["pulls"]["a"]) == 26 and not unused


async def test_a_worker_learns_of_anothers_rewards_from_its_own_commits(api, start_worker, long_memory, monkeypatch):
    monkeypatch.setattr(cache, "_REFRESH_INTERVAL_PER_COLUMN", 0)
    other = await start_worker()
    await api.define(policy="ucb", horizon=10)
    await other.reward_all(await api.select_many(200), {"a": 0, "b": 1}.get)
    await api.select()
    assert {(await api.select())["arm"] for _ in range(10)} == {"b"}


async def test_an_idle_worker_looks_again_before_it_decides(api, start_worker, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LAG", -1)
    other = await start_worker()
    await api.define(policy="ucb", horizon=10)
    await other.reward_all(await api.select_many(200), {"a": 0, "b": 1}.get)
    assert {pull["arm"] for pull in await api.select_many(10)} == {"b"}


async def test_a_pause_refuses_writes_while_it_lasts_and_no_longer(api, start_worker, monkeypatch):
    monkeypatch.setattr(cache, "MAX_LAG", 3600)
    await api.define()
    transaction = (await start_worker()).worker._runtime(next(iter(await api.worker.store.spaces()))).transaction
    await attempt(transaction, transaction.refresh)
    async with paused(transaction):
        assert "paused" in refusal(await api.post("/select", json={"experiment": "ads"}), 503)
        assert TOTALS not in await api.buckets()
        await api.worker.tick()  # leaves the pause in the worker's cache
    await api.select()


@pytest.mark.parametrize("skew", [-500, 500])
async def test_a_worker_whose_own_clock_is_wrong_keeps_the_stores_time(start_worker, monkeypatch, skew):
    true_time = time.time
    with monkeypatch.context() as patched:
        patched.setattr(time, "time", lambda: true_time() + skew)
        wrong = StoreClock()
    right, skewed = await start_worker(clock=StoreClock()), await start_worker(clock=wrong)
    await right.define("a", window_seconds=100)
    for selector, poster in ((right, skewed), (skewed, right)):
        ok(await poster.feedback("long", await selector.select(), 1))
    assert abs(wrong.now_ms() / 1000 - time.time()) < 50
