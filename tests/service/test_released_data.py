"""What each release stored opens whole. The files in released/ were written by that release, and never again."""

import gzip
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from afterpull.experiments import backup
from tests.harness import assert_table_matches_totals, ok, one_store

pytestmark = [pytest.mark.anyio, pytest.mark.parametrize("version", [1, 2])]


def released(version, kind):
    return (Path(__file__).with_name("released") / f"v{version}.{kind}").read_text()


async def is_whole(api, version):
    expected = json.loads(released(version, "expected.json"))
    before = ok(await api.get("/experiments/ads"))
    stats, rows = await api.stats(), await api.rows()
    assert ok(await api.get("/experiments/ads")) == before
    assert [{field: row[field] for field in expected["rows"][0]} for row in rows] == expected["rows"]
    for name, arm in expected["arms"].items():
        assert {field: stats["arms"][name][field] for field in arm} == arm
    assert ok(await api.feedback("long", expected["pending"], 1)) == {"status": "recorded"}
    if version == 2:
        assert await api.select(request_id="r") == expected["pending"]
        assert [pull["pull_id"] for pull in await api.slate(2, unit="regular")] == expected["slate"]
        assert ok(await api.order("regular", "order-3"))["pull_id"] == expected["slate"][1]
        assert ok(await api.order("early", "order-1", 0, revision=2))["pull_id"] == expected["ordered"]
    assert_table_matches_totals((await api.worker.snapshot("ads")).of_arms)


async def test_a_backup_restores(api, tmp_path, version):
    (path := tmp_path / "backup.gz").write_bytes(gzip.compress(released(version, "backup.jsonl").encode()))
    await backup.restore(api.worker.store, path)
    await is_whole(api, version)


@one_store
async def test_a_sqlite_file_opens(start_worker, tmp_path, version):
    with closing(sqlite3.connect(tmp_path / "a.db")) as db:
        db.executescript(released(version, "sqlite.sql"))
    await is_whole(await start_worker(), version)


@pytest.mark.parametrize("connect", ["redis"], indirect=True)
async def test_a_redis_opens(start_worker, redis_server, version):
    for line in released(version, "redis.jsonl").splitlines():
        redis_server.client.execute_command(*(word.encode("latin-1") for word in json.loads(line)))
    await is_whole(await start_worker(), version)
