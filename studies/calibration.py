"""Whether stats can be trusted: `python -m studies.calibration [intervals|current|verdicts|power|personalised]`."""

import math
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from afterpull.offline.simulating import SCENARIOS, environment_of
from afterpull_policies.evidence.evidence import Evidence
from afterpull_policies.inference.summary import Summary
from afterpull_policies.inference.verdict import judge
from afterpull_policies.model.posterior import Posterior
from afterpull_policies.offline.simulator import Simulator

from .markdown import print_table
from .parallel import in_parallel
from .worlds import varied_worlds

MOMENTS = (0.1, 0.3, 1.0)  # shares of the run
INTERVAL_RUNS, EXPERIMENTS = 6, 500
ROUNDS, DAY, LOOK_EVERY = 50_000, 7_000, 100
EQUAL_ROUNDS = 22_000  # for identical arms, whose every look is costly
LATE = {"kind": "lognormal", "median": 500, "sigma": 1}
REVENUE = {"kind": "beta", "a": 1.5, "b": 30, "chance": 0.05}


def looks(world: Any, policy: str, seed: int, rounds: Sequence[int], runs: int = 1) -> Iterator[Evidence]:
    """The evidence at each of these rounds."""
    simulator = Simulator(environment_of(world), policy, runs, seed, table=True)
    for _ in simulator.stretches(math.gcd(*rounds)):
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
    bands = [
        [Summary(Posterior(it)).lifetime.long for it in looks(world, policy, seed, rounds)] for seed in range(runs)
    ]
    covered = [[(band.lower <= truth) & (truth <= band.upper) for band in run] for run in bands]
    return np.mean(covered, axis=(0, 2, 3))


def intervals() -> None:
    ten = np.array(in_parallel(coverage, SCENARIOS))
    found = {"the ten scenarios": ten.mean(axis=0), "the lowest of them": ten.min(axis=0)}
    varied = [world for _, world in varied_worlds(30, seed=0)]
    found["30 random scenarios"] = np.mean(in_parallel(coverage, varied, runs=1), axis=0)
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


def current_coverage(world: Any, policy: str = "thompson", runs: int = 8) -> np.ndarray:
    """How often the current short and long intervals hold the truth, just before and just after each midnight."""
    scenario, in_time = environment_of(world), share_within_window(world)
    rounds = [midnight + offset for midnight in range(2 * DAY, scenario.rounds, DAY) for offset in (-100, 100)]
    truths = scenario.chances(np.array(rounds), np.zeros(len(rounds), int)) * [np.ones_like(in_time), in_time]
    covered = [
        [
            (band.lower <= truth) & (truth <= band.upper)
            for band, truth in zip(Summary(Posterior(it)).current.by_signal.values(), both, strict=True)
        ]
        for seed in range(runs)
        for it, both in zip(looks(world, policy, seed, rounds), truths, strict=True)
    ]
    return np.reshape(covered, (-1, 2, 2, len(in_time))).mean(axis=(0, 3)).T.ravel()


def current() -> None:
    found = zip(CHANGING, in_parallel(current_coverage, CHANGING.values()), strict=True)
    columns = [f"{kind}, {when}" for kind in ("short", "long") for when in ("before", "after")]
    print_table(["world", *columns], ([name, *(f"{it:.0%}" for it in one)] for name, one in found))


def equal(longs: list[Any] = EQUAL, **terms: Any) -> dict[str, Any]:
    return contest(longs, **{"rounds": EQUAL_ROUNDS, **terms})


CONTESTS = {
    "steady": (equal(), "thompson"),
    "all rates triple": (equal(**step(3)), "thompson"),
    "daily seasons": (equal(**SEASONS), "thompson"),
    "unequal eligibility": (equal(**UNEQUAL_ELIGIBILITY), "thompson"),
    "nightly uploads": (equal(**NIGHTLY), "thompson"),
    "3 arms in 2 slots": (equal([0.1] * 3, slots=[1, 0.4], rounds=EQUAL_ROUNDS // 2), "thompson"),
    "all rates triple, ucb": (equal(unreported="ignore", **step(3)), "ucb"),
    "revenue, uniform": (equal([REVENUE] * 2), "uniform"),
}
UNEQUAL = (contest([0.15, 0.1]), "thompson")
# Each arm is best for one half of the visitors, and the halves differ in worth. Over all visitors the arms are equal.
CROSSED = equal(
    contexts=[
        {"context": {"half": "rich"}, "short": [2, 1.4], "long": [2, 1.4]},
        {"context": {"half": "poor"}, "short": [0.3, 0.9], "long": [0.3, 0.9]},
    ]
)


def share_with_a_winner(
    contested: tuple[Any, str], experiments: int = EXPERIMENTS, every: int = LOOK_EVERY, seed: int = 0
) -> float:
    """The verdict is asked for again and again, and one answer that names a winner counts."""
    world, policy = contested
    simulator = Simulator(environment_of(world), policy, experiments, seed, table=True)
    named = np.zeros(experiments, bool)
    for _ in simulator.stretches(every):
        if simulator.round % every == 0:
            named |= judge(Posterior(simulator.evidence())).decided
    return float(named.mean())


def verdicts(*names: str) -> None:
    names = names or tuple(CONTESTS)
    found = in_parallel(share_with_a_winner, [CONTESTS[name] for name in names])
    print_table(["experiment", "ever named a winner"], zip(names, (f"{it:.1%}" for it in found), strict=True))


def power() -> None:
    """Looking only every 1,000 rounds can only understate it."""
    shares = in_parallel(partial(share_with_a_winner, UNEQUAL, EXPERIMENTS // 2, 1_000), range(2))
    print(f"0.15 against 0.1: a winner in {np.mean(shares):.0%}")


def personalised() -> None:
    named = in_parallel(partial(share_with_a_winner, (CROSSED, "thompson"), 1, 1_000), range(60))
    print(f"Arms that are equal overall, but shown to different people: a winner in {sum(named):.0f} of {len(named)}")


if __name__ == "__main__":
    parts = {part.__name__: part for part in (intervals, current, verdicts, power, personalised)}
    for chosen in sys.argv[1:2] or parts:
        parts[chosen](*sys.argv[2:])
