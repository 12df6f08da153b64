"""Clocks that are wrong by weeks destroy nothing."""

import time
from datetime import datetime

import pytest

from afterpull.commit import clock as clocks
from afterpull.commit.clock import StoreClock
from afterpull.store.interface import HEAD, Change, StoreUnavailableError
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio
HOUR, MONTH = 3_600, 30 * 86_400


class World:
    """True time passes on request. The store's clock and the machine's may each be wrong by some seconds."""

    def __init__(self, monkeypatch, connect, start_worker):
        self.passed = self.store_error = self.machine_error = 0
        self._connect, self._start_worker, self._time, elapsed = connect, start_worker, time.time, clocks._elapsed
        monkeypatch.setattr(clocks, "_elapsed", lambda: elapsed() + self.passed)
        monkeypatch.setattr(time, "time", lambda: self.now + self.machine_error)

    @property
    def now(self):
        return self._time() + self.passed

    async def worker(self):
        async def store_time():
            return self.now + self.store_error

        (store := self._connect()).time = store_time
        return await self._start_worker(store, clock=StoreClock())

    async def run(self, seconds, *apis):
        for _ in range(4):
            self.passed += seconds / 4
            for api in apis:
                await api.worker.tick()
                await api.stats()
                ok(await api.get("/experiments/ads/pulls?settled=true"))

    def is_right(self, api, within=60):
        return abs(api.worker.clock.now_ms() / 1000 - self.now) < within


@pytest.fixture
def world(monkeypatch, connect, start_worker):
    return World(monkeypatch, connect, start_worker)


@pytest.fixture
async def pending(world):
    """A worker that has run for two hours, and a pull whose window is seven days."""
    api = await world.worker()
    await api.define("a", attribution="last_pull")
    await world.run(2 * HOUR, api)
    return api, await api.select(unit="u")


@one_store
async def test_a_running_worker_follows_no_jump(world, pending, caplog):
    api, pull = pending
    world.store_error = world.machine_error = MONTH
    await world.run(60, api)
    assert world.is_right(api) and "jumped by +2592000" in caplog.text
    assert ok(await api.feedback("long", pull, 1)) == {"status": "recorded"}


@real_stores
@pytest.mark.parametrize("has_heartbeat", [True, False], ids=["", "on data of an earlier release"])
async def test_a_new_worker_does_not_believe_a_store_that_is_weeks_ahead(world, pending, caplog, has_heartbeat):
    if not has_heartbeat:
        await pending[0].worker.store.commit("clock", Change(drop=[HEAD]))
    world.store_error = MONTH
    api = await world.worker()
    await world.run(3 * HOUR, api)
    assert world.is_right(api, within=200) and "is not followed" in caplog.text
    assert ok(await api.feedback("long", pending[1], 1)) == {"status": "recorded"}


@one_store
@pytest.mark.parametrize(("store", "machine"), [(-MONTH, 0), (0, -MONTH), (0, MONTH), (MONTH, -MONTH)])
async def test_a_new_worker_takes_the_middle_one_of_three_times(world, pending, store, machine):
    world.store_error, world.machine_error = store, machine
    assert world.is_right(await world.worker())


@one_store
async def test_on_an_empty_store_the_stores_clock_counts(world):
    world.machine_error = -MONTH
    assert world.is_right(await world.worker())


@real_stores
async def test_nothing_expires_while_both_clocks_are_ahead_and_their_correction_is_followed(world, pending, caplog):
    world.store_error = world.machine_error = MONTH
    await world.run(5 * HOUR, await world.worker())
    await world.run(5 * HOUR, second := await world.worker())
    for answer in (await second.feedback("long", pending[1], 1), await second.order("u", "1")):
        assert "Send it again" in refusal(answer, 503)
    world.store_error = world.machine_error = 0
    await world.run(2 * HOUR, second)
    assert world.is_right(second) and "or the clock is wrong" in caplog.text
    assert ok(await second.order("u", "1")) == {"status": "recorded", "pull_id": pending[1]["pull_id"]}


@one_store
@pytest.mark.parametrize(("wrong_for", "is_harmed"), [(5 * HOUR, False), (50 * HOUR, True)])
async def test_a_short_window_outlasts_wrong_clocks_for_a_day_and_harm_after_that_is_logged(
    world, caplog, wrong_for, is_harmed
):
    await (api := await world.worker()).define("a", window_seconds=2)
    await world.run(2 * HOUR, api)
    await api.select()
    world.store_error = world.machine_error = MONTH
    await world.run(wrong_for, await world.worker())
    world.store_error = world.machine_error = 0
    await world.run(60, api := await world.worker())
    closes_at = datetime.fromisoformat((await api.select())["expires_at"]).timestamp()
    assert (closes_at > world.now + 60) == ("Move its traffic to a new experiment" in caplog.text) == is_harmed


@one_store
async def test_a_new_worker_takes_the_time_of_those_that_ran_through_the_jump(world, pending):
    running, pull = pending
    world.store_error = world.machine_error = MONTH
    new = await world.worker()
    await world.run(60, new, running)
    await world.run(3 * HOUR, new, running)
    assert ok(await new.feedback("long", pull, 1)) == {"status": "recorded"}


@one_store
async def test_after_real_downtime_pulls_expire_within_a_day_and_after_a_restart_at_once(world, pending):
    world.passed += MONTH
    api = await world.worker()
    await world.run(24 * HOUR + 1, api)
    refusal(await api.feedback("long", pending[1], 1), 404)
    assert (await api.arm())["pending"] == 0 and not [it for it in await api.buckets() if it.startswith("p:")]
    assert (await world.worker()).worker.clock.may_expire(0, MONTH * 1000)


@one_store
@pytest.mark.parametrize("failing", ["read_heartbeat", "write_heartbeat"])
async def test_an_old_heartbeat_is_not_taken_for_a_running_workers(world, pending, monkeypatch, failing):
    async def fail(*arguments):
        raise StoreUnavailableError("away")

    world.passed += MONTH
    with monkeypatch.context() as patched:
        patched.setattr(clocks, failing, fail)
        await world.run(60, api := await world.worker())
    await world.run(60, api)
    assert world.is_right(api)
