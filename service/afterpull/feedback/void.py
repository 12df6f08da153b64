"""An admin's void of many pulls, closed ones too. It is done in several commits, and is safe to repeat."""

from functools import partial
from itertools import islice
from typing import NamedTuple

from ..commit.clock import to_ms
from ..commit.group import Group
from ..commit.lane import Lane
from ..commit.transaction import Transaction
from ..schema.messages import BulkVoid
from ..schema.problems import unknown_experiment
from ..store.keys import LAST, NEXT, PAGE, Address, pages_from
from ..store.units import ANY_ARM, END, PULL, scoped, unit_hash

_PAGES_PER_COMMIT = 5
_PULLS_PER_COMMIT = 500


class _Cursor(NamedTuple):
    page: str = PAGE
    key: bytes = scoped(PULL, ANY_ARM)


async def void_pulls(lane: Lane, name: str, request: BulkVoid) -> int:
    """Of one shard. Returns how many were not void already."""
    voided = 0
    cursor: _Cursor | None = _Cursor()
    while cursor:
        more, cursor = await lane.run(partial(_void_some, lane.transaction, name, request, cursor))
        voided += more
    return voided


async def _void_some(
    transaction: Transaction, name: str, request: BulkVoid, cursor: _Cursor
) -> tuple[int, _Cursor | None]:
    if transaction.experiment is None:
        raise unknown_experiment(name)
    group = Group(transaction, transaction.experiment)
    first_ms, end_ms = to_ms(request.start) if request.start else 0, to_ms(request.end) if request.end else None
    unit = None if request.unit is None else unit_hash(group.experiment, request.unit)

    def void(address: Address) -> bool:
        record = group.record_at(address)
        if record is None or record.outcome.void or unit not in (None, record.unit):
            return False
        if is_wanted := first_ms <= record.time_ms and (end_ms is None or record.time_ms < end_ms):
            group.rewrite(address, record._replace(outcome=record.outcome._replace(void=True)))
        return is_wanted

    if unit and group.is_wholly_indexed:
        addresses, following = await _next_of_unit(group, unit, cursor)
    else:
        addresses, following = await _next_pages(group, first_ms, end_ms, cursor)
    voided = sum(await group.each(addresses, void))
    await group.commit()
    return voided, following


async def _next_of_unit(group: Group, unit: bytes, cursor: _Cursor) -> tuple[list[Address], _Cursor | None]:
    def scan(start: bytes) -> list[bytes]:
        return list(islice(group.units.scan(unit, start, scoped(PULL, ANY_ARM) + END), _PULLS_PER_COMMIT))

    (keys,) = await group.draft.each([cursor.key], scan)
    addresses = list(map(group.address_in, keys))
    await group.draft.load(address.cell for address in addresses)
    return addresses, cursor._replace(key=keys[-1] + END) if len(keys) == _PULLS_PER_COMMIT else None


async def _next_pages(
    group: Group, first_ms: int, end_ms: int | None, cursor: _Cursor
) -> tuple[list[Address], _Cursor | None]:
    space, span_ms = group.transaction.space, group.experiment.page_span_ms
    start = max(cursor.page, pages_from(first_ms - span_ms))
    end = PAGE + LAST if end_ms is None else pages_from(min(end_ms, group.now_ms + span_ms + 1))
    pages = await space.buckets(start, end, _PAGES_PER_COMMIT)
    addresses = [space.address(*cell) for cell in await group.draft.load_buckets(pages)]
    return addresses, cursor._replace(page=pages[-1] + NEXT) if len(pages) == _PAGES_PER_COMMIT else None
