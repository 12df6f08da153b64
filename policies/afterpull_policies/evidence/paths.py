"""What came before a signal on the same pull. It shows which signals lead to which.

A *path* belongs to a pull's first event of a signal. It is a number with one bit for each other signal that had
occurred by then, and one for each further signal that the experiment had when the pull was made.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from ..arrays import Bools, Floats, Ints
from .cells import extended, spread
from .signals import FURTHER, REWARDS

NO_PATH = 0  # of a later event, and of all events where there are no further signals
_DEFINED = 16  # the first bit of those


def path_of(earlier: Iterable[int], further_signals: int) -> int:
    defined = (*REWARDS, *FURTHER[:further_signals])
    return sum(1 << it for it in earlier) | sum(1 << _DEFINED + it for it in defined) if further_signals else NO_PATH


def without_signals(paths: Ints, signals: Iterable[int]) -> Ints:
    """As if the pulls could not have had these, which none of them had."""
    return paths & ~sum(1 << _DEFINED + it for it in signals)


@dataclass
class Paths:
    """One signal's, of all arms together."""

    keys: Ints  # ascending: the paths that have been seen
    sums: Floats  # (2, paths, runs): their pulls, and the amounts

    @classmethod
    def empty(cls, runs: int) -> "Paths":
        return cls(np.array([NO_PATH]), np.zeros((2, 1, runs)))

    def add(self, path: Ints, run: Ints, pulls: Floats, amount: Floats) -> None:
        position = self._locate(path)
        for row, term in zip(self.sums, (pulls, amount), strict=True):
            np.add.at(row, (position, run), term * (path != NO_PATH))

    def absorb(self, other: "Paths") -> None:
        position = self._locate(other.keys)
        self.sums[:, position] += other.sums

    def had(self, signal: int) -> Bools:
        return np.asarray(self.keys >> signal & 1, bool)

    def could_have(self, signal: int) -> Bools:
        return np.asarray(self.keys >> _DEFINED + signal & 1, bool)

    def _locate(self, paths: Ints) -> Ints:
        self.keys, old, position = extended(self.keys, paths)
        if len(self.keys) > len(old):
            self.sums = spread(self.sums, old, len(self.keys))
        return position
