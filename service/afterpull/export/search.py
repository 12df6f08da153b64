"""Finding one pull, or a unit's: by the unit index where there is one, and otherwise by reading the pages."""

import asyncio
import heapq
from functools import partial
from itertools import islice

from ..commit.attempt import all_of
from ..commit.group import Group
from ..commit.shards import Shards
from ..commit.transaction import Transaction
from ..schema import limits
from ..schema.messages import Search
from ..schema.problems import unknown_experiment
from ..store.keys import LAST, NEXT, PAGE, Address, address_of
from ..store.record import Record, decode
from ..store.retention import is_retained
from ..store.units import ANY_ARM, END, PULL, VOID, scoped, showing_in, showings_of, unit_hash
from .reading import Retained, Rows, with_rosters

_BY_INDEX, _BY_PAGES = "i", "p"  # the start of a cursor
_PAGES_PER_READ, _PAGES_PER_TURN = 10, 50
_MOST_TURNS = 40  # of one request, so it reads up to 200,000 pulls


async def search(shards: Shards, name: str, request: Search) -> Retained:
    """Oldest first. Other reads have their turns in between."""
    found = await shards.read(partial(_search, name, request, request.after))
    for _ in range(_MOST_TURNS - 1):
        if found.next is None or sum(len(record.context) + 1 for _, record in found.records) > limits.BODY_BYTES:
            break
        more = await shards.read(partial(_search, name, request, found.next))
        if len(found.records) + len(more.records) > limits.SEARCH_PAGE:
            break
        found = more._replace(records=found.records + more.records, rosters=found.rosters | more.rosters)
    return found._replace(records=sorted(found.records, key=lambda it: (it[1].time_ms, it[1].slate)))


async def _search(name: str, request: Search, after: str | None, shards: list[Transaction]) -> Retained:
    if (experiment := shards[0].experiment) is None:
        raise unknown_experiment(name)
    groups = [Group(shard, experiment) for shard in shards]
    rows, following = Rows(experiment, limits.SEARCH_PAGE), None
    if request.unit is None:
        await _by_id(groups, address_of(str(request.pull_id)), rows)
    elif after.startswith(_BY_INDEX) if after else all(it.is_wholly_indexed for it in groups):
        following = await _by_index(groups, unit_hash(experiment, request.unit), bytes.fromhex((after or "")[1:]), rows)
    else:
        following = await _by_pages(groups, unit_hash(experiment, request.unit), PAGE + (after or "")[1:], rows)
    return await with_rosters(shards, experiment, rows, following, groups[0].now_ms)


async def _by_id(groups: list[Group], address: Address | None, rows: Rows) -> None:
    if address and address.home == groups[0].transaction.space.home and address.shard < len(groups):
        group = groups[address.shard]
        await group.draft.load([address.cell])
        if record := group.record_at(address):
            rows.add(address, record, len(group.draft[address.cell]))


async def _by_index(groups: list[Group], unit: bytes, after: bytes, rows: Rows) -> str | None:
    """A cursor is what follows a key's kind and scope, which orders the pulls of all shards alike."""
    prefixes = [scoped(kind, ANY_ARM) for kind in (PULL, VOID)]

    def ending(key: bytes) -> bytes:
        return key[len(prefixes[0]) :]

    async def next_keys(group: Group) -> list[tuple[bytes, Group]]:
        def scan(start: bytes) -> list[bytes]:
            scans = [group.units.scan(unit, prefix + start, prefix + END) for prefix in prefixes]
            return list(islice(heapq.merge(*scans, key=ending), limits.SEARCH_PAGE + 1))

        (keys,) = await group.draft.each([after and after + b"\0"], scan)
        await group.draft.load(group.address_in(key).cell for key in keys)
        return [(key, group) for key in keys]

    listed = heapq.merge(*await all_of(map(next_keys, groups)), key=lambda it: ending(it[0]))
    for number, (key, group) in enumerate(listed):
        if rows.is_full or number == limits.SEARCH_PAGE:
            return _BY_INDEX + after.hex()
        record, after = group.record_at(address := group.address_in(key)), ending(key)
        if record and showings_of(record)[0] == showing_in(key):  # a sticky pull has a key for each showing
            rows.add(address, record, len(group.draft[address.cell]))
    return None


async def _by_pages(groups: list[Group], unit: bytes, after: str, rows: Rows) -> str | None:
    """A cursor is the last page that has been read."""
    start = after + NEXT * (after != PAGE)
    listed = await all_of(it.transaction.space.buckets(start, PAGE + LAST, _PAGES_PER_TURN + 1) for it in groups)
    pages = sorted((page, number) for number, its in enumerate(listed) for page in its)
    for first in range(0, len(pages), _PAGES_PER_READ):
        if first >= _PAGES_PER_TURN or rows.is_full:
            return _BY_PAGES + pages[first - 1][0].removeprefix(PAGE)
        some = pages[first : first + _PAGES_PER_READ]
        wanted = {number: [page for page, shard in some if shard == number] for _, number in some}
        for found in await all_of(_of_unit(groups[number], its, unit) for number, its in wanted.items()):
            for it in found:
                rows.add(*it)
        await asyncio.sleep(0)
    return None


async def _of_unit(group: Group, pages: list[str], unit: bytes) -> list[tuple[Address, Record, int]]:
    found, space = await group.transaction.read(dict.fromkeys(pages)), group.transaction.space
    likely = ((page, *cell) for page in pages for cell in found[page].items() if unit in cell[1])
    records = ((space.address(page, secret), decode(stored), len(stored)) for page, secret, stored in likely)
    return [it for it in records if it[1].unit == unit and is_retained(group.experiment, it[1], group.now_ms)]
