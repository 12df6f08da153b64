"""How often replay's 95% intervals cover a known truth: `python -m studies.replay_coverage`."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from afterpull.offline import replay

from .markdown import print_table

MEANS = np.array([0.1, 0.15, 0.2, 0.3])
UNEQUAL = np.array([0.6, 0.25, 0.1, 0.05])  # the best arm is the rarest
COLUMNS: dict[str, Any] = {name: name for name in ("arm", "short", "long", "delay", "propensity")}


def generated_log(rng: np.random.Generator, rows: int, unequal: bool, means: np.ndarray = MEANS) -> dict[str, Any]:
    propensities = UNEQUAL if unequal else np.full(len(means), 1 / len(means))
    arm = rng.choice(len(means), rows, p=propensities)
    short = rng.random(rows) < 2 * means[arm]
    long = short * (rng.random(rows) < 0.5) * 1.0
    return {
        "arm": arm,
        "propensity": propensities[arm],
        "short": short,
        "long": long,
        "delay": rng.geometric(0.02, rows),
    }


def coverage(
    policies: Sequence[str], unequal: bool, trials: int, rows: int, means: np.ndarray = MEANS
) -> dict[str, float]:
    """A learning policy's truth is the true mean of the arms that it wanted, row by row."""
    covered: Counter[str] = Counter()
    for trial in range(trials):
        log = generated_log(np.random.default_rng(trial), rows, unequal, means)
        result = replay(log, policies, seed=trial, **COLUMNS)
        for name, value in result.policies.items():
            truth = np.diff(value.rows, prepend=0) @ value.shares @ means / rows
            covered[name] += value.interval[0] <= truth <= value.interval[1]
            covered[f"{name}, SNIPS"] += value.self_normalised.interval[0] <= truth <= value.self_normalised.interval[1]
        lower, upper = list(result.arms.values())[-1].interval
        covered["always the best arm"] += lower <= means[-1] <= upper
    return {name: hits / trials for name, hits in covered.items()}


if __name__ == "__main__":
    logs = {"equal": (False, MEANS), "unequal": (True, MEANS), "unequal, rare rewards": (True, MEANS / 10)}
    found = [coverage(["uniform", "ucb", "thompson"], unequal, 200, 4000, means) for unequal, means in logs.values()]
    print_table(["estimate", *logs], ([name, *(f"{one[name]:.1%}" for one in found)] for name in found[0]))
