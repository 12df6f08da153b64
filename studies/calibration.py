"""Whether stats can be trusted: `python -m studies.calibration [intervals | verdicts]`."""

import sys
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from afterpull.offline.simulating import SCENARIOS, environment_of
from afterpull_policies.analysis.summary import summarise
from afterpull_policies.analysis.verdict import judge
from afterpull_policies.evidence.totals import Evidence
from afterpull_policies.offline.simulate import Simulator

from .markdown import print_table
from .worlds import varied_worlds

MOMENTS = (0.1, 0.3, 1.0)  # shares of the run
INTERVAL_RUNS, EXPERIMENTS = 40, 1_000
LATE = {"kind": "lognormal", "median": 500, "sigma": 1}
REVENUE = {"kind": "beta", "a": 1.5, "b": 30, "chance": 0.05}


def looks(world: Any, policy: str, seed: int) -> Iterator[Evidence]:
    """One run's evidence at each of the moments."""
    environment = environment_of(world)
    simulator, moments = Simulator(environment, policy, 1, seed, history=True), list(MOMENTS)
    for _ in simulator.steps():
        if simulator.round >= moments[0] * environment.rounds:
            moments.pop(0)
            yield simulator.evidence()


def long_means_within_window(world: Any) -> np.ndarray:
    """Under `zero`, the long reward is by definition the one that comes in time."""
    scenario = environment_of(world)
    if scenario.unreported == "ignore":
        return scenario.long_means
    arms = np.arange(len(scenario.arms))
    rewards = scenario.pull(0, np.tile(arms, (2_000_000 // len(arms), 1)), np.random.default_rng(0))
    earned = rewards.long.sum(axis=0)
    return scenario.long_means * (rewards.long * (rewards.delay <= scenario.window)).sum(axis=0) / earned


def coverage(world: Any, policy: str = "thompson", runs: int = INTERVAL_RUNS) -> np.ndarray:
    """At each moment, the share of arms and runs whose projected long mean has the truth in its interval."""
    truth = long_means_within_window(world)
    bands = [[summarise(evidence).long for evidence in looks(world, policy, seed)] for seed in range(runs)]
    covered = [[(band.lower <= truth) & (truth <= band.upper) for band in run] for run in bands]
    return np.mean(covered, axis=(0, 2, 3))


def varied_coverage(world: Any) -> np.ndarray:
    return coverage(world, runs=5)


def intervals(pool: ProcessPoolExecutor) -> None:
    found = dict(zip(SCENARIOS, pool.map(coverage, SCENARIOS), strict=True))
    found["the ten, under ucb"] = np.mean(list(pool.map(coverage, SCENARIOS, ["ucb"] * 10, [5] * 10)), axis=0)
    varied = [world for _, world in varied_worlds(60, seed=0)]
    found["60 random scenarios"] = np.mean(list(pool.map(varied_coverage, varied)), axis=0)
    columns = [f"after {moment:.0%}" for moment in MOMENTS]
    print_table(["scenario", *columns], ([name, *(f"{it:.0%}" for it in one)] for name, one in found.items()))


def contest(longs: list[Any], **terms: Any) -> dict[str, Any]:
    arms = [{"name": str(at), "short": 0.3, "long": long, "delay": LATE} for at, long in enumerate(longs)]
    return {"rounds": 50_000, "window": 5_000, "unreported": "zero", "arms": arms, **terms}


CONTESTS = {
    "2 equal arms": (contest([0.1] * 2), "thompson"),
    "2 equal arms, uniform": (contest([0.1] * 2), "uniform"),
    "2 equal arms, rare rewards": (contest([0.005] * 2), "thompson"),
    "2 equal arms, rare rewards, uniform": (contest([0.005] * 2), "uniform"),
    "2 equal arms, revenue": (contest([REVENUE] * 2), "thompson"),
    "2 equal arms, ignore, κ = 0.5": (contest([0.1] * 2, unreported="ignore", kappa=0.5), "thompson"),
    "3 equal arms, ucb": (contest([0.3] * 3, unreported="ignore"), "ucb"),
    "10 equal arms": (contest([0.1] * 10), "thompson"),
    "0.15 against 0.1": (contest([0.15, 0.1]), "thompson"),
    "0.15 against 0.1, uniform": (contest([0.15, 0.1]), "uniform"),
}


def share_with_a_winner(world: Any, policy: str) -> float:
    """The verdict is asked for every 100 rounds, and one answer that names a winner counts."""
    simulator = Simulator(environment_of(world), policy, EXPERIMENTS, seed=0, history=True)
    named, looked = np.zeros(EXPERIMENTS, bool), 0
    for _ in simulator.steps():
        if simulator.round >= looked + 100:
            named, looked = named | judge(simulator.evidence()).decided, simulator.round
    return float(named.mean())


def verdicts(pool: ProcessPoolExecutor) -> None:
    found = pool.map(share_with_a_winner, *zip(*CONTESTS.values(), strict=True))
    print_table(["experiment", "ever named a winner"], zip(CONTESTS, (f"{it:.1%}" for it in found), strict=True))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (intervals, verdicts)}
    with ProcessPoolExecutor() as workers:
        for chosen in sys.argv[1:] or parts:
            parts[chosen](workers)
