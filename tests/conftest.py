import itertools
import os
import random
import secrets
import shutil
import subprocess
from contextlib import AsyncExitStack
from functools import cache

import fakeredis
import pytest
from hypothesis import HealthCheck, settings

from afterpull.serving.backlog import Backlog
from afterpull.store.redis.servers import Address, Servers
from afterpull.store.redis.store import RedisStore
from afterpull.store.redis.topology import OneAddress
from afterpull.store.urls import store_at
from loadtest import servers
from loadtest.released import released_environment
from loadtest.wire import DISTANCE_SECONDS, Wire
from tests.harness import Clock, running_worker

settings.register_profile(
    "quick", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def program():
    """Finds a program. Without it a test is skipped, but in CI it fails."""

    def find(name):
        if path := shutil.which(name):
            return path
        return (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not installed")

    return find


@pytest.fixture(scope="session")
def release_of(program, tmp_path_factory):
    """Gives the environment in which `python -m afterpull` is the release that wrote a format."""
    program("git")

    @cache
    def environment(stored_format):
        try:
            return released_environment(tmp_path_factory.mktemp("released"), stored_format)
        except subprocess.CalledProcessError:
            return (pytest.fail if os.environ.get("CI") else pytest.skip)("the release is not in this checkout")

    return environment


@pytest.fixture(scope="session")
def released(release_of):
    return release_of(1)


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def shared_redis(program, tmp_path_factory):
    program("redis-server")
    with servers.Redis(tmp_path_factory.mktemp("redis"), *servers.PERSISTENT) as server:
        yield server


@pytest.fixture
def redis_server(shared_redis):
    shared_redis.client.flushall()
    return shared_redis


@pytest.fixture
def distant_redis(redis_server):
    with Wire(redis_server.port, DISTANCE_SECONDS).serving() as wire:
        yield wire


@pytest.fixture(params=["sqlite", "fakeredis", "redis"])
def connect(request, tmp_path):
    """Makes connections to one empty store, of each kind in turn."""
    if request.param == "fakeredis":
        server = fakeredis.FakeServer()

        def fake_store():
            fakes = Servers(lambda address: fakeredis.FakeAsyncRedis(server=server, protocol=2).connection_pool)
            return RedisStore(OneAddress(fakes, Address("fake", 0)), 30, accept_data_loss=True)

        return fake_store
    server_fixture = {"redis": "redis_server", "distant": "distant_redis"}.get(request.param)
    url = request.getfixturevalue(server_fixture).url if server_fixture else f"sqlite:///{tmp_path}/a.db"
    return lambda: store_at(url, timeout=30)


@pytest.fixture
def clock():
    return Clock()


@pytest.fixture
def repeatable(monkeypatch):
    """Seeds the salts and the names that order the journals. No worker becomes busy, since that goes by real time."""
    rng = random.Random(0)
    monkeypatch.setattr(os, "urandom", rng.randbytes)
    monkeypatch.setattr(secrets, "token_hex", lambda size: rng.randbytes(size).hex())
    monkeypatch.setattr(Backlog, "is_busy", False)


@pytest.fixture
async def start_worker(connect, clock, repeatable):
    seeds = itertools.count(1)
    async with AsyncExitStack() as stack:
        yield lambda store=None, **options: stack.enter_async_context(
            running_worker(store or connect(), **{"clock": clock, "seed": next(seeds), **options})
        )


@pytest.fixture
async def api(start_worker):
    return await start_worker(seed=0)


@pytest.fixture(scope="session")
def live_service(tmp_path_factory):
    """A real `afterpull serve`. Tests that share it use names of their own."""
    folder = tmp_path_factory.mktemp("live")
    with servers.Service(folder, f"sqlite:///{folder}/a.db", "--deadline", 20) as service:
        yield service
