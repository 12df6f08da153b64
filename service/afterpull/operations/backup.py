"""Moving every experiment, pending pulls included, from a store to a file and from the file to any store.

A backup is gzipped JSON Lines: a header; for each experiment its buckets, the head last; and a trailer.
"""

import gzip
import shutil
import zlib
from base64 import b64decode, b64encode
from collections.abc import Iterable, Iterator
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, NamedTuple

import orjson

from ..engine import upkeep
from ..engine.attempt import attempt
from ..engine.clock import Clock, StoreClock
from ..engine.pause import Pause, commit_count, paused
from ..engine.space import Space
from ..engine.transaction import Transaction
from ..schema.problems import InputError
from ..storage.head import decode_experiment
from ..storage.keys import EXPERIMENT, LAST, NEXT, PAUSE, REVISION, WRITER
from ..storage.store import COMMITS, FORMAT_VERSION, HEAD, READABLE_FORMATS, Cells, Change, Store

_HEADER = "afterpull_backup"
_TRAILER = b'{"end":true}\n'
_PROTOCOL = (REVISION, COMMITS, PAUSE)  # cells of the head that mean nothing in another store
_BUCKETS_PER_READ = 50
_CELLS_PER_COMMIT = 10_000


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
            transaction = Transaction(Space(store, space), clock)
            with TemporaryFile() as copy:
                if not await _copy(transaction, copy, None):
                    async with paused(transaction) as pause:
                        await _copy(transaction, copy, pause)
                if transaction.experiment:
                    names.append(transaction.experiment.name)
                    copy.seek(0)
                    shutil.copyfileobj(copy, file)
        file.write(_TRAILER)
    return sorted(names)


async def restore(store: Store, path: Path, *, skip_existing: bool = False) -> Restored:
    """The whole file is checked before anything is written, and an experiment appears only when it is whole."""
    names = {bucket.space: _name_in(bucket) for bucket in _buckets(path) if bucket.name == HEAD}
    clock = await _clock_of(store)
    transactions = {space: Transaction(Space(store, space), clock) for space in names}
    for transaction in transactions.values():
        await transaction.refresh()
    existing = sorted(names[space] for space, transaction in transactions.items() if transaction.experiment)
    if existing and not skip_existing:
        raise InputError(
            f"The store already has {', '.join(map(repr, existing))}. Nothing was restored. "
            "Delete them first, or pass --skip-existing."
        )
    await store.raise_format()
    for space, buckets in groupby(_buckets(path), key=lambda bucket: bucket.space):
        if names[space] not in existing:
            await _fill(transactions[space], buckets)
    return Restored(sorted(set(names.values()).difference(existing)), existing)


async def _copy(transaction: Transaction, copy: IO[bytes], pause: Pause | None) -> bool:
    """Returns False, as soon as it notices, if the experiment changed while it was being copied."""
    copy.seek(0)
    copy.truncate()
    space = transaction.space
    commits, start = await commit_count(space), ""
    await transaction.refresh()
    head = (await space.read({HEAD: None}))[HEAD]
    while names := await space.buckets(start, LAST, _BUCKETS_PER_READ):
        buckets = await space.read(dict.fromkeys(names))
        copy.writelines(_line(space.name, name, cells) for name, cells in buckets.items() if name != HEAD)
        start = names[-1] + NEXT
        if pause:
            await pause.renew_if_due()
        elif await commit_count(space) != commits:
            return False
    lasting = {cell: value for cell, value in head.items() if cell not in _PROTOCOL and not cell.startswith(WRITER)}
    copy.write(_line(space.name, HEAD, lasting))
    return await commit_count(space) == commits


async def _fill(transaction: Transaction, buckets: Iterable[_Bucket]) -> None:
    while await attempt(transaction, lambda: upkeep.sweep_remains(transaction)):
        pass
    await transaction.space.enlist(True)
    async with paused(transaction) as pause:
        if created := transaction.experiment:
            raise InputError(f"{created.name!r} was created while the restore ran. It was left as it is.")
        change, size = Change(), 0
        for bucket in buckets:
            change.put[bucket.name] |= bucket.cells
            size += len(bucket.cells)
            if size >= _CELLS_PER_COMMIT or bucket.name == HEAD:
                await pause.commit(change)
                change, size = Change(), 0
    await transaction.space.enlist(True)


def _line(space: str, name: str, cells: Cells) -> bytes:
    return orjson.dumps([space, name, {field: b64encode(value).decode() for field, value in cells.items()}]) + b"\n"


def _buckets(path: Path) -> Iterator[_Bucket]:
    damaged = InputError(f"{path} is cut short, damaged, or not a backup that afterpull wrote. Nothing was restored.")
    line = b""
    try:
        with gzip.open(path) as file:
            version = orjson.loads(file.readline())[_HEADER]
            for line in file if version in READABLE_FORMATS else ():
                if line != _TRAILER:
                    space, name, cells = orjson.loads(line)
                    yield _Bucket(space, name, {field: b64decode(value) for field, value in cells.items()})
    except (gzip.BadGzipFile, zlib.error, EOFError, ValueError, LookupError, TypeError):
        raise damaged from None
    if version not in READABLE_FORMATS:
        raise InputError(
            f"{path} has format version {version}, but this release reads up to {FORMAT_VERSION}. Upgrade it."
        )
    if line != _TRAILER:
        raise damaged


def _name_in(head: _Bucket) -> str:
    return decode_experiment(head.cells[EXPERIMENT]).name


async def _clock_of(store: Store) -> Clock:
    await store.open()
    clock = StoreClock()
    await clock.synchronise(store)
    return clock
