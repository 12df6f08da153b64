"""Whether stats can be trusted: `python -m studies.calibration [intervals | current | verdicts [NAME ...]]`."""

import math
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from afterpull.offline.simulating import SCENARIOS, environment_of
from afterpull_policies.analysis.summary import summarise
from afterpull_policies.analysis.verdict import judge
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.models.rates import Rates
from afterpull_policies.offline.simulate import Simulator

from .markdown import print_table
from .parallel import in_parallel
from .worlds import varied_worlds

MOMENTS = (0.1, 0.3, 1.0)  # shares of the run
INTERVAL_RUNS, EXPERIMENTS = 40, 500
ROUNDS, DAY, LOOK_EVERY = 50_000, 7_000, 100
LATE = {"kind": "lognormal", "median": 500, "sigma": 1}
REVENUE = {"kind": "beta", "a": 1.5, "b": 30, "chance": 0.05}


def looks(world: Any, policy: str, seed: int, rounds: Sequence[int]) -> Iterator[Evidence]:
    """One run's evidence at each of these rounds, which are multiples of 100."""
    simulator = Simulator(environment_of(world), policy, 1, seed, periods=True)
    for _ in simulator.stretches(LOOK_EVERY):
        if simulator.round in rounds:
            yield simulator.evidence()


def share_within_window(world: Any) -> np.ndarray:
    """Under `zero`, the long reward is by definition the one that comes in time."""
    scenario = environment_of(world)
    if scenario.unreported == "ignore":
        return np.ones(len(scenario.arms))
    arms = np.arange(len(scenario.arms))
    rewards = scenario.pull(0, np.tile(arms, (20_000, max(100 // len(arms), 1))), np.random.default_rng(0))
    earned, in_time = (
        it.reshape(-1, len(arms)).sum(axis=0)
        for it in (rewards.long, rewards.long * (rewards.delay <= scenario.window))
    )
    return in_time / earned


def coverage(world: Any, policy: str = "thompson", runs: int = INTERVAL_RUNS) -> np.ndarray:
    """At each moment, the share of arms and runs whose projected long mean has the truth in its interval."""
    scenario = environment_of(world)
    truth, rounds = scenario.long_means * share_within_window(world), [round(it * scenario.rounds) for it in MOMENTS]
    bands = [[summarise(it).lifetime.long for it in looks(world, policy, seed, rounds)] for seed in range(runs)]
    covered = [[(band.lower <= truth) & (truth <= band.upper) for band in run] for run in bands]
    return np.mean(covered, axis=(0, 2, 3))


def intervals() -> None:
    found = dict(zip(SCENARIOS, in_parallel(coverage, SCENARIOS), strict=True))
    found["the ten, under ucb"] = np.mean(in_parallel(coverage, SCENARIOS, policy="ucb", runs=5), axis=0)
    varied = [world for _, world in varied_worlds(60, seed=0)]
    found["60 random scenarios"] = np.mean(in_parallel(coverage, varied, runs=3), axis=0)
    columns = [f"after {moment:.0%}" for moment in MOMENTS]
    print_table(["scenario", *columns], ([name, *(f"{it:.0%}" for it in one)] for name, one in found.items()))


def contest(longs: list[Any], **terms: Any) -> dict[str, Any]:
    arms = [{"name": str(at), "short": 0.3, "long": long, "delay": LATE} for at, long in enumerate(longs)]
    return {"rounds": ROUNDS, "window": 5_000, "unreported": "zero", "arms": arms, **terms}


def all_rates(factor: float, arms: int = 2) -> dict[str, list[float]]:
    return {"short": [factor] * arms, "long": [factor] * arms}


def step(factor: float, arms: int = 2) -> dict[str, Any]:
    return {"drift": [{"round": 11_300, **all_rates(factor, arms)}]}


SEASONS = {
    "drift": [{"round": at, **all_rates(1 + 0.5 * math.sin(2 * math.pi * at / DAY))} for at in range(0, ROUNDS, 250)]
}
UNEQUAL_ELIGIBILITY = {"contexts": [{"weight": 1}, {"weight": 1, "eligible": ["1"], **all_rates(0.3)}]}
NIGHTLY = {"upload_every": DAY}
EQUAL = [0.1] * 2

CHANGING = {
    "steady": contest([0.1, 0.08]),
    "all rates triple": contest([0.1, 0.08], **step(3)),
    "daily seasons": contest([0.1, 0.08], **SEASONS),
    "the leader's rates halve": contest([0.1, 0.08], drift=[{"round": 11_300, "short": [0.5, 1], "long": [0.5, 1]}]),
    "only the leader's sales halve": contest([0.1, 0.08], drift=[{"round": 11_300, "long": [0.5, 1]}]),
    "nightly uploads": contest([0.05, 0.04], **NIGHTLY),
    "nightly uploads, all rates triple": contest([0.05, 0.04], **NIGHTLY, **step(3)),
}


def current_coverage(world: Any, policy: str = "thompson", runs: int = 20) -> np.ndarray:
    """How often the current short and long intervals hold the truth, just before and just after each midnight."""
    scenario, in_time = environment_of(world), share_within_window(world)
    rounds = [midnight + offset for midnight in range(2 * DAY, scenario.rounds, DAY) for offset in (-100, 100)]
    truths = scenario.chances(np.array(rounds), np.zeros(len(rounds), int)) * [np.ones_like(in_time), in_time]
    covered = [
        [
            (band.lower <= truth) & (truth <= band.upper)
            for band, truth in zip(summarise(it).current[:2], both, strict=True)
        ]
        for seed in range(runs)
        for it, both in zip(looks(world, policy, seed, rounds), truths, strict=True)
    ]
    return np.reshape(covered, (-1, 2, 2, len(in_time))).mean(axis=(0, 3)).T.ravel()


def current() -> None:
    found = zip(CHANGING, in_parallel(current_coverage, CHANGING.values()), strict=True)
    columns = [f"{kind}, {when}" for kind in ("short", "long") for when in ("before", "after")]
    print_table(["world", *columns], ([name, *(f"{it:.0%}" for it in one)] for name, one in found))


CONTESTS = {
    "steady": (contest(EQUAL), "thompson"),
    "all rates triple": (contest(EQUAL, **step(3)), "thompson"),
    "daily seasons": (contest(EQUAL, **SEASONS), "thompson"),
    "unequal eligibility": (contest(EQUAL, **UNEQUAL_ELIGIBILITY), "thompson"),
    "nightly uploads": (contest(EQUAL, **NIGHTLY), "thompson"),
    "0.15 against 0.1": (contest([0.15, 0.1]), "thompson"),
    "0.15 against 0.1, uniform": (contest([0.15, 0.1]), "uniform"),
    "steady, uniform": (contest(EQUAL), "uniform"),
    "all rates triple, ucb": (contest(EQUAL, unreported="ignore", **step(3)), "ucb"),
    "revenue": (contest([REVENUE] * 2), "thompson"),
    "rare rewards, uniform": (contest([0.005] * 2), "uniform"),
    "ignore, κ = 0.5, all rates fall": (contest(EQUAL, unreported="ignore", kappa=0.5, **step(0.4)), "thompson"),
}


def share_with_a_winner(contested: tuple[Any, str], experiments: int = EXPERIMENTS, every: int = LOOK_EVERY) -> float:
    """The verdict is asked for again and again, and one answer that names a winner counts."""
    world, policy = contested
    simulator = Simulator(environment_of(world), policy, experiments, seed=0, periods=True)
    named = np.zeros(experiments, bool)
    for _ in simulator.stretches(every):
        if simulator.round % every == 0:
            evidence = simulator.evidence()
            named |= judge(evidence, Rates.of(evidence)).decided
    return float(named.mean())


def verdicts(*names: str) -> None:
    names = names or tuple(CONTESTS)
    found = in_parallel(share_with_a_winner, [CONTESTS[name] for name in names])
    print_table(["experiment", "ever named a winner"], zip(names, (f"{it:.1%}" for it in found), strict=True))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (intervals, current, verdicts)}
    for chosen in sys.argv[1:2] or parts:
        parts[chosen](*sys.argv[2:])
