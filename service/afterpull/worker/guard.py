"""Stopping the arms that break a guardrail."""

import asyncio
import time
import traceback
from collections.abc import Awaitable, Callable, Sequence
from functools import partial

from afterpull_policies.inference.guardrails import stopped_after

from ..commit.failures import reason_of
from ..commit.metrics import Metrics
from ..commit.shards import Shards
from ..experiments import define
from ..feedback.applying import Posted
from ..schema.messages import Long
from ..schema.problems import Problem
from ..store.experiment import Experiment
from ..store.snapshot import Snapshot

_GROWTH_PER_CHECK, _MOST_UNCHECKED = 0.03, 50  # of the guarded events that this worker has taken
_PAUSE_PER_CHECK = 4  # so that checks take at most a fifth of the time


class Guard:
    """Any worker may check at any moment. A stop is a change to the experiment, so every shard and worker obeys it.

    A check runs in the background after new guarded events and with upkeep. Stats and changes wait for one.
    """

    def __init__(self, shards: Shards, read: Callable[[str], Awaitable[Snapshot]], metrics: Metrics) -> None:
        self.checking: asyncio.Task[None] | None = None
        self._shards, self._read, self._metrics = shards, read, metrics
        self._has_news = False
        self._not_before = 0.0
        self._events = self._unchecked = 0

    def count(self, items: Sequence[Posted]) -> None:
        """They have been committed."""
        if (experiment := self._shards.experiment) and (guardrails := experiment.rules.guardrails):
            guarded = {terms.name for terms in guardrails.values()}
            self._unchecked += sum(isinstance(item, Long) and item.signal in guarded for item, _ in items)
            if self._unchecked > min(self._events * _GROWTH_PER_CHECK, _MOST_UNCHECKED):
                self._events, self._unchecked = self._events + self._unchecked, 0
                self.notice()

    def notice(self) -> None:
        """Something has happened that may show a breach."""
        experiment = self._shards.experiment
        if experiment and is_guarded(experiment):
            self._has_news = True
            self.checking = self.checking or asyncio.create_task(self._check_while_news(experiment.name))

    async def enforce(self, snapshot: Snapshot) -> bool:
        """Returns whether it found arms to stop, or stops to lift."""
        experiment = snapshot.experiment
        stopped = await asyncio.to_thread(_stopped, snapshot) if is_guarded(experiment) else {}
        if stopped == experiment.stopped:
            return False
        home = self._shards.home
        await home.run(partial(define.stop, home.transaction, experiment, stopped))
        await self._shards.spread()
        return True

    async def _check_while_news(self, name: str) -> None:
        try:
            while self._has_news:
                await asyncio.sleep(self._not_before - time.monotonic())
                self._has_news, snapshot = False, await self._read(name)
                started = time.process_time()
                await self.enforce(snapshot)
                self._not_before = time.monotonic() + _PAUSE_PER_CHECK * (time.process_time() - started)
        except Problem as problem:
            if problem.kind != "unknown_experiment":
                self._metrics.upkeep_failed(f"the guardrails of {name!r}", reason_of(problem))
        except Exception:
            self._metrics.upkeep_failed(f"the guardrails of {name!r}", traceback.format_exc())
        finally:
            self.checking = None


def is_guarded(experiment: Experiment) -> bool:
    """A catalogue's arms are judged with each fit instead, which has their sums."""
    return bool(experiment.rules.guardrails) and not experiment.definition.catalog


def _stopped(snapshot: Snapshot) -> dict[str, str]:
    """A removed arm stays stopped, in case it comes back, but is not stopped anew."""
    experiment, rules = snapshot.experiment, snapshot.experiment.rules
    arms = [str(experiment.columns[column]) for column in experiment.live_then_removed.tolist()]
    before = {arms.index(arm): rules.numbers[signal] for arm, signal in experiment.stopped.items()}
    after = stopped_after(snapshot.of_arms, before)
    return {arms[arm]: rules.names[it] for arm, it in after.items() if arm in before or arm < len(experiment.live)}
