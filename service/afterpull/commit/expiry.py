"""Dropping what has outlived its retention, and all that refers to it."""

from ..store import amendments
from ..store.experiment import Experiment
from ..store.keys import (
    AMENDMENTS,
    CURSORS,
    DROPPED_PAGE,
    EXPORT,
    LAST,
    NEXT,
    NOTES,
    PAGE,
    REINDEXED,
    REQUESTS,
    RETIRED,
    ROSTERS,
    STRAYS,
    cursors_from,
    pages_from,
    requests_from,
    strays_from,
)
from ..store.record import decode
from ..store.retention import is_refundable
from ..store.units import UNIT_BYTES, is_stray, keys_of
from .attempt import all_of
from .draft import Cell, Draft
from .transaction import Transaction
from .unit_index import UnitIndex

# Small, so that requests never wait long behind upkeep.
_BUCKETS_DROPPED = 100
_BUCKETS_READ = 10
_BUCKETS_UNINDEXED = 4


async def forget_expired(transaction: Transaction, experiment: Experiment) -> bool:
    """Work for a lane: drop some of it. Returns whether more may be left."""
    if not transaction.clock.may_expire(experiment.created_ms, experiment.retention_ms):
        return False
    expiry = _Expiry(transaction, experiment)
    await expiry.plan()
    if expiry.draft.change:
        await transaction.commit(expiry.draft.change)
    return bool(expiry.draft.change)


class _Expiry:
    """After the retention a page is *thinned* to the pulls that may yet be refunded. Later it is dropped whole."""

    def __init__(self, transaction: Transaction, experiment: Experiment) -> None:
        self.draft = Draft(transaction)
        self._transaction, self._experiment = transaction, experiment
        self._units = UnitIndex(self.draft)
        self._now_ms = transaction.clock.now_ms()

    async def plan(self) -> None:
        experiment, now_ms, buckets = self._experiment, self._now_ms, self._transaction.space.buckets
        retained_ms, kept_ms = now_ms - experiment.retention_ms, now_ms - experiment.longest_kept_ms
        found = await self._transaction.read({EXPORT: [DROPPED_PAGE], RETIRED: None})
        thinned = found[EXPORT].get(DROPPED_PAGE, b"").decode()
        is_indexed = experiment.has_indexed_units
        to_drop, to_thin, strays, *others = await all_of(
            [
                buckets(PAGE, self._pages_before(kept_ms), _BUCKETS_UNINDEXED if is_indexed else _BUCKETS_DROPPED),
                buckets(
                    max(thinned + NEXT, PAGE),
                    self._pages_before(retained_ms),
                    _BUCKETS_UNINDEXED if is_indexed else _BUCKETS_READ,
                ),
                buckets(STRAYS, strays_from(kept_ms), _BUCKETS_UNINDEXED),
                buckets(REQUESTS, requests_from(now_ms, -1), 1),
                buckets(CURSORS, cursors_from(retained_ms - experiment.retention_ms), _BUCKETS_DROPPED),
                self._old_amendments(retained_ms),
            ]
        )
        change = self.draft.change
        change.drop += [*to_drop, *strays, *(bucket for listed in others for bucket in listed)]
        if not to_drop:
            await self._thin(to_thin)
        elif is_indexed:
            await self._unindex(await self.draft.load_buckets(to_drop))
        if (pages := to_drop or to_thin) and pages[-1] > thinned:
            change.put[EXPORT][DROPPED_PAGE] = pages[-1].encode()
            change.expect[EXPORT][DROPPED_PAGE] = thinned.encode()
        await self.draft.each(await self.draft.load_buckets(strays), self._forget_stray)
        await self._units.flush(now_ms)
        # An amendment holds a copy of its record for another retention, and that needs its roster too.
        unused_before_ms = kept_ms - 2 * experiment.retention_ms - experiment.page_span_ms
        if not pages and (unused := [it for it, since in found[RETIRED].items() if int(since) < unused_before_ms]):
            change.remove |= {RETIRED: unused, ROSTERS: unused}
        change.even_if_full = True

    def _pages_before(self, time_ms: int) -> str:
        return pages_from(time_ms - self._experiment.page_span_ms)

    async def _thin(self, pages: list[str]) -> None:
        cells = await self.draft.load_buckets(pages)
        kept = {cell for cell in cells if is_refundable(self._experiment, decode(self.draft[cell]), self._now_ms)}
        change, staying = self.draft.change, {page for page, _ in kept}
        change.drop += [page for page in pages if page not in staying]
        gone = [cell for cell in cells if cell not in kept]
        for page, secret in gone:
            if page in staying:
                change.remove.setdefault(page, []).append(secret)
        if self._experiment.has_indexed_units:
            await self._unindex(gone)

    async def _unindex(self, cells: list[Cell]) -> None:
        def unindex(cell: Cell) -> None:
            if (record := decode(self.draft[cell])).unit:
                self._units.remove(record.unit, keys_of(self._transaction.space.address(*cell), record))

        await self.draft.each(cells, unindex)
        if cells and self._transaction.head.reindexing:  # another worker must not index them meanwhile
            await self.draft.get((NOTES, REINDEXED))
            self.draft.rely_on((NOTES, REINDEXED))

    def _forget_stray(self, cell: Cell) -> None:
        unit, prefix = self.draft[cell][:UNIT_BYTES], self.draft[cell][UNIT_BYTES:]
        self._units.remove(unit, [key for key in self._units.under(unit, prefix) if is_stray(key)])

    async def _old_amendments(self, retained_ms: int) -> list[str]:
        oldest = await self._transaction.space.buckets(AMENDMENTS, AMENDMENTS + LAST, 1)
        if not oldest:
            return []
        cells = (await self._transaction.read(dict.fromkeys(oldest)))[oldest[0]].values()
        return oldest if all(amendments.decode(it).time_ms < retained_ms for it in cells) else []
