"""The embedded store: one SQLite file in WAL mode, shared by the workers of one machine."""

import asyncio
import os
import sqlite3
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TypeAlias, TypeVar

from .interface import (
    ABSENT,
    COMMITS,
    FORMAT_VERSION,
    HEAD,
    READABLE_FORMATS,
    Cells,
    Change,
    Committed,
    Store,
    StoreFullError,
    StoreUnavailableError,
    UnusableStoreError,
    Wanted,
    unknown_format,
)

Result = TypeVar("Result")
_Commit: TypeAlias = tuple[Callable[[sqlite3.Connection], Committed | None], asyncio.Future[Committed | None]]

_APPLICATION_ID = int.from_bytes(b"aftp")
_SCHEMA = (
    "CREATE TABLE spaces (space TEXT PRIMARY KEY) WITHOUT ROWID",
    "CREATE TABLE buckets (id INTEGER PRIMARY KEY, space TEXT NOT NULL, name TEXT NOT NULL, UNIQUE (space, name))",
    "CREATE TABLE cells (bucket INTEGER NOT NULL REFERENCES buckets ON DELETE CASCADE, field TEXT NOT NULL,"
    " value NOT NULL, PRIMARY KEY (bucket, field)) WITHOUT ROWID",
    f"PRAGMA application_id = {_APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT_VERSION}",
)
_BUCKET = "(SELECT id FROM buckets WHERE space = ? AND name = ?)"
_PUT = "INSERT OR REPLACE INTO cells VALUES (?, ?, ?)"
_ADD = (
    "INSERT INTO cells VALUES (?, ?, ?)"
    " ON CONFLICT (bucket, field) DO UPDATE SET value = CAST(value AS REAL) + excluded.value"
)
_DROP = "DELETE FROM buckets WHERE space = ? AND name = ?"
_WRITE = "BEGIN IMMEDIATE"
_NO_ROOM = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE)  # the second is for a quota or a limit on file size
_OLDEST_SQLITE = (3, 32)  # the first that takes more than 999 parameters


class SqliteStore(Store):
    """A commit is on disk before it returns. `timeout` is how many seconds to wait for a lock."""

    def __init__(self, path: str, timeout: float) -> None:
        self._path = path
        self._timeout = timeout
        # On a thread of its own, a slow disk or a held lock cannot stall the deadlines.
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="sqlite")
        self._db: sqlite3.Connection | None = None
        self._lock: sqlite3.Connection | None = None
        self._commits: list[_Commit] = []
        self._committing: asyncio.Task[None] | None = None

    async def open(self) -> list[str]:
        await self._run(lambda db: None)
        return []

    async def format(self) -> int | None:
        return await self._run(_format)

    async def raise_format(self) -> None:
        def mark(db: sqlite3.Connection) -> None:
            if _format(db) < FORMAT_VERSION:
                db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")

        await self._run(mark, begin=_WRITE)

    async def close(self) -> None:
        if self._committing:
            await self._committing
        for connection in filter(None, (self._db, self._lock)):
            await asyncio.get_running_loop().run_in_executor(self._thread, connection.close)
        self._thread.shutdown()

    async def time(self) -> float:
        return time.time()

    async def read(self, space: str, wanted: Wanted) -> dict[str, Cells]:
        return await self._run(lambda db: {name: _cells(db, space, name, fields) for name, fields in wanted.items()})

    async def commit(self, space: str, change: Change, seen: int = 0, fetch: str | None = None) -> Committed | None:
        def apply(db: sqlite3.Connection) -> Committed | None:
            commits = int(float(_cells(db, space, HEAD, [COMMITS]).get(COMMITS, 0)))
            if change.only_if_seen and commits != seen:
                return None
            for bucket, expected in change.expect.items():
                found = _cells(db, space, bucket, list(expected))
                if any(found.get(field, ABSENT) != value for field, value in expected.items()):
                    return None
            _write(db, space, change)
            return Committed(commits, _cells(db, space, fetch, None) if fetch and commits != seen else None)

        reply: asyncio.Future[Committed | None] = asyncio.get_running_loop().create_future()
        self._commits.append((apply, reply))
        self._committing = self._committing or asyncio.create_task(self._commit_all())
        return await reply

    async def _commit_all(self) -> None:
        """The commits that wait at the same time share one transaction, and so one sync to disk."""
        try:
            while batch := [it for it in self._commits if not it[1].done()]:
                self._commits = []
                await self._commit_together(batch)
        finally:
            self._committing = None

    async def _commit_together(self, batch: list[_Commit]) -> None:
        """If one of them fails the transaction, each is tried alone. One whose caller has left is not applied."""
        try:
            results = await self._run(
                lambda db: [None if it.done() else apply(db) for apply, it in batch], begin=_WRITE
            )
        except Exception as error:
            if len(batch) > 1 and not _is_locked_out(error):
                for commit in batch:
                    await self._commit_together([commit])
            for _, reply in batch:
                if not reply.done():
                    reply.set_exception(error)
        else:
            for (_, reply), result in zip(batch, results, strict=True):
                if not reply.done():
                    reply.set_result(result)

    async def buckets(self, space: str, start: str, stop: str, limit: int) -> list[str]:
        query = "SELECT name FROM buckets WHERE space = ? AND name >= ? AND name < ? ORDER BY name LIMIT ?"
        return await self._run(lambda db: [name for (name,) in db.execute(query, (space, start, stop, limit))])

    async def spaces(self) -> list[str]:
        return await self._run(lambda db: [space for (space,) in db.execute("SELECT space FROM spaces")])

    async def enlist(self, space: str, listed: bool) -> None:
        query = "INSERT OR IGNORE INTO spaces VALUES (?)" if listed else "DELETE FROM spaces WHERE space = ?"
        await self._run(lambda db: db.execute(query, (space,)).close(), begin=_WRITE)

    async def _run(self, work: Callable[[sqlite3.Connection], Result], begin: str = "BEGIN") -> Result:
        def transaction() -> Result:
            try:
                db = self._db = self._db or self._connect()
                with self._writing_alone() if begin == _WRITE else nullcontext(), db:
                    db.execute(begin)
                    return work(db)
            except sqlite3.OperationalError as error:
                kind = StoreFullError if error.sqlite_errorcode in _NO_ROOM else StoreUnavailableError
                raise kind(f"SQLite: {error}") from error

        return await asyncio.get_running_loop().run_in_executor(self._thread, transaction)

    @contextmanager
    def _writing_alone(self) -> Iterator[None]:
        """Covers a commit and the checkpoint that may follow it, which SQLite's own lock does not.

        Before 3.51.3, a write during another connection's checkpoint can lose commits: see "The WAL-Reset Bug" in
        sqlite.org/wal.html. The lock is a second, empty database, so it ends with its process on any system.
        """
        if self._lock is None:
            lock = sqlite3.connect(_lock_file(Path(self._path).resolve()), self._timeout, isolation_level=None)
            lock.execute("PRAGMA journal_mode = MEMORY")
            self._lock = lock
        self._lock.execute(_WRITE)
        try:
            yield
        finally:
            self._lock.rollback()

    def _connect(self) -> sqlite3.Connection:
        if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
            oldest = ".".join(map(str, _OLDEST_SQLITE))
            raise UnusableStoreError(
                f"This Python has SQLite {sqlite3.sqlite_version}. Use {oldest} or later, or Redis."
            )
        try:
            db = sqlite3.connect(_private(self._path), timeout=self._timeout, isolation_level=None)
        except sqlite3.OperationalError as error:
            raise UnusableStoreError(f"Cannot open {self._path}: {error}. Does its folder exist?") from error
        try:
            self._prepare(db)
        except BaseException as error:
            db.close()
            if type(error) is sqlite3.DatabaseError:
                raise UnusableStoreError(f"Cannot use {self._path}: {error}.") from error
            raise
        return db

    def _prepare(self, db: sqlite3.Connection) -> None:
        with db:
            db.execute(_WRITE)
            application, version, tables = db.execute(
                "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
            ).fetchone()
            if not (application or version or tables):
                for statement in _SCHEMA:
                    db.execute(statement)
            elif application != _APPLICATION_ID:
                raise UnusableStoreError(f"{self._path} is another program's database. It was left untouched.")
            elif version not in READABLE_FORMATS:
                raise unknown_format(version)
        self._enter_wal_mode(db)
        for pragma in ("synchronous = FULL", "foreign_keys = ON"):
            db.execute(f"PRAGMA {pragma}")

    def _enter_wal_mode(self, db: sqlite3.Connection) -> None:
        """This one statement does not wait for a lock, and workers that start together race for it."""
        deadline = time.monotonic() + self._timeout
        while True:
            try:
                db.execute("PRAGMA journal_mode = WAL")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                    raise
                time.sleep(0.01)


def _private(path: str) -> str:
    """Creates the file for its owner alone, unless it exists. If that fails, SQLite will say why."""
    with suppress(OSError):
        Path(path).touch(0o600, exist_ok=False)
    return path


def _lock_file(database: Path) -> Path:
    """Whoever may use the database may use this too, as with SQLite's own files beside it."""
    lock = database.with_name(f"{database.name}-lock")
    with suppress(OSError):
        like = database.stat()
        lock.touch(0o600, exist_ok=False)
        lock.chmod(like.st_mode)
        if hasattr(os, "chown"):
            os.chown(lock, like.st_uid if os.geteuid() == 0 else -1, like.st_gid)
    return lock


def _is_locked_out(error: Exception) -> bool:
    return getattr(error.__cause__, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _format(db: sqlite3.Connection) -> int:
    return int(db.execute("PRAGMA user_version").fetchone()[0])


def _cells(db: sqlite3.Connection, space: str, bucket: str, fields: Sequence[str] | None) -> Cells:
    query = f"SELECT field, value FROM cells WHERE bucket = {_BUCKET}"
    if fields is not None:
        query += f" AND field IN ({','.join('?' * len(fields))})"
    rows = db.execute(query, (space, bucket, *(fields or ())))
    return {field: value if isinstance(value, bytes) else repr(value).encode() for field, value in rows}


def _write(db: sqlite3.Connection, space: str, change: Change) -> None:
    for bucket in change.drop:
        db.execute(_DROP, (space, bucket))
    for bucket, fields in change.remove.items():
        db.executemany(
            f"DELETE FROM cells WHERE bucket = {_BUCKET} AND field = ?", [(space, bucket, f) for f in fields]
        )
        db.execute(f"{_DROP} AND NOT EXISTS (SELECT 1 FROM cells WHERE bucket = buckets.id)", (space, bucket))
    for statement, buckets in ((_PUT, change.put), (_ADD, change.add)):
        for bucket, cells in buckets.items():
            found = db.execute(f"SELECT {_BUCKET}", (space, bucket)).fetchone()[0]
            number = found or db.execute("INSERT INTO buckets VALUES (NULL, ?, ?)", (space, bucket)).lastrowid
            db.executemany(statement, [(number, field, value) for field, value in cells.items()])
