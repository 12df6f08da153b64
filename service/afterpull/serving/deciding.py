"""Keeping a worker's chooser in step with the store."""

import asyncio
import time
from collections.abc import Container
from functools import partial

import numpy as np

from afterpull_policies.decide.chooser import Chooser, Progress
from afterpull_policies.decide.registry import POLICIES
from afterpull_policies.evidence.evidence import Evidence

from ..commit.group import Group
from ..commit.shards import Shards
from ..commit.transaction import StaleError, Transaction
from ..fitting.learner import Learner
from ..store import snapshot
from ..store.experiment import Experiment, StoredState
from ..store.imports import NamedHistory
from ..store.interface import HEAD, Change
from ..store.keys import STATE
from ..store.model import Published
from ..store.snapshot import Snapshot
from .assigning import Assigner
from .backlog import Backlog

_LONGEST_WAIT_SECONDS = 60.0  # of a refit that is due
_SMALL_FIT = 100  # arms × signals × shards. With more, a refit takes long enough to hold other experiments up


class Decider:
    """One edition's chooser, for all its shards. It decides on recent evidence, and changes the shared state only by
    a commit in the home.
    """

    def __init__(
        self, shards: Shards, experiment: Experiment, learner: Learner, backlog: Backlog, rng: np.random.Generator
    ) -> None:
        self._shards = shards
        self._home = shards.home.transaction
        self.experiment = experiment
        self._learner = learner
        self._backlog = backlog
        self._published: Published | None = None
        self._stored = self._home.head.state
        self._state = self._stored.state(experiment)
        self._refitting, self._refitted_at = asyncio.Lock(), 0.0
        self.chooser = Chooser(POLICIES[experiment.definition.policy], self._state, rng, experiment.newcomers)
        self._assigner = Assigner(experiment, self.chooser, rng)
        self.visits, self.assign, self.preview = self._assigner.visits, self._assigner.assign, self._assigner.preview

    async def stopped(self) -> Container[str]:
        return self.experiment.stopped

    async def prepare(self, transaction: Transaction, count: int, now_ms: int) -> int:
        """For `count` more pulls in the shard of `transaction`. Returns their step."""
        experiment, chooser = self.experiment, self.chooser
        if experiment.contextual and chooser.policy.reads_context:
            await self._take_up_model()
        await self._shards.catch_up(experiment)
        served, pulls, rewards = self._shards.counts(transaction, experiment)
        progress = Progress(pulls, rewards, experiment.age(now_ms))
        if not chooser.policy.reads_table:
            if chooser.is_stale(progress, count):
                totals = self._shards.totals(transaction, experiment).of(experiment.live)
                chooser.observe(Evidence(experiment.rules, totals, progress.time), count)
        elif chooser.is_stale(progress, count):
            if not self._backlog.is_busy or self._is_overdue(progress):
                await self._refit_if_stale(transaction, progress, count, now_ms)
            elif self._backlog.has_time_to_refit and chooser.is_stale(progress, count, hurried=True):
                await self._backlog.refit_in_turn(self._refit_if_stale(transaction, progress, count, now_ms))
        if self._stored is not self._home.head.state:
            self._stored = self._home.head.state
            self._state = self._stored.state(experiment)
        chooser.adopt(self._state)
        return experiment.rules.step_after(served)

    async def save_state(self, group: Group) -> None:
        """While the home is away, the other shards decide from the state that it was last seen to have."""
        if self.chooser.state is self._state:
            return
        before, after = self._stored, self._stored.holding(self.chooser.state, self.experiment)
        if group.transaction is self._home:
            group.draft.change.put[HEAD][STATE] = after.encode()
        elif not self._shards.home.is_away and not await self._shards.home.run(partial(self._advance, before, after)):
            raise StaleError

    async def _advance(self, before: StoredState, after: StoredState) -> bool:
        """Returns whether the home now has that state."""
        home = self._home
        if not home.experiment or home.experiment.edition != self.experiment.edition:
            return False
        if home.head.state == before != after:
            change = Change()
            change.put[HEAD][STATE] = after.encode()
            await home.commit(change)
        return home.head.state == after

    def _is_overdue(self, progress: Progress) -> bool:
        return self.chooser.is_overdue(progress) or progress.time > self._refitted_at + _LONGEST_WAIT_SECONDS

    async def _refit_if_stale(self, transaction: Transaction, progress: Progress, count: int, now_ms: int) -> float:
        async with self._refitting:  # another shard's group may be refitting
            return await self._refit(transaction, now_ms) if self.chooser.is_stale(progress, count) else 0.0

    async def _refit(self, transaction: Transaction, now_ms: int) -> float:
        """Returns the seconds of processor time that it took."""
        experiment = self.experiment
        found = await self._shards.read_at_hand(transaction, experiment, snapshot.WANTED)
        _, pulls, rewards = self._shards.counts(transaction, experiment)
        taken = Snapshot(experiment, self._stored, found, now_ms, self._published, histories=await self._histories())
        age = experiment.age(now_ms)

        def assess() -> tuple[object, float]:
            started = time.thread_time()
            return self.chooser.assess(taken.of_arms), time.thread_time() - started

        is_small = len(experiment.columns) * len(experiment.rules.names) * len(found) <= _SMALL_FIT
        assessment, seconds = assess() if is_small else await asyncio.to_thread(assess)
        evidence = Evidence(experiment.rules, taken.totals.of(experiment.live), age)
        self.chooser.accept(evidence, assessment, Progress(pulls, rewards, age))
        self._refitted_at = age
        return seconds

    async def _histories(self) -> list[NamedHistory]:
        histories, experiment = self._learner.histories, self.experiment
        return histories.known(experiment) if self._shards.home.is_away else await histories.of(experiment)

    async def _take_up_model(self) -> None:
        if not self._learner.knows(self.experiment) and not self._shards.home.is_away:
            await self._learner.refresh(self.experiment)
        if (published := self._learner.published) is not self._published:
            self._published = published
            self.chooser.use(published and published.model.of_arms(self.experiment.live))
        self._assigner.features = features.fit.model if (features := self._learner.features) else None
