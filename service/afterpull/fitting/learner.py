"""Keeping an experiment's models of features fitted, and the same on every worker."""

import asyncio
import logging
import os
import time

from afterpull_policies.evidence.arm_sums import ArmSums
from afterpull_policies.inference.arm_guardrails import Stops
from afterpull_policies.model.context.learning import examples_between_fits

from ..commit.attempt import all_of
from ..commit.failures import reason_of
from ..commit.metrics import Metrics
from ..commit.shards import Shards
from ..commit.transaction import StaleError, Transaction
from ..schema import limits
from ..schema.problems import Problem
from ..store import snapshot
from ..store.examples import decode_arm_sums, example_count
from ..store.experiment import Experiment
from ..store.feature_model import PublishedFeatures, decode_features_fit, decode_stops
from ..store.interface import ABSENT, Cells, Change, StoreUnavailableError
from ..store.keys import (
    ARM_SUMS,
    CONTEXT,
    EXAMPLES,
    FEATURE_MODEL,
    HISTORIES,
    IMPORTED_EXAMPLES,
    LEARNER,
    MODEL,
    NEW_EXAMPLES,
    ROSTERS,
    STOPS,
)
from ..store.model import Published, decode_published
from ..store.snapshot import CurrentSums, Snapshot
from .histories import Histories
from .process import Fitted, Fitter

# Cells of the learner's bucket.
_VERSION = "version"
_LEASE = "lease"  # until when a worker is taken to be fitting
_SEEN = "seen"
_DUE = "due"  # from when any new example is worth a fit
_FAILURE = "failure"
_DEFINED = "defined"  # the version of the experiment that the latest fit had
_IMPORTS = "imports"  # and the digests of its imports
_FOLDED = "folded"  # the names of the cells of other shards' journals that are in the sample already

_LEASE_MS = 10_000
_SHORTEST_INTERVAL_MS = 2_000
_INTERVAL_PER_FIT = 30  # unless many examples are new, fitting takes at most a thirtieth of the time
_OVERDUE_GROWTH, _MOST_UNFITTED = 0.25, 40_000  # of the examples: then even a busy worker does not wait
log = logging.getLogger("afterpull")


class Learner:
    """Each example reaches the sample once, whoever fits and whatever dies: a fit commits over the version that it
    read, or not at all. The lease only spares the other workers from doing the same work.
    """

    def __init__(self, shards: Shards, fitter: Fitter, metrics: Metrics) -> None:
        self.published: Published | None = None
        self.features: PublishedFeatures | None = None
        self.stops = Stops()
        self.fitting: asyncio.Task[None] | None = None
        self.histories = Histories(shards.reading.transaction.space)
        self._shards = shards
        self._lane = shards.reading
        self._transaction = shards.reading.transaction
        self._fitter = fitter
        self._metrics = metrics
        self._status: Cells = {}
        self._generation = ""
        self._unnoticed = 0
        self._sums: tuple[bytes | None, ArmSums] = None, ArmSums()  # with their version

    @property
    def failure(self) -> str | None:
        """Why the latest fit failed, if it did."""
        return self._status.get(_FAILURE, b"").decode() or None

    def knows(self, experiment: Experiment) -> bool:
        return self._generation == experiment.generation

    async def refresh(self, experiment: Experiment, *, with_model: bool = True) -> None:
        """Take up the latest model, or without it just learn whether a fit is due."""
        space = self._transaction.space
        status = (await space.read({LEARNER: None}))[LEARNER]
        if not with_model:
            self._status, self._generation = status, ""
            self.published, self.features, self.stops = _decoded({})
            return
        if not self.knows(experiment) or status.get(_VERSION) != self._status.get(_VERSION):
            found = await space.read({LEARNER: None, CONTEXT: [MODEL, FEATURE_MODEL, STOPS]})
            status = found[LEARNER]
            self.published, self.features, self.stops = await asyncio.to_thread(_decoded, found[CONTEXT])
        self._status, self._generation = status, experiment.generation

    async def current_sums(self, readers: list[Transaction]) -> CurrentSums:
        """Within `Shards.read`."""
        home, *others = readers
        found = await home.read({LEARNER: [_VERSION, _FOLDED], EXAMPLES: None})
        journal, version = found[EXAMPLES], found[LEARNER].get(_VERSION)
        for theirs in await all_of(other.read({EXAMPLES: None}) for other in others):
            journal |= _unfolded(theirs[EXAMPLES], found[LEARNER])
        known, sums = self._sums
        found = await home.read({LEARNER: [_VERSION]} | ({} if known == version else {CONTEXT: [ARM_SUMS]}))
        if found[LEARNER].get(_VERSION) != version:
            raise StaleError
        if known != version:
            sums = await asyncio.to_thread(decode_arm_sums, found[CONTEXT].get(ARM_SUMS))
            self._sums = version, sums
        return CurrentSums(sums, journal)

    def forget_sums(self) -> None:
        self._sums = None, ArmSums()

    def count(self, pulls: int) -> bool:
        """They have been made. Returns whether this worker alone has now made enough of them for a fit."""
        self._unnoticed += pulls
        if self.fitting or self._unnoticed < examples_between_fits(float(self._status.get(_SEEN, 0))):
            return False
        self._unnoticed = 0
        return True

    async def fit_if_due(self, experiment: Experiment, *, is_busy: bool) -> None:
        """A busy worker leaves the processor to its requests for a while after each fit.

        A catalogue cannot wait, since it learns nothing between its fits.
        """
        self._fitter.start()
        can_wait = is_busy and self._fitter.is_resting and not experiment.definition.catalog
        if not self.fitting and await self._is_due(experiment, can_wait=can_wait) and not self.fitting:
            self.fitting = asyncio.create_task(self._fit(experiment))

    async def _is_due(self, experiment: Experiment, *, can_wait: bool = False) -> bool:
        now_ms = self._transaction.clock.now_ms()
        new, seen, due_ms, lease_ms = (float(self._status.get(it, 0)) for it in (NEW_EXAMPLES, _SEEN, _DUE, _LEASE))
        others = [self._shards.lane(number) for number in range(1, experiment.definition.shards)]
        if any(lane.is_away for lane in others):
            return False
        for found in await all_of(lane.transaction.space.read({LEARNER: [NEW_EXAMPLES]}) for lane in others):
            new += float(found[LEARNER].get(NEW_EXAMPLES, 0))
        # A catalogue's objective and its guardrails take effect with a fit.
        is_redefined = experiment.definition.catalog and 0 < int(self._status.get(_DEFINED, 0)) < experiment.version
        enough = max(examples_between_fits(seen), can_wait * min(_OVERDUE_GROWTH * seen, _MOST_UNFITTED))
        has_news = new > 0 and (now_ms >= due_ms or new >= enough)
        has_other_imports = self._status.get(_IMPORTS, b"-") != _digests(experiment)
        return (has_news or is_redefined or has_other_imports) and now_ms >= lease_ms

    async def _fit(self, experiment: Experiment) -> None:
        try:
            async with self._fitter.turn:
                # While it waited, another worker may have fitted it.
                if await self._is_due(experiment) and await self._take_lease(experiment):
                    await self._fit_with_lease(experiment)
                    await self.refresh(experiment)
        except (Problem, StoreUnavailableError) as error:
            self._metrics.upkeep_failed(f"the model of {experiment.name!r}", reason_of(error))
        finally:
            self.fitting = None

    async def _take_lease(self, experiment: Experiment) -> bool:
        lease = Change()
        lease.put[LEARNER][_LEASE] = b"%d" % (self._transaction.clock.now_ms() + _LEASE_MS)
        return await self._commit(experiment, lease, _LEASE, self._status)

    async def _fit_with_lease(self, experiment: Experiment) -> None:
        transaction, started = self._transaction, time.monotonic()
        if (taken := await self._shards.read(_read_for_fit)) is None:
            return
        home, *others = taken.shards
        journals = [found[EXAMPLES] for found in others]
        for found in others:
            found[EXAMPLES] = _unfolded(found[EXAMPLES], home[LEARNER])
        change = Change()
        try:
            fitted = await self._fitter.fit(taken)
        except Exception as error:
            log.exception("The model of %r could not be fitted", experiment.name)
            change.put[LEARNER][_FAILURE], journals = type(error).__name__.encode(), []
        else:
            change = _storing(taken.experiment, fitted, home[EXAMPLES])
            if journals:
                change.put[LEARNER][_FOLDED] = " ".join(name for journal in journals for name in journal).encode()
            interval_ms = max(_SHORTEST_INTERVAL_MS, _INTERVAL_PER_FIT * 1000 * (time.monotonic() - started))
            change.put[LEARNER][_DUE] = b"%d" % (
                transaction.clock.now_ms() + min(interval_ms, limits.MODEL_LAG_SECONDS * 1000)
            )
        if await self._commit(experiment, change, _VERSION, home[LEARNER]) and journals:
            await self._shards.read(lambda readers: all_of(map(_forget, readers[1:], journals)))

    async def _commit(self, experiment: Experiment, change: Change, cell: str, status: Cells) -> bool:
        """If that cell is as it was in `status`."""
        transaction = self._transaction

        async def work() -> bool:
            found = (await transaction.read({LEARNER: [cell]}))[LEARNER].get(cell, ABSENT)
            current = transaction.experiment
            if current is None or current.generation != experiment.generation or found != status.get(cell, ABSENT):
                return False
            await transaction.commit(change.expecting(LEARNER, {cell: found}))
            return True

        return await self._lane.run(work)


async def _read_for_fit(readers: list[Transaction]) -> Snapshot | None:
    """The home first: if another fit then takes examples from the others, this one's commit fails."""
    (home, *others), wanted = readers, {**snapshot.WANTED, EXAMPLES: None, ROSTERS: None}
    of_home = {**wanted, **dict.fromkeys((LEARNER, CONTEXT, HISTORIES, IMPORTED_EXAMPLES))}
    found = [await home.read(of_home), *await all_of(it.read(wanted) for it in others)]
    return Snapshot(home.experiment, home.head.state, found, home.clock.now_ms()) if home.experiment else None


def _digests(experiment: Experiment) -> bytes:
    return b"-" + " ".join(it.digest for it in experiment.imports).encode()


def _decoded(stored: Cells) -> tuple[Published | None, PublishedFeatures | None, Stops]:
    features = decode_features_fit(stored[FEATURE_MODEL]) if FEATURE_MODEL in stored else None
    return decode_published(stored[MODEL]) if MODEL in stored else None, features, decode_stops(stored.get(STOPS))


def _unfolded(journal: Cells, status: Cells) -> Cells:
    """Of a shard other than the home."""
    folded = set(status.get(_FOLDED, b"").decode().split())
    return {name: cell for name, cell in journal.items() if name not in folded}


async def _forget(shard: Transaction, journal: Cells) -> None:
    if journal and (left := (await shard.read({EXAMPLES: list(journal)}))[EXAMPLES]):
        await shard.commit(_removing(left).expecting(EXAMPLES, left))


def _removing(journal: Cells) -> Change:
    change = Change(remove={EXAMPLES: list(journal)})
    change.add[LEARNER][NEW_EXAMPLES] = -example_count(journal)
    return change


def _storing(experiment: Experiment, fitted: Fitted, journal: Cells) -> Change:
    change = _removing(journal)
    change.remove[LEARNER] = [_LEASE, _FAILURE]
    change.put[CONTEXT] = fitted.cells
    if not fitted.failure and (untaught := [it for it in (MODEL, FEATURE_MODEL) if it not in fitted.cells]):
        change.remove[CONTEXT] = untaught  # all that they knew may have come from an import that has been removed
    change.put[LEARNER] = {_VERSION: os.urandom(8).hex().encode(), _SEEN: b"%d" % fitted.seen}
    change.put[LEARNER] |= {_DEFINED: b"%d" % experiment.version, _IMPORTS: _digests(experiment)}
    if fitted.failure:
        log.error("The model of %r could not be fitted.\n%s", experiment.name, fitted.failure)
        change.put[LEARNER][_FAILURE] = fitted.failure.splitlines()[-1].partition(":")[0].encode()
    return change
