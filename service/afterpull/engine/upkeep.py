"""What time does to an experiment: cohorts close, old records go, and a deleted experiment is swept away.

Any worker may do any of it at any moment. Each function is a step for `View.attempt`.
"""

from afterpull_policies.evidence.totals import ON_CLOSE

from ..storage.experiment import Experiment
from ..storage.keys import COHORT, FENCE, LAST, PAGE, REQUESTS, TOTALS, WRITER, cohort_bucket, pages_from, requests_from
from ..storage.store import HEAD, Change
from .view import View

_BUCKETS_A_COMMIT = 100  # small, so that requests never wait long behind upkeep
_IDLE_WRITER_MS = 3_600_000  # far longer than a commit can be in flight


async def close_cohorts(view: View, first_open: int) -> None:
    while due := await view.buckets(COHORT, cohort_bucket(first_open), _BUCKETS_A_COMMIT):
        if view.fence < first_open:
            # Once the fence is up no worker can write to these cohorts, so what is read next is final.
            fence = Change()
            fence.put[HEAD][FENCE] = b"%d" % first_open
            await view.commit(fence)
        found = await view.peek(dict.fromkeys(due))
        change = Change(drop=due)
        for cohort in due:
            change.expect[cohort] = found[cohort]
            for cell, amount in found[cohort].items():
                field, _, slot = cell.partition(":")
                change.add[TOTALS][f"{ON_CLOSE[field]}:{slot}"] += float(amount)
        await view.commit(change)


async def forget_expired(view: View, experiment: Experiment) -> bool:
    """Drop some of what has outlived its retention. Returns whether more may be left."""
    now_ms = view.clock.now_ms()
    oldest_kept = pages_from(now_ms - experiment.retention_ms - experiment.page_span_ms)
    pages = await view.buckets(PAGE, oldest_kept, _BUCKETS_A_COMMIT)
    requests = await view.buckets(REQUESTS, requests_from(now_ms, -1), 1)
    if pages or requests:
        await view.commit(Change(drop=pages + requests))
    return len(pages) == _BUCKETS_A_COMMIT or bool(requests)


async def forget_writers(view: View) -> None:
    head = (await view.call(lambda: view.store.read(view.space, {HEAD: None})))[HEAD]
    idle = {
        cell: token
        for cell, token in head.items()
        if cell.startswith(WRITER)
        and cell != view.writer
        and view.clock.now_ms() - int(token.partition(b":")[0]) > _IDLE_WRITER_MS
    }
    if idle:
        change = Change(remove={HEAD: list(idle)})
        change.expect[HEAD] |= idle
        await view.commit(change)


async def sweep_remains(view: View) -> bool:
    """Drop some of what a deleted experiment left, and its head last. Returns whether more may be left."""
    if view.experiment or view.is_vacant:
        return False
    remains = [bucket for bucket in await view.buckets("", LAST, _BUCKETS_A_COMMIT) if bucket != HEAD]
    await view.commit(Change(drop=remains or [HEAD]))
    return bool(remains)
