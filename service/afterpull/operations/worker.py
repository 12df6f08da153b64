"""One worker's whole service: it routes requests to lanes, and keeps the store tidy in the background."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..engine import upkeep
from ..engine.clock import Clock, StoreClock
from ..engine.lane import Items, Lane
from ..engine.metrics import Metrics
from ..engine.view import View
from ..schema.definition import Definition
from ..schema.messages import Feedback, Pull, Receipt, Selection
from ..schema.problems import Problem, unavailable, unknown_experiment, unknown_pull
from ..storage.experiment import Experiment, StoredState
from ..storage.keys import DELAYS, EXPERIMENT, STATE, TIMELINE, TOTALS, address_of, space_of
from ..storage.store import HEAD, Store, StoreUnavailableError, UnusableStoreError, Wanted
from ..storage.tallies import Tallies
from . import define as defining
from .export import Retained, read_retained

Result = TypeVar("Result")

_TICK_SECONDS = 0.5
_LONGEST_REST_MS = 60_000
_READS_AT_ONCE = 32
log = logging.getLogger("afterpull")


class Snapshot(NamedTuple):
    tallies: Tallies
    state: StoredState
    now_ms: int


class Engine:
    def __init__(
        self,
        store: Store,
        *,
        deadline: float = 2.0,
        queue_limit: int = 100_000,
        experiments: Mapping[str, Definition] | None = None,
        clock: Clock | None = None,
        rng: np.random.Generator | None = None,
    ) -> None:
        self.store = store
        self.clock = clock or StoreClock()
        self.metrics = Metrics()
        self._deadline = deadline
        self._room = queue_limit
        self._configured = dict(experiments or {})
        self._rng = rng or np.random.default_rng()
        self._lanes: dict[str, Lane] = {}
        self._opened = False

    @asynccontextmanager
    async def running(self, *, background: bool = True) -> AsyncIterator["Engine"]:
        """A store that is only away does not stop the start: requests get a 503 until it is back."""
        task = None
        try:
            try:
                await self._open()
            except Problem as problem:
                log.warning("Starting without the store. %s", problem.detail)
            task = asyncio.create_task(self._tick_forever()) if background else None
            yield self
        finally:
            if task:
                task.cancel()
                await asyncio.wait([task])
            await self.store.close()

    async def select(self, request: Selection) -> list[Pull]:
        pulls: list[Pull] = await self._submit(space_of(request.experiment), request, request.count)
        return pulls

    async def feedback(self, items: Sequence[Feedback]) -> list[Receipt | Problem]:
        results: list[Any] = [None] * len(items)
        by_space: dict[str, tuple[list[int], Items]] = {}
        for number, item in enumerate(items):
            if address := address_of(item.pull_id):
                numbers, addressed = by_space.setdefault(address.space, ([], []))
                numbers.append(number)
                addressed.append((address, item))
            else:
                results[number] = unknown_pull()
        calls = [self._submit(space, addressed, len(addressed)) for space, (_, addressed) in by_space.items()]
        replies = [await calls[0]] if len(calls) == 1 else await asyncio.gather(*calls)
        for (numbers, _), reply in zip(by_space.values(), replies, strict=True):
            for number, result in zip(numbers, reply, strict=True):
                results[number] = result
        return results

    async def define(
        self, name: str, definition: Definition, if_match: str | None = None, *, revise: bool = True
    ) -> defining.Defined:
        lane = self._lane(space_of(name))
        defined = await lane.run(lambda: defining.define(lane.view, name, definition, if_match, revise))
        lane.next_upkeep_ms = 0
        return defined

    async def delete(self, name: str, if_match: str | None = None) -> None:
        lane = self._lane(space_of(name))
        await lane.run(lambda: defining.delete(lane.view, name, if_match))
        lane.next_upkeep_ms = 0
        with suppress(Problem):  # upkeep finishes what is left
            await self._keep_up(lane)

    async def experiment(self, name: str) -> Experiment:
        if tallies := await self._tallies_in(space_of(name), {}):
            return tallies.experiment
        raise unknown_experiment(name)

    async def experiments(self) -> list[Experiment]:
        return [tallies.experiment for tallies in await self._in_every_space({})]

    async def all_tallies(self) -> list[Tallies]:
        return await self._in_every_space({TOTALS: None})

    async def snapshot(self, name: str) -> Snapshot:
        """An experiment as the store has it now, with every acknowledged write."""
        lane = self._lane(space_of(name))

        async def read() -> Snapshot:
            # A store that is full, or paused for a backup, can still be read.
            with suppress(StoreUnavailableError, Problem):
                await lane.close_due_cohorts()
            wanted = {HEAD: [EXPERIMENT, STATE], TOTALS: None, DELAYS: None, TIMELINE: None}
            found = await lane.view.call(lambda: self.store.read(lane.view.space, wanted))
            if (tallies := Tallies.stored(found)) is None:
                raise unknown_experiment(name)
            return Snapshot(
                tallies, StoredState.model_validate_json(found[HEAD].get(STATE, b"{}")), self.clock.now_ms()
            )

        return await lane.run(read)

    async def retained(self, name: str, after: str | None, limit: int) -> Retained:
        """The next pulls that are still on record."""
        lane = self._lane(space_of(name))
        return await lane.run(lambda: read_retained(lane.view, name, after, limit))

    async def check_ready(self) -> None:
        await self.within_deadline(self.store.spaces())
        if self._configured:
            raise unavailable("the configured experiments are not yet created")

    async def within_deadline(self, call: Awaitable[Result]) -> Result:
        try:
            async with asyncio.timeout(self._deadline):
                return await call
        except (TimeoutError, StoreUnavailableError) as error:
            self.metrics.store_errors.inc()
            raise unavailable(str(error) or "it timed out") from error

    async def tick(self) -> None:
        """One round of upkeep, over the experiments that are due for it."""
        await self._open()
        await self.within_deadline(self.clock.synchronise(self.store))
        spaces = await self.within_deadline(self.store.spaces())
        for space in self._lanes.keys() - spaces:
            if self._lanes[space].is_idle:
                del self._lanes[space]
        for space in spaces:
            lane = self._lane(space)
            if self.clock.now_ms() >= lane.next_upkeep_ms:
                with suppress(Problem):  # one experiment's shard being away must not starve the others
                    await self._keep_up(lane)

    async def _tick_forever(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            try:
                await self.tick()
            except (Problem, UnusableStoreError) as error:
                if not failing:
                    log.warning("The store is unavailable. %s", error)
                failing = True
            except Exception:
                log.exception("Upkeep failed")
            else:
                if failing:
                    log.info("The store is back.")
                failing = False

    async def _open(self) -> None:
        if not self._opened:
            for warning in await self.within_deadline(self.store.open()):
                log.warning(warning)
            await self.within_deadline(self.clock.synchronise(self.store))
            self._opened = True
        for name, definition in list(self._configured.items()):
            live = (await self.define(name, definition, revise=False)).experiment.definition
            if differing := definition.differences(live):
                log.warning("%r differs from the config file in %s; it is left as it is.", name, ", ".join(differing))
            del self._configured[name]

    async def _keep_up(self, lane: Lane) -> None:
        view = lane.view

        async def step() -> bool:
            if view.is_held:
                return False
            if view.experiment is None:
                more = await upkeep.sweep_remains(view)
                await defining.delist_if_vacant(view)
                return more
            if await upkeep.forget_expired(view, view.experiment):
                return True
            await lane.close_due_cohorts()
            await upkeep.forget_writers(view)
            return False

        lane.next_upkeep_ms = self.clock.now_ms() + 1_000
        while await lane.run(step):
            pass
        if view.experiment:
            lane.next_upkeep_ms = self.clock.now_ms() + min(view.experiment.page_span_ms, _LONGEST_REST_MS)

    def _lane(self, space: str) -> Lane:
        if not self._opened:
            raise unavailable("it has not been reached since the service started")
        if (lane := self._lanes.get(space)) is None:
            view = View(self.store, space, self.clock, self.metrics.store_errors.inc)
            lane = self._lanes[space] = Lane(view, self._rng, self._deadline, self.metrics)
        return lane

    async def _submit(self, space: str, work: Selection | Items, size: int) -> Any:
        if size > self._room:
            raise Problem("overloaded", "This worker's queue is full. Try again shortly, or add workers.")
        self._room -= size
        try:
            answer = await self._lane(space).submit(work, size)
        finally:
            self._room += size
        if isinstance(answer, Problem):
            raise Problem(answer.kind, answer.detail)
        return answer

    async def _in_every_space(self, wanted: Wanted) -> list[Tallies]:
        spaces = await self.within_deadline(self.store.spaces())
        found = []
        for at in range(0, len(spaces), _READS_AT_ONCE):
            found += await asyncio.gather(*(self._tallies_in(one, wanted) for one in spaces[at : at + _READS_AT_ONCE]))
        return sorted(filter(None, found), key=lambda tallies: tallies.experiment.name)

    async def _tallies_in(self, space: str, wanted: Wanted) -> Tallies | None:
        read = self._lane(space).view.call(lambda: self.store.read(space, {HEAD: [EXPERIMENT], **wanted}))
        return Tallies.stored(await self.within_deadline(read))
