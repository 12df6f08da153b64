"""Dealing arms out like cards: each once, in a shuffled order, then again."""

import numpy as np

from ..arrays import Bools, Floats, Ints


def deal(arms: Bools, count: int, rng: np.random.Generator) -> Ints:
    """(runs, count): whole shuffled rounds of each run's marked arms, the last cut short."""
    sizes, runs = arms.sum(axis=-1, keepdims=True), np.arange(len(arms))[:, None]
    rounds = np.arange(count + int(sizes.max()) - 1) // sizes
    ranks = (rounds + rng.random(rounds.shape)).argsort(axis=-1)[:, :count] % sizes
    dealt: Ints = (~arms).argsort(axis=-1, kind="stable")[runs, ranks]
    return dealt


class Sweep:
    """The pulls that are lined up for each run, up to the end of a sweep. A worker keeps its own."""

    def __init__(self, runs: int, arms: int) -> None:
        self.probabilities: Floats = np.zeros((runs, arms))
        self.left: Ints = np.zeros((runs, 1), dtype=np.intp)
        self._next: Ints = np.zeros((runs, 1), dtype=np.intp)
        self._line: Ints = np.zeros((runs, 0), dtype=np.intp)
        self._runs = np.arange(runs)[:, None]

    def line_up(self, count: int, probabilities: Floats, rng: np.random.Generator) -> None:
        """Add whole sweeps until every run has `count` pulls left. A run whose arms have changed starts afresh."""
        probabilities = np.where(self.left < count, probabilities, self.probabilities)
        left = self.left * (probabilities == self.probabilities).all(axis=-1, keepdims=True)
        sizes = (probabilities > 0).sum(axis=-1, keepdims=True)
        added = np.maximum(count - left + sizes - 1, 0) // sizes * sizes
        both = np.hstack([self._line, deal(probabilities > 0, int(added.max()), rng)])
        places = np.arange((left + added).max())
        sources = np.where(places < left, self._next + places, self._line.shape[1] + places - left)
        self._line = both[self._runs, np.minimum(sources, both.shape[1] - 1)]
        self.probabilities, self.left, self._next = probabilities, left + added, np.zeros_like(left)

    def take(self, count: int) -> Ints:
        arms: Ints = self._line[self._runs, self._next + np.arange(count)]
        self._next += count
        self.left -= count
        return arms
