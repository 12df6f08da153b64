"""No answer rests on what a failover could lose. The servers are real, and the holds are shortened."""

import asyncio
import signal
import sys
from contextlib import AsyncExitStack, ExitStack, contextmanager
from typing import NamedTuple

import pytest

from afterpull.experiments import backup
from afterpull.schema.definition import Definition
from afterpull.store.redis import replicas
from afterpull.store.redis.replicas import Replicas
from afterpull.store.redis.servers import Address
from afterpull.store.urls import store_at
from loadtest import failovers, servers
from loadtest.wire import Wire
from tests.harness import eventually, ok, refusal, running_worker
from tests.processes.test_topologies import slot_of
from tests.service.test_backup import backed_up
from tests.service.test_safeguards import before_commit

pytestmark = [pytest.mark.anyio, pytest.mark.skipif(sys.platform != "linux", reason="needs several loopback addresses")]
topologies = pytest.mark.parametrize(
    "layout",
    ["one address", *(pytest.param(it, marks=pytest.mark.slow) for it in ("sentinel", "cluster"))],
    indirect=True,
)
one_address = pytest.mark.parametrize("layout", ["one address"], indirect=True)


class Layout(NamedTuple):
    """`master` holds the experiment `ads`. No failover happens unless a test makes it."""

    url: str
    master: servers.Redis
    replica: servers.Redis
    failovers: failovers.Failovers


@contextmanager
def laid_out(kind, folder, replicas=1):
    with ExitStack() as stack:
        if kind == "one address":
            nodes = stack.enter_context(servers.replicated(folder, replicas=replicas))
            address = stack.enter_context(Wire(nodes[0].port).serving())
            yield Layout(address.url, *nodes[:2], failovers.BehindOneAddress(nodes, address))
        elif kind == "sentinel":
            *nodes, watcher = stack.enter_context(servers.sentinel(folder, replicas=replicas))
            watcher.client.sentinel_set("main", "down-after-milliseconds", 120_000)
            url = f"redis+sentinel://127.0.0.1:{watcher.port}/main"
            yield Layout(url, *nodes[:2], failovers.BySentinel(nodes, watcher))
        else:
            nodes, own = stack.enter_context(servers.cluster(folder)), slot_of("ads") * 3 // 16384
            for node in nodes:
                node.client.config_set("cluster-node-timeout", 120_000)
            url = f"redis+cluster://127.0.0.1:{nodes[0].port}"
            yield Layout(url, nodes[own], nodes[3 + own], failovers.ByCluster(nodes))


@pytest.fixture
def layout(request, program, tmp_path):
    program("redis-server")
    with laid_out(request.param, tmp_path) as it:
        yield it


@pytest.fixture
async def worker_on(clock):
    async with AsyncExitStack() as stack:
        yield lambda layout, **options: stack.enter_async_context(
            running_worker(store_at(layout.url, 2, **options), clock=clock)
        )


@pytest.fixture
def short_hold(monkeypatch):
    monkeypatch.setattr(replicas, "HOLD_SECONDS", 2.0)


def select(api, **fields):
    return api.post("/select", json={"experiment": "ads", **fields})


def drop_the_replica(layout):
    failovers.cut_replication(layout.master, layout.replica, True)


async def state_of(api, state):
    return f'afterpull_redis_replication{{state="{state}"}} 1.0' in (await api.get("/metrics")).text


async def acknowledged(api, seconds):
    pulls, end = set(), asyncio.get_running_loop().time() + seconds
    while asyncio.get_running_loop().time() < end:
        if (answer := await select(api)).is_success:
            pulls.add(answer.json()["pull_id"])
        await asyncio.sleep(0.01)
    return pulls


def test_a_hold_outlasts_a_planned_failover_and_ends_within_thirty_seconds_if_the_master_is_confirmed():
    guard = Replicas(Address("redis", 1), awaited=1)
    for now, is_confirmed, is_refusing in (
        (100, True, True),
        (115, True, True),
        (124, False, True),
        (125, True, False),
    ):
        guard.update(in_step=0, is_replicated=True, is_confirmed=is_confirmed, now=now)
        assert bool(guard.refusal(now)) == is_refusing
    assert guard.refusal(130)  # the confirmation was not renewed


@topologies
async def test_a_master_that_has_lost_its_replica_holds_and_then_carries_on(layout, worker_on, short_hold, caplog):
    api = await worker_on(layout)
    await api.define()
    drop_the_replica(layout)
    assert "lost a replica" in refusal(await select(api), 503) and await state_of(api, "holding")
    await eventually(lambda: select(api), 200)
    assert await state_of(api, "alone") and "acknowledged without one" in caplog.text

    failovers.cut_replication(layout.master, layout.replica, False)
    async with asyncio.timeout(60):
        while await state_of(api, "alone"):
            await asyncio.sleep(0.05)
    drop_the_replica(layout)
    refusal(await select(api), 503)


@pytest.mark.slow
@pytest.mark.parametrize(("layout", "hold"), [("sentinel", 6.0), ("cluster", 0.5)], indirect=["layout"])
async def test_a_master_that_is_cut_off_never_carries_on(layout, hold, worker_on, monkeypatch):
    """The cluster's hold ends before the master has pinged the others, as it may in a large cluster."""
    monkeypatch.setattr(replicas, "HOLD_SECONDS", hold)
    api = await worker_on(layout)
    await api.define()
    layout.failovers.isolate(layout.master, layout.replica, True)
    assert await acknowledged(api, 10) == set()
    layout.failovers.isolate(layout.master, layout.replica, False)
    await eventually(lambda: select(api), 200)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "count"), [("one address", 1), ("one address", 2), ("sentinel", 1), ("sentinel", 2), ("cluster", 1)]
)
async def test_a_planned_failover_loses_nothing(program, tmp_path, worker_on, kind, count):
    program("redis-server")
    with laid_out(kind, tmp_path, count) as layout:
        api = await worker_on(layout)
        await api.define()
        selecting = asyncio.gather(*(acknowledged(api, 8) for _ in range(4)))
        await asyncio.sleep(1)
        await asyncio.to_thread(layout.failovers.promote, layout.replica)
        pulls = set().union(*await selecting)
        await eventually(lambda: select(api), 200)
        assert len(layout.failovers.masters()) > 1 or not servers.is_master(layout.master)
        fresh = await worker_on(layout)
        assert len(pulls) > 20 and pulls <= {row["pull_id"] for row in await fresh.rows()}


@pytest.mark.slow
async def test_losing_one_of_two_replicas_holds_only_briefly(program, tmp_path, worker_on, monkeypatch, caplog):
    program("redis-server")
    monkeypatch.setattr(replicas, "HOLD_SECONDS", 3600.0)
    with laid_out("one address", tmp_path, 2) as layout:
        api = await worker_on(layout)
        await api.define()
        layout.replica.kill()
        await eventually(lambda: select(api), 200)
        assert await state_of(api, "replicated") and "lost if that one were promoted" in caplog.text


@pytest.mark.slow
@one_address
async def test_a_frozen_replica_is_given_up_on_too(layout, worker_on, short_hold):
    api = await worker_on(layout)
    await api.define()
    layout.replica.signal(signal.SIGSTOP)
    refusal(await select(api), 503)
    await eventually(lambda: select(api), 200)
    assert [(await select(api)).status_code for _ in range(20)] == [200] * 20


@one_address
async def test_a_worker_that_starts_just_after_the_loss_holds_too(layout, worker_on):
    await (await worker_on(layout)).define()
    drop_the_replica(layout)
    refusal(await select(await worker_on(layout)), 503)


@one_address
async def test_a_promoted_replica_serves_without_a_hold(layout, worker_on, monkeypatch):
    monkeypatch.setattr(replicas, "HOLD_SECONDS", 3600.0)
    api = await worker_on(layout)
    await api.define()
    layout.master.kill()
    layout.failovers.promote(layout.replica)
    await eventually(lambda: select(api), 200)
    ok(await select(await worker_on(layout)))


@one_address
async def test_with_data_loss_accepted_nothing_waits(layout, worker_on, caplog):
    layout.master.client.config_resetstat()
    api = await worker_on(layout, accept_data_loss=True)
    await api.define()
    drop_the_replica(layout)
    ok(await select(api))
    assert "cmdstat_wait" not in layout.master.client.info("commandstats")
    assert "No write waits for a replica" in caplog.text and api.worker.store.replication() == []


@pytest.mark.slow
@one_address
@pytest.mark.parametrize("repeat", ["reward", "request_id", "sticky", "order", "definition", "void", "refusal"])
async def test_a_repeat_of_what_no_replica_has_is_not_acknowledged(layout, worker_on, repeat):
    api, careless = await worker_on(layout), await worker_on(layout, accept_data_loss=True)
    await api.define(sticky_seconds=600, attribution="last_pull")
    pull = await api.select(unit="early")
    send = {
        "reward": lambda it: it.feedback("long", pull, 1),
        "request_id": lambda it: select(it, request_id="r"),
        "sticky": lambda it: select(it, unit="late"),
        "order": lambda it: it.order("stranger", "o"),
        "definition": lambda it: it.patch("/experiments/ads", json={"pinned": "a"}),
        "void": lambda it: it.post("/experiments/ads/void", json={"unit": "early"}),
        "refusal": lambda it: it.delete("/experiments/ads"),
    }[repeat]
    layout.replica.signal(signal.SIGSTOP)
    assert (await send(careless)).is_success
    refusal(await send(api), 503)


@one_address
async def test_what_was_read_from_the_old_master_is_not_acknowledged_by_a_commit_on_the_new(layout, worker_on):
    api, careless = await worker_on(layout), await worker_on(layout, accept_data_loss=True)
    await api.define()
    pulls = await api.select_many(2)
    drop_the_replica(layout)
    ok(await careless.feedback("long", pulls[0], 1))

    async def fail_over():
        layout.master.kill()
        layout.failovers.promote(layout.replica)
        await eventually(lambda: api.get("/readyz"), 200)

    unused = before_commit(api, fail_over)
    await api.reward_all(pulls, lambda arm: 1)
    assert [row["long"] for row in await api.rows()] == [1, 1] and not unused


@one_address
async def test_a_commit_that_applied_without_reaching_the_replica_counts_once_when_that_is_back(layout, worker_on):
    api = await worker_on(layout)
    await api.define("a")
    layout.replica.signal(signal.SIGSTOP)
    refusal(await select(api, request_id="r"), 503)
    layout.replica.signal(signal.SIGCONT)
    await eventually(lambda: select(api, request_id="r"), 200)
    assert (await api.stats())["pulls"] == 1


@pytest.mark.slow
async def test_a_new_worker_does_not_take_a_remaining_replica_for_a_confirmation(program, tmp_path, worker_on):
    program("redis-server")
    with laid_out("sentinel", tmp_path, 2) as layout:
        await (await worker_on(layout)).define()
        layout.master.client.execute_command("ACL SETUSER default -ping")  # so the sentinel hears nothing of it
        layout.replica.client.replicaof("NO", "ONE")
        await asyncio.sleep(4)
        refusal(await select(await worker_on(layout)), 503)


@pytest.mark.slow
async def test_a_cluster_of_one_master_carries_on_without_its_replica(program, tmp_path, worker_on, short_hold):
    program("redis-server")
    with servers.cluster(tmp_path, masters=1) as (master, replica):
        api = await worker_on(Layout(f"redis+cluster://127.0.0.1:{master.port}", master, replica, None))
        await api.define()
        replica.kill()
        refusal(await select(api), 503)
        await eventually(lambda: select(api), 200)


@pytest.mark.slow
@one_address
async def test_a_restore_waits_for_the_hold_to_end(layout, worker_on, short_hold, tmp_path):
    api = await worker_on(layout)
    await api.define()
    path = await backed_up(api, tmp_path / "backup")
    await api.delete("/experiments/ads")
    drop_the_replica(layout)
    assert (await backup.restore((await worker_on(layout)).worker.store, path)).restored == ["ads"]


@pytest.mark.slow
@one_address
async def test_a_master_whose_disk_is_full_can_still_be_read(layout, worker_on, clock):
    api, redis = await worker_on(layout), layout.master.client
    await api.define(window_seconds=10, retention_seconds=1000)
    await api.select()
    clock.advance(20)
    await api.worker.tick()
    (snapshot := layout.master.log.with_name("dump.rdb")).unlink(missing_ok=True)
    snapshot.mkdir()  # so that it cannot be written
    redis.config_set("save", "3600 1")
    redis.bgsave()
    servers.wait_until(lambda: redis.info()["rdb_last_bgsave_status"] == "err", "the snapshot to fail")
    for worker in (api, await worker_on(layout)):
        assert "MISCONF" in refusal(await select(worker), 503)
        assert (
            (await worker.stats())["pulls"]
            == len(ok(await worker.get("/experiments/ads/pulls?settled=true"))["pulls"])
            == 1
        )
    redis.config_set("save", "")
    await eventually(lambda: select(worker), 200)


@one_address
async def test_a_configured_experiment_is_unavailable_and_not_unknown_until_it_is_created(layout, clock):
    drop_the_replica(layout)
    config = {"ads": Definition(arms=["a"], attribution="last_pull")}
    async with running_worker(store_at(layout.url, 2), experiments=config, clock=clock) as api:
        failovers.cut_replication(layout.master, layout.replica, False)
        async with asyncio.timeout(60):
            while not await state_of(api, "replicated"):
                await asyncio.sleep(0.05)
        for answer in (await select(api), await api.order("u", "1"), await api.get("/experiments/ads")):
            assert "yet to be created" in refusal(answer, 503)
        await api.worker.tick()
        ok(await select(api))
