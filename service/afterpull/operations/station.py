"""All that one worker does for one experiment."""

from contextlib import suppress
from functools import partial
from typing import TypeAlias

import numpy as np

from ..engine import upkeep
from ..engine.lane import Lane
from ..engine.metrics import Metrics
from ..engine.queue import GroupQueue
from ..engine.transaction import Transaction
from ..schema.messages import Feedback, Selection
from ..schema.problems import Problem, unknown_experiment, unknown_pull
from ..storage import snapshot
from ..storage.experiment import Experiment
from ..storage.keys import Address
from ..storage.snapshot import Snapshot
from ..storage.store import StoreUnavailableError
from .feedback import apply_feedback
from .group import Group
from .repeats import Repeats
from .select import Selector

Items: TypeAlias = list[tuple[Address, Feedback]]
Request: TypeAlias = Selection | Items

_UPKEEP_RETRY_MS = 1_000
_LONGEST_UPKEEP_INTERVAL_MS = 60_000


class Station:
    """Turns each group of requests into one commit, and does the experiment's upkeep between them."""

    def __init__(self, transaction: Transaction, rng: np.random.Generator, deadline: float, metrics: Metrics) -> None:
        self.transaction = transaction
        self.lane = Lane(transaction, deadline, metrics)
        self.queue: GroupQueue[Request] = GroupQueue(self._handle, deadline, metrics)
        self.next_upkeep_ms = 0
        self._rng = rng
        self._closer, self._folder = upkeep.Closer(transaction), upkeep.Folder(transaction)
        self._selector: Selector | None = None

    @property
    def is_idle(self) -> bool:
        return self.queue.is_idle and self.lane.is_idle

    def require_experiment(self, name: str) -> Experiment:
        if self.transaction.experiment is None:
            raise unknown_experiment(name)
        return self.transaction.experiment

    async def snapshot(self, name: str) -> Snapshot:
        """The experiment as the store has it now, with every acknowledged write."""
        transaction = self.transaction

        async def read() -> Snapshot:
            # A store that is full, or paused for a backup, can still be read.
            with suppress(StoreUnavailableError, Problem):
                await self._closer.close_due_cohorts()
            experiment, found = self.require_experiment(name), await transaction.read(snapshot.WANTED)
            return Snapshot(experiment, transaction.head.state, found, transaction.clock.now_ms())

        return await self.lane.run(read)

    async def keep_up(self) -> None:
        clock = self.transaction.clock
        self.next_upkeep_ms = clock.now_ms() + _UPKEEP_RETRY_MS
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
        if await upkeep.forget_expired(transaction, experiment):
            return True
        await self._closer.close_due_cohorts()
        await self._folder.fold_leftovers(experiment)
        await upkeep.forget_writers(transaction)
        return False

    async def _handle(self, requests: list[Request]) -> list[object]:
        return await self.lane.run(partial(self._commit_group, requests), fresh=False)

    async def _commit_group(self, requests: list[Request]) -> list[object]:
        if experiment := self.transaction.experiment:
            await self._closer.close_due_cohorts()
            await self._folder.fold_if_due(experiment)
        if (experiment := self.transaction.experiment) is None:
            return [
                [unknown_pull()] * len(it) if isinstance(it, list) else unknown_experiment(it.experiment)
                for it in requests
            ]

        group = Group(self.transaction, experiment)
        selections = [request for request in requests if not isinstance(request, list)]
        items = [item for request in requests if isinstance(request, list) for item in request]
        repeats = Repeats(group, selections)
        await group.draft.load([*repeats.wanted, *(address.cell for address, _ in items)])
        selected = iter(
            await repeats.answer(partial(self._selector_of(experiment).select, group)) if selections else ()
        )
        answers: list[object] = [
            [apply_feedback(group, *item) for item in request] if isinstance(request, list) else next(selected)
            for request in requests
        ]
        await group.commit()
        self._folder.note(group.draft.change)
        return answers

    def _selector_of(self, experiment: Experiment) -> Selector:
        if self._selector is None or self._selector.experiment is not experiment:
            self._selector = Selector(self.transaction, experiment, self._rng)
        return self._selector
