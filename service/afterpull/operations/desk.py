"""Where one shard's requests are handled, a group at a time."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, TypeAlias

from afterpull_policies.algorithms.catalog import POLICIES

from ..engine import remains, upkeep
from ..engine.copies import follow
from ..engine.expiry import forget_expired
from ..engine.metrics import Metrics
from ..engine.queue import GroupQueue
from ..engine.shards import Shards
from ..engine.transaction import StaleError
from ..schema.messages import Long, Receipt, Selection, Short, Void
from ..schema.problems import Problem, unknown_experiment, unknown_pull
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.units import log_cell, unit_hash
from . import attribution, define
from .attribution import Posted
from .feedback import apply_feedback
from .group import Group
from .repeats import Answer, Repeats, Serve
from .select import Selector
from .sticky import Sticky

Edition: TypeAlias = tuple[str, int] | None  # under which a request was routed; None while there is one shard

MISROUTED = object()  # the answer to a request that was routed under another edition than the shard's
_WARY_GROUPS = 100


class Selecting(NamedTuple):
    edition: Edition
    request: Selection
    earlier: Answer | None = None  # the repeat that the unit's earlier shard would give


class Posting(NamedTuple):
    edition: Edition  # it matters only to items that name a unit
    items: list[Posted]


class Enquiry(NamedTuple):
    edition: Edition
    request: Selection | Short | Long


class Recollection(NamedTuple):
    answer: Answer | None  # that this very request was given
    repeat: Answer | None  # as `Sticky.repeat` has it


def edition_of(experiment: Experiment | None) -> Edition:
    return experiment.edition if experiment and experiment.definition.shards > 1 else None


class Desk:
    """Turns each group of requests into one commit, and does the shard's upkeep between them.

    It also answers `enquiries`, which write nothing: what this shard knows of a request that now belongs to another.
    It has taken the new layout by then, so it will never come to know more.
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
        self.queue: GroupQueue[Selecting | Posting] = GroupQueue(self._handle, deadline, metrics)
        self.enquiries: GroupQueue[Enquiry] = GroupQueue(self._handle_enquiries, deadline, metrics)
        self._shards = shards
        self._transaction = self.lane.transaction
        self._selector_of = selector_of
        self._closer, self._folder = upkeep.Closer(self._transaction), upkeep.Folder(self._transaction)
        self._wary_groups = 0  # that are yet to look their request ids up, since one may have been a repeat

    async def keep_up(self) -> None:
        while await self.lane.run(self._some_upkeep):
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
        if await forget_expired(transaction, experiment):
            return True
        await self._closer.close_due_cohorts()
        await self._folder.fold_leftovers(experiment)
        await upkeep.forget_writers(transaction)
        upkeep.require_fence_in_past(transaction, experiment)
        return False

    async def _handle(self, jobs: list[Selecting | Posting]) -> Sequence[object]:
        return await self.lane.run(partial(self._commit_group, jobs), fresh=False)

    async def _handle_enquiries(self, jobs: list[Enquiry]) -> Sequence[object]:
        return await self.lane.run(partial(self._enquire, jobs), fresh=False)

    async def _commit_group(self, jobs: list[Selecting | Posting]) -> Sequence[object]:
        transaction = self._transaction
        await follow(transaction, self._shards.experiment)
        if experiment := transaction.experiment:
            await self._closer.close_due_cohorts()
            await self._folder.fold_if_due(experiment)
            is_unmarked = not (experiment.contextual or edition_of(experiment))
            if is_unmarked and any(isinstance(job, Selecting) and job.request.context for job in jobs):
                await define.mark(transaction, contextual=True)
        if (experiment := transaction.experiment) is None:
            await transaction.confirm()
            return list(map(_not_found, jobs))

        edition, group = edition_of(experiment), Group(transaction, experiment)
        routed = [job for job in jobs if job.edition == edition or _needs_no_route(job)]
        try:
            answers = dict(zip(map(id, routed), await self._answer(group, routed), strict=True))
            await group.commit()
        except StaleError:
            self._wary_groups = _WARY_GROUPS
            raise
        self._wary_groups = max(self._wary_groups - 1, 0)
        self._folder.note(group.draft.change)
        return [answers.get(id(job), MISROUTED) for job in jobs]

    async def _answer(self, group: Group, jobs: list[Selecting | Posting]) -> list[object]:
        selecting = [job for job in jobs if isinstance(job, Selecting)]
        selections = [job.request for job in selecting]
        repeats = Repeats(group, selections)
        # A sweep would lose the pulls of a group that has to start again.
        if not (self._wary_groups or POLICIES[group.experiment.definition.policy].sweeps):
            repeats.assume_new()
        await _load(group, repeats, selections, [it for job in jobs if isinstance(job, Posting) for it in job.items])
        answers: list[Answer] = []
        if selections:
            serve: Serve = partial(self._selector_of(group.experiment).select, group)
            if group.experiment.definition.sticky_seconds:
                earlier = {id(job.request): job.earlier for job in selecting if job.earlier}
                serve = partial(Sticky(group).answer, serve, earlier)
            answers = await repeats.answer(serve)
        selected = iter(answers)
        return [await _apply(group, job.items) if isinstance(job, Posting) else next(selected) for job in jobs]

    async def _enquire(self, jobs: list[Enquiry]) -> Sequence[object]:
        await follow(self._transaction, self._shards.experiment)
        if (experiment := self._transaction.experiment) is None:
            return [MISROUTED] * len(jobs)
        group, requests = Group(self._transaction, experiment), [job.request for job in jobs]
        selections = [request for request in requests if not isinstance(request, Short | Long)]
        repeats, sticky = Repeats(group, selections), Sticky(group) if experiment.definition.sticky_seconds else None
        await _load(group, repeats, selections, [Posted(it, None) for it in requests if isinstance(it, Short | Long)])
        if sticky:
            await sticky.load_latest(selections)

        async def answer(request: Selection | Short | Long) -> object:
            if not isinstance(request, Short | Long):
                return Recollection(await repeats.recall(request), await sticky.repeat(request) if sticky else None)
            try:
                return await attribution.lead_for(group, request)
            except Problem:  # the request's own shard will say so
                return attribution.Lead(attribution.Claim.NONE)

        answers = [await answer(job.request) if job.edition == edition_of(experiment) else MISROUTED for job in jobs]
        await self._transaction.confirm()
        return answers


async def _load(group: Group, repeats: Repeats, selections: list[Selection], items: list[Posted]) -> None:
    """What the group needs of the store, in as few reads as can be."""
    experiment, cells = group.experiment, repeats.wanted
    for item, address, _ in items:
        cells += [address.cell] if address else () if isinstance(item, Void) else attribution.cells_wanted(group, item)
    if experiment.indexes_units:
        cells += [log_cell(unit_hash(experiment, request.unit)) for request in selections if request.unit]
    await group.draft.load(cells)
    if experiment.indexes_units:
        await attribution.load_likely(group, items)


async def _apply(group: Group, items: list[Posted]) -> list[Receipt | Problem | Address]:
    answers: list[Receipt | Problem | Address] = []
    for item, address, earlier in items:
        if address is None:
            answers.append(
                unknown_pull() if isinstance(item, Void) else await attribution.attribute(group, item, earlier)
            )
        elif group.experiment.indexes_units:
            answers.append(await attribution.apply_and_index(group, address, item))
        else:
            answers.append(apply_feedback(group, address, item))
    return answers


def _needs_no_route(job: Selecting | Posting) -> bool:
    return isinstance(job, Posting) and all(posted.address for posted in job.items)


def _not_found(job: Selecting | Posting) -> object:
    if job.edition and not _needs_no_route(job):
        return MISROUTED
    if isinstance(job, Selecting):
        return unknown_experiment(job.request.experiment)
    return [
        unknown_pull() if address or isinstance(item, Void) else unknown_experiment(str(item.experiment))
        for item, address, _ in job.items
    ]
