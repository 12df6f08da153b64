"""Moving every experiment, pending pulls included, from a store to a file and from the file to any store.

A backup is gzipped JSON Lines: a header; each experiment's buckets, with its home's head last; and a trailer.
A large bucket takes several lines.
"""

import asyncio
import gzip
import shutil
import time
import zlib
from base64 import b64decode, b64encode
from collections.abc import Collection, Iterable, Iterator
from contextlib import AsyncExitStack
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import orjson

from ..commit import remains
from ..commit.attempt import attempt
from ..commit.clock import Clock, StoreClock
from ..commit.pause import Pause, commit_count, paused
from ..commit.space import Space
from ..commit.transaction import Transaction
from ..schema.problems import InputError
from ..store.head import decode_experiment
from ..store.interface import COMMITS, FORMAT_VERSION, HEAD, READABLE_FORMATS, Cells, Change, Replication, Store
from ..store.keys import EXPERIMENT, LAST, NEXT, PAUSE, REVISION, SHARDS, WRITER

_HEADER = "afterpull_backup"
_TRAILER = b'{"end":true}\n'
_PROTOCOL = (REVISION, COMMITS, PAUSE)  # cells of the head that mean nothing in another store
_BUCKETS_PER_READ = 10  # a page with large contexts takes 1.6 MB
_LONGEST_HOLD_SECONDS = 30
_CELLS_PER_PART = 10_000
_BYTES_PER_PART = 1_048_576


class _Bucket(NamedTuple):
    home: str
    name: str
    cells: Cells
    shard: int = 0


class Restored(NamedTuple):
    restored: list[str]
    skipped: list[str]


async def back_up(store: Store, out: IO[bytes]) -> list[str]:
    """Each experiment is copied as of one instant. One that takes writes meanwhile is paused and copied again."""
    clock, names = await _clock_of(store), []
    with gzip.open(out, "wb", compresslevel=1) as file:
        file.write(orjson.dumps({_HEADER: FORMAT_VERSION}) + b"\n")
        for space in sorted(await store.spaces()):
            home = Transaction(Space(store, space), clock)
            with TemporaryFile() as copy:
                if not await _copy(home, copy, []):
                    async with AsyncExitStack() as stack:
                        pauses = [await stack.enter_async_context(paused(home))]
                        pauses += [await stack.enter_async_context(paused(it)) for it in _other_shards(home)]
                        await _copy(home, copy, pauses)
                if home.experiment:
                    names.append(home.experiment.name)
                    copy.seek(0)
                    shutil.copyfileobj(copy, file)
        file.write(_TRAILER)
    return sorted(names)


async def restore(store: Store, path: Path, *, only: Collection[str] = (), skip_existing: bool = False) -> Restored:
    """The whole file is checked before anything is written, and an experiment appears only when it is whole."""
    heads = (bucket for bucket in _buckets(path) if bucket.name == HEAD and bucket.shard == 0)
    experiments = {head.home: decode_experiment(head.cells[EXPERIMENT]) for head in heads}
    names = sorted(it.name for it in experiments.values())
    if missing := [name for name in only if name not in names]:
        raise InputError(f"{path} has no {missing[0]!r}, but {', '.join(map(repr, names))}. Nothing was restored.")
    experiments = {space: it for space, it in experiments.items() if not only or it.name in only}
    clock = await _clock_of(store)
    homes = {space: Transaction(Space(store, space), clock) for space in experiments}
    for home in homes.values():
        await home.refresh()
    existing = sorted(experiments[space].name for space, home in homes.items() if home.experiment)
    if existing and not skip_existing:
        raise InputError(
            f"The store already has {', '.join(map(repr, existing))}. Nothing was restored. "
            "Delete them first, or pass --skip-existing."
        )
    await _wait_until_writable(store)
    await store.raise_format()
    for space, buckets in groupby(_buckets(path), key=lambda bucket: bucket.home):
        if space in experiments and experiments[space].name not in existing:
            await _fill(homes[space], experiments[space].definition.shards, buckets)
    return Restored(sorted({it.name for it in experiments.values()}.difference(existing)), existing)


def _other_shards(home: Transaction) -> list[Transaction]:
    shards = home.experiment.definition.shards if home.experiment else 1
    return [Transaction(home.space.of_shard(number), home.clock) for number in range(1, shards)]


async def _copy(home: Transaction, copy: IO[bytes], pauses: list[Pause]) -> bool:
    """Returns False, as soon as it notices, if the experiment changed while it was being copied."""
    copy.seek(0)
    copy.truncate()
    counts = {home.space: await commit_count(home.space)}
    await home.refresh()
    counts = {it.space: await commit_count(it.space) for it in _other_shards(home)} | counts
    for space, commits in counts.items():
        head, start = (await space.read({HEAD: None}))[HEAD], ""
        while names := await space.buckets(start, LAST, _BUCKETS_PER_READ):
            buckets = await space.read(dict.fromkeys(names))
            copy.writelines(_line(space, name, it) for name in buckets if name != HEAD for it in _parts(buckets[name]))
            start = names[-1] + NEXT
            for pause in pauses:
                await pause.renew_if_due()
            if not pauses and await commit_count(space) != commits:
                return False
        lasting = {cell: value for cell, value in head.items() if cell not in _PROTOCOL and not cell.startswith(WRITER)}
        copy.write(_line(space, HEAD, lasting))
    return all([await commit_count(space) == commits for space, commits in counts.items()])


async def _fill(home: Transaction, shards: int, buckets: Iterable[_Bucket]) -> None:
    """The home is paused throughout, and says how many shards there are: so a restore that dies is swept away."""
    while await attempt(home, lambda: remains.sweep_remains(home)):
        pass
    await home.space.enlist(True)
    async with paused(home) as pause:
        if created := home.experiment:
            raise InputError(f"{created.name!r} was created while the restore ran. It was left as it is.")
        if shards > 1:
            (change := Change()).put[HEAD][SHARDS] = b"%d" % shards
            await pause.commit(change)
        for number, its_buckets in groupby(buckets, key=lambda bucket: bucket.shard):
            if number == 0:
                for change in _changes(its_buckets):
                    await pause.commit(change)
                continue
            async with paused(Transaction(home.space.of_shard(number), home.clock)) as its_pause:
                for change in _changes(its_buckets):
                    await its_pause.commit(change)
                    await pause.renew_if_due()
    await home.space.enlist(True)


def _changes(buckets: Iterable[_Bucket]) -> Iterator[Change]:
    """Each is small, whatever the buckets hold. The head's comes last."""
    change, cells, size = Change(), 0, 0
    for bucket in buckets:
        for part in [bucket.cells] if bucket.name == HEAD else _parts(bucket.cells):
            change.put[bucket.name] |= part
            cells, size = cells + len(part), size + sum(map(len, part.values()))
            if cells >= _CELLS_PER_PART or size >= _BYTES_PER_PART or bucket.name == HEAD:
                yield change
                change, cells, size = Change(), 0, 0


def _parts(cells: Cells) -> Iterator[Cells]:
    part, size = Cells(), 0
    for field, value in cells.items():
        part[field], size = value, size + len(value)
        if len(part) >= _CELLS_PER_PART or size >= _BYTES_PER_PART:
            yield part
            part, size = {}, 0
    if part:
        yield part


def _line(space: Space, name: str, cells: Cells) -> bytes:
    line = [space.home, name, {field: b64encode(value).decode() for field, value in cells.items()}]
    return orjson.dumps([*line, space.shard] if space.shard else line) + b"\n"


def _buckets(path: Path) -> Iterator[_Bucket]:
    damaged = InputError(f"{path} is cut short, damaged, or not a backup that afterpull wrote. Nothing was restored.")
    line = b""
    try:
        with gzip.open(path) as file:
            version = orjson.loads(file.readline())[_HEADER]
            for line in file if version in READABLE_FORMATS else ():
                if line != _TRAILER:
                    home, name, cells, *shard = orjson.loads(line)
                    yield _Bucket(home, name, {field: b64decode(value) for field, value in cells.items()}, *shard)
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError):
        raise damaged from None
    if version not in READABLE_FORMATS:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if line != _TRAILER:
        raise damaged


async def _wait_until_writable(store: Store) -> None:
    """A master that has lost a replica holds every new process for a while."""
    end = time.monotonic() + _LONGEST_HOLD_SECONDS
    while Replication.HOLDING in store.replication() and time.monotonic() < end:
        await asyncio.sleep(0.1)


async def _clock_of(store: Store) -> Clock:
    await store.open()
    clock = StoreClock()
    await clock.synchronise(store)
    return clock
