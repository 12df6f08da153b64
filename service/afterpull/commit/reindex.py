"""Building the unit index anew from the records that format 2 left, in small steps that any worker may take."""

from afterpull_policies.evidence.outcome import Reward

from ..store import format2
from ..store.format2 import Phase
from ..store.interface import HEAD
from ..store.keys import LAST, NEXT, NOTES, PAGE, REINDEXED, REINDEXING, pages_from
from ..store.record import decode
from ..store.units import ANY_ARM, Route, Stray, event_prefix, keys_of
from .draft import Cell, Draft
from .transaction import Transaction
from .unit_index import UnitIndex

_PAGES_PER_STEP = 5
_CELLS_PER_STEP = 500
_BUCKETS_DROPPED = 500
_SKEW_MS = 10_000  # by which an old worker's clock may have been ahead
_UNKNOWN_ORDER = Reward(amount=0, occurred=0, posted=0)


async def reindex_some(transaction: Transaction) -> bool:
    """Work for a lane. Returns whether more may be left."""
    if (reindexing := transaction.head.reindexing) is None or (experiment := transaction.experiment) is None:
        return False
    draft, (phase, upgraded_ms) = Draft(transaction), reindexing
    units, change = UnitIndex(draft), draft.change
    if phase <= Phase.ALL_PULLS:
        since_ms = upgraded_ms - round(experiment.definition.sticky_seconds * 1000) - experiment.page_span_ms
        start = pages_from(since_ms) if phase is Phase.RECENT_PULLS else PAGE
        is_done = await _index_pages(transaction, draft, units, start, pages_from(upgraded_ms + _SKEW_MS))
    elif phase is Phase.STRAYS:
        is_done = await _index_strays(transaction, draft, units)
    else:
        change.drop += await transaction.space.buckets(format2.UNITS, format2.UNITS + LAST, _BUCKETS_DROPPED)
        is_done = len(change.drop) < _BUCKETS_DROPPED
    await units.flush(transaction.clock.now_ms())
    if is_done:
        change.remove[NOTES] = [REINDEXED]
        if phase is Phase.OLD_INDEX:
            change.remove[HEAD] = [REINDEXING]
        else:
            change.put[HEAD][REINDEXING] = reindexing._replace(phase=Phase(phase + 1)).encode()
    await transaction.commit(change)
    return True


async def _index_pages(transaction: Transaction, draft: Draft, units: UnitIndex, start: str, stop: str) -> bool:
    """Returns whether they were the last."""

    def index(cell: Cell) -> None:
        if (record := decode(draft[cell])).unit:
            draft.rely_on(cell)
            units.add(record.unit, keys_of(transaction.space.address(*cell), record))

    done = (await draft.get((NOTES, REINDEXED))).decode()
    pages = await transaction.space.buckets(done + NEXT if done else start, stop, _PAGES_PER_STEP)
    await draft.each(await draft.load_buckets(pages), index)
    if len(pages) == _PAGES_PER_STEP:
        draft.put((NOTES, REINDEXED), pages[-1].encode())
    return len(pages) < _PAGES_PER_STEP


async def _index_strays(transaction: Transaction, draft: Draft, units: UnitIndex) -> bool:
    """Returns whether none was left. Those that went to a pull in another shard are in that shard's index."""
    buckets = await transaction.space.buckets(format2.STRAYS, format2.STRAYS + LAST, 1)
    cells = (await draft.load_buckets(buckets))[:_CELLS_PER_STEP]
    await draft.load(format2.stray_cell(name) for _, name in cells)
    for bucket, name in cells:
        if draft[format2.stray_cell(name)] == format2.UNATTRIBUTED:
            unit, event = format2.unit_and_event(name)
            units.add_stray(unit, Stray(event_prefix(event, Route.UNKNOWN, ANY_ARM), _UNKNOWN_ORDER, is_counted=True))
        draft.remove((bucket, name))
    return not cells
