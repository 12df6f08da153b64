"""Moving every experiment, pending pulls included, from a store to a file and from the file to any store.

A backup is gzipped JSON Lines: a header; for each experiment its buckets, the head last; and a trailer.
"""

import gzip
import shutil
import zlib
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import orjson

from ..engine import upkeep
from ..engine.clock import StoreClock
from ..engine.view import View
from ..schema.problems import InputError, Problem
from ..storage.experiment import Experiment
from ..storage.keys import EXPERIMENT, FENCE, HOLD, LAST, STATE
from ..storage.store import COMMITS, FORMAT_VERSION, HEAD, Cells, Change, Store, StoreUnavailableError

_HEADER = "afterpull_backup"
_TRAILER = b'{"end":true}\n'
_LEASE_MS = 10_000
_BUCKETS_A_READ = 50
_CELLS_A_COMMIT = 10_000


class _Bucket(NamedTuple):
    space: str
    name: str
    cells: Cells


class Restored(NamedTuple):
    restored: list[str]
    skipped: list[str]


async def back_up(store: Store, out: IO[bytes]) -> list[str]:
    """Each experiment is copied as of one instant. One that takes writes meanwhile is paused and copied again."""
    clock, names = await _clock_of(store), []
    with gzip.open(out, "wb", compresslevel=1) as file:
        file.write(orjson.dumps({_HEADER: FORMAT_VERSION}) + b"\n")
        for space in sorted(await store.spaces()):
            view = View(store, space, clock)
            with TemporaryFile() as copy:
                if not await _copy(view, copy, None):
                    async with _paused(view) as pause:
                        await _copy(view, copy, pause)
                if view.experiment:
                    names.append(view.experiment.name)
                    copy.seek(0)
                    shutil.copyfileobj(copy, file)
        file.write(_TRAILER)
    return sorted(names)


async def restore(store: Store, path: Path, *, skip_existing: bool = False) -> Restored:
    """The whole file is checked before anything is written, and an experiment appears only when it is whole."""
    names = {bucket.space: _name_in(bucket) for bucket in _buckets(path) if bucket.name == HEAD}
    clock = await _clock_of(store)
    views = {space: View(store, space, clock) for space in names}
    for view in views.values():
        await view.read({})
    existing = sorted(names[space] for space, view in views.items() if view.experiment)
    if existing and not skip_existing:
        raise InputError(
            f"The store already has {', '.join(map(repr, existing))}. Nothing was restored. "
            "Delete them first, or pass --skip-existing."
        )
    for space, buckets in groupby(_buckets(path), key=lambda bucket: bucket.space):
        if names[space] not in existing:
            await _fill(views[space], buckets)
    return Restored(sorted(set(names.values()).difference(existing)), existing)


class _Pause:
    """A lease that keeps other writers out. If this process dies, it runs out by itself."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._commits: float | None = None
        self.until_ms = 0

    async def commit(self, change: Change, lease_ms: int = _LEASE_MS) -> None:
        view, self.until_ms = self._view, self._view.clock.now_ms() + lease_ms

        async def step() -> None:
            if self._commits is not None and await _commits(view) != self._commits:
                raise InputError("The pause ran out before the copy was done, because the store stalled. Try again.")
            change.put[HEAD][HOLD] = b"%d" % (self.until_ms if lease_ms else 0)
            await view.commit(change, despite_hold=self._commits is not None)

        await view.attempt(step, fresh=True)
        self._commits = await _commits(view) if self._commits is None else self._commits + 1


@asynccontextmanager
async def _paused(view: View) -> AsyncIterator[_Pause]:
    pause = _Pause(view)
    await pause.commit(Change())
    try:
        yield pause
    except BaseException:
        with suppress(InputError, Problem, StoreUnavailableError):
            await pause.commit(Change(), lease_ms=0)
        raise
    await pause.commit(Change(), lease_ms=0)


async def _copy(view: View, copy: IO[bytes], pause: _Pause | None) -> bool:
    """Returns False, as soon as it notices, if the experiment changed while it was being copied."""
    copy.seek(0)
    copy.truncate()
    commits, start = await _commits(view), ""
    await view.read({})
    head = await _read(view, {HEAD: [EXPERIMENT, STATE, FENCE]})
    while names := await view.buckets(start, LAST, _BUCKETS_A_READ):
        buckets = await _read(view, {name: None for name in names if name != HEAD})
        copy.writelines(_line(view.space, *bucket) for bucket in buckets.items())
        start = names[-1] + "+"
        if pause is None and await _commits(view) != commits:
            return False
        if pause and pause.until_ms - view.clock.now_ms() < _LEASE_MS * 0.8:
            await pause.commit(Change())
    copy.write(_line(view.space, HEAD, head[HEAD]))
    return await _commits(view) == commits


async def _fill(view: View, buckets: Iterable[_Bucket]) -> None:
    while await view.attempt(lambda: upkeep.sweep_remains(view), fresh=True):
        pass
    await view.store.enlist(view.space, True)
    async with _paused(view) as pause:
        if view.experiment:
            raise InputError(f"{view.experiment.name!r} was created while the restore ran. It was left as it is.")
        change, size = Change(), 0
        for bucket in buckets:
            change.put[bucket.name] |= bucket.cells
            size += len(bucket.cells)
            if size >= _CELLS_A_COMMIT or bucket.name == HEAD:
                await pause.commit(change)
                change, size = Change(), 0
    await view.store.enlist(view.space, True)


def _line(space: str, name: str, cells: Cells) -> bytes:
    return orjson.dumps([space, name, {field: b64encode(value).decode() for field, value in cells.items()}]) + b"\n"


def _buckets(path: Path) -> Iterator[_Bucket]:
    damaged = InputError(f"{path} is cut short, damaged, or not a backup that afterpull wrote. Nothing was restored.")
    line = b""
    try:
        with gzip.open(path) as file:
            version = orjson.loads(file.readline())[_HEADER]
            for line in file if version == FORMAT_VERSION else ():
                if line != _TRAILER:
                    space, name, cells = orjson.loads(line)
                    yield _Bucket(space, name, {field: b64decode(value) for field, value in cells.items()})
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError):
        raise damaged from None
    if version != FORMAT_VERSION:
        raise InputError(f"{path} has format version {version}, but this release reads {FORMAT_VERSION}. Upgrade it.")
    if line != _TRAILER:
        raise damaged


def _name_in(head: _Bucket) -> str:
    return Experiment.model_validate_json(head.cells[EXPERIMENT]).name


async def _read(view: View, wanted: dict[str, list[str] | None]) -> dict[str, Cells]:
    return await view.call(lambda: view.store.read(view.space, wanted)) if wanted else {}


async def _commits(view: View) -> float:
    return float((await _read(view, {HEAD: [COMMITS]}))[HEAD].get(COMMITS, 0))


async def _clock_of(store: Store) -> StoreClock:
    await store.open()
    clock = StoreClock()
    await clock.synchronise(store)
    return clock
