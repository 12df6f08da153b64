"""One fit of the context model, from bytes to bytes, and the process that it runs in."""

import asyncio
import multiprocessing
import os
import signal
import threading
import traceback
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from afterpull_policies.evidence.examples import Examples
from afterpull_policies.inference.segments import explain
from afterpull_policies.model.context.learning import learn
from afterpull_policies.model.posterior import Posterior

from ..store.examples import add_journal, decode_examples, encode_examples
from ..store.keys import CONTEXT, EXAMPLES, MODEL, ROSTERS, SAMPLE
from ..store.model import Published, decode_published, encode_published
from ..store.snapshot import Snapshot

_NICENESS = 10


class Fitted(NamedTuple):
    sample: bytes
    seen: int
    model: bytes | None
    failure: str | None  # a traceback


def fit(snapshot: Snapshot) -> Fitted:
    """The journal is folded even if the model cannot be fitted, or it would grow without end."""
    examples, model, failure = decode_examples(snapshot.shards[0][CONTEXT].get(SAMPLE)), None, None
    add_journal(
        examples,
        *({name: cell for found in snapshot.shards for name, cell in found[it].items()} for it in (EXAMPLES, ROSTERS)),
    )
    try:
        model = encode_published(_published(snapshot, examples)) if len(examples.rows) else None
    except Exception:
        failure = traceback.format_exc()
    return Fitted(encode_examples(examples), examples.seen, model, failure)


def _published(snapshot: Snapshot, examples: Examples) -> Published:
    experiment, stored = snapshot.experiment, snapshot.shards[0][CONTEXT].get(MODEL)
    evidence = snapshot.evidence(np.arange(len(experiment.columns)), without_sides=True)
    model = learn(examples, evidence, decode_published(stored).model if stored else None)
    if not np.isfinite(model.draws).all():
        raise FloatingPointError("The fit did not converge.")
    of_arms = replace(snapshot.of_arms, audience=model.audience.of_arms(experiment.live_then_removed))
    beliefs = Posterior(of_arms).beliefs(np.random.default_rng(0))
    return Published(model, explain(model, examples, experiment.live, beliefs), snapshot.now_ms)


class Fitter:
    """Runs one fit at a time in a process of low priority, which starts when it is first needed."""

    def __init__(self, executor: Executor | None = None) -> None:
        self.turn = asyncio.Lock()  # experiments get it in the order in which they asked
        self._executor = executor

    async def fit(self, snapshot: Snapshot) -> Fitted:
        self._executor = self._executor or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _start)
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, fit, snapshot)
        except BrokenExecutor:
            self._executor = None
            raise

    def close(self) -> None:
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
