"""Run a policy against an environment, many seeded runs at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..algorithms.policy import State
from ..arrays import Floats, Ints
from ..choosing.chooser import Chooser
from ..evidence.rules import Rules
from ..evidence.totals import Evidence
from .baselines import BASELINES, OFFLINE_POLICIES
from .environment import Environment, Rewards
from .estimators import Estimate, curve_ends, mean_of_runs
from .ledger import Ledger, Pulls

# Unless a simulation is exact, rounds share their evidence, as requests do in a group commit. It is then
# out of date by at most a thousandth of the run so far.
_ROUNDS_A_GROUPED_ONE = 1_000
_LARGEST_GROUP = 64


class Step(NamedTuple):
    """Some consecutive rounds. Arrays have a row a round and a column a run."""

    first_round: int
    arms: Ints
    propensities: Floats
    posted: Rewards


class Simulator:
    def __init__(
        self, environment: Environment, policy: str, runs: int, seed: int, *, exact: bool = False, history: bool = False
    ) -> None:
        self._environment = environment
        self._runs, self._arms = runs, len(environment.arm_names)
        self._rules = Rules(
            kappa=environment.kappa,
            unreported=environment.unreported,
            horizon=environment.rounds,
            window=environment.window or environment.rounds,
        )
        self._rng = np.random.default_rng([seed, 1])
        self._policy = OFFLINE_POLICIES[policy]
        self._chooser = Chooser(self._policy, State.initial(runs, self._arms), np.random.default_rng(seed))
        # Baselines stand for other services: they get no lag from afterpull's cohorts.
        self._by_cohort = policy not in BASELINES
        self._ledger = Ledger(
            self._rules,
            runs,
            self._arms,
            end=environment.rounds,
            history=history or self._policy.models_delay,
            close_by_cohort=self._by_cohort,
        )
        self._run_numbers = np.arange(runs)
        self._exact = exact
        self.round = 0

    def evidence(self) -> Evidence:
        return self._ledger.evidence(self.round, self.round)

    def steps(self) -> Iterator[Step]:
        while self.round < self._environment.rounds:
            yield self._step(min(self._unchanging_rounds(), self._environment.rounds - self.round))

    def _unchanging_rounds(self) -> int:
        group = 1 if self._exact else min(self.round // _ROUNDS_A_GROUPED_ONE, _LARGEST_GROUP)
        patience = self._policy.patience(self.round, self._arms) or max(group, 1)
        return min(patience, math.ceil(self._rules.cohort_width)) if self._by_cohort else patience

    def _step(self, count: int) -> Step:
        first = self.round
        self._chooser.observe(self.evidence(), count)
        draw = self._chooser.draw(count)
        arms, propensities = draw.arms.T, draw.propensities.T
        posted = self._environment.pull(first, arms, self._rng).as_posted(self._rules)
        time = np.arange(first, first + count, dtype=float).repeat(self._runs)
        short, long, delay = (part.ravel() for part in posted)
        self._ledger.record(
            Pulls((arms * self._runs + self._run_numbers).ravel(), time, short, long, delay, time + delay + 1)
        )
        self.round += count
        return Step(first, arms, propensities, posted)


@dataclass(frozen=True)
class Simulation:
    """One policy's result. Curves have a row for each entry of `rounds`."""

    regret: float
    interval: tuple[float, float]
    regret_by_run: Floats
    arm_names: list[str]
    rounds: Ints
    curve: list[Estimate]
    shares: Floats  # each arm's share of the pulls since the previous point


def simulate_policy(
    environment: Environment,
    policy: str,
    runs: int,
    seed: int,
    exact: bool,
    progress: Callable[[int], None] | None = None,
) -> Simulation:
    values = np.asarray(environment.values, dtype=float)
    gaps, arms = values.max() - values, len(values)
    ends = curve_ends(environment.rounds)
    pulls = np.zeros((len(ends), runs, arms))
    counted, waiting = 0, []
    for step in Simulator(environment, policy, runs, seed, exact=exact).steps():
        waiting.append(step.arms)
        reached = step.first_round + len(step.arms)
        if reached - counted >= 1000 or reached == environment.rounds:
            point = ends.searchsorted(np.arange(counted, reached), side="right")[:, None]
            np.add.at(pulls.reshape(-1), ((point * runs + np.arange(runs)) * arms + np.vstack(waiting)).ravel(), 1.0)
            if progress:
                progress(reached - counted)
            counted, waiting = reached, []
    regret = (pulls @ gaps).cumsum(axis=0)
    curve = [mean_of_runs(row) for row in regret]
    by_arm = pulls.sum(axis=1)
    shares = by_arm / by_arm.sum(axis=1, keepdims=True)
    return Simulation(curve[-1].value, curve[-1].interval, regret[-1], list(environment.arm_names), ends, curve, shares)
