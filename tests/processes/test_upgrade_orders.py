"""From format 2, whose unit index is built anew. The released code itself writes the old data."""

import os
from contextlib import closing
from datetime import UTC, datetime

import pytest

from afterpull.client import Client, Feedback, UnavailableError
from afterpull.commit.clock import StoreClock
from afterpull.store.urls import store_at
from afterpull.worker import writer
from loadtest import servers
from tests.harness import afterpull, ok, refusal, running_worker

pytestmark = pytest.mark.slow
UNITS = [f"user{number}" for number in range(30)]
TERMS = {"attribution": "last_click", "sticky_seconds": 3600, "long_max": 100}


def order(client, unit, event_id, reward, **fields):
    return client.long(reward=reward, experiment="ads", unit=unit, event_id=event_id, **fields)


def fill(client):
    """Each user has a clicked slate with an order, and then a single pull, for some in another shard."""
    client.put_experiment("ads", list("abcd"), **TERMS)
    client.put_experiment("brief", ["a"], retention_seconds=1e6)
    slates = {unit: client.select_slate("ads", 3, unit=unit) for unit in UNITS}
    client.feedback_batch(Feedback("short", slate[1].pull_id, 1) for slate in slates.values())
    assert {order(client, unit, "old", 80).status for unit in UNITS} == {"recorded"}
    assert order(client, "stranger", "lost", 5).status == "unattributed"
    late = client.select("ads", unit="late")
    assert order(client, "late", "too early", 7, occurred_at=datetime(2020, 1, 1, tzinfo=UTC)).status == "unattributed"
    client.patch_experiment("ads", shards=3)
    singles = {unit: client.select("ads", unit=unit) for unit in UNITS}
    assert len({len(pull.pull_id) for pull in singles.values()}) == 2
    return slates, singles, late


def rows_of(client):
    added = dict.fromkeys(("signals", "signal_terms", "features", "candidates"))  # since format 2
    added |= {"catalog": False, "reason": "policy"}
    return [added | row | {"exported_at": None} for row in client.pulls("ads", limit=10_000)["pulls"]]


def check(client, rows, slates, singles, late):
    assert rows_of(client) == rows
    assert [client.get_experiment(name)["refund_seconds"] for name in ("ads", "brief")] == [90 * 86_400, 0]
    for unit in UNITS:
        assert client.select("ads", unit=unit).pull_id == singles[unit].pull_id
        receipts = (
            order(client, unit, "old", 80),
            order(client, unit, "old", 30, revision=1),
            order(client, unit, "new", 1),
        )
        assert [it.status for it in receipts] == ["duplicate", "recorded", "recorded"]
        assert {it.pull_id for it in receipts} == {slates[unit][1].pull_id}
        assert [it.pull_id for it in client.select_slate("ads", 3, unit=unit)] == [it.pull_id for it in slates[unit]]
    client.select("ads", unit="stranger")
    arms = "a" if late.arm != "a" else "b", late.arm
    assert order(client, "stranger", "lost", 0, revision=1).status == "unattributed"
    lines = (order(client, "late", "too early", 7, arm=arm, occurred_at=datetime.now(UTC)) for arm in arms)
    assert [receipt.pull_id for receipt in lines] == [None, late.pull_id]
    assert client.stats("ads")["unattributed"] == 2
    assert client.void_pulls("ads", unit=UNITS[0]) == 4


@pytest.mark.parametrize("kind", ["sqlite", "redis"])
def test_a_store_and_a_backup_keep_their_sticky_pulls_clicks_and_orders(release_of, request, tmp_path, kind):
    store = request.getfixturevalue("redis_server").url if kind == "redis" else f"sqlite:///{tmp_path}/a.db"
    with servers.Service(tmp_path, store, env=release_of(2)) as old, Client(old.url, timeout=30) as stale:
        pulls, rows = fill(stale), rows_of(stale)
        assert not afterpull("backup", tmp_path / "2.gz", "--store", store, env=os.environ | release_of(2)).returncode
        if kind == "sqlite":
            old.kill()
        with servers.Service(tmp_path, store, "--deadline", 20) as new, Client(new.url, timeout=30) as client:
            check(client, rows, *pulls)
        with pytest.raises(UnavailableError):
            stale.select("ads")

    copy = f"sqlite:///{tmp_path}/copy.db"
    assert not afterpull("restore", tmp_path / "2.gz", "--store", copy).returncode
    with servers.Service(tmp_path, copy, "--deadline", 20) as new, Client(new.url, timeout=30) as client:
        check(client, rows, *pulls)


@pytest.mark.anyio
async def test_until_the_index_is_built_only_what_needs_it_waits(release_of, tmp_path, monkeypatch):
    async def no_time(self):
        pass

    store = f"sqlite:///{tmp_path}/a.db"
    with servers.Service(tmp_path, store, env=release_of(2)) as old, closing(Client(old.url, timeout=30)) as client:
        client.put_experiment("ads", ["a"], **TERMS)
        pull = client.select("ads", unit="u")
        client.select_batch("ads", 1000)
        order(client, "u", "1", 80)
    monkeypatch.setattr(writer.ShardWriter, "_reindex_briefly", no_time)
    monkeypatch.setattr(writer, "_MOST_UPKEEP_STEPS", 1)
    statuses = []
    for _ in range(14):  # each step by a new worker, as if the last had been killed
        async with running_worker(store_at(store, 30), clock=StoreClock()) as api:
            await api.select()
            repeat, again = (
                await api.post("/select", json={"experiment": "ads", "unit": "u"}),
                await api.order("u", "1", 80),
            )
            statuses.append((repeat.status_code, again.status_code))
            for answer in (repeat, again):
                assert ok(answer)["pull_id"] == pull.pull_id if answer.is_success else "index" in refusal(answer, 503)
            await api.worker.tick()
            buckets = await api.buckets()
    assert list(dict.fromkeys(statuses)) == [(503, 503), (200, 503), (200, 200)]
    assert not [bucket for bucket in buckets if bucket.startswith(("u:", "x:"))]
