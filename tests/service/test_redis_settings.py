"""A Redis that would lose data is refused, and every refusal says why."""

import asyncio
import os

import pytest

from afterpull.client import Client
from afterpull.store.interface import UnusableStoreError
from afterpull.store.urls import store_at
from loadtest import servers
from tests.harness import afterpull, eventually, ok, refusal, running_worker

pytestmark = pytest.mark.anyio
EVICTS = ("--maxmemory-policy", "allkeys-lru")


@pytest.fixture(autouse=True)
def redis(program):
    program("redis-server")


async def opened(url, **options):
    store = store_at(url, 5, **options)
    try:
        return await store.open()
    finally:
        await store.close()


@pytest.mark.parametrize(
    ("options", "command"),
    [((*servers.PERSISTENT, *EVICTS), "CONFIG SET maxmemory-policy noeviction"), ((), "CONFIG SET appendonly yes")],
)
async def test_a_redis_that_evicts_or_forgets_is_refused_with_the_command_that_mends_it(tmp_path, options, command):
    with servers.Redis(tmp_path, *options) as server:
        with pytest.raises(UnusableStoreError, match=f"`redis-cli {command}`.*--accept-data-loss"):
            await opened(server.url)
        assert server.client.dbsize() == 0
        [risk] = await opened(server.url, accept_data_loss=True)
        assert command in risk
        server.client.execute_command(*command.split())
        assert await opened(server.url) == []


async def test_a_replica_or_a_policy_that_evicts_only_keys_with_a_ttl_will_do(tmp_path):
    with servers.replicated(tmp_path, "--maxmemory-policy", "volatile-lru") as (master, _):
        assert await opened(master.url) == []


async def test_a_running_worker_stops_writing_while_redis_may_evict(tmp_path):
    with servers.Redis(tmp_path, *servers.PERSISTENT) as server:
        async with running_worker(store_at(server.url, 5)) as api:
            await api.define()
            server.client.config_set("maxmemory-policy", "allkeys-random")
            await eventually(lambda: api.get("/readyz"), 503)
            assert "maxmemory-policy" in refusal(await api.post("/select", json={"experiment": "ads"}), 503)
            ok(await api.get("/experiments/ads/stats"))
            server.client.config_set("maxmemory-policy", "noeviction")
            await eventually(lambda: api.post("/select", json={"experiment": "ads"}), 200)


async def test_a_redis_that_is_first_reached_after_the_start_is_checked_then(tmp_path):
    with servers.Redis(tmp_path) as server:
        server.kill()
        async with running_worker(store_at(server.url, 5)) as api:
            server.start()
            await asyncio.sleep(0.2)
            with pytest.raises(UnusableStoreError):
                await api.worker.tick()
            assert "appendonly" in refusal(await api.put("/experiments/ads", json={"arms": ["a"]}), 503)


@pytest.mark.parametrize(
    ("options", "url", "cause"),
    [
        ((), "redis://127.0.0.1:{}/99", "no database of the number"),
        (("--cluster-enabled", "yes"), "redis://127.0.0.1:{}", r"with redis\+cluster://"),
        (("--cluster-enabled", "yes"), "redis://127.0.0.1:{}/1", "no database of the number"),
        (("--sentinel",), "redis://127.0.0.1:{}", r"with redis\+sentinel://"),
        ((), "redis+cluster://127.0.0.1:{}", "with redis://"),
        (("--cluster-enabled", "yes"), "redis+cluster://127.0.0.1:{}/3", "only the database 0"),
        (("--user", "default", "on", "nopass", "~*", "+@all", "-info"), "redis://127.0.0.1:{}", r"\+info"),
    ],
)
async def test_a_url_that_does_not_fit_its_server_stops_the_start(tmp_path, options, url, cause):
    bus = ("--cluster-port", servers.free_port()) * ("--cluster-enabled" in options)
    with servers.Redis(tmp_path, *options, *bus) as server, pytest.raises(UnusableStoreError, match=cause):
        await opened(url.format(server.port))


async def test_a_user_who_may_not_wait_for_replicas_stops_the_start(tmp_path):
    with servers.replicated(tmp_path) as (master, _):
        master.client.execute_command("ACL SETUSER default -wait")
        with pytest.raises(UnusableStoreError, match="may not wait"):
            await opened(master.url)


@pytest.mark.parametrize(
    ("setting", "reason"), [(("min-replicas-to-write", 1), "Not enough good replicas"), (("maxmemory", 1), "maxmemory")]
)
async def test_the_reason_for_which_redis_refuses_a_write_is_logged_once(tmp_path, caplog, setting, reason):
    with servers.Redis(tmp_path, *servers.PERSISTENT) as server:
        async with running_worker(store_at(server.url, 5)) as api:
            await api.define()
            server.client.config_set(*setting)
            for _ in range(2):
                refusal(await api.post("/select", json={"experiment": "ads"}), 503)
    assert sum(reason in record.message for record in caplog.records) == 1


async def test_a_password_that_redis_repeats_stays_out_of_the_log(tmp_path, caplog):
    with servers.Redis(tmp_path, config='rename-command AUTH ""\n') as server:
        async with running_worker(store_at(server.url.replace("//", "//:hunter2@"), 5)):
            assert "unknown command" in caplog.text and "hunter2" not in caplog.text


@pytest.mark.slow
def test_the_commands_refuse_an_unsafe_redis_but_back_it_up(tmp_path):
    file = tmp_path / "all.gz"
    with servers.Redis(tmp_path, *EVICTS) as old, servers.Redis(tmp_path) as new:
        refused = afterpull("serve", "--store", old.url)
        assert refused.returncode == 1 and "maxmemory-policy" in refused.stderr and "appendonly" in refused.stderr
        with servers.Service(tmp_path, old.url, "--accept-data-loss") as service, Client(service.url, timeout=30) as it:
            it.put_experiment("ads", ["a"])
        assert "Data loss has been accepted" in service.log.read_text()
        file.write_text("an earlier backup, which anyone may read")
        assert afterpull("backup", file, "--store", old.url).returncode == 0
        assert os.name != "posix" or file.stat().st_mode & 0o777 == 0o600
        assert "appendonly" in afterpull("restore", file, "--store", new.url).stderr and not new.client.dbsize()
        assert "Restored ads" in afterpull("restore", file, "--store", new.url, "--accept-data-loss").stdout
