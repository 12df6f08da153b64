"""Each arm's means within each stratum of each step, on pulls that are weighted by their propensities."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Grouping, ratio
from ..evidence.cells import Cells, PullSums
from ..evidence.entries import is_personalised


class Means(NamedTuple):
    """One signal in each arm's part of each comparison, shaped (parts, runs)."""

    mean: Floats
    size: Floats  # how much it counts
    noise: Floats  # its variance, relative to that of one pull


class Comparisons:
    """A comparison is one stratum in one step. A *part* is one arm's cells in it. Parts are in order of arm."""

    def __init__(self, cells: Cells) -> None:
        keys, comparison = np.unique(
            cells.period_steps[cells.period] * len(cells.strata) + cells.stratum, return_inverse=True
        )
        parts, part = np.unique(cells.arm * len(keys) + comparison, return_inverse=True)
        self.arm, comparison = np.divmod(parts, len(keys))
        self.step, stratum = np.divmod(keys[comparison], len(cells.strata))
        self.offer = cells.stratum_offers[stratum]
        self.of_cells, self.by_arm = Grouping(part, len(parts)), Grouping(self.arm, cells.arms)
        self._by_comparison = Grouping(comparison, len(keys))

    def of_all_arms(self, by_part: Floats) -> Floats:
        """For each part, the sum over its whole comparison."""
        return self._by_comparison.sum(by_part)[self._by_comparison.group]

    def means(self, sums: PullSums, amount: Floats, weight: Floats) -> Means:
        """`amount` is weighted, and `weight` is that of the pulls whose rewards are in it."""
        mean, size = ratio(amount, weight), ratio(sums.weight * weight, sums.weight_squares)  # Kish's size
        plain, personalised = Means(mean, size, ratio(size, size**2)), is_personalised(self.offer)[:, None]
        if not personalised.any():
            return plain
        # An arm may not have met, in one step, the visitors that it is seldom shown to. Dividing by its own
        # weights would judge it on the others alone, so divide by all pulls, and let earlier steps set the size.
        pulls, all_weight = self.of_all_arms(sums.pulls), self.of_all_arms(weight)
        usual = ratio(self.of_all_arms(amount), all_weight)
        due = pulls * ratio(all_weight, self.of_all_arms(sums.weight))
        before, pulls_before = (self._earlier(it * personalised) for it in (sums.weight_squares, pulls))
        per_pull = np.where(pulls_before > 0.5, ratio(before, pulls_before), ratio(sums.weight_squares, pulls))
        by_all_pulls = Means(
            usual + ratio(amount - usual * weight, due),
            ratio(due, np.maximum(per_pull, 1)) * (sums.pulls > 0),
            ratio(sums.weight_squares * ratio(weight, sums.weight), due**2),
        )
        return Means(*(np.where(personalised, *pair) for pair in zip(by_all_pulls, plain, strict=True)))

    def _earlier(self, by_part: Floats) -> Floats:
        """The sum over the same arm's earlier parts."""
        before = by_part.cumsum(axis=0) - by_part
        return np.asarray(before - before[self.arm.searchsorted(self.arm)])
