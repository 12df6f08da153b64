"""One signal's log rate as a function of the context and the arm."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints
from .model import DRAWS
from .regression import Weights
from .screening import Pairs

LARGEST_LOG = 4.0


class Surface(NamedTuple):
    """One signal's log rate, as weights on the design. Per-arm ones have the shape (columns, arms)."""

    shared: Floats
    own: Floats
    noise: Floats  # (columns, arms, DRAWS): of `own`, about each arm's own audience, where its rate is known

    @classmethod
    def zeros(cls, columns: int, arms: int) -> "Surface":
        return cls(np.zeros(columns), np.zeros((columns, arms)), np.zeros((columns, arms, DRAWS)))

    @classmethod
    def weighed(cls, surfaces: Sequence["Surface"], weights: Sequence[float]) -> "Surface":
        return cls(*(np.tensordot(weights, part, 1) for part in zip(*surfaces, strict=True)))

    def followed(self, slope: float, beyond: "Surface") -> "Surface":
        """That of a later signal, whose arms differ `slope` times as much as these do, and `beyond` that."""
        return Surface(self.shared + beyond.shared, slope * self.own + beyond.own, slope * self.noise + beyond.noise)

    @property
    def whole(self) -> Floats:
        return self.shared[:, None] + self.own


def at_pairs(columns: Floats, weights: Floats, pairs: Pairs) -> Floats:
    return of_pairs(columns, weights, pairs.context, pairs.arm)


def of_pairs(columns: Floats, weights: Floats, context: Ints, arm: Ints) -> Floats:
    """The log rate of each pair of a context and an arm."""
    if len(columns) * weights.shape[1] < 4 * len(context) * columns.shape[1]:
        logs = (columns @ weights.astype(np.float32))[context, arm]
    else:
        logs = np.einsum("ij,ij->i", columns[context], weights.T[arm])
    return np.asarray(logs.astype(float).clip(-LARGEST_LOG, LARGEST_LOG))


def surface_of(posterior: Weights, rng: np.random.Generator) -> Surface:
    """Without the constants: an arm's overall rate comes from the exact sums."""
    shared = posterior.shared[:-1].copy()
    own = posterior.own[:, :-1].copy()
    noise = posterior.own_noise(DRAWS, rng)[:, :-1]
    shared[0] = own[:, 0] = noise[:, 0] = 0
    noise[:, 0] = -np.einsum("ac,acd->ad", posterior.centre[:, :-1], noise)
    return Surface(shared, own.T, noise.swapaxes(0, 1))


def for_all_visitors(surface: Surface, columns: Floats, visitors: Floats) -> Surface:
    """With constants that make every arm's mean factor over all visitors 1."""
    shared, own = surface.shared.copy(), surface.own.copy()
    share = (visitors + 1e-9) / (visitors + 1e-9).sum()
    means = share @ np.exp(
        (columns @ np.column_stack([shared, surface.whole]).astype(np.float32)).clip(-LARGEST_LOG, LARGEST_LOG)
    )
    logs = np.log(np.maximum(means, 1e-9))
    shared[0], own[0] = -logs[0], logs[0] - logs[1:]
    return Surface(shared, own, surface.noise)
