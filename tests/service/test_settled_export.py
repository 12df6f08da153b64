"""The export that can be resumed."""

import asyncio
import random

import pytest

from afterpull.experiments import backup
from afterpull.schema import limits
from afterpull.store.interface import StoreFullError
from afterpull.store.keys import CURSORS
from tests.harness import ok, one_store, real_stores, refusal

pytestmark = pytest.mark.anyio


async def page(api, cursor=None, limit=1000):
    after = {"after": cursor} if cursor else {}
    return await api.get("/experiments/ads/pulls", params={"settled": True, "limit": limit, **after})


async def drain(api, cursor=None, limit=1000):
    rows = []
    while (found := ok(await page(api, cursor, limit)))["pulls"]:
        rows, cursor = rows + found["pulls"], found["next"]
    return rows, found["next"]


@pytest.mark.slow
async def test_resuming_misses_nothing_with_several_workers_writing(api, start_worker, clock):
    workers, rng = [api, await start_worker(), await start_worker()], random.Random(0)
    await api.define(window_seconds=32, retention_seconds=10_000)
    pulls, rows, cursor = [], [], None
    for turn in range(1, 60):
        reading = page(rng.choice(workers), cursor, rng.choice([1, 7, 50]))
        found, *batches = await asyncio.gather(reading, *(it.select_many(rng.randint(1, 6)) for it in workers))
        rows, cursor = rows + ok(found)["pulls"], ok(found)["next"]
        assert all(row["time"] <= clock.text(-32) for row in rows)
        pulls += [pull for batch in batches for pull in batch]
        await api.reward_all(batches[0], lambda arm: 1)
        await asyncio.gather(*(it.feedback("long", rng.choice(pulls), turn / 100, revision=turn) for it in workers))
        clock.advance(rng.choice([0.1, 0.3, 4]))
    ok(await api.post("/experiments/ads/void", json={"from": rows[0]["time"], "to": rows[9]["time"]}))
    clock.advance(33)
    rows += (await drain(api, cursor, limit=40))[0]

    def latest(found):
        return {row["pull_id"]: (row["long"], row["void"]) for row in found}

    assert latest(rows) == latest(await api.rows()) and len(rows) > len(latest(rows)) == len(pulls)


@one_store
async def test_a_refund_is_exported_even_if_its_pull_expires_first(api, clock):
    await api.define("a", window_seconds=100, retention_seconds=400)
    [pull] = await api.play(1, 1, lambda arm: 1)
    clock.advance(390)
    _, cursor = await drain(api)
    await api.feedback("long", pull, 0, revision=1)
    clock.advance(50)
    await api.worker.tick()
    assert [row["long"] for row in (await drain(api, cursor))[0]] == [0] and await api.rows() == []


@one_store
async def test_a_cursor_that_would_miss_pulls_is_refused(api, clock):
    await api.define("a", window_seconds=100)
    await api.select()
    _, cursor = await drain(api)
    assert "settled=true" in refusal(await api.get(f"/experiments/ads/pulls?after={cursor}"), 422)
    clock.advance(90)
    _, recent = await drain(api, cursor)
    clock.advance(120)
    assert "retention" in refusal(await page(api, cursor), 410)
    await api.worker.tick()
    assert "retention" in refusal(await page(api, recent), 410)
    _, cursor = await drain(api)
    assert ok(await page(api, cursor))["pulls"] == []
    await api.delete("/experiments/ads")
    await api.define()
    assert "deleted" in refusal(await page(api, cursor), 410)


@pytest.fixture
def save(request, api, tmp_path):
    """Copies the store, and returns what puts that copy back: by our backup, or as Redis's own snapshot would."""

    async def by_backup():
        with (tmp_path / "backup").open("wb") as file:
            await backup.back_up(api.worker.store, file)

        async def restore():
            await api.delete("/experiments/ads")
            await backup.restore(api.worker.store, tmp_path / "backup")

        return restore

    async def by_snapshot():
        redis = request.getfixturevalue("shared_redis").client
        dumps = {key: redis.dump(key) for key in redis.scan_iter()}

        async def restore():
            redis.flushall()
            for key, dump in dumps.items():
                redis.restore(key, 0, dump)

        return restore

    return by_snapshot if request.node.callspec.params["connect"] == "redis" else by_backup


@real_stores
@pytest.mark.parametrize("shards", [1, 3])
@pytest.mark.parametrize("refunds_since", [0, 2, 5])
async def test_a_cursor_from_a_history_that_the_store_no_longer_has_is_refused(api, clock, save, shards, refunds_since):
    await api.define("a", window_seconds=100, retention_seconds=10_000, shards=shards)
    pulls = await api.play(1, 10, lambda arm: 1)
    clock.advance(110)
    _, before = await drain(api)
    restore = await save()
    _, before = await drain(api, before)  # with nothing new, so it is still of the saved history
    for pull in pulls[:2]:
        ok(await api.feedback("long", pull, 0, revision=1))
    _, since = await drain(api, before)
    await restore()
    clock.advance(60)
    for pull in pulls[5 : 5 + refunds_since]:
        ok(await api.feedback("long", pull, 0, revision=1))

    assert "restored" in refusal(await page(api, since), 410)
    assert "restored" in refusal(await page(api, since.rpartition(".")[0]), 410)  # as 0.1.0 gave them out
    for cursor in (before, before.rpartition(".")[0]):
        assert [row["long"] for row in (await drain(api, cursor))[0]] == [0] * refunds_since


@real_stores
async def test_a_cursor_that_has_passed_pulls_which_the_store_has_lost_is_refused(api, clock, save):
    await api.define("a", window_seconds=100, retention_seconds=10_000)
    restore = await save()
    await api.play(1, 10, lambda arm: 1)
    clock.advance(110)
    _, cursor = await drain(api)
    await restore()
    assert "restored" in refusal(await page(api, cursor), 410)


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_a_full_redis_still_exports_the_pulls_that_close(api, clock, redis_server):
    await api.define("a", window_seconds=100, retention_seconds=10_000)
    await api.select_many(5)
    redis_server.client.config_set("maxmemory", 1)
    try:
        clock.advance(110)
        refusal(await api.post("/select", json={"experiment": "ads"}), 503)
        rows, cursor = await drain(api, limit=2)
    finally:
        redis_server.client.config_set("maxmemory", 0)
    assert len(rows) == 5 and (await drain(api, cursor))[0] == []


@one_store
async def test_a_full_disk_exports_what_had_closed_and_the_rest_follows(api, clock, monkeypatch):
    async def no_room(*arguments):
        raise StoreFullError("SQLite: database or disk is full")

    await api.define("a", window_seconds=100, retention_seconds=10_000)
    await api.select_many(5)
    clock.advance(110)
    await api.select_many(3)
    clock.advance(110)
    with monkeypatch.context() as patched:
        patched.setattr(api.worker.store, "commit", no_room)
        rows, cursor = await drain(api, limit=2)
    assert (len(rows), len((await drain(api, cursor))[0])) == (5, 3)


@one_store
async def test_the_tokens_of_old_cursors_are_forgotten(api, clock):
    await api.define("a", window_seconds=100)
    await drain(api)
    assert any(it.startswith(CURSORS) for it in await api.buckets())
    clock.advance(1100)
    await api.worker.tick()
    assert not any(it.startswith(CURSORS) for it in await api.buckets())


@one_store
async def test_an_unknown_query_parameter_is_refused(api):
    await api.define()
    assert "since" in refusal(await api.get("/experiments/ads/pulls?since=2027-01-01"), 422)


@one_store
async def test_a_page_is_bounded_in_bytes(api, monkeypatch):
    monkeypatch.setattr(limits, "EXPORT_PAGE_BYTES", 200_000)
    arms = [f"a-long-name-of-an-item-{number}" for number in range(501)]
    await api.define(arms, policy="uniform")
    await api.select_many(60, eligible=arms[:500])
    sizes, count, after = [], 0, ""
    while after is not None:
        answer = await api.get("/experiments/ads/pulls", params={"after": after} if after else {})
        sizes, count, after = [*sizes, len(answer.content)], count + len(ok(answer)["pulls"]), ok(answer)["next"]
    assert count == 60 and 150_000 < max(sizes) < 220_000
