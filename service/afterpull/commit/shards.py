"""A worker's lanes to the shards of one experiment, and what they add up to."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial

from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.interface import HEAD, Cells, StoreUnavailableError, Wanted
from ..store.keys import EXPERIMENT
from ..store.sums import NO_COUNTS, Counts, TotalsTable
from .attempt import Result, all_of, attempt
from .cache import Cache
from .clock import Clock
from .copies import follow
from .lane import Lane
from .metrics import Metrics
from .space import Space
from .transaction import StaleError, Transaction
from .upgrade import finish_upgrade
from .upkeep import Closer

_PATIENCE_SECONDS = 0.25  # for other shards, before a decision is made without their latest
_LOOK_INTERVAL_SECONDS = 0.002  # the groups of one turn of the event loop need not all look at every shard


class Shards:
    """Writes take turns in one lane per shard. Long reads have a lane of their own, so no request waits behind one.

    A decision never fails for the sake of another shard. A read for people has every shard, or fails.
    """

    def __init__(self, home: Space, clock: Clock, deadline: float, metrics: Metrics) -> None:
        self._space, self._clock, self._deadline, self._metrics = home, clock, deadline, metrics
        self._lanes: dict[int, Lane] = {}
        self._refreshing: dict[int, asyncio.Task[None]] = {}
        self._next_look = 0.0
        self.home = self.lane(0)
        self.reading = Lane(Transaction(home, clock), deadline, metrics)
        self._readers = [self.reading.transaction]
        self._closers = [Closer(self.reading.transaction)]

    @property
    def experiment(self) -> Experiment | None:
        """As the home was last seen."""
        return self.home.transaction.experiment

    @property
    def numbers(self) -> range:
        return range(self.experiment.definition.shards if self.experiment else 1)

    @property
    def is_idle(self) -> bool:
        return self.reading.is_idle and all(lane.is_idle for lane in self._lanes.values())

    def lane(self, number: int) -> Lane:
        if number not in self._lanes:
            self._lanes[number] = Lane(self._transaction(number), self._deadline, self._metrics)
        return self._lanes[number]

    async def spread(self) -> None:
        """Bring every shard's copy up to the home's."""
        await all_of(map(self._refresh, self.numbers[1:]))

    async def catch_up(self, experiment: Experiment) -> None:
        """Before a decision: read the shards that this worker has not seen lately. Those that are away can wait."""
        if experiment.definition.shards == 1:
            return
        if (now := time.monotonic()) >= self._next_look or len(self._lanes) < experiment.definition.shards:
            self._next_look = now + _LOOK_INTERVAL_SECONDS
            for number in range(experiment.definition.shards):
                lane = self.lane(number)
                if lane.is_idle and not lane.transaction.cache.is_usable and number not in self._refreshing:
                    self._refreshing[number] = asyncio.create_task(self._refresh_in_background(number))
        if awaited := [task for number, task in self._refreshing.items() if not self.lane(number).is_away]:
            await asyncio.wait(awaited, timeout=_PATIENCE_SECONDS)

    def counts(self, own: Transaction, experiment: Experiment) -> Counts:
        """For a decision in the shard of `own`. The others count as they were last seen."""
        if experiment.definition.shards == 1:
            return own.cache.counts
        return Counts(*map(sum, zip(NO_COUNTS, *(it.counts for it in self._caches(experiment)), strict=True)))

    def totals(self, own: Transaction, experiment: Experiment) -> TotalsTable:
        """As `counts`."""
        if experiment.definition.shards == 1:
            return own.cache.totals
        summed = TotalsTable(len(experiment.columns), {})
        for cache in self._caches(experiment):
            part = cache.totals.values[:, : len(experiment.columns)]
            summed.values[:, : part.shape[1]] += part
        return summed

    async def read_at_hand(self, own: Transaction, experiment: Experiment, wanted: Wanted) -> list[dict[str, Cells]]:
        """For a decision in the shard of `own`: that shard's cells, and those of the others that answer soon."""
        found, copy = [await own.read_with_totals(wanted)], own.head.cells[EXPERIMENT]

        async def read(lane: Lane) -> None:
            with suppress(StoreUnavailableError, TimeoutError):
                async with asyncio.timeout(_PATIENCE_SECONDS):
                    theirs = await lane.transaction.space.read({**wanted, HEAD: [EXPERIMENT]})
                if theirs[HEAD].get(EXPERIMENT) == copy:
                    found.append(theirs)

        others = (self.lane(number) for number in range(experiment.definition.shards) if number != own.space.shard)
        await all_of(read(lane) for lane in others if not lane.is_away)
        return found

    async def read(self, work: Callable[[list[Transaction]], Awaitable[Result]]) -> Result:
        """Do work in the reading lane, with a transaction for each shard. All have the same edition."""

        async def on_every_shard() -> Result:
            experiment = self.reading.transaction.experiment
            while experiment and len(self._readers) < experiment.definition.shards:
                self._readers.append(self._transaction(len(self._readers)))
                self._closers.append(Closer(self._readers[-1]))
            home, *others = self._readers[: experiment.definition.shards if experiment else 1]
            await all_of(attempt(other, partial(_bring_up_to_date, other, experiment)) for other in others)
            if experiment and any(not it.experiment or it.experiment.edition != experiment.edition for it in others):
                raise StaleError
            try:
                return await work([home, *others])
            except Problem as refusal:
                if refusal.is_final:
                    await all_of(other.confirm() for other in others)
                raise

        return await self.reading.run(on_every_shard)

    async def close_due_cohorts(self, readers: list[Transaction]) -> None:
        """Within `read`. A store that is full, or paused for a backup, can still be read."""
        with suppress(StoreUnavailableError, Problem):
            await all_of(closer.close_due_cohorts() for closer in self._closers[: len(readers)])

    def _caches(self, experiment: Experiment) -> list[Cache]:
        caches = [lane.transaction.cache for lane in self._lanes.values()]
        return [it for it in caches if (copy := it.head.experiment) and copy.generation == experiment.generation]

    def _transaction(self, number: int) -> Transaction:
        return Transaction(self._space.of_shard(number), self._clock)

    async def _refresh(self, number: int) -> None:
        lane = self.lane(number)
        await lane.run(lambda: follow(lane.transaction, self.experiment))

    async def _refresh_in_background(self, number: int) -> None:
        lane = self.lane(number)
        # Until it answers it is taken to be away, so that only the first decision waits for a silent node.
        timer = asyncio.get_running_loop().call_later(_PATIENCE_SECONDS, setattr, lane, "is_away", True)
        try:
            with suppress(Problem):
                await self._refresh(number)
        finally:
            timer.cancel()
            del self._refreshing[number]


async def _bring_up_to_date(shard: Transaction, known: Experiment | None) -> None:
    await finish_upgrade(shard)
    await follow(shard, known)
