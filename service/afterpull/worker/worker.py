"""One worker's whole service, without its HTTP."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Iterator, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext, suppress
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..commit.clock import Clock, StoreClock
from ..commit.failures import reason_of, within_deadline
from ..commit.metrics import Metrics
from ..commit.space import Space
from ..commit.transaction import Transaction
from ..experiments import define, imports
from ..experiments.define import Conditions, Defined
from ..export.reading import Retained, read_retained
from ..export.search import search
from ..feedback.applying import Posted
from ..fitting.process import Fitter
from ..schema.definition import Definition
from ..schema.imports import NewImport, Part, Upload
from ..schema.messages import (
    Addressed,
    BulkVoid,
    Feedback,
    Preview,
    Pull,
    Receipt,
    Search,
    SelectBatch,
    most_pulls,
)
from ..schema.problems import Problem, unavailable, unknown_experiment, unknown_pull
from ..serving.backlog import Backlog
from ..store import format2
from ..store.experiment import Experiment
from ..store.head import decode_experiment
from ..store.interface import HEAD, Cells, Store, StoreFullError, StoreUnavailableError, UnusableStoreError, Wanted
from ..store.keys import EXPERIMENT, address_of, space_of
from ..store.snapshot import Snapshot
from ..store.sums import TotalsTable
from .dispatch import Results, each_alone
from .opening import StoreState
from .runtime import ExperimentRuntime

Result = TypeVar("Result")

_TICK_SECONDS = 0.5
_SPACES_AT_ONCE = 32
_UPKEEPS_AT_ONCE = 4  # each makes a dozen calls in a row, and under load each call waits its turn
_NO_CONDITIONS = Conditions()
log = logging.getLogger("afterpull")


class Listed(NamedTuple):
    experiment: Experiment
    found: dict[str, Cells]


class Worker:
    """Routes each request to its experiment's runtime, and keeps the store tidy in the background.

    Whatever it returns has been committed. Any number of workers may share a store. `deadline` is in seconds,
    `queue_limit` counts the pulls and items that may wait, and `experiments` are created if they are missing.
    """

    def __init__(
        self,
        store: Store,
        *,
        deadline: float = 2.0,
        queue_limit: int = 100_000,
        experiments: Mapping[str, Definition] | None = None,
        clock: Clock | None = None,
        rng: np.random.Generator | None = None,
        fitter: Fitter | None = None,
    ) -> None:
        self.store = store
        self.clock = clock or StoreClock()
        self.metrics = Metrics()
        self._deadline = deadline
        self._backlog = Backlog(queue_limit)
        self._config = dict(experiments or {})
        self._configured = dict(self._config)  # those that are yet to be created
        self._rng = rng or np.random.default_rng()
        self._fitter = fitter or Fitter()
        self._runtimes: dict[str, ExperimentRuntime] = {}
        self._to_fit: set[ExperimentRuntime] = set()
        self._has_to_fit = asyncio.Event()
        self._state = StoreState(store, self.clock, deadline / 4)

    @asynccontextmanager
    async def running(self, *, background: bool = True) -> AsyncIterator["Worker"]:
        """A store that is only away does not stop the start: requests get a 503 until it is back."""
        loops = []
        try:
            try:
                await self._within_deadline(self._state.open())
                await self._create_configured()
            except Problem as problem:
                log.warning("Starting without the store. %s", reason_of(problem))
            loops = [asyncio.create_task(it()) for it in (self._tick_forever, self._fit_promptly) if background]
            yield self
        finally:
            if tasks := [*loops, *self._tasks()]:
                for unfinished in tasks:
                    unfinished.cancel()
                await asyncio.wait(tasks)
            self._fitter.close()
            await self.store.close()

    async def select(self, request: Addressed) -> list[Pull]:
        runtime = self._runtime(home := space_of(request.experiment))
        if request.unit:
            runtime.busy_units.count(request.unit)
        self._backlog.admit(home, size := most_pulls(request))
        try:
            answer = await runtime.dispatcher.select(request)
        finally:
            self._backlog.release(home, size)
        if isinstance(answer, Problem):
            raise self._unless_configured(answer, request.experiment).again()
        if request.context or request.candidates:
            self._count_examples(runtime, size)
        return answer

    async def select_each(self, batch: SelectBatch) -> list[Pull]:
        """One pull for each of its `requests`. If one of them is refused, none is made."""
        name, requests = batch.experiment, batch.requests or []
        runtime = self._runtime(home := space_of(name))
        for request in requests:
            if request.unit:
                runtime.busy_units.count(request.unit)
        self._backlog.admit(home, len(requests))
        try:
            pulls = await runtime.dispatcher.select_each(batch)
        except Problem as problem:
            raise self._unless_configured(problem, name) from None
        finally:
            self._backlog.release(home, len(requests))
        self._count_examples(runtime, sum(bool(it.context or it.candidates) for it in requests))
        return pulls

    async def feedback(self, items: Sequence[Feedback]) -> list[Receipt | Problem]:
        """An experiment that cannot take its items fails those alone."""
        results: list[Any] = [None] * len(items)
        by_home: dict[str, tuple[list[int], list[Posted]]] = {}
        for number, item in enumerate(items):
            address = None if item.pull_id is None else address_of(item.pull_id)
            home = address.home if address else space_of(name) if (name := getattr(item, "experiment", None)) else None
            if home is None:
                results[number] = unknown_pull()
            else:
                numbers, posted = by_home.setdefault(home, ([], []))
                numbers.append(number)
                posted.append(Posted(item, address))
        turns = asyncio.Semaphore(_SPACES_AT_ONCE) if len(by_home) > _SPACES_AT_ONCE else nullcontext()
        replies = await each_alone([self._post(home, posted, turns) for home, (_, posted) in by_home.items()])
        for (numbers, _), reply in zip(by_home.values(), replies, strict=True):
            for at, number in enumerate(numbers):
                results[number] = reply if isinstance(reply, Problem) else reply[at]
                if self._configured and isinstance(results[number], Problem):
                    results[number] = self._unless_configured(results[number], getattr(items[number], "experiment", ""))
        return results

    async def preview(self, name: str, request: Preview) -> dict[str, float]:
        return await self._runtime(space_of(name)).preview(name, request)

    async def void(self, name: str, request: BulkVoid) -> int:
        return await self._runtime(space_of(name)).void(name, request)

    async def put(
        self, name: str, definition: Definition, conditions: Conditions = _NO_CONDITIONS, *, revise: bool = True
    ) -> Defined:
        runtime = self._runtime(space_of(name))
        return await runtime.define(lambda: define.put(runtime.transaction, name, definition, conditions, revise))

    async def patch(self, name: str, fields: Mapping[str, Any], conditions: Conditions) -> Experiment:
        runtime = self._runtime(space_of(name))
        return await runtime.define(lambda: define.patch(runtime.transaction, name, fields, conditions))

    async def delete(self, name: str, conditions: Conditions) -> None:
        runtime = self._runtime(space_of(name))
        await runtime.define(lambda: define.delete(runtime.transaction, name, conditions))
        with suppress(Problem):  # upkeep finishes what is left
            await runtime.keep_up()

    async def add_import_part(self, name: str, part: Part) -> Upload:
        lane = self._runtime(space_of(name)).shards.reading
        return await lane.run(lambda: imports.add_part(lane.transaction, name, part))

    async def add_import(self, name: str, new: NewImport, key: str | None) -> imports.Added:
        experiment = (await self.read(name)).experiment
        if known := imports.same_as(experiment, new):
            return imports.Added(known, is_new=False)
        return await self._runtime(space_of(name)).add_import(experiment, new, key)

    async def remove_import(self, name: str, import_id: str, key: str | None) -> None:
        runtime = self._runtime(space_of(name))
        await runtime.define(lambda: imports.remove(runtime.transaction, name, import_id, key))

    async def name_at(self, home: str) -> str | None:
        """Of the experiment that is kept in this space."""
        if experiment := self._runtime(home).transaction.experiment:
            return experiment.name
        listed = await self._read(home, {})
        return listed.experiment.name if listed else None

    async def read(self, name: str, wanted: Wanted | None = None) -> Listed:
        """An experiment and some of its buckets, without waiting for its lane."""
        if listed := await self._read(space_of(name), wanted or {}):
            return listed
        await self._within_deadline(self.store.confirm(space_of(name), None))
        raise self._unless_configured(unknown_experiment(name), name)

    async def read_all(self, *, whole: bool = True) -> list[Experiment]:
        """Unless the list must be `whole`, those that cannot be read are left out."""

        async def read(space: str) -> Listed | None:
            with nullcontext() if whole else suppress(Problem):
                return await self._read(space, {})
            return None

        spaces, found = await self._within_deadline(self.store.spaces()), []
        for at in range(0, len(spaces), _SPACES_AT_ONCE):
            found += await asyncio.gather(*map(read, spaces[at : at + _SPACES_AT_ONCE]))
        return sorted((listed.experiment for listed in found if listed), key=lambda experiment: experiment.name)

    async def totals(self, name: str) -> tuple[Experiment, TotalsTable]:
        """Of all its shards, with every acknowledged write."""

        async def add_up(readers: list[Transaction]) -> tuple[Experiment, TotalsTable]:
            if (experiment := readers[0].experiment) is None:
                raise unknown_experiment(name)
            totals = TotalsTable(len(experiment.columns), {})
            totals.values += sum(reader.cache.totals.values for reader in readers)
            return experiment, totals

        return await self._runtime(space_of(name)).shards.read(add_up)

    async def snapshot(self, name: str, *, with_arms: bool = False) -> Snapshot:
        return await self._runtime(space_of(name)).snapshot(name, with_arms=with_arms)

    async def retained(self, name: str, after: str | None, limit: int, settled: bool) -> Retained:
        """The next pulls that are still on record."""
        shards = self._runtime(space_of(name)).shards
        return await shards.read(lambda readers: read_retained(readers, name, after, limit, settled))

    async def search(self, name: str, request: Search) -> Retained:
        return await search(self._runtime(space_of(name)).shards, name, request)

    async def check_ready(self) -> None:
        """On a cluster, one node that is away leaves the experiments on the others ready."""
        if not self._state.is_open:
            self._state.require_usable()
        await self._check_store()
        for space in [space for space, runtime in self._runtimes.items() if runtime.shards.home.is_outdated]:
            await self._read(space, {})

    async def tick(self) -> None:
        """One round of upkeep. Each part fails alone, so that one node or one experiment starves no other."""
        await self._within_deadline(self._state.open())
        await self._check_store()
        with self._upkeep_of("the clock"):
            await self._within_deadline(self.clock.synchronise(self.store))
            await self._within_deadline(self.clock.record(self.store))
        spaces = [space for space, runtime in self._runtimes.items() if runtime.transaction.experiment]
        with self._upkeep_of("the list of experiments"):
            spaces = await self._within_deadline(self.store.spaces())
            for space in self._runtimes.keys() - spaces:
                await self._retire(space)
        now_ms = self.clock.now_ms()
        due = iter([space for space in spaces if self._runtime(space).has_upkeep(now_ms)])
        await asyncio.gather(*(self._keep_up(due) for _ in range(_UPKEEPS_AT_ONCE)))

    async def _keep_up(self, spaces: Iterator[str]) -> None:
        for runtime in filter(None, map(self._runtimes.get, spaces)):
            experiment = runtime.transaction.experiment
            subject = repr(experiment.name) if experiment else f"the space {runtime.transaction.space.name}"
            with self._upkeep_of(subject):
                self._state.require_usable()
                if self.clock.now_ms() >= runtime.next_upkeep_ms:
                    await runtime.keep_up()
                await self._within_deadline(runtime.keep_learning())
                await runtime.busy_units.note()

    async def finish_tasks(self) -> None:
        """Wait for the fits and the checks of guardrails that are running."""
        await asyncio.gather(*self._tasks())

    def _tasks(self) -> list[asyncio.Task[None]]:
        return [task for runtime in self._runtimes.values() for task in runtime.tasks]

    async def _retire(self, space: str) -> None:
        runtime = self._runtimes[space]
        if runtime.transaction.experiment and await self._read(space, {}):
            await self._within_deadline(runtime.transaction.space.enlist(True))  # a worker died while delisting it
        elif runtime.is_idle and space not in self._backlog:
            del self._runtimes[space]

    @contextmanager
    def _upkeep_of(self, subject: str) -> Iterator[None]:
        try:
            yield
        except Problem as problem:
            self.metrics.upkeep_failed(subject, reason_of(problem))
        except Exception:
            self.metrics.upkeep_failed(subject, traceback.format_exc())

    async def _tick_forever(self) -> None:
        failing = False
        while True:
            await asyncio.sleep(_TICK_SECONDS)
            with self._upkeep_of("the store"):
                try:
                    await self.tick()
                except (Problem, UnusableStoreError) as error:
                    self.metrics.upkeep_failed("the store", f"The store is unavailable. {reason_of(error)}")
                    failing = True
                else:
                    if failing:
                        log.info("The store is back.")
                    failing = False

    def _count_examples(self, runtime: ExperimentRuntime, pulls: int) -> None:
        if runtime.learner.count(pulls):
            self._to_fit.add(runtime)
            self._has_to_fit.set()

    async def _fit_promptly(self) -> None:
        """Between two ticks, a young experiment may get more pulls than its model has ever seen."""
        while await self._has_to_fit.wait():
            self._has_to_fit.clear()
            while self._to_fit:
                with self._upkeep_of("a model"):
                    await self._within_deadline(self._to_fit.pop().keep_learning())

    async def _check_store(self) -> None:
        if await self._state.check_format():
            self._configured = dict(self._config)
        self._state.require_usable()
        await self._within_deadline(self.store.probe())
        await self._create_configured()

    async def _create_configured(self) -> None:
        """One whose node is away stays to be created, and is answered with a 503 until then."""
        for name, definition in list(self._configured.items()):
            try:
                live = define.definition_of((await self.put(name, definition, revise=False)).experiment)
            except Problem as problem:
                cause = problem.__cause__
                if isinstance(cause, StoreFullError) or not isinstance(cause, StoreUnavailableError | TimeoutError):
                    raise
                self.metrics.upkeep_failed(repr(name), reason_of(problem))
                continue
            if self._configured.pop(name, None) and (differing := definition.differences(live)):
                log.warning("%r differs from the config file in %s; it is left as it is.", name, ", ".join(differing))

    def _unless_configured(self, problem: Problem, name: str) -> Problem:
        if problem.kind == "unknown_experiment" and name in self._configured:
            return unavailable("this experiment of the config file is yet to be created")
        return problem

    def _runtime(self, space: str) -> ExperimentRuntime:
        self._state.require_usable()
        if (runtime := self._runtimes.get(space)) is None:
            home = Space(self.store, space, self.metrics.store_failed)
            runtime = ExperimentRuntime(
                home, self.clock, self._rng, self._fitter, self._backlog, self._deadline, self.metrics
            )
            self._runtimes[space] = runtime
        return runtime

    async def _post(self, home: str, items: list[Posted], turns: AbstractAsyncContextManager[None]) -> Results:
        async with turns:
            runtime = self._runtime(home)
            self._backlog.admit(home, len(items))
            try:
                return await runtime.dispatcher.feedback(items)
            finally:
                self._backlog.release(home, len(items))
                runtime.guard.count(items)

    async def _read(self, space: str, wanted: Wanted) -> Listed | None:
        found = await self._within_deadline(self._runtime(space).transaction.space.read({HEAD: [EXPERIMENT], **wanted}))
        return Listed(format2.upgraded(decode_experiment(found[HEAD][EXPERIMENT])), found) if found[HEAD] else None

    async def _within_deadline(self, call: Awaitable[Result]) -> Result:
        return await within_deadline(call, self._deadline, self.metrics)
