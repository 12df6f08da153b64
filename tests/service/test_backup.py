import asyncio
import gzip
import tracemalloc

import pytest

from afterpull.commit.clock import StoreClock
from afterpull.experiments import backup
from afterpull.schema.problems import InputError
from afterpull.store.urls import store_at
from tests.harness import ok, one_store, real_stores

pytestmark = pytest.mark.anyio


async def backed_up(api, path):
    with path.open("wb") as file:
        await backup.back_up(api.worker.store, file)
    return path


@pytest.mark.parametrize("shards", [1, 3])
async def test_everything_moves_there_and_back_between_stores(api, start_worker, clock, tmp_path, shards):
    await api.define("abc", shards=shards, policy="se", horizon=100, window_seconds=100)
    await api.define(name="mail")
    await api.play(5, 90, {"a": 0.9, "b": 0.1, "c": 0}.get)
    clock.advance(110)
    pending = await api.select(request_id="r")
    stats, rows = await api.stats(), await api.rows()

    elsewhere = await start_worker(store_at(f"sqlite:///{tmp_path}/other.db", 30))
    assert await backup.restore(elsewhere.worker.store, await backed_up(api, tmp_path / "1")) == (["ads", "mail"], [])
    await api.delete("/experiments/ads")
    path = await backed_up(elsewhere, tmp_path / "2")
    with pytest.raises(InputError, match="already has 'mail'"):
        await backup.restore(api.worker.store, path)
    assert await backup.restore(api.worker.store, path, skip_existing=True) == (["ads"], ["mail"])

    assert (await api.stats(), await api.rows()) == (stats, rows)
    assert await api.select(request_id="r") == pending
    assert ok(await api.feedback("long", pending, 1)) == {"status": "recorded"}


@real_stores
@pytest.mark.parametrize("shards", [1, 3])
async def test_a_backup_under_load_is_of_one_instant(start_worker, tmp_path, shards):
    api, done = await start_worker(clock=StoreClock()), asyncio.Event()
    await api.define(shards=shards)
    await api.play(8, 1000, lambda arm: None)

    async def keep_selecting():
        while not done.is_set():
            await api.post("/select/batch", json={"experiment": "ads", "count": 5})

    load = asyncio.create_task(keep_selecting())
    path = await backed_up(api, tmp_path / "backup")
    done.set()
    await load
    await api.select()
    copy = await start_worker(store_at(f"sqlite:///{tmp_path}/copy.db", 30), clock=StoreClock())
    await backup.restore(copy.worker.store, path)
    assert (await copy.stats())["pulls"] == len(await copy.rows()) >= 8000


@one_store
@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: data[:-20], "cut short"),
        (lambda data: b"arm,reward\n", "not a backup"),
        (lambda data: gzip.compress(gzip.decompress(data).rsplit(b"\n", 2)[0] + b"\n"), "cut short"),
        (lambda data: gzip.compress(gzip.decompress(data).replace(b":3}", b":4}", 1)), "version 4"),
    ],
)
async def test_a_bad_backup_restores_nothing(api, tmp_path, spoil, cause):
    await api.define()
    path = await backed_up(api, tmp_path / "backup")
    await api.delete("/experiments/ads")
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(InputError, match=cause):
        await backup.restore(api.worker.store, path)
    assert await api.buckets() == []


@pytest.mark.slow
@one_store
async def test_large_contexts_are_restored_in_bounded_memory(api, start_worker, tmp_path):
    await api.define(policy="uniform")
    context = {f"feature{number}": "x" * 250 for number in range(58)}
    for _ in range(4):
        await api.select_many(1000, context=context)
    path, copy = (
        await backed_up(api, tmp_path / "backup"),
        await start_worker(store_at(f"sqlite:///{tmp_path}/b.db", 30)),
    )
    tracemalloc.start()
    await backup.restore(copy.worker.store, path)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 30e6 < 4000 * 250 * 58 and (await copy.stats())["pulls"] == 4000
