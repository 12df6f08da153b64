"""Choosing how to complete a sparse field of traffic speeds, as a custom environment.

    python examples/traffic.py SPARSE.npy FULL.npy

Sawwan and Wu name this application but give no details, so the mapping is ours. An arm is a completion
model, and a pull predicts one missing cell. The short reward is agreement with the nearest reading, known
at once. The long one is accuracy against the full field: it comes late, and never where that has a gap.
"""

import sys
from pathlib import Path

import numpy as np

from afterpull.offline import Rewards, simulate

USELESS_ERROR = 6.0  # metres a second; a prediction this far out scores 0
POLICIES = ["thompson", "wait", "short-only", "ucb", "ucb:pooled", "se", "pse", "uniform"]


def smoothed(field: np.ndarray, across_places: float, across_time: float) -> np.ndarray:
    """The mean of the readings, weighted by a kernel that falls off exponentially at these scales."""

    def kernel(size: int, scale: float) -> np.ndarray:
        return np.exp(-np.abs(np.subtract.outer(np.arange(size), np.arange(size))) / scale)

    places, times = kernel(field.shape[0], across_places), kernel(field.shape[1], across_time)
    weight = places @ np.isfinite(field) @ times
    return (places @ np.nan_to_num(field) @ times + 1e-200 * np.nanmean(field)) / (weight + 1e-200)


def low_rank(field: np.ndarray, rank: int) -> np.ndarray:
    guess = np.full(field.shape, np.nanmean(field))
    for _ in range(30):
        left, weights, right = np.linalg.svd(np.where(np.isnan(field), guess, field), full_matrices=False)
        guess = left[:, :rank] * weights[:rank] @ right[:rank]
    return guess


def score(predicted: np.ndarray, actual: np.ndarray) -> np.ndarray:
    return np.clip(1 - np.abs(predicted - actual) / USELESS_ERROR, 0, 1)


class Traffic:
    rounds = 20_000
    kappa = 0.1
    window = None
    unreported = "ignore"

    def __init__(self, sparse: np.ndarray, full: np.ndarray) -> None:
        nearest = smoothed(sparse, 0.1, 0.1)
        models = {
            "nearest reading": nearest,
            "local mean": smoothed(sparse, 2, 2),
            "wide mean": smoothed(sparse, 10, 10),
            "same place": smoothed(sparse, 0.1, 10),
            "same time": smoothed(sparse, 10, 0.1),
            "rank 3": low_rank(sparse, 3),
            "rank 10": low_rank(sparse, 10),
        }
        missing = np.isnan(sparse)
        self.arm_names = list(models)
        self.short = np.array([score(model, nearest)[missing] for model in models.values()])
        self.long = np.array([score(model, full)[missing] for model in models.values()])
        self.values = np.nanmean(self.long, axis=1) + self.kappa * self.short.mean(axis=1)

    def pull(self, first_round: int, arms: np.ndarray, rng: np.random.Generator) -> Rewards:
        cells = rng.integers(self.short.shape[1], size=arms.shape)
        delay = np.floor(1000 * rng.lognormal(0, 0.5, arms.shape))
        return Rewards(self.short[arms, cells], self.long[arms, cells], delay)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    world = Traffic(*(np.load(Path(path)) for path in sys.argv[1:]))
    for name, short, long in zip(world.arm_names, world.short, world.long, strict=True):
        print(f"{name:16} short {short.mean():.3f}  long {np.nanmean(long):.3f}")
    for policy, result in simulate(world, POLICIES, runs=30, exact=True).items():
        print(f"{policy:16} regret {result.regret:5.0f}  ({result.interval[0]:.0f} to {result.interval[1]:.0f})")
