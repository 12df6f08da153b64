"""Where one shard's requests are handled, a group at a time."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import chain, islice
from typing import Any

from afterpull_policies.decide.registry import POLICIES

from ..commit import remains, upkeep
from ..commit.copies import follow
from ..commit.expiry import forget_expired
from ..commit.group import Group
from ..commit.metrics import Metrics
from ..commit.queue import GroupQueue
from ..commit.reindex import reindex_some
from ..commit.shards import Shards
from ..commit.transaction import StaleError
from ..experiments import define
from ..experiments.eligibility import offer_problem
from ..feedback.applying import apply_feedback
from ..schema.messages import Feedback, Long, Selection, Short, Void
from ..schema.problems import Problem, unavailable
from ..serving.repeats import Answer, Repeats
from ..serving.select import Selector
from ..serving.sticky import Sticky
from ..store.experiment import Experiment
from ..store.format2 import Phase
from ..store.keys import GUESTS_UNTIL, NOTES
from .enquiries import last_guest_ms, leads_for
from .jobs import (
    MISROUTED,
    Enquiry,
    Findings,
    Job,
    Posting,
    Selecting,
    edition_of,
    extra_cost,
    needs_no_route,
    not_found,
)

_UNINDEXED = object()  # the answer to a job that needs more of the unit index than an upgrade has built yet
_WARY_GROUPS = 100
_MOST_UPKEEP_STEPS = 100  # before other experiments have their turn


class ShardWriter:
    """Turns each group of requests into one commit, and does the shard's upkeep between them.

    It also answers enquiries. It has taken the enquirer's layout by then, so it will make no pull under an older one.
    """

    def __init__(
        self,
        shards: Shards,
        number: int,
        selector_of: Callable[[Experiment], Selector],
        deadline: float,
        metrics: Metrics,
    ) -> None:
        self.lane = shards.lane(number)
        self._writes: GroupQueue[Selecting | Posting] = GroupQueue(self._handle, deadline, metrics)
        self._enquiries: GroupQueue[Enquiry] = GroupQueue(self._handle_enquiries, deadline, metrics)
        self._shards = shards
        self._transaction = self.lane.transaction
        self._selector_of = selector_of
        self._closer, self._folder = upkeep.Closer(self._transaction), upkeep.Folder(self._transaction)
        self._wary_groups = 0  # that are yet to look their request ids up, since one may have been a repeat
        self._reindexing, self._reindexing_seconds = asyncio.Lock(), deadline / 2

    async def submit(self, job: Job, size: int) -> Any:
        queue: GroupQueue[Any] = self._enquiries if isinstance(job, Enquiry) else self._writes
        if (answer := await queue.submit(job, size, cost := extra_cost(job))) is _UNINDEXED:
            await self._reindex_briefly()
            answer = await queue.submit(job, size, cost)
        if answer is _UNINDEXED:
            return Problem("unavailable", "After an upgrade, the index of users is being built. Try again shortly.")
        return answer

    async def post(self, job: Posting) -> Any:
        """The answers to all of its items, in as many commits as they take; or else one answer to the whole."""
        answers, size = await self.submit(job, len(job.items)), 0
        while isinstance(answers, list) and (rest := job.items[len(answers) :]):
            part = rest[: 2 * (size or len(answers)) or len(rest)]
            more = await self.submit(job._replace(items=part), len(part))
            if not isinstance(more, list):
                more = [more if isinstance(more, Problem) else unavailable("the experiment has changed")] * len(rest)
            answers, size = answers + more, len(more)
        return answers

    async def keep_up(self) -> bool:
        """Returns whether more may be left."""
        for _ in range(_MOST_UPKEEP_STEPS):
            if not await self.lane.run(self._some_upkeep):
                return False
        return True

    async def _reindex_briefly(self) -> None:
        """A small index is built while the first requests wait. Upkeep finishes a large one."""
        async with self._reindexing:
            until, self._reindexing_seconds = time.monotonic() + self._reindexing_seconds, 0
            while time.monotonic() < until and await self.lane.run(partial(reindex_some, self._transaction)):
                pass

    async def _some_upkeep(self) -> bool:
        """Returns whether more may be left."""
        transaction = self._transaction
        if transaction.head.is_paused(transaction.clock.now_ms()):
            return False
        await follow(transaction, self._shards.experiment)
        if (experiment := transaction.experiment) is None:
            if transaction.space.shard:
                return False
            more = await remains.sweep_remains(transaction)
            await remains.delist_if_vacant(transaction)
            return more
        if await forget_expired(transaction, experiment) or await reindex_some(transaction):
            return True
        await self._closer.close_due_cohorts()
        await self._folder.fold_leftovers(experiment)
        await upkeep.forget_writers(transaction)
        upkeep.require_fence_in_past(transaction, experiment)
        return False

    def _handle(self, jobs: list[Selecting | Posting]) -> Awaitable[Sequence[object]]:
        return self.lane.run(partial(self._commit_group, jobs), fresh=False)

    def _handle_enquiries(self, jobs: list[Enquiry]) -> Awaitable[Sequence[object]]:
        return self.lane.run(partial(self._enquire, jobs), fresh=False)

    async def _commit_group(self, jobs: list[Selecting | Posting]) -> Sequence[object]:
        transaction = self._transaction
        if transaction.space.shard:
            await follow(transaction, self._shards.experiment)
        if experiment := transaction.experiment:
            await self._closer.close_due_cohorts()
            await self._folder.fold_if_due(experiment)
            is_unmarked = not (experiment.contextual or edition_of(experiment))
            if is_unmarked and any(
                it.has_features for job in jobs if isinstance(job, Selecting) for it in job.requests
            ):
                await define.mark(transaction, contextual=True)
        if (experiment := transaction.experiment) is None:
            await transaction.confirm()
            return list(map(not_found, jobs))

        group = Group(transaction, experiment)
        returned, is_presumed = _returned(group, jobs), transaction.cache.is_presumed
        try:
            answers = await self._answer(group, [job for job in jobs if id(job) not in returned] if returned else jobs)
            await group.commit()
        except StaleError:
            self._wary_groups = max(self._wary_groups, 1) if is_presumed else _WARY_GROUPS
            raise
        self._wary_groups -= self._wary_groups > 0
        self._folder.note(group.draft.change)
        return _in_order(jobs, returned, iter(answers)) if returned else answers

    async def _answer(self, group: Group, jobs: list[Selecting | Posting]) -> Sequence[object]:
        experiment, selecting = group.experiment, [job for job in jobs if isinstance(job, Selecting)]
        selections = [request for job in selecting for request in job.requests]
        postings = [job for job in jobs if isinstance(job, Posting)] if len(selecting) < len(jobs) else ()
        items = list(chain.from_iterable(job.items for job in postings)) if postings else []
        repeats = Repeats(group, selections)
        # A sweep would lose the pulls of a group that has to start again.
        if not (self._wary_groups or POLICIES[experiment.definition.policy].sweeps):
            repeats.assume_new()
        wanted = repeats.wanted
        if items or experiment.indexes_units:
            wanted += group.roots_of([*selections, *(item for item, _ in items if not isinstance(item, Void))])
            wanted += [address.cell for _, address in items if address]
        if wanted:
            await group.draft.load(wanted)
        if len(selections) > len(selecting) and (refused := _refused_batches(experiment, repeats, selecting)):
            if repeats.is_assuming:
                raise StaleError  # they may have had answers before
            others = await self._answer(group, [job for job in jobs if id(job) not in refused])
            return _in_order(jobs, refused, iter(others))
        answers: list[Answer] = []
        if selections:
            selector = self._selector_of(experiment)
            is_sticky = experiment.definition.sticky_seconds
            answers = await repeats.answer(
                Sticky(group, selector).answer if is_sticky else partial(selector.select, group)
            )
            if experiment.old_layouts and group.draft.change and any(job.has_guest for job in selecting):
                group.draft.change.put[NOTES][GUESTS_UNTIL] = b"%d" % group.now_ms
        if len(answers) == len(jobs) == len(selecting):
            return list(zip(answers))
        selected, receipts = iter(answers), iter(await apply_feedback(group, items) if items else ())
        return [
            list(islice(receipts, len(job.items)) if isinstance(job, Posting) else islice(selected, len(job.requests)))
            for job in jobs
        ]

    async def _enquire(self, jobs: list[Enquiry]) -> Sequence[object]:
        await follow(self._transaction, self._shards.experiment)
        if (experiment := self._transaction.experiment) is None:
            return [MISROUTED] * len(jobs)
        group = Group(self._transaction, experiment)
        returned = _returned(group, jobs)
        leads = iter(await leads_for(group, [it for job in jobs if id(job) not in returned for it in job.requests]))
        await self._transaction.confirm()
        return [
            returned.get(id(job)) or Findings(list(islice(leads, len(job.requests))), last_guest_ms(group))
            for job in jobs
        ]


def _returned(group: Group, jobs: Sequence[Job]) -> dict[int, object]:
    """The answers to those that the group cannot take, by their `id`."""
    edition, is_reindexing = edition_of(group.experiment), group.transaction.head.reindexing
    returned: dict[int, object] = {}
    for job in jobs:
        if job.edition != edition and not needs_no_route(job):
            returned[id(job)] = MISROUTED
        elif is_reindexing and _lacks_index(group, job):
            returned[id(job)] = _UNINDEXED
    return returned


def _in_order(jobs: Sequence[object], returned: dict[int, object], others: Iterator[object]) -> list[object]:
    return [returned.get(id(job)) or next(others) for job in jobs]


def _lacks_index(group: Group, job: Job) -> bool:
    definition, head = group.experiment.definition, group.transaction.head

    def lacks(request: Selection | Feedback) -> bool:
        if isinstance(request, Short | Long):
            is_searched = request.unit or (isinstance(request, Long) and request.event_id)
            return bool(definition.attribution and is_searched) and not head.has_indexed(Phase.STRAYS)
        is_sticky = definition.sticky_seconds and not isinstance(request, Void) and request.unit
        return bool(is_sticky) and not head.has_indexed(Phase.RECENT_PULLS)

    if isinstance(job, Posting):
        return any(lacks(item) for item, _ in job.items)
    return any(map(lacks, job.requests))


def _refused_batches(experiment: Experiment, repeats: Repeats, jobs: list[Selecting]) -> dict[int, object]:
    """By their `id`, the answers to those with a row that is refused. Nobody would see their other rows' pulls."""
    refused: dict[int, object] = {}
    for job in (it for it in jobs if len(it.requests) > 1):
        answers = [repeats.recall(it) or offer_problem(experiment, it) for it in job.requests]
        if any(isinstance(it, Problem) for it in answers):
            refused[id(job)] = answers
    return refused
