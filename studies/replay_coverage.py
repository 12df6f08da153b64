"""How often replay's 95% intervals cover a known truth: `python -m studies.replay_coverage`."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np

from afterpull.offline import replay
from afterpull.offline.simulating import environment_of
from afterpull.offline.writing import write_log
from afterpull_policies.offline.replay import _Player

from .markdown import print_table
from .parallel import in_parallel

TRIALS, OWN_LOGS = 60, 4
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
            gain = truth - means[log["arm"]].mean()
            covered[f"{name}, gain"] += value.gain.interval[0] <= gain <= value.gain.interval[1]
        lower, upper = list(result.arms.values())[-1].interval
        covered["always the best arm"] += lower <= means[-1] <= upper
    return {name: hits / trials for name, hits in covered.items()}


SLOTS = np.array([0.6, 1.0, 0.3])
BY_SIDE = np.array([MEANS, MEANS[::-1]])


def covers_in_slots(trial: int, rows: int = 3_000) -> dict[str, bool]:
    """The log favours the worst arm in the best slot, so ignoring slots would mislead."""
    rng = np.random.default_rng(trial)
    slot = np.arange(rows) % len(SLOTS)
    shift = np.array([1, 0, 2])[slot]
    rank = rng.choice(len(MEANS), rows, p=UNEQUAL)
    arm = (rank + shift) % len(MEANS)
    log = {"arm": arm, "slot": slot, "propensity": UNEQUAL[rank], "long": rng.random(rows) < MEANS[arm] * SLOTS[slot]}
    return _covers(log, np.tile(MEANS, (rows, 1)) * SLOTS[slot, None], trial, slot="slot")


def covers_with_context(trial: int, rows: int = 3_000) -> dict[str, bool]:
    rng = np.random.default_rng(trial)
    side, arm = rng.integers(2, size=rows), rng.choice(len(MEANS), rows, p=UNEQUAL)
    log = {"arm": arm, "side": side == 1, "propensity": UNEQUAL[arm], "long": rng.random(rows) < BY_SIDE[side, arm]}
    return _covers(log, BY_SIDE[side], trial, context=["side"])


def _covers(log: dict[str, Any], means: np.ndarray, seed: int, **columns: Any) -> dict[str, bool]:
    """`means` has each arm's true mean in each row. The policy's probabilities are watched as it is replayed."""
    truths, probabilities = [], _Player.probabilities

    def watched(player: _Player, rows: slice) -> np.ndarray:
        by_row = probabilities(player, rows)
        truths.extend((by_row * means[rows]).sum(axis=1))
        return by_row

    with patch.object(_Player, "probabilities", watched):
        result = replay(
            log, ["uniform", "thompson"], arm="arm", long="long", propensity="propensity", seed=seed, **columns
        )
    found = zip(result.policies.items(), np.reshape(truths, (len(result.policies), -1)).mean(axis=1), strict=True)
    logged, covered = means[np.arange(len(means)), log["arm"]].mean(), {}
    for (name, value), truth in found:
        covered[name] = value.interval[0] <= truth <= value.interval[1]
        covered[f"{name}, gain"] = value.gain.interval[0] <= truth - logged <= value.gain.interval[1]
    return covered


def own_log_gain(scenario: str, seed: int) -> tuple[float, bool]:
    """What `thompson` seems to gain on its own log, as a share, and whether that reads as a sure loss."""
    world = environment_of(scenario)
    with TemporaryDirectory() as folder:
        write_log(world, "thompson", seed, False, None, path := Path(folder, "log.csv"))
        terms = {"kappa": world.kappa, "window": world.window, "unreported": world.unreported}
        result = replay(path, ["thompson"], seed=seed + 100, **terms, **COLUMNS)
    gain = result.policies["thompson"].gain
    return gain.value / result.logged.value, gain.interval[1] < 0 and not result.doubtful_policies


def _own_logs(scenario: str) -> list[str]:
    gains, sure_losses = np.array([own_log_gain(scenario, seed) for seed in range(OWN_LOGS)]).T
    return [scenario, f"{gains.mean():+.1%}", f"{gains.min():+.1%} to {gains.max():+.1%}", f"{sure_losses.sum():.0f}"]


def _plain(log: tuple[bool, np.ndarray]) -> dict[str, float]:
    return coverage(["uniform", "thompson"], log[0], TRIALS, 3_000, log[1])


if __name__ == "__main__":
    logs = {"unequal propensities": (True, MEANS), "the same, rare rewards": (True, MEANS / 10)}
    found = dict(zip(logs, in_parallel(_plain, logs.values()), strict=True))
    for name, covers in (("slots", covers_in_slots), ("context", covers_with_context)):
        trials = in_parallel(covers, range(TRIALS))
        found[name] = {policy: np.mean([trial[policy] for trial in trials]) for policy in trials[0]}
    heads = ["uniform", "uniform, gain", "thompson", "thompson, gain"]
    print_table(["logs", *heads], ([name, *(f"{it[head]:.0%}" for head in heads)] for name, it in found.items()))
    own = in_parallel(_own_logs, ["no-delay", "fixed-delay", "ad-funnel", "clickbait"])
    print_table(["thompson's own log of", "mean gain", "range", "sure losses"], own)
