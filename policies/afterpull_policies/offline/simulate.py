"""A policy's regret over seeded runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from ..arrays import Floats, Ints
from .catalog import CatalogScenario
from .catalog_simulator import CatalogSimulator
from .description import Description
from .environment import Environment, further_signals
from .estimators import Estimate, curve_ends, mean_of_runs
from .simulator import Simulator, learns_contexts

_ROUNDS_PER_TALLY = 1_000
_SEEDS_APART = 1_000_003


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
    world: Description | None = None


def simulate_policy(
    environment: Environment,
    policy: str,
    runs: int,
    seed: int,
    exact: bool,
    progress: Callable[[float], None] | None = None,
    upload_every: int | None = None,
) -> Simulation:
    ends, arms = curve_ends(environment.rounds), len(environment.arm_names)
    pulls, regret = np.zeros((len(ends), arms)), np.zeros((len(ends), runs))
    for first, count in _batches(environment, policy, runs):
        simulator = Simulator(
            environment, policy, count, seed + first * _SEEDS_APART, exact=exact, upload_every=upload_every
        )
        for start, pulled, lost in _tallies(simulator):
            point = ends.searchsorted(np.arange(start, start + len(lost)), side="right")
            np.add.at(pulls.reshape(-1), (point[:, None] * arms + pulled.reshape(len(lost), -1)).ravel(), 1.0)
            firsts = np.flatnonzero(np.diff(point, prepend=-1))
            regret[point[firsts], first : first + count] += np.add.reduceat(lost, firsts)
            if progress:
                progress(len(lost) * count / runs)
    regret = regret.cumsum(axis=0)
    curve = [mean_of_runs(row) for row in regret]
    shares = pulls / pulls.sum(axis=1, keepdims=True)
    return Simulation(curve[-1].value, curve[-1].interval, regret[-1], list(environment.arm_names), ends, curve, shares)


def simulate_catalog(
    world: CatalogScenario,
    policy: str,
    runs: int,
    seed: int,
    progress: Callable[[float], None] | None = None,
    upload_every: int | None = None,
) -> Simulation:
    """It has no shares, since its arms come and go."""
    ends, regret = curve_ends(world.rounds), list[Floats]()
    for run in range(runs):
        simulator, lost = CatalogSimulator(world, policy, seed + run * _SEEDS_APART, upload_every), list[Floats]()
        for played in simulator.stretches():
            lost.append(played.offers.regret(played.positions, simulator.slots))
            if progress:
                progress(len(lost[-1]) / runs)
        regret.append(np.concatenate(lost).cumsum()[ends - 1])
    curve = [mean_of_runs(row) for row in np.transpose(regret)]
    return Simulation(*curve[-1], np.array(regret)[:, -1], [], ends, curve, np.zeros((len(ends), 0)))


def plays_runs_singly(environment: Environment, policy: str) -> bool:
    return any(it.is_guarded for it in further_signals(environment)) or learns_contexts(environment, policy)


def _batches(environment: Environment, policy: str, runs: int) -> list[tuple[int, int]]:
    return [(run, 1) for run in range(runs)] if plays_runs_singly(environment, policy) else [(0, runs)]


def _tallies(simulator: Simulator) -> Iterator[tuple[int, Ints, Floats]]:
    """The first round, the arms and the regret of many rounds at a time."""
    start, waiting = 0, []
    for stretch in simulator.stretches():
        waiting.append((stretch.arms, stretch.visits.regret(stretch.arms, simulator.slots)))
        if simulator.round - start >= _ROUNDS_PER_TALLY or simulator.is_over:
            pulled, lost = map(np.vstack, zip(*waiting, strict=True))
            yield start, pulled, lost
            start, waiting = simulator.round, []
