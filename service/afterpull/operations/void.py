"""An admin's void of many pulls, closed ones too. It is done in several commits, and is safe to repeat."""

from functools import partial
from typing import NamedTuple

from ..engine.clock import to_ms
from ..engine.lane import Lane
from ..engine.transaction import Transaction
from ..schema.messages import BulkVoid
from ..schema.problems import unknown_experiment
from ..storage.keys import LAST, NEXT, PAGE, pages_from
from ..storage.units import CLICK, unit_hash
from .group import Group

_PAGES_PER_COMMIT = 10


class _Progress(NamedTuple):
    voided: int
    next_page: str | None


async def void_pulls(lane: Lane, name: str, request: BulkVoid) -> int:
    """Of one shard. Returns how many were not void already."""
    voided, pages = 0, await lane.run(partial(_pages_of_unit, lane.transaction, name, request))
    start: str | None = PAGE
    while start:
        more, start = await lane.run(partial(_void_some, lane.transaction, name, request, pages, start))
        voided += more
    return voided


def _group(transaction: Transaction, name: str) -> Group:
    if transaction.experiment is None:
        raise unknown_experiment(name)
    return Group(transaction, transaction.experiment)


async def _pages_of_unit(transaction: Transaction, name: str, request: BulkVoid) -> list[str] | None:
    """None unless the unit index can say. Then every page is searched."""
    group = _group(transaction, name)
    experiment, since_ms = group.experiment, group.experiment.indexed_since_ms
    if (
        request.unit is None
        or since_ms is None
        or since_ms > max(experiment.created_ms, group.now_ms - experiment.retention_ms)
    ):
        return None
    entries = group.units.newest_first(unit_hash(experiment, request.unit))
    return sorted({group.address_of(entry.place).page async for entry in entries if entry.slot != CLICK})


async def _void_some(
    transaction: Transaction, name: str, request: BulkVoid, only: list[str] | None, start: str
) -> _Progress:
    group = _group(transaction, name)
    experiment, space = group.experiment, transaction.space
    first_ms, end_ms = to_ms(request.start) if request.start else 0, to_ms(request.end) if request.end else None
    unit = None if request.unit is None else unit_hash(experiment, request.unit)
    if only is None:
        start = max(start, pages_from(first_ms - experiment.page_span_ms))
        end = PAGE + LAST if end_ms is None else pages_from(min(end_ms, group.now_ms + experiment.page_span_ms + 1))
        pages = await space.buckets(start, end, _PAGES_PER_COMMIT)
    else:
        pages = [page for page in only if page >= start][:_PAGES_PER_COMMIT]
    voided = 0
    for page, secret in await group.draft.load_buckets(pages):
        record = group.record_at(address := space.address(page, secret))
        if record is None or record.outcome.void or unit not in (None, record.unit):
            continue
        if first_ms <= record.time_ms and (end_ms is None or record.time_ms < end_ms):
            group.rewrite(address, record, record._replace(outcome=record.outcome._replace(void=True)))
            voided += 1
    await group.commit()
    return _Progress(voided, pages[-1] + NEXT if len(pages) == _PAGES_PER_COMMIT else None)
