"""What a worker saves under load, and what it must not."""

import asyncio
import random
import time
from concurrent.futures import BrokenExecutor, Executor, Future

import numpy as np
import pytest

from afterpull.api.access import Access
from afterpull.commit import cache
from afterpull.fitting import process
from afterpull.fitting.process import Fitter
from afterpull.serving import backlog
from afterpull.serving.deciding import Decider
from afterpull.worker import worker as worker_module
from tests.harness import Api, one_store, pull_item

pytestmark = [pytest.mark.anyio, one_store]


@pytest.fixture
def no_time_to_refit(monkeypatch, repeatable):
    monkeypatch.setattr(backlog.Backlog, "is_busy", True)
    monkeypatch.setattr(backlog.Backlog, "has_time_to_refit", False)


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *args: calls.append(args) or original(*args))
    return calls


@pytest.mark.usefixtures("connect")  # the module's mark needs it
def test_a_worker_is_busy_once_many_requests_wait_at_once(monkeypatch):
    monkeypatch.setattr(backlog, "_BUSY_SECONDS", 3600)
    waiting = backlog.Backlog(100_000)
    for _ in range(7):
        waiting.admit("ads", 1000)
    assert not waiting.is_busy
    waiting.admit("mail", 1)
    waiting.release("mail", 1)
    assert waiting.is_busy


async def test_a_busy_worker_refits_when_the_pulls_have_grown_by_a_quarter(api, monkeypatch, no_time_to_refit):
    await api.define()
    refits = counted(monkeypatch, Decider, "_refit")
    for _ in range(32):
        await api.select_many(50)
    assert len(refits) == 8  # after 0, 100, 200, 350, 500, 700, 950 and 1,250


async def test_a_busy_worker_rests_between_fits_until_the_examples_have_grown_by_a_quarter(api, monkeypatch):
    monkeypatch.setattr(backlog.Backlog, "is_busy", True)
    monkeypatch.setattr(Fitter, "is_resting", True)
    await api.define()
    fits = counted(monkeypatch, Fitter, "fit")
    for count in (1_000, *[100] * 3):
        await api.select_many(count, context={"device": "phone"})
        await api.learn()
        assert len(fits) == 1 + ((await api.stats())["pulls"] > 1_250)


async def test_a_young_model_is_fitted_without_a_tick_and_while_the_process_starts(connect, monkeypatch):
    class NeverStarted(Executor):
        def __init__(self, *arguments):
            pass

        def submit(self, *call):
            return Future()

    monkeypatch.setattr(worker_module, "_TICK_SECONDS", 3_600)
    monkeypatch.setattr(process, "ProcessPoolExecutor", NeverStarted)
    async with (worker := worker_module.Worker(connect(), deadline=60)).running(), Api(worker, Access()) as api:
        await api.define()
        await api.select_many(200, context={"device": "phone"})
        async with asyncio.timeout(30):
            while not (await api.stats())["context"]:
                await asyncio.sleep(0.02)
        assert [it["name"] for it in (await api.stats())["context"]["features"]] == ["device"]


async def test_a_busy_worker_does_not_overlook_new_rewards(api, no_time_to_refit):
    await api.define()
    pulls, rng = await api.select_many(1000), random.Random(1)
    await api.select()
    await api.batch(pull_item("long", it, reward=int(rng.random() < {"a": 0.1, "b": 0.6}[it["arm"]])) for it in pulls)
    assert [it["arm"] for it in await api.select_many(100)].count("b") > 80


async def test_a_refit_that_is_due_waits_for_at_most_a_minute(api, clock, monkeypatch, no_time_to_refit):
    await api.define()
    await api.select_many(1000)
    await api.select_many(100)
    refits = counted(monkeypatch, Decider, "_refit")
    for seconds, expected in ((59, 0), (2, 1)):
        clock.advance(seconds)
        await api.select()
        assert len(refits) == expected


async def test_the_counts_that_a_worker_keeps_are_those_of_the_totals(api):
    await api.define("abc", holdout={"arm": "a", "share": 0.3}, signals={"cart": {}})
    for arms in ("abc", "ab"):
        await api.change(arms=list(arms))
        pulls = await api.select_many(60)
        for kind in ("short", "long", "cart"):
            await api.batch(pull_item(kind, it, reward=1) for it in pulls[::3])
    (runtime,) = api.worker._runtimes.values()
    experiment, kept = runtime.transaction.experiment, runtime.transaction.cache
    live = (await api.worker.snapshot("ads")).totals.of(experiment.live)
    assert kept.counts == (120, live.served.sum(), live.posted.sum())
    assert np.array_equal(kept.totals.of(experiment.live), live)
    assert list(map(experiment.rules.step_after, range(9_999))) == experiment.rules.step(np.arange(9_999)).tolist()


async def test_a_worker_that_has_been_alone_reads_nothing_before_a_commit(api, start_worker, monkeypatch):
    await api.define(policy="uniform")
    await api.select()
    monkeypatch.setattr(cache, "MAX_LAG", -1)
    other, reads = await start_worker(), counted(monkeypatch, api.worker.store, "read")
    await api.select(request_id="one")
    assert not reads

    commits = counted(monkeypatch, api.worker.store, "commit")
    for _ in range(5):
        await other.select()
        await api.select()
    assert len(commits) == 6 and (await api.stats())["pulls"] == 12


async def test_a_conflict_in_one_experiment_fails_no_other(api):
    names = [f"e{it}" for it in range(12)]
    for name in names:
        await api.define(name=name, policy="uniform")
    first = await api.select("e0", request_id="again")
    again, *others = await asyncio.gather(*(api.select(name, request_id="again") for name in names))
    assert again == first and len({it["pull_id"] for it in others}) == 11
    assert [(await api.stats(name))["pulls"] for name in names] == [1] * 12


async def test_a_shutdown_does_not_wait_for_a_fit(api):
    fitter = Fitter()
    fit = fitter.start().submit(time.sleep, 3600)
    fitter.close()
    assert fit.cancelled() or isinstance(fit.exception(), BrokenExecutor)
