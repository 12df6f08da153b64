"""The contract that every store keeps."""

import asyncio
import os
import sqlite3
import threading

import pytest

from afterpull.store.interface import (
    ABSENT,
    COMMITS,
    HEAD,
    Change,
    StoreFullError,
    StoreUnavailableError,
    UnusableStoreError,
)
from afterpull.store.urls import store_at

pytestmark = pytest.mark.anyio


@pytest.fixture
async def store(connect):
    store = connect()
    await store.open()
    yield store
    await store.close()


def change(expect=None, put=None, add=None, **rest):
    made = Change(**rest)
    for part, buckets in ((made.expect, expect), (made.put, put), (made.add, add)):
        part.update(buckets or {})
    return made


async def test_cells_come_back_byte_for_byte(store):
    cells = {"every byte": bytes(range(256)), "{é} *": b"0"}
    await store.commit("s", change(put={"b": cells}))
    assert await store.read("s", {"b": None, "other": None}) == {"b": cells, "other": {}}
    assert await store.read("s", {"b": ["{é} *", "missing"]}) == {"b": {"{é} *": b"0"}}
    assert await store.read("another space", {"b": None}) == {"b": {}}


async def test_a_failed_expectation_writes_nothing(store):
    await store.commit("s", change(put={"b": {"x": b"1"}}))
    for expected in (b"2", ABSENT):
        doomed = change({"b": {"x": expected}}, {"c": {"y": b"1"}}, {"t": {"n": 1}}, drop=["b"])
        assert await store.commit("s", doomed) is None
    assert await store.buckets("s", "", "~", 10) == ["b"]


async def test_sums_keep_their_precision(store):
    for amount in (0.1, 0.2, 1e-9, 123456789.125):
        await store.commit("s", change(add={"t": {"n": amount}}))
    assert float((await store.read("s", {"t": None}))["t"]["n"]) == 0.1 + 0.2 + 1e-9 + 123456789.125


async def test_one_change_can_pass_luas_limit_of_8000_values(store):
    fields = [f"f{number}" for number in range(9000)]
    await store.commit("s", change(put={"b": dict.fromkeys(fields, b"v")}, add={"t": dict.fromkeys(fields, 1.0)}))
    found = await store.read("s", {"b": fields, "t": None})
    assert (len(found["b"]), len(found["t"])) == (9000, 9000)


async def test_buckets_are_listed_in_order_until_dropped(store):
    await store.commit("s", change(put={name: {"x": b"1", "y": b"2"} for name in ("p:3", "p:1", "p:2", "q:1")}))
    assert await store.buckets("s", "p:", "p:3", 10) == ["p:1", "p:2"]
    await store.commit("s", change(drop=["p:1"], remove={"p:2": ["x"]}))
    assert await store.buckets("s", "", "~", 2) == ["p:2", "p:3"]
    assert await store.read("s", {"p:1": None, "p:2": None}) == {"p:1": {}, "p:2": {"y": b"2"}}


async def test_a_commit_brings_fresh_totals_only_to_a_writer_that_is_behind(store):
    counted = change(add={HEAD: {COMMITS: 1}, "t": {"n": 2}})
    assert await store.commit("s", counted, seen=0, fetch="t") == (0, None)
    before, fetched = await store.commit("s", counted, seen=0, fetch="t")
    assert (before, float(fetched["n"])) == (1, 4)


async def test_a_commit_may_require_that_nobody_else_has_written(store):
    await store.commit("s", change(add={HEAD: {COMMITS: 1}}))
    careful = change(put={"b": {"x": b"1"}}, only_if_seen=True)
    assert await store.commit("s", careful, 0) is None and await store.buckets("s", "b", "c", 1) == []
    assert await store.commit("s", careful, 1)


async def test_commits_that_wait_together_each_have_their_own_result(store):
    changes = [change({"b": {"x": b"other" if it % 3 else ABSENT}}, {"b": {"x": b"%d" % it}}) for it in range(30)]
    results = await asyncio.gather(*(store.commit(f"s{at}", it) for at, it in enumerate(changes)))
    for at, result in enumerate(results):
        stored = (await store.read(f"s{at}", {"b": None}))["b"]
        assert (bool(result), stored) == ((False, {}) if at % 3 else (True, {"x": b"%d" % at}))


async def test_sqlite_commits_share_a_transaction_and_one_that_is_too_large_fails_alone(tmp_path):
    store, statements = store_at(f"sqlite:///{tmp_path}/a.db", 5), []
    await store._run(lambda db: (db.set_trace_callback(statements.append), db.execute("PRAGMA max_page_count = 50")))
    statements.clear()
    assert all(await asyncio.gather(*(store.commit(f"s{it}", change(put={"b": {"x": b"1"}})) for it in range(20))))
    assert statements.count("COMMIT") == 1

    commits = (store.commit("s", change(add={"t": {"n": 1}}, put={"b": {"x": b"x" * it}})) for it in (1, 10**6, 1))
    first, large, last = await asyncio.gather(*commits, return_exceptions=True)
    assert isinstance(large, StoreFullError) and first == last == (0, None)
    assert float((await store.read("s", {"t": None}))["t"]["n"]) == 2
    await store.close()


async def test_exactly_one_of_racing_commits_wins(store, connect):
    rival = connect()
    claim = change({"b": {"x": ABSENT}}, {"b": {"x": b"mine"}}, {"t": {"n": 1}})
    replies = await asyncio.gather(*(one.commit("s", claim) for one in [store, rival] * 20))
    await rival.close()
    assert sum(reply is not None for reply in replies) == float((await store.read("s", {"t": None}))["t"]["n"]) == 1


@pytest.mark.parametrize(
    ("statements", "cause"),
    [
        (f"PRAGMA application_id = {int.from_bytes(b'aftp')}; PRAGMA user_version = 99", "version 99"),
        ("CREATE TABLE orders (id)", "another program"),
    ],
)
async def test_an_unknown_sqlite_file_is_refused_untouched(tmp_path, statements, cause):
    path = tmp_path / "a.db"
    db = sqlite3.connect(path)
    db.executescript(statements)
    db.close()
    before = path.read_bytes()
    with pytest.raises(UnusableStoreError, match=cause):
        await store_at(f"sqlite:///{path}", 5).open()
    assert path.read_bytes() == before


async def test_an_unknown_redis_format_is_refused_untouched(redis_server):
    redis_server.client.set("afterpull:format", 99)
    store = store_at(redis_server.url, 5)
    with pytest.raises(UnusableStoreError, match="version 99"):
        await store.open()
    await store.close()
    assert (redis_server.client.keys(), redis_server.client.get("afterpull:format")) == ([b"afterpull:format"], b"99")


async def test_no_sqlite_write_meets_another_connections_commit_or_checkpoint(tmp_path):
    """SQLite checkpoints within COMMIT, after it has released its own lock. A write just then can lose commits."""
    store, rival = (store_at(f"sqlite:///{tmp_path}/a.db", timeout) for timeout in (30, 0.01))
    await asyncio.gather(store.open(), store.raise_format())
    await rival.open()
    has_committed, may_go_on, db = threading.Event(), threading.Event(), store._db

    class SlowToCheckpoint:
        execute, executemany, __enter__, close = db.execute, db.executemany, db.__enter__, db.close

        def __exit__(self, *error):
            db.__exit__(*error)
            has_committed.set()
            may_go_on.wait(30)

    store._db = SlowToCheckpoint()
    first = asyncio.create_task(store.commit("s", change(put={"b": {"x": b"1"}})))
    await asyncio.to_thread(has_committed.wait, 30)
    try:
        for write in (
            lambda: rival.commit("s", change(drop=["b"])),
            lambda: rival.enlist("s", True),
            rival.raise_format,
        ):
            with pytest.raises(StoreUnavailableError, match="locked"):
                await write()
        assert await rival.read("s", {"b": None}) == {"b": {"x": b"1"}}
    finally:
        may_go_on.set()
    assert await first and await rival.commit("s", change(drop=["b"]))
    await asyncio.gather(store.close(), rival.close())


@pytest.mark.skipif(os.name != "posix", reason="needs file modes")
async def test_a_new_sqlite_store_is_for_its_owner_alone(tmp_path):
    store = store_at(f"sqlite:///{tmp_path}/a.db", 30)
    await store.enlist("s", True)
    modes = {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()}
    await store.close()
    assert modes == dict.fromkeys(("a.db", "a.db-wal", "a.db-shm", "a.db-lock"), 0o600)


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@h", "redis://:hunter2@h:port", "redis+sentinel://:hunter2@h", "a.db"]
)
def test_a_bad_url_is_refused_without_its_password(url):
    with pytest.raises(UnusableStoreError, match="not valid") as raised:
        store_at(url, 1)
    assert "hunter2" not in str(raised.value)


async def test_workers_that_start_together_all_open_a_new_sqlite_file(tmp_path):
    for attempt in range(20):
        stores = [store_at(f"sqlite:///{tmp_path}/{attempt}.db", timeout=30) for _ in range(6)]
        assert await asyncio.gather(*(store.open() for store in stores)) == [[]] * 6
        await asyncio.gather(*(store.close() for store in stores))


@pytest.mark.parametrize("size", [1, 63, 64, 65, 128, 319, 320, 5000])
async def test_a_page_gives_back_records_of_any_size_as_they_grow_and_shrink(connect, size):
    store, before = connect(), b""
    await store.open()
    for value in (bytes(range(200)), (bytes(range(251)) * 20)[:size], b"x" * 70):
        change = Change()
        change.expect["p:1"]["a"], change.put["p:1"]["a"], before = before, value, value
        assert await store.commit("s", change)
        assert (
            await store.read("s", {"p:1": None}) == await store.read("s", {"p:1": ["a", "b"]}) == {"p:1": {"a": value}}
        )
    await store.commit("s", Change(remove={"p:1": ["a"]}))
    assert await store.buckets("s", "", "~", 10) == []
    await store.close()
