"""One fit of the models of features, from bytes to bytes, and the process that it runs in."""

import asyncio
import multiprocessing
import os
import signal
import threading
import time
import traceback
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from dataclasses import replace
from multiprocessing.process import BaseProcess
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.evidence.examples import Examples
from afterpull_policies.inference.candidates import fit_candidates, in_use
from afterpull_policies.inference.segments import explain
from afterpull_policies.model.context.learning import learn
from afterpull_policies.model.features.model import FeatureModel
from afterpull_policies.model.features.offsets import add_examples, log_factors_within_arms
from afterpull_policies.model.posterior import Posterior

from ..store.examples import decode_arm_sums, decode_examples, encode_arm_sums, encode_examples, read_journal
from ..store.feature_model import (
    PublishedFeatures,
    decode_features_fit,
    decode_stops,
    encode_features_fit,
    encode_stops,
)
from ..store.interface import Cells
from ..store.keys import ARM_SUMS, CONTEXT, EXAMPLES, FEATURE_MODEL, MODEL, ROSTERS, SAMPLE, STOPS
from ..store.model import Published, decode_published, encode_published
from ..store.snapshot import Snapshot

_NICENESS = 10
_REST_PER_FIT = 3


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
    try:
        for cell, model in _models(snapshot, examples, previous) if len(examples.rows) else ():
            cells[cell] = model
    except Exception:
        failure = traceback.format_exc()
    cells[SAMPLE] = encode_examples(examples)
    if examples.arms.names:
        cells[ARM_SUMS] = encode_arm_sums(examples.arms)
    return Fitted(cells, examples.seen, failure)


def _models(snapshot: Snapshot, examples: Examples, previous: FeatureModel | None) -> Iterator[tuple[str, bytes]]:
    """Each with its cell. Stops come first, so that they need no fit; and contexts are fitted beyond arms' features."""
    experiment, is_catalog = snapshot.experiment, snapshot.experiment.definition.catalog
    evidence = snapshot.evidence(np.arange(len(experiment.columns)), without_sides=True)
    features, posterior = None, Posterior(evidence) if examples.arms.names else None
    if posterior and is_catalog:
        stops = decode_stops(snapshot.shards[0][CONTEXT].get(STOPS))
        examples.arms = in_use(examples.arms, evidence, stops.arms)
        yield STOPS, encode_stops(stops.renewed(examples.arms, posterior))
    if posterior:
        features, examples.arms = fit_candidates(examples, posterior, previous)
    if features:
        yield FEATURE_MODEL, encode_features_fit(PublishedFeatures(features, snapshot.now_ms))
    if is_catalog:
        return
    stored = snapshot.shards[0][CONTEXT].get(MODEL)
    offsets = log_factors_within_arms(features.model, examples) if features else None
    model = learn(examples, evidence, decode_published(stored).model if stored else None, offsets)
    if not np.isfinite(model.draws).all():
        raise FloatingPointError("The fit did not converge.")
    of_arms = replace(snapshot.of_arms, audience=model.audience.of_arms(experiment.live_then_removed))
    beliefs = Posterior(of_arms).beliefs(np.random.default_rng(0))
    yield MODEL, encode_published(Published(model, explain(model, examples, experiment.live, beliefs), snapshot.now_ms))


class Fitter:
    """Runs one fit at a time in a process of low priority, which starts when it is first needed."""

    def __init__(self, executor: Executor | None = None) -> None:
        self.turn = asyncio.Lock()  # experiments get it in the order in which they asked
        self._executor = executor
        self._processes: set[BaseProcess] = set()
        self._rests_until = 0.0

    @property
    def is_resting(self) -> bool:
        """Whether fits that can wait have lately had their share of the time."""
        return time.monotonic() < self._rests_until

    def start(self) -> Executor:
        """That takes seconds, in which a new experiment would choose blindly, so it may be done ahead of a fit."""
        if self._executor is None:
            others = set(multiprocessing.active_children())
            self._executor = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
            self._executor.submit(int)
            self._processes = set(multiprocessing.active_children()) - others
        return self._executor

    async def fit(self, snapshot: Snapshot) -> Fitted:
        started = time.monotonic()
        try:
            return await asyncio.get_running_loop().run_in_executor(self.start(), fit, snapshot)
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
