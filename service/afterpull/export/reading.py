"""Reading an experiment's retained pulls, a bounded number at a time."""

import asyncio
from contextlib import suppress
from itertools import zip_longest
from typing import NamedTuple

from afterpull_policies.arrays import Ints

from ..commit import upkeep
from ..commit.attempt import all_of
from ..commit.transaction import Transaction
from ..schema import limits
from ..schema.problems import invalid_field, unknown_experiment
from ..store import amendments
from ..store.experiment import Experiment
from ..store.interface import Cells, StoreFullError
from ..store.keys import (
    AMENDMENT_COUNT,
    DROPPED_PAGE,
    EXPORT,
    LAST,
    NEXT,
    PAGE,
    PULLS_PER_PAGE,
    ROSTERS,
    SECRET_LENGTH,
    Address,
    pages_from,
)
from ..store.logged import written_size
from ..store.record import Record, decode
from ..store.roster import decode_roster, eligible_count
from .cursors import SETTLED_CURSOR, SettledCursor, expired, register, require_same_history

# A position is a page, then a record's time and secret.
CURSOR = r"^([0-9a-f]{27}[A-Za-z0-9_-]{12}|" + SETTLED_CURSOR + ")$"
_PAGE_DIGITS = 16
_LAST_IN_PAGE = "f" * 11 + "z" * SECRET_LENGTH
_PAGES_PER_READ = 10
_PLAIN_ROW_BYTES = 600
_BYTES_PER_STORED_BYTE = 3  # events and contexts grow so much as they are written out


class Retained(NamedTuple):
    experiment: Experiment
    records: list[tuple[str, Record]]  # with their pull ids
    rosters: dict[int, Ints]  # the columns of the arms that were live, for each roster in use
    next: str | None
    now_ms: int


class Rows:
    """Takes records until there are `limit`, or they would be too large written out."""

    def __init__(self, experiment: Experiment, limit: int) -> None:
        self.records: list[tuple[str, Record]] = []
        self._limit = limit
        self._room = limits.EXPORT_PAGE_BYTES
        self._experiment = experiment
        self._name_bytes = sum(len(arm.encode()) + len('"",') for arm in experiment.column_of) / len(
            experiment.column_of
        )

    @property
    def is_full(self) -> bool:
        return len(self.records) >= self._limit or self._room <= 0

    def add(self, address: Address, record: Record, stored_bytes: int) -> None:
        named = eligible_count(record.eligible) or len(self._experiment.column_of) * bool(self._experiment.roster)
        self._room -= (
            _PLAIN_ROW_BYTES
            + _BYTES_PER_STORED_BYTE * (stored_bytes - len(record.eligible) - len(record.candidates))
            + written_size(record.candidates)
            + round(named * self._name_bytes)
        )
        self.records.append((address.pull_id, record))


async def read_retained(shards: list[Transaction], name: str, after: str | None, limit: int, settled: bool) -> Retained:
    """Work for `Shards.read`. Pulls come page by page, whatever their shards, and in order of time within a page."""
    if (experiment := shards[0].experiment) is None:
        raise unknown_experiment(name)
    if after and ("." in after) != settled:
        raise invalid_field("after", f"this cursor is from an export with settled={str(not settled).lower()}.")
    now_ms, rows = shards[0].clock.now_ms(), Rows(experiment, limit)
    following: str | None
    if settled:
        following = str(await _read_settled(shards, experiment, after, rows))
    else:
        oldest_ms = now_ms - experiment.retention_ms
        start = after or max(
            _position(pages_from(oldest_ms - experiment.page_span_ms)), _whole_from(await _marks(shards))
        )
        following = await _read_pages(shards, start, PAGE + LAST, oldest_ms, rows)
    return await with_rosters(shards, experiment, rows, following, now_ms)


async def with_rosters(
    shards: list[Transaction], experiment: Experiment, rows: Rows, following: str | None, now_ms: int
) -> Retained:
    wanted = {ROSTERS: list({str(record.roster) for _, record in rows.records})}
    stored = await all_of(shard.read(wanted) for shard in shards)
    rosters = {int(roster): decode_roster(columns) for found in stored for roster, columns in found[ROSTERS].items()}
    return Retained(experiment, rows.records, rosters, following, now_ms)


async def _read_pages(shards: list[Transaction], after: str, end: str, oldest_ms: int, rows: Rows) -> str | None:
    """Returns the position of the last row, if more follow it."""
    start = PAGE + after[:_PAGE_DIGITS]
    while records := await _next_pages(shards, start, end):
        for position, address, record, size in records:
            if record.time_ms >= oldest_ms and position > after:
                if rows.is_full:
                    return after
                rows.add(address, record, size)
                after = position
        start = address.page + NEXT
    return None


async def _next_pages(shards: list[Transaction], start: str, end: str) -> list[tuple[str, Address, Record, int]]:
    """The records of the first few pages, in order, with their positions and their stored sizes."""
    listed = await all_of(shard.space.buckets(start, end, _PAGES_PER_READ) for shard in shards)
    first = set(sorted(page for pages in listed for page in pages)[: max(_PAGES_PER_READ, len(shards))])
    # A shard may have more pages than it listed, so nothing past the end of a full list is certain to be next.
    certain = min((pages[-1] for pages in listed if len(pages) == _PAGES_PER_READ), default=end)
    wanted = [[page for page in pages if page in first and page <= certain] for pages in listed]
    found = await all_of(shard.read(dict.fromkeys(pages)) for shard, pages in zip(shards, wanted, strict=True))
    records = []
    for shard, pages, cells in zip(shards, wanted, found, strict=True):
        for page in pages:
            for secret, stored in cells[page].items():
                address, record = shard.space.address(page, secret), decode(stored)
                records.append((_position_of(address, record), address, record, len(stored)))
            await asyncio.sleep(0)  # for other requests
    if first and not records:  # they have just expired
        return await _next_pages(shards, start, end)
    return sorted(records, key=lambda it: it[0])


async def _read_settled(
    shards: list[Transaction], experiment: Experiment, after: str | None, rows: Rows
) -> SettledCursor:
    """No pull can join a page behind the fence, and each later change to one is an amendment. So nothing is missed."""
    now_ms = shards[0].clock.now_ms()
    first_open = upkeep.first_open_cohort(experiment, shards[0].clock)
    with suppress(StoreFullError):  # then the export goes as far as the fence that there is
        await all_of(upkeep.raise_fence(shard, first_open) for shard in shards)
    marks = await _marks(shards)
    counts = [int(it.get(AMENDMENT_COUNT, 0)) for it in marks]
    whole_from = _whole_from(marks)
    cursor = SettledCursor.parse(after) if after else SettledCursor(experiment.generation, now_ms, counts, whole_from)
    if cursor.generation != experiment.generation:
        raise expired("is from an experiment that has been deleted")
    if now_ms - cursor.issued_ms > experiment.retention_ms or cursor.position < whole_from:
        raise expired("is older than the retention, so pulls that follow it have been forgotten")
    if after:
        await require_same_history(cursor, shards, counts)

    unread = (range(*ends) for ends in zip_longest(cursor.amendments, counts, fillvalue=0))
    passed = [
        await _read_amendments(shard, numbers, cursor.position, rows)
        for shard, numbers in zip(shards, unread, strict=False)
    ]
    end_ms = experiment.cohort_start_ms(min(shard.head.fence for shard in shards))
    # Format 1 let a page run on into the next cohort.
    end = pages_from(end_ms - experiment.page_span_ms * (end_ms <= experiment.upgraded_ms + experiment.page_span_ms))
    position = await _read_pages(shards, cursor.position, end, 0, rows)
    position = max(cursor.position, _position(end)) if position is None else position
    following = SettledCursor(experiment.generation, now_ms, passed, position, cursor.token)
    if rows.records or passed != cursor.amendments or now_ms - cursor.token_ms > experiment.retention_ms:
        return await register(following, shards)
    with suppress(StoreFullError):
        await all_of(shard.confirm() for shard in shards)
    return following


async def _read_amendments(shard: Transaction, unread: range, position: str, rows: Rows) -> int:
    """Returns how many have now been passed. Those of pulls that lie ahead of `position` are not needed."""
    passed = unread.start
    while cells := [amendments.cell_of(it) for it in range(passed, unread.stop)[: _PAGES_PER_READ * PULLS_PER_PAGE]]:
        found = await shard.read(dict.fromkeys(bucket for bucket, _ in cells))
        for bucket, name in cells:
            if rows.is_full:
                return passed
            if name not in found[bucket]:
                raise expired("is older than the retention, so refunds that follow it have been forgotten")
            _, place, stored = amendments.decode(found[bucket][name])
            address, record = shard.space.address_of(place), decode(stored)
            if _position_of(address, record) <= position:
                rows.add(address, record, len(stored))
            passed += 1
    return passed


async def _marks(shards: list[Transaction]) -> list[Cells]:
    return [found[EXPORT] for found in await all_of(shard.read({EXPORT: None}) for shard in shards)]


def _whole_from(marks: list[Cells]) -> str:
    """The position before which only pulls that may be refunded are left."""
    dropped = max(it.get(DROPPED_PAGE, b"") for it in marks).decode()
    return dropped and _position(dropped) + _LAST_IN_PAGE


def _position(page: str) -> str:
    return page.removeprefix(PAGE)


def _position_of(address: Address, record: Record) -> str:
    return f"{_position(address.page)}{record.time_ms:011x}{address.secret}"
