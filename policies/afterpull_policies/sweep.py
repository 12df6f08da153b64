"""Dealing arms out like cards: each once, in a shuffled order, then again."""

import numpy as np

from .arrays import Bools, Floats, Ints


def deal(arms: Bools, count: int, rng: np.random.Generator) -> Ints:
    """(1, count): whole shuffled rounds of one run's marked arms, the last cut short."""
    marked = np.flatnonzero(arms)
    rounds = rng.random((-(-count // len(marked)), len(marked))).argsort(axis=-1)
    return marked[rounds.reshape(1, -1)[:, :count]]


class Sweep:
    """The sweep that each run is in the middle of. A worker keeps its own."""

    def __init__(self, runs: int, arms: int) -> None:
        self.probabilities: Floats = np.zeros((runs, arms))
        self.left: Ints = np.zeros(runs, dtype=np.intp)
        self._order: Ints = np.zeros((runs, arms), dtype=np.intp)
        self._runs = np.arange(runs)

    def begin(self, runs: Ints, probabilities: Floats, rng: np.random.Generator) -> None:
        chosen = probabilities[runs]
        arms = chosen > 0
        self.probabilities = self.probabilities.copy()
        self.probabilities[runs] = chosen
        self._order[runs] = (rng.random(arms.shape) - arms).argsort(axis=-1)  # the marked arms sort first
        self.left[runs] = arms.sum(axis=-1)

    def take(self, count: int) -> Ints:
        """(runs, count): the next arms. Every run must have that many left."""
        self.left -= count
        arms: Ints = self._order[self._runs[:, None], self.left[:, None] + np.arange(count)]
        return arms
