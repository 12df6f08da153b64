"""Dropping what has outlived its retention, and all that refers to it."""

from ..storage import amendments
from ..storage.experiment import Experiment
from ..storage.keys import (
    AMENDMENTS,
    CURSORS,
    DROPPED_PAGE,
    EXPORT,
    LAST,
    PAGE,
    REQUESTS,
    RETIRED,
    ROSTERS,
    STRAYS,
    cursors_from,
    pages_from,
    requests_from,
    strays_from,
)
from ..storage.record import decode
from .draft import Draft
from .transaction import Transaction
from .unit_index import UnitIndex

# Small, so that requests never wait long behind upkeep.
_PAGES_PER_COMMIT = 100
_INDEXED_PAGES_PER_COMMIT = 10


async def forget_expired(transaction: Transaction, experiment: Experiment) -> bool:
    """Work for a lane: drop some of it. Returns whether more may be left."""
    if not transaction.clock.may_expire(experiment.created_ms, experiment.retention_ms):
        return False
    now_ms, space, draft = transaction.clock.now_ms(), transaction.space, Draft(transaction)
    oldest_kept_ms, change = now_ms - experiment.retention_ms, draft.change
    at_once = _INDEXED_PAGES_PER_COMMIT if experiment.has_indexed_units else _PAGES_PER_COMMIT
    pages = await space.buckets(PAGE, pages_from(oldest_kept_ms - experiment.page_span_ms), at_once)
    others = await space.buckets(REQUESTS, requests_from(now_ms, -1), 1)
    others += await space.buckets(CURSORS, cursors_from(oldest_kept_ms - experiment.retention_ms), _PAGES_PER_COMMIT)
    others += await _old_amendments(transaction, oldest_kept_ms)
    if experiment.has_indexed_units:
        strays = await space.buckets(STRAYS, strays_from(oldest_kept_ms), 1)
        found = await transaction.read(dict.fromkeys(pages + strays))
        records = {space.address(page, secret): decode(it) for page in pages for secret, it in found[page].items()}
        await UnitIndex(draft).forget(records, oldest_kept_ms)
        for stray in strays:
            for name, bucket in found[stray].items():
                change.remove.setdefault(bucket.decode(), []).append(name.partition("/")[2])
        others += strays
    # An amendment holds a copy of its record for another retention, and that needs its roster too.
    retired, unused_before_ms = (
        (await transaction.read({RETIRED: None}))[RETIRED],
        oldest_kept_ms - 2 * experiment.retention_ms,
    )
    if not pages and (
        unused := [
            roster for roster, since in retired.items() if int(since) < unused_before_ms - experiment.page_span_ms
        ]
    ):
        change.remove |= {RETIRED: unused, ROSTERS: unused}
    if pages:
        change.put[EXPORT][DROPPED_PAGE] = max(pages[-1].encode(), await draft.get((EXPORT, DROPPED_PAGE)))
    change.drop += pages + others
    if change:
        await transaction.commit(change)
    return bool(pages or others)


async def _old_amendments(transaction: Transaction, oldest_kept_ms: int) -> list[str]:
    oldest = await transaction.space.buckets(AMENDMENTS, AMENDMENTS + LAST, 1)
    if not oldest:
        return []
    cells = (await transaction.read(dict.fromkeys(oldest)))[oldest[0]].values()
    return oldest if all(amendments.decode(it).time_ms < oldest_kept_ms for it in cells) else []
