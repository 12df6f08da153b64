"""What a worker does with data from a later release, and with an upgrade that was cut short."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from afterpull.experiments import backup
from afterpull.store import record
from afterpull.store.interface import HEAD, Change, StoreUnavailableError
from afterpull.store.keys import EXPERIMENT, REVISION, STATE, TOTALS, address_of, space_of
from afterpull.store.urls import store_at
from tests.harness import ok, one_store, refusal

pytestmark = pytest.mark.anyio
SPACE = space_of("ads")


async def stored(api, bucket, cell):
    return (await api.worker.store.read(SPACE, {bucket: [cell]}))[bucket][cell]


async def overwrite(api, bucket, cell, value):
    change = Change()
    change.put[HEAD][REVISION] = b"0:" + value[-20:]
    change.put[bucket][cell] = value
    await api.worker.store.commit(SPACE, change)


async def edit_experiment(api, edit):
    experiment = json.loads(await stored(api, HEAD, EXPERIMENT))
    edit(experiment)
    await overwrite(api, HEAD, EXPERIMENT, json.dumps(experiment).encode())


async def test_what_a_later_release_added_is_served_around_and_kept(api, start_worker, clock, tmp_path):
    holdout = {"arm": "a", "share": 0.1}
    await api.define(holdout=holdout, window_seconds=100)
    pull = await api.select()
    page, secret = address_of(pull["pull_id"]).cell
    await edit_experiment(
        api, lambda it: [part.update(new=1) for part in (it, it["definition"], it["definition"]["holdout"])]
    )
    await overwrite(api, HEAD, STATE, b'{"new": 2}')
    await overwrite(api, HEAD, "new", b"3")
    await overwrite(api, TOTALS, "new:0", b"4")
    await overwrite(api, page, secret, await stored(api, page, secret) + b"\x63\x015")

    ok(await api.feedback("long", pull, 1))
    await api.select()
    assert "new" not in json.dumps(await api.define("abc", holdout=holdout, window_seconds=100))
    assert "afterpull_store_up 1" in (await api.get("/metrics")).text and (await api.stats())["pulls"] == 2
    with (tmp_path / "copy.gz").open("wb") as file:
        await backup.back_up(api.worker.store, file)
    copy = await start_worker(store_at(f"sqlite:///{tmp_path}/copy.db", 30))
    await backup.restore(copy.worker.store, tmp_path / "copy.gz")

    experiment = json.loads(await stored(copy, HEAD, EXPERIMENT))
    assert experiment["new"] == experiment["definition"]["new"] == experiment["definition"]["holdout"]["new"] == 1
    assert json.loads(await stored(copy, HEAD, STATE))["new"] == 2
    assert (await stored(copy, HEAD, "new"), await stored(copy, TOTALS, "new:0")) == (b"3", b"4")
    assert record.decode(await stored(copy, page, secret)).unknown == b"\x63\x015"


@pytest.mark.parametrize(
    ("edit", "cause"),
    [(lambda it: it.update(format=4), "format 4"), (lambda it: it["definition"].update(policy="new"), "policy")],
)
async def test_a_worker_too_old_for_an_experiment_says_so_and_is_not_ready(api, edit, cause):
    await api.define()
    await api.define(name="mail")
    readable = await stored(api, HEAD, EXPERIMENT)
    await edit_experiment(api, edit)
    await api.worker.tick()
    for answer in (await api.get("/readyz"), await api.post("/select", json={"experiment": "ads"})):
        assert cause in refusal(answer, 503) and "too old" in answer.text
    await api.select("mail")
    await overwrite(api, HEAD, EXPERIMENT, readable)
    ok(await api.get("/readyz"))


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_a_running_worker_notices_that_the_store_has_moved_on(api, redis_server):
    await api.define()
    redis_server.client.set("afterpull:format", 4)
    assert "format 4" in refusal(await api.get("/readyz"), 503)
    assert "format 4" in refusal(await api.post("/select", json={"experiment": "ads"}), 503)
    await api.worker.store.raise_format()
    assert redis_server.client.get("afterpull:format") == b"4"


@one_store
@pytest.mark.parametrize("commits", [0, 1])
async def test_an_upgrade_that_stops_after_any_commit_is_finished_by_another_worker(
    start_worker, connect, tmp_path, commits
):
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        db.executescript((Path(__file__).with_name("released") / "v1.sqlite.sql").read_text())
    store, allowed = connect(), iter(range(commits))
    commit = store.commit

    async def dying(*arguments):
        if next(allowed, None) is None:
            raise StoreUnavailableError("killed")
        return await commit(*arguments)

    store.commit = dying
    refusal(await (await start_worker(store)).get("/experiments/ads/stats"), 503)
    api = await start_worker()
    assert (
        sum(map(sum, ok(await api.get("/experiments/ads/history"))["pulls"].values()))
        == (await api.stats())["pulls"]
        == 5
    )
