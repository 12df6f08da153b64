"""One fit of the models of features, from bytes to bytes, and the process that it runs in."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, Future, ProcessPoolExecutor
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.decide.thompson import posterior_beliefs
from afterpull_policies.evidence.examples import Examples
from afterpull_policies.inference.candidates import in_use
from afterpull_policies.inference.segments import explain
from afterpull_policies.inference.taught import fit_taught_candidates, fit_taught_contexts
from afterpull_policies.model.features.model import FeatureModel
from afterpull_policies.model.features.offsets import add_examples, log_factors_within_arms
from afterpull_policies.model.imported_examples import ImportedSample, with_imported
from afterpull_policies.model.posterior import Posterior

from ..store.examples import decode_arm_sums, decode_examples, encode_arm_sums, encode_examples, read_journal
from ..store.feature_model import (
    PublishedFeatures,
    decode_features_fit,
    decode_stops,
    encode_features_fit,
    encode_stops,
)
from ..store.imports import decode_history, decode_imported_examples
from ..store.interface import Cells
from ..store.keys import (
    ARM_SUMS,
    CONTEXT,
    EXAMPLES,
    FEATURE_MODEL,
    HISTORIES,
    IMPORTED_EXAMPLES,
    MODEL,
    ROSTERS,
    SAMPLE,
    STOPS,
)
from ..store.model import Published, decode_published, encode_published
from ..store.snapshot import Snapshot

_NICENESS = 10
_REST_PER_FIT = 3
_SMALL_FIT_BYTES = 1_000_000


class Fitted(NamedTuple):
    cells: Cells  # of the `CONTEXT` bucket
    seen: int
    failure: str | None  # a traceback


def fit(snapshot: Snapshot) -> Fitted:
    """The journal is folded even if the models cannot be fitted, or it would grow without end."""
    stored, cells, failure = snapshot.shards[0][CONTEXT], Cells(), None
    examples = replace(decode_examples(stored.get(SAMPLE)), arms=decode_arm_sums(stored.get(ARM_SUMS)))
    previous = decode_features_fit(stored[FEATURE_MODEL]).fit.model if FEATURE_MODEL in stored else None
    rows, requests = read_journal(
        *({name: cell for found in snapshot.shards for name, cell in found[it].items()} for it in (EXAMPLES, ROSTERS))
    )
    add_examples(examples, rows, requests, snapshot.experiment.rules, previous)
    has_any = len(examples.rows) or snapshot.experiment.imports
    try:
        for cell, model in _models(snapshot, examples, previous) if has_any else ():
            cells[cell] = model
    except Exception:
        failure = traceback.format_exc()
    cells[SAMPLE] = encode_examples(examples)
    if examples.arms.names:
        cells[ARM_SUMS] = encode_arm_sums(examples.arms)
    return Fitted(cells, examples.seen, failure)


def _models(snapshot: Snapshot, examples: Examples, previous: FeatureModel | None) -> Iterator[tuple[str, bytes]]:
    """Each with its cell. Stops come first, so that they need no fit; and contexts are fitted beyond arms' features."""
    experiment, stored = snapshot.experiment, snapshot.shards[0][CONTEXT]
    snapshot, imported = _decoded_imports(snapshot)
    posterior = Posterior(snapshot.evidence(np.arange(len(experiment.columns)), without_sides=True))
    if examples.arms.names and experiment.definition.catalog:
        stops = decode_stops(stored.get(STOPS))
        examples.arms = in_use(examples.arms, posterior.evidence, stops.arms)
        yield STOPS, encode_stops(stops.renewed(examples.arms, posterior))
    taught, features = with_imported(examples, posterior, imported, previous), None
    if taught.examples.arms.names:
        features, examples.arms = fit_taught_candidates(taught, posterior, previous)
    if features:
        yield FEATURE_MODEL, encode_features_fit(PublishedFeatures(features, snapshot.now_ms))
    if experiment.definition.catalog or not len(taught.examples.rows):
        return
    offsets = log_factors_within_arms(features.model, taught.examples) if features else None
    earlier = decode_published(stored[MODEL]).model if MODEL in stored else None
    model = fit_taught_contexts(taught, examples, posterior, earlier, offsets)
    if not np.isfinite(model.draws).all():
        raise FloatingPointError("The fit did not converge.")
    of_arms = replace(snapshot.of_arms, audience=model.audience.of_arms(experiment.live_then_removed))
    is_served = ~experiment.is_stopped[0] | experiment.is_stopped.all()
    beliefs = posterior_beliefs(of_arms, np.random.default_rng(0)).of_arms(is_served)
    explanation = explain(model, taught.examples.own, experiment.live[is_served], beliefs)
    yield MODEL, encode_published(Published(model, explanation, snapshot.now_ms))


def _decoded_imports(snapshot: Snapshot) -> tuple[Snapshot, list[ImportedSample]]:
    home, experiment = snapshot.shards[0], snapshot.experiment
    histories = {it.digest: decode_history(home[HISTORIES][it.digest]) for it in experiment.imports}
    imported = [
        decode_imported_examples(home[IMPORTED_EXAMPLES][it.digest], histories[it.digest], experiment)
        for it in experiment.imports
        if it.has_examples
    ]
    return replace(snapshot, histories=list(histories.values())), imported


class Fitter:
    """Runs one fit at a time in a process of low priority, which starts when it is first needed."""

    def __init__(self, executor: Executor | None = None) -> None:
        self.turn = asyncio.Lock()  # experiments get it in the order in which they asked
        self._executor = executor
        self._processes: set[BaseProcess] = set()
        self._started: Future[int] | None = None
        self._rests_until = 0.0

    @property
    def is_resting(self) -> bool:
        """Whether fits that can wait have lately had their share of the time."""
        return time.monotonic() < self._rests_until

    def start(self) -> Executor:
        """That takes seconds, so it may be done ahead of a fit."""
        if self._executor is None:
            others = set(multiprocessing.active_children())
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
            self._started = self._executor.submit(int)
            self._processes = set(multiprocessing.active_children()) - others
        return self._executor

    async def fit(self, snapshot: Snapshot) -> Fitted:
        """A young experiment's is made on a thread while the process starts."""
        started, executor = time.monotonic(), self.start()
        is_early = self._started and not self._started.done() and _size(snapshot) <= _SMALL_FIT_BYTES
        try:
            return await asyncio.get_running_loop().run_in_executor(None if is_early else executor, fit, snapshot)
        except BrokenExecutor:
            self._executor = None
            raise
        finally:
            self._rests_until = time.monotonic() + _REST_PER_FIT * (time.monotonic() - started)

    def close(self) -> None:
        """A fit that is under way is not waited for. It has stored nothing, and the next worker will make it."""
        for process in self._processes:
            process.kill()
        if self._executor:
            self._executor.shutdown(cancel_futures=True)


def _size(snapshot: Snapshot) -> int:
    return sum(len(cell) for found in snapshot.shards for cells in found.values() for cell in cells.values())


def _start() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threadpool_limits(1)
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    threading.Thread(target=_end_with_the_worker, daemon=True).start()


def _end_with_the_worker() -> None:
    if worker := multiprocessing.parent_process():
        worker.join()
        os._exit(0)
