"""Run a policy against an environment, many seeded runs at once."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..algorithms.policy import State
from ..arrays import Floats, Ints
from ..choosing.chooser import Chooser, Draw
from ..choosing.decision import Decision
from ..evidence.evidence import Evidence
from ..evidence.periods import ALL_ARMS, NO_SLOT, offer_of
from ..evidence.rules import STEP_SCALE_PER_ARM, Rules
from .baselines import BASELINES, OFFLINE_POLICIES
from .environment import Environment, Rewards, Visits, changing
from .estimators import Estimate, curve_ends, mean_of_runs
from .ledger import Batch, Ledger

# Unless a simulation is exact, rounds share their evidence, as requests do in a group commit. It is then
# out of date by at most a thousandth of the run so far.
_ROUNDS_PER_SHARED_ROUND = 1_000
_MOST_SHARED_ROUNDS = 64
_ROUNDS_PER_TALLY = 1_000


class Stretch(NamedTuple):
    """Some consecutive rounds. Arrays have a row per round and a column per run."""

    first_round: int
    arms: Ints
    propensities: Floats
    posted: Rewards
    visits: Visits


class Simulator:
    """Plays one policy. `upload_every` holds long rewards back until the next multiple of that many rounds."""

    def __init__(
        self,
        environment: Environment,
        policy: str,
        runs: int,
        seed: int,
        *,
        exact: bool = False,
        periods: bool = False,
        upload_every: int | None = None,
    ) -> None:
        self._environment = changing(environment)
        self._rounds = environment.rounds
        self._runs, self._arms = runs, len(environment.arm_names)
        self._upload_every = upload_every or getattr(environment, "upload_every", None)
        self._rules = Rules(
            kappa=environment.kappa,
            unreported=environment.unreported,
            horizon=environment.rounds,
            window=environment.window or environment.rounds,
            grace=self._upload_every or 0,
            step_scale=STEP_SCALE_PER_ARM * self._arms,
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
            periods=periods or self._policy.reads_periods,
            close_by_cohort=self._by_cohort,
        )
        self._exact = exact
        self.round = 0

    def evidence(self) -> Evidence:
        return self._ledger.evidence(self.round, self.round)

    def stretches(self, longest: int | None = None) -> Iterator[Stretch]:
        """`longest` lets a study look at the evidence more often than the policy does."""
        while self.round < self._rounds:
            end = min(self.round + self._unchanging_rounds(), self._rounds)
            self._chooser.observe(self.evidence(), end - self.round)
            while self.round < end:
                yield self._play(min(end - self.round, longest - self.round % longest if longest else end))

    def _unchanging_rounds(self) -> int:
        shared = 1 if self._exact else min(self.round // _ROUNDS_PER_SHARED_ROUND, _MOST_SHARED_ROUNDS)
        rounds = self._policy.pulls_between_refits(self.round, self._arms) or max(shared, 1)
        return min(rounds, math.ceil(self._rules.cohort_width)) if self._by_cohort else rounds

    def _play(self, count: int) -> Stretch:
        first = self.round
        visits = self._environment.visits(first, count, self._rng)
        draw, offer = self._draw(count, visits)
        arms, propensities = draw.arms.T, draw.propensities.T
        posted = self._environment.pull_for(visits, first, arms, self._rng).as_posted(self._rules)
        time = np.arange(first, first + count, dtype=float)
        known = time[:, None] + posted.delay + 1
        due = np.ceil(known / self._upload_every) * self._upload_every if self._upload_every else known
        lag = np.subtract(due, known, out=np.zeros_like(due), where=np.isfinite(due))
        self._ledger.record(Batch(arms, propensities, posted, due, lag, time, offer, np.full(count, NO_SLOT)))
        self.round += count
        return Stretch(first, arms, propensities, posted, visits)

    def _draw(self, count: int, visits: Visits) -> tuple[Draw, Ints]:
        offer = np.full(count, ALL_ARMS)
        if visits.eligible is None:
            return self._chooser.draw(count), offer
        draw = Draw(np.empty((self._runs, count), np.int64), np.empty((self._runs, count)))
        subsets, of_round = np.unique(visits.eligible, axis=0, return_inverse=True)
        for number, eligible in enumerate(subsets):
            rounds = np.flatnonzero(of_round == number)
            draw.arms[:, rounds], draw.propensities[:, rounds] = self._chooser.draw(
                len(rounds), Decision(eligible[None])
            )
            offer[rounds] = offer_of(np.packbits(eligible).tobytes())
        return draw, offer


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
    upload_every: int | None = None,
) -> Simulation:
    ends, arms = curve_ends(environment.rounds), len(environment.arm_names)
    pulls, regret = np.zeros((len(ends), arms)), np.zeros((len(ends), runs))
    counted, waiting = 0, []
    simulator = Simulator(environment, policy, runs, seed, exact=exact, upload_every=upload_every)
    for stretch in simulator.stretches():
        waiting.append((stretch.arms, stretch.visits.regret(stretch.arms)))
        if simulator.round - counted >= _ROUNDS_PER_TALLY or simulator.round == environment.rounds:
            point = ends.searchsorted(np.arange(counted, simulator.round), side="right")
            pulled, lost = map(np.vstack, zip(*waiting, strict=True))
            np.add.at(pulls.reshape(-1), (point[:, None] * arms + pulled).ravel(), 1.0)
            firsts = np.flatnonzero(np.diff(point, prepend=-1))
            regret[point[firsts]] += np.add.reduceat(lost, firsts)
            if progress:
                progress(simulator.round - counted)
            counted, waiting = simulator.round, []
    regret = regret.cumsum(axis=0)
    curve = [mean_of_runs(row) for row in regret]
    shares = pulls / pulls.sum(axis=1, keepdims=True)
    return Simulation(curve[-1].value, curve[-1].interval, regret[-1], list(environment.arm_names), ends, curve, shares)
