"""All that one worker does for one experiment."""

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TypeAlias

import numpy as np

from ..engine import upkeep
from ..engine.expiry import forget_expired
from ..engine.lane import Lane
from ..engine.metrics import Metrics
from ..engine.queue import GroupQueue
from ..engine.transaction import Transaction
from ..schema.messages import Feedback, Preview, Receipt, Selection, Void
from ..schema.problems import Problem, unknown_experiment, unknown_pull
from ..storage import snapshot
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.snapshot import Snapshot
from ..storage.store import StoreUnavailableError
from ..storage.units import log_cell, unit_hash
from . import attribution
from .define import mark_contextual
from .feedback import apply_feedback
from .fitting import Fitter
from .group import Group
from .learner import Learner
from .repeats import Repeats, Serve
from .select import Selector
from .sticky import Sticky

Items: TypeAlias = list[tuple[Address | None, Feedback]]  # no address, if the item names a unit
Request: TypeAlias = Selection | Items

_IDLE_MS = 300_000
_UPKEEP_RETRY_MS = 1_000
_LONGEST_UPKEEP_INTERVAL_MS = 60_000


class Station:
    """Turns each group of requests into one commit, and does the experiment's upkeep between them."""

    def __init__(
        self, transaction: Transaction, rng: np.random.Generator, fitter: Fitter, deadline: float, metrics: Metrics
    ) -> None:
        self.transaction = transaction
        self.lane = Lane(transaction, deadline, metrics)
        self.queue: GroupQueue[Request] = GroupQueue(self._handle, deadline, metrics)
        # Long reads take turns in a lane of their own, so that no request waits behind one.
        self.reading = Lane(Transaction(transaction.space, transaction.clock), deadline, metrics)
        self.learner = Learner(self.reading, fitter)
        self._closer_for_reading = upkeep.Closer(self.reading.transaction)
        self._selected_ms = 0
        self.next_upkeep_ms = 0
        self._rng = rng
        self._closer, self._folder = upkeep.Closer(transaction), upkeep.Folder(transaction)
        self._selector: Selector | None = None

    @property
    def is_idle(self) -> bool:
        return self.queue.is_idle and self.lane.is_idle and self.reading.is_idle and self.learner.fitting is None

    def require_experiment(self, name: str) -> Experiment:
        if self.transaction.experiment is None:
            raise unknown_experiment(name)
        return self.transaction.experiment

    async def snapshot(self, name: str) -> Snapshot:
        """The experiment as the store has it now, with every acknowledged write."""
        transaction = self.reading.transaction

        async def read() -> Snapshot:
            # A store that is full, or paused for a backup, can still be read.
            with suppress(StoreUnavailableError, Problem):
                await self._closer_for_reading.close_due_cohorts()
            if (experiment := transaction.experiment) is None:
                raise unknown_experiment(name)
            found = await transaction.read(snapshot.WANTED)
            taken = Snapshot(experiment, transaction.head.state, found, transaction.clock.now_ms())
            if not experiment.contextual:
                return taken
            await self.learner.refresh(experiment)
            return replace(taken, published=self.learner.published, fitting_failure=self.learner.failure)

        return await self.reading.run(read)

    async def preview(self, name: str, request: Preview) -> dict[str, float]:
        clock = self.transaction.clock
        return await self.lane.run(
            lambda: self._selector_of(self.require_experiment(name)).preview(request, clock.now_ms())
        )

    async def keep_learning(self) -> None:
        """Take up a newer context model, and start fitting the next if that is due."""
        if (experiment := self.transaction.experiment) and experiment.contextual:
            await self.learner.refresh(experiment, with_model=self._selector is not None)
            self.learner.fit_if_due(experiment)

    async def keep_up(self) -> None:
        clock = self.transaction.clock
        self.next_upkeep_ms = clock.now_ms() + _UPKEEP_RETRY_MS
        if clock.now_ms() - self._selected_ms > _IDLE_MS:
            self._selector = None  # its draws are most of an experiment's memory
        while await self.lane.run(self._some_upkeep):
            pass
        if experiment := self.transaction.experiment:
            self.next_upkeep_ms = clock.now_ms() + min(experiment.page_span_ms, _LONGEST_UPKEEP_INTERVAL_MS)

    async def _some_upkeep(self) -> bool:
        """Returns whether more may be left."""
        transaction = self.transaction
        if transaction.head.is_paused(transaction.clock.now_ms()):
            return False
        if (experiment := transaction.experiment) is None:
            more = await upkeep.sweep_remains(transaction)
            await upkeep.delist_if_vacant(transaction)
            return more
        if await forget_expired(transaction, experiment):
            return True
        await self._closer.close_due_cohorts()
        await self._folder.fold_leftovers(experiment)
        await upkeep.forget_writers(transaction)
        return False

    async def _handle(self, requests: list[Request]) -> list[object]:
        return await self.lane.run(partial(self._commit_group, requests), fresh=False)

    async def _commit_group(self, requests: list[Request]) -> list[object]:
        selections = [request for request in requests if not isinstance(request, list)]
        if experiment := self.transaction.experiment:
            await self._closer.close_due_cohorts()
            await self._folder.fold_if_due(experiment)
        if (
            (experiment := self.transaction.experiment)
            and not experiment.contextual
            and any(it.context for it in selections)
        ):
            await mark_contextual(self.transaction, experiment)
        if (experiment := self.transaction.experiment) is None:
            return list(map(_not_found, requests))

        group = Group(self.transaction, experiment)
        repeats = Repeats(group, selections)
        await _load(group, repeats, selections, [item for it in requests if isinstance(it, list) for item in it])
        serve: Serve = partial(self._selector_of(experiment).select, group)
        if experiment.definition.sticky_seconds:
            serve = Sticky(group, serve).answer
        selected = iter(await repeats.answer(serve) if selections else ())
        answers = [await _apply(group, it) if isinstance(it, list) else next(selected) for it in requests]
        await group.commit()
        self._folder.note(group.draft.change)
        return list(answers)

    def _selector_of(self, experiment: Experiment) -> Selector:
        self._selected_ms = self.transaction.clock.now_ms()
        if self._selector is None or self._selector.experiment is not experiment:
            self._selector = Selector(self.transaction, experiment, self.learner, self._rng)
        return self._selector


async def _load(group: Group, repeats: Repeats, selections: list[Selection], items: Items) -> None:
    """What the group needs of the store, in as few reads as can be."""
    experiment, cells = group.experiment, repeats.wanted
    for address, item in items:
        cells += [address.cell] if address else () if isinstance(item, Void) else attribution.cells_wanted(group, item)
    if experiment.indexes_units:
        cells += [log_cell(unit_hash(experiment, request.unit)) for request in selections if request.unit]
    await group.draft.load(cells)
    if experiment.indexes_units:
        await attribution.load_likely(group, items)


async def _apply(group: Group, items: Items) -> list[Receipt | Problem]:
    answers = []
    for address, item in items:
        if address is None:
            answers.append(unknown_pull() if isinstance(item, Void) else await attribution.attribute(group, item))
        elif group.experiment.indexes_units:
            answers.append(await attribution.apply_and_index(group, address, item))
        else:
            answers.append(apply_feedback(group, address, item))
    return answers


def _not_found(request: Request) -> object:
    if not isinstance(request, list):
        return unknown_experiment(request.experiment)
    return [
        unknown_pull() if address or isinstance(item, Void) else unknown_experiment(str(item.experiment))
        for address, item in request
    ]
