"""From format 1, with the released code itself as the old worker."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import numpy as np
import pytest

from afterpull.client import Client, Feedback, UnavailableError
from afterpull.store.interface import HEAD
from afterpull.store.keys import EXPERIMENT, space_of
from afterpull.store.urls import store_at
from loadtest import servers
from tests.harness import afterpull, assert_table_matches_totals, running_worker

pytestmark = pytest.mark.slow

COUNTED = ("pulls", "pending", "short_count", "short_mean", "long_count", "long_mean", "long_late", "active", "removed")
RATES = {"a": 0.9, "b": 0.1, "c": 0.05}
UNITS = [f"user{number}" for number in range(40)]


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    return request.getfixturevalue("redis_server").url if request.param == "redis" else f"sqlite:///{tmp_path}/a.db"


@pytest.fixture(params=[1, 2], ids=["format 1", "format 2"])
def released(request, release_of):
    return release_of(request.param)


def serving(folder, store, env=None):
    return servers.Service(folder, store, "--deadline", 20, env=env)


def fill(client):
    """Returns a pending pull, and who is held out."""
    rng = np.random.default_rng(0)
    client.put_experiment("ads", list(RATES), holdout={"arm": "b", "share": 0.4}, long_max=4)
    client.put_experiment("mail", list(RATES), policy="se", horizon=100)
    for name in ("ads", "mail") * 6:
        pulls = client.select_batch(name, 100)
        for kind in ("short", "long"):
            client.feedback_batch(Feedback(kind, it.pull_id, rng.random() < RATES[it.arm]) for it in pulls)
    client.long(client.select("ads", eligible=["b", "c"]).pull_id, 1.5, event_id="order")
    return client.select("ads"), [client.select("ads", unit=unit).holdout for unit in UNITS]


def contents(client, like=None):
    found = {}
    for name in ("ads", "mail"):
        stats, rows = client.stats(name), client.pulls(name, limit=10_000)["pulls"]
        fields = like[name]["rows"][0] if like else rows[0].keys() - {"exported_at"}
        found[name] = {
            "arms": {arm: [it[field] for field in COUNTED] for arm, it in stats["arms"].items()},
            "sides": stats["holdout"] and [stats["holdout"][side]["pulls"] for side in ("control", "treated")],
            "winner": stats["verdict"]["winner"] if name == "mail" else None,
            "history": {
                arm: sum(it) for arm, it in client._http.get(f"/experiments/{name}/history").json()["pulls"].items()
            },
            "rows": [{field: row[field] for field in fields} for row in rows],
        }
    return found


def is_whole(client, before, pending, held):
    assert contents(client, before) == before
    assert client.long(pending.pull_id, 2).status == "recorded"
    assert [client.select("ads", unit=unit).holdout for unit in UNITS] == held
    assert {pull.arm for pull in client.select_batch("mail", 20)} == {"a"}
    assert sum(pull.arm == "a" for pull in client.select_batch("ads", 200) if not pull.holdout) > 90


def test_replicas_that_start_at_once_upgrade_everything_and_a_backup_restores(released, store, tmp_path):
    with serving(tmp_path, store, released) as old, Client(old.url, timeout=30) as client:
        pending, held = fill(client)
        before = contents(client)
    assert before["mail"]["winner"] == "a" and not before["mail"]["arms"]["c"][COUNTED.index("active")]
    assert afterpull("backup", tmp_path / "1.gz", "--store", store, env=os.environ | released).returncode == 0

    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        replicas = list(pool.map(stack.enter_context, [serving(tmp_path, store) for _ in range(3)]))
        clients = [stack.enter_context(Client(replica.url, timeout=30)) for replica in replicas]
        assert list(pool.map(contents, clients, [before] * 3)) == [before] * 3
        is_whole(clients[0], before, pending, held)
    assert "format version 3" in afterpull("serve", "--store", store, env=os.environ | released).stderr

    copy = f"sqlite:///{tmp_path}/copy.db"
    assert afterpull("restore", tmp_path / "1.gz", "--store", copy).returncode == 0
    with serving(tmp_path, copy) as new, Client(new.url, timeout=30) as client:
        is_whole(client, before, pending, held)


def test_an_old_worker_that_goes_on_running_corrupts_nothing(released, store, tmp_path):
    with serving(tmp_path, store, released) as old, Client(old.url, timeout=30, retries=0) as stale:
        stale.put_experiment("ads", ["a"])

        def until_locked_out():
            for rewarded in range(100_000):
                try:
                    stale.long(stale.select("ads").pull_id, 1)
                except UnavailableError:
                    return rewarded
            raise AssertionError("the old worker was never locked out")

        with ThreadPoolExecutor() as pool:
            shoppers = [pool.submit(until_locked_out) for _ in range(4)]
            with serving(tmp_path, store) as new, Client(new.url, timeout=30) as client:
                rewarded = sum(shopper.result(60) for shopper in shoppers)
                assert httpx.delete(f"{old.url}/experiments/ads").is_server_error
                with suppress(UnavailableError):  # only format 1 does not notice that the store has been marked
                    stale.put_experiment("late", ["a"])
                client.put_experiment("late", ["a"])

                arm, rows = client.stats("ads")["arms"]["a"], client.pulls("ads", limit=10_000)["pulls"]
                assert arm["long_count"] == sum(row["long"] == 1 for row in rows) == rewarded > 0
                assert (
                    arm["pulls"] == len(rows) == sum(client._http.get("/experiments/ads/history").json()["pulls"]["a"])
                )
                assert client.select("late").arm == "a"


def test_an_upgrade_resumes_after_sigkill(released, redis_server, tmp_path):
    names = [f"experiment{number}" for number in range(150)]
    with serving(tmp_path, redis_server.url, released) as old, Client(old.url, timeout=30) as client:
        for name in names:
            client.put_experiment(name, ["a"])
            client.long(client.select_batch(name, 3)[0].pull_id, 1)

    async def upgraded():
        store = store_at(redis_server.url, 5)
        heads = [await store.read(space_of(name), {HEAD: [EXPERIMENT]}) for name in names]
        await store.close()
        return sum(b'"format":3,"upgrading":false' in head[HEAD][EXPERIMENT] for head in heads)

    with serving(tmp_path, redis_server.url) as doomed:
        while not redis_server.client.keys("*:table"):
            assert doomed.process.poll() is None
        doomed.signal(signal.SIGKILL)
    assert 0 < asyncio.run(upgraded()) < len(names)

    with serving(tmp_path, redis_server.url) as new, Client(new.url, timeout=30) as client:
        for name in names:
            history = client._http.get(f"/experiments/{name}/history").json()
            assert (sum(history["pulls"]["a"]), client.stats(name)["arms"]["a"]["long_count"]) == (3, 1)


def test_the_evidence_of_format_2_carries_over_from_every_shard(release_of, store, tmp_path):
    rng, rates = np.random.default_rng(0), {"phone": {"a": 0.4, "b": 0.1}, "laptop": {"a": 0.1, "b": 0.3}}
    with serving(tmp_path, store, release_of(2)) as old, Client(old.url, timeout=30) as client:
        client.put_experiment("ads", ["a", "b"], shards=3, holdout={"arm": "b", "share": 0.2}, explore_floor=0.3)
        for turn in range(160):  # enough for the journals to be folded, and to fill again
            device = ("phone", "laptop")[turn % 2]
            pulls = client.select_batch("ads", 100, context={"device": device}, unit=str(turn))
            sold = [it for it in pulls if rng.random() < rates[device][it.arm]]
            client.feedback_batch(Feedback(kind, it.pull_id, 1) for it in sold for kind in ("short", "long"))
        while not (before := client.stats("ads"))["context"]:
            time.sleep(0.2)
    with serving(tmp_path, store) as new, Client(new.url, timeout=30) as client:
        after = client.stats("ads")
        assert after["context"]["features"][0]["name"] == "device" and after["warnings"] == []
        for name, arm in after["arms"].items():
            assert [arm[field] for field in COUNTED] == [before["arms"][name][field] for field in COUNTED]
            assert arm["short"]["estimate"] == pytest.approx(before["arms"][name]["short"]["estimate"], rel=0.1)
        client.long(sold[0].pull_id, 0, revision=1)
        client.void(next(it for it in pulls if it not in sold).pull_id)

    async def evidence():
        async with running_worker(store_at(store, 5)) as api:
            snapshot = await api.worker.snapshot("ads")
            return snapshot.evidence(np.arange(len(snapshot.experiment.columns)))

    assert_table_matches_totals(asyncio.run(evidence()))
