"""All that one worker does for one experiment."""

import asyncio
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import numpy as np

from afterpull_policies.decide.offer_counts import OfferCounts

from ..commit.attempt import Result, Work, all_of
from ..commit.clock import Clock
from ..commit.failures import within_deadline
from ..commit.metrics import Metrics
from ..commit.shards import Shards
from ..commit.space import Space
from ..commit.transaction import Transaction
from ..experiments import imports
from ..feedback.void import void_pulls
from ..fitting.learner import Learner
from ..fitting.process import Fitter
from ..schema.imports import NewImport
from ..schema.messages import BulkVoid, Preview
from ..schema.problems import Problem, unknown_experiment
from ..serving.backlog import Backlog
from ..serving.busy_units import BusyUnits
from ..serving.catalog import CatalogDecider
from ..serving.deciding import Decider
from ..serving.select import Selector
from ..store import snapshot
from ..store.experiment import Experiment
from ..store.keys import UPLOAD
from ..store.snapshot import Snapshot
from .dispatch import Dispatcher
from .guard import Guard, is_guarded
from .writer import ShardWriter

_IDLE_MS = 300_000
_UPKEEP_RETRY_MS = 1_000
_LONGEST_UPKEEP_INTERVAL_MS = 60_000


class ExperimentRuntime:
    """Has a writer for each shard. The writers share one selector and one learner."""

    def __init__(
        self,
        home: Space,
        clock: Clock,
        rng: np.random.Generator,
        fitter: Fitter,
        backlog: Backlog,
        deadline: float,
        metrics: Metrics,
    ) -> None:
        self.shards = Shards(home, clock, deadline, metrics)
        self.transaction = self.shards.home.transaction
        self.learner = Learner(self.shards, fitter, metrics)
        self.guard = Guard(self.shards, self._read, metrics)
        self.dispatcher = Dispatcher(self.shards, self._writer)
        self.busy_units = BusyUnits(self.shards.home)
        self.next_upkeep_ms = 0
        self._clock, self._rng, self._deadline, self._metrics = clock, rng, deadline, metrics
        self._backlog = backlog
        self._writers: dict[int, ShardWriter] = {}
        self._selector: Selector | None = None
        self._selected_ms = 0
        # They outlast a selector, or a sender of hourly batches would never explore.
        self._offer_counts = lru_cache(1)(lambda generation: OfferCounts())

    @property
    def is_idle(self) -> bool:
        return self.shards.is_idle and not self.tasks

    @property
    def tasks(self) -> list[asyncio.Task[None]]:
        """What it has running in the background."""
        return [task for task in (self.learner.fitting, self.guard.checking) if task]

    def has_upkeep(self, now_ms: int) -> bool:
        experiment = self.transaction.experiment
        return now_ms >= self.next_upkeep_ms or bool(experiment and experiment.contextual) or self.busy_units.has_news

    async def define(self, work: Work[Result]) -> Result:
        """Change the definition in the home, and then in every other shard."""

        async def confirmed() -> Result:
            revision, result = self.transaction.head.revision, await work()
            if self.transaction.head.revision == revision:  # it was so already, perhaps only on the master
                await self.transaction.confirm()
            return result

        result = await self.shards.home.run(confirmed)
        self.next_upkeep_ms = 0
        try:
            await self.shards.spread()
            if (experiment := self.transaction.experiment) and is_guarded(experiment):
                await self.guard.enforce(await self._read(experiment.name))
        except Problem as problem:
            detail = "The change is stored, but a shard is away. It takes the change when it is back."
            raise Problem("unavailable", detail) from problem
        return result

    async def snapshot(self, name: str, *, with_arms: bool) -> Snapshot:
        """The experiment as the store has it now, with every acknowledged write and the stops that these call for.

        `with_arms` adds the sums of a catalogue's arms.
        """
        with suppress(Problem):  # a store that is full or paused can still be read
            await self.busy_units.note()
        taken, has_stopped = await self._read(name, with_arms=with_arms), False
        with suppress(Problem):
            has_stopped = await self.guard.enforce(taken)
        return await self._read(name, with_arms=with_arms) if has_stopped else taken

    async def _read(self, name: str, *, with_arms: bool = False) -> Snapshot:
        async def read(readers: list[Transaction]) -> Snapshot:
            await self.shards.close_due_cohorts(readers)
            if (experiment := readers[0].experiment) is None:
                raise unknown_experiment(name)
            found = await all_of(reader.read(snapshot.WANTED) for reader in readers)
            taken = Snapshot(experiment, readers[0].head.state, found, self._clock.now_ms())
            learner = self.learner
            taken = replace(taken, histories=await learner.histories.of(experiment))
            if not experiment.contextual:
                return taken
            if with_arms and experiment.definition.catalog:
                taken = replace(taken, arm_sums=await learner.current_sums(readers))
            await learner.refresh(experiment)
            return replace(
                taken,
                published=learner.published,
                features=learner.features,
                stops=learner.stops,
                fitting_failure=learner.failure,
            )

        return await self.shards.read(read)

    async def preview(self, name: str, request: Preview) -> dict[str, float]:
        async def work() -> dict[str, float]:
            if (experiment := self.transaction.experiment) is None:
                raise unknown_experiment(name)
            return await self._selector_of(experiment).preview(self.transaction, request)

        return await self.shards.home.run(work)

    async def void(self, name: str, request: BulkVoid) -> int:
        shards = self.shards
        await shards.home.refresh()
        await shards.spread()
        return sum(await all_of(void_pulls(shards.lane(number), name, request) for number in shards.numbers))

    async def add_import(self, experiment: Experiment, new: NewImport, key: str | None) -> imports.Added:
        """Only its last commit is in the requests' way."""
        home = self.transaction
        found = await within_deadline(home.space.read({UPLOAD: None}), self._deadline, self._metrics)
        uploaded = await asyncio.to_thread(imports.checked, experiment, new, found[UPLOAD])
        return await self.define(lambda: imports.add(home, experiment.name, new, uploaded, key))

    async def keep_learning(self) -> None:
        """Take up a newer context model, and start fitting the next if that is due."""
        if (experiment := self.transaction.experiment) and experiment.contextual:
            await self.learner.refresh(experiment, with_model=self._selector is not None)
            await self.learner.fit_if_due(experiment, is_busy=self._backlog.is_busy)

    async def keep_up(self) -> None:
        clock = self._clock
        self.next_upkeep_ms = clock.now_ms() + _UPKEEP_RETRY_MS
        if clock.now_ms() - self._selected_ms > _IDLE_MS:
            self._selector = None  # its draws are most of an experiment's memory
        self.learner.forget_sums()
        self.guard.notice()  # time and voids change the evidence too
        is_behind = await self._writer(0).keep_up()
        if any(await all_of(self._writer(number).keep_up() for number in self.shards.numbers[1:])) or is_behind:
            self.next_upkeep_ms = 0
        elif experiment := self.transaction.experiment:
            self.next_upkeep_ms = clock.now_ms() + min(experiment.page_span_ms, _LONGEST_UPKEEP_INTERVAL_MS)

    def _writer(self, number: int) -> ShardWriter:
        if number not in self._writers:
            self._writers[number] = ShardWriter(self.shards, number, self._selector_of, self._deadline, self._metrics)
        return self._writers[number]

    def _selector_of(self, experiment: Experiment) -> Selector:
        self._selected_ms = self._clock.now_ms()
        if self._selector is None or self._selector.experiment.edition != experiment.edition:
            self._selector = Selector(
                CatalogDecider(
                    self.shards, experiment, self.learner, self._offer_counts(experiment.generation), self._rng
                )
                if experiment.definition.catalog
                else Decider(self.shards, experiment, self.learner, self._backlog, self._rng)
            )
        return self._selector
