"""Stores that fall silent, fail over behind one address, or come back empty."""

import re
import signal
import sys
import time

import httpx
import pytest
from redis.crc import key_slot

from afterpull.client import Client, Feedback
from afterpull.store.keys import address_of, shard_space, space_of
from afterpull.store.redis.spaces import SPACES_KEY
from afterpull.store.redis.store import FORMAT_KEY
from loadtest import servers
from loadtest.servers import is_master
from loadtest.wire import Wire
from tests.processes.test_topologies import slot_of

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="needs SIGSTOP")]
RESUMES_WITHIN = 30  # seconds; the fault lasted for minutes, and this leaves room for a slow machine


@pytest.fixture(autouse=True)
def redis(program):
    program("redis-server")


def selects(service, name="ads"):
    return httpx.post(f"{service.url}/select", json={"experiment": name}, timeout=30).is_success


def define(service, *names):
    with Client(service.url, timeout=30) as client:
        for name in names:
            client.put_experiment(name, ["a"])
            client.select(name)


def test_a_silent_master_and_a_silent_sentinel(tmp_path):
    with servers.sentinel(tmp_path) as (master, replica, watcher), servers.Redis(tmp_path, "--sentinel") as silent:
        url = f"redis+sentinel://127.0.0.1:{silent.port},127.0.0.1:{watcher.port}/main"
        with servers.Service(tmp_path, url) as service:
            define(service, "ads")
            for node in (master, silent):
                node.signal(signal.SIGSTOP)
            servers.wait_until(lambda: is_master(replica), "the failover")
            servers.wait_until(lambda: selects(service), "service to resume", RESUMES_WITHIN)
        with servers.Service(tmp_path, url) as fresh:
            servers.wait_until(lambda: selects(fresh), "a fresh start", RESUMES_WITHIN)


def test_a_silent_cluster_master(tmp_path):
    first, second = (next(f"x{n}" for n in range(99) if slot_of(f"x{n}") * 3 // 16384 == node) for node in (0, 1))
    with (
        servers.cluster(tmp_path, "cluster-require-full-coverage no\n") as nodes,
        servers.Service(tmp_path, f"redis+cluster://127.0.0.1:{nodes[0].port},127.0.0.1:{nodes[1].port}") as service,
    ):
        define(service, first, second)
        nodes[0].signal(signal.SIGSTOP)
        assert httpx.get(f"{service.url}/readyz", timeout=30).is_success
        servers.wait_until(lambda: is_master(nodes[3]), "the failover")
        servers.wait_until(lambda: selects(service, first) and selects(service, second), "service", RESUMES_WITHIN)


def test_a_failover_behind_one_address(tmp_path):
    with servers.sentinel(tmp_path) as (old, new, watcher), Wire(old.port).serving() as address:
        watcher.kill()
        with servers.Service(tmp_path, address.url) as service:
            define(service, "ads")
            new.client.replicaof("NO", "ONE")
            old.client.replicaof("127.0.0.1", new.port)
            assert httpx.get(f"{service.url}/readyz").status_code == 503
            servers.wait_until(lambda: re.search("read.only", service.log.read_text()), "the log")
            address.redis_port = new.port
            servers.wait_until(lambda: selects(service), "service to resume", RESUMES_WITHIN)


def test_a_redis_that_restarts_empty_gets_its_configured_experiments_again(tmp_path):
    (config := tmp_path / "config.toml").write_text('[experiments.ads]\narms = ["a"]')
    with (
        servers.Redis(tmp_path) as redis,
        servers.Service(tmp_path, redis.url, "--config", config, "--accept-data-loss") as service,
    ):
        assert selects(service)
        redis.kill()
        servers.wait_until(lambda: "unavailable" in service.log.read_text(), "the log")
        redis.start()
        servers.wait_until(lambda: selects(service), "the experiment", RESUMES_WITHIN)
        assert redis.client.get("afterpull:format") == b"3" and "lost its data" in service.log.read_text()


@pytest.mark.parametrize("down", [0, 1], ids=["the home", "another shard"])
def test_shards_spread_over_a_cluster_and_outlive_a_silent_node(tmp_path, down):
    with (
        servers.cluster(tmp_path, "cluster-require-full-coverage no\n") as nodes,
        servers.Service(tmp_path, "redis+cluster://" + ",".join(f"127.0.0.1:{it.port}" for it in nodes[:3])) as service,
        httpx.Client(base_url=service.url, timeout=30) as http,
    ):

        def select(request_id, count=1):
            return http.post("/select/batch", json={"experiment": "ads", "request_id": request_id, "count": count})

        def node_of(shard):
            return key_slot(shard_space(space_of("ads"), shard).encode()) * 3 // 16384

        http.put("/experiments/ads", json={"arms": ["a", "b"], "shards": 3}).raise_for_status()
        shards = {str(key): address_of(select(str(key), 50).json()["pulls"][0]["pull_id"]).shard for key in range(300)}
        sizes = [sum(map(node.client.memory_usage, node.client.keys("*}:p:*"))) for node in nodes[:3]]
        assert max(sizes) < 0.45 * sum(sizes)

        nodes[3 + node_of(down)].kill()
        nodes[node_of(down)].signal(signal.SIGSTOP)
        elsewhere, answers, end = [key for key, shard in shards.items() if shard != down], [], time.monotonic() + 15
        while time.monotonic() < end:
            answers.append(select(elsewhere[len(answers) % len(elsewhere)], 50).status_code)
            answers.append(http.post("/select", json={"experiment": "ads"}).status_code)
        assert answers.count(503) <= 1  # the first select that may go to any shard can meet the silent one
        assert http.get("/experiments/ads/stats").status_code == 503


@pytest.mark.parametrize("key", [FORMAT_KEY, SPACES_KEY, "clock"])
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP], ids=["dead", "silent"])
def test_the_node_with_a_key_of_the_whole_store_takes_only_its_own_experiments_with_it(tmp_path, key, how):
    down = key_slot(key.encode()) * 3 // 16384
    names = [f"x{number}" for number in range(60)]
    lost = [name for name in names if slot_of(name) * 3 // 16384 == down]
    idle, learning, new = [name for name in names if name not in lost][:3]
    (config := tmp_path / "config.toml").write_text("".join(f'[experiments.{it}]\narms = ["a"]\n' for it in lost))
    with servers.cluster(tmp_path, "cluster-require-full-coverage no\n") as nodes:
        url = "redis+cluster://" + ",".join(f"127.0.0.1:{node.port}" for node in nodes[:3])
        holder = nodes[slot_of(idle) * 3 // 16384].client
        with servers.Service(tmp_path, url, "--config", config) as first, Client(first.url, timeout=30) as client:
            client.put_experiment(idle, ["a"], window_seconds=1, retention_seconds=4)
            client.put_experiment(learning, ["a", "b"])
            client.select(idle)
        assert holder.keys("*}:p:*")
        nodes[3 + down].kill()
        nodes[down].signal(how)

        with servers.Service(tmp_path, url, "--config", config) as service, Client(service.url, timeout=30) as client:
            servers.wait_until(lambda: httpx.get(f"{service.url}/readyz", timeout=30).is_success, "readiness", 30)
            servers.wait_until(lambda: not holder.keys("*}:p:*"), "expiry", RESUMES_WITHIN)
            for device in "pq" * 5:
                pulls = client.select_batch(learning, 100, context={"device": device})
                client.feedback_batch(Feedback("long", pull.pull_id, 1) for pull in pulls[::3])
            servers.wait_until(lambda: client.stats(learning)["context"], "the context model")
            client.put_experiment(new, ["a"])
            metrics = httpx.get(f"{service.url}/metrics", timeout=30).text
            assert "afterpull_store_up 1" in metrics and f'experiment="{new}"' in metrics
            assert not selects(service, lost[0]) and "Upkeep of" in service.log.read_text()
