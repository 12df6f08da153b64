"""Keeping a worker's chooser in step with the store."""

import asyncio
from functools import partial

import numpy as np

from afterpull_policies.algorithms.catalog import POLICIES
from afterpull_policies.choosing.chooser import Chooser
from afterpull_policies.evidence.evidence import Evidence

from ..engine.transaction import Transaction
from ..storage import snapshot
from ..storage.experiment import Experiment
from ..storage.keys import STATE
from ..storage.model import Published
from ..storage.snapshot import Snapshot
from ..storage.store import HEAD, Change
from .learner import Learner

_FEW_ARMS = 50  # with more, a refit takes long enough to hold other experiments up


class Decider:
    """One definition's chooser. It decides on recent evidence, and changes the shared state only by a commit."""

    def __init__(
        self, transaction: Transaction, experiment: Experiment, learner: Learner, rng: np.random.Generator
    ) -> None:
        self._transaction = transaction
        self._experiment = experiment
        self._learner = learner
        self._published: Published | None = None
        self._stored = transaction.head.state
        self._state = self._stored.state(experiment)
        self.chooser = Chooser(POLICIES[experiment.definition.policy], self._state, rng, experiment.newcomers)

    async def prepare(self, count: int, now_ms: int) -> None:
        """For `count` more pulls."""
        transaction, experiment, chooser = self._transaction, self._experiment, self.chooser
        if experiment.contextual and chooser.policy.reads_context:
            await self._take_up_model()
        evidence = Evidence(experiment.rules, transaction.cache.totals.of(experiment.live), experiment.age(now_ms))
        if chooser.policy.reads_periods and chooser.is_stale(evidence, count):
            found = await transaction.read_with_totals(snapshot.WANTED)
            refit = partial(self._refit, Snapshot(experiment, self._stored, found, now_ms))
            chooser.accept(*(await asyncio.to_thread(refit) if len(experiment.columns) > _FEW_ARMS else refit()))
        else:
            chooser.observe(evidence, count)
        if self._stored is not transaction.head.state:
            self._stored = transaction.head.state
            self._state = self._stored.state(experiment)
        chooser.adopt(self._state)

    def _refit(self, taken: Snapshot) -> tuple[Evidence, object]:
        evidence = taken.evidence(self._experiment.live)
        return evidence, self.chooser.assess(evidence)

    def save_state(self, change: Change) -> None:
        if self.chooser.state is not self._state:
            change.put[HEAD][STATE] = self._stored.holding(self.chooser.state, self._experiment).encode()

    async def _take_up_model(self) -> None:
        if not self._learner.knows(self._experiment):
            await self._learner.refresh(self._experiment)
        if (published := self._learner.published) is not self._published:
            self._published = published
            self.chooser.use(published and published.model.of_arms(self._experiment.live))
