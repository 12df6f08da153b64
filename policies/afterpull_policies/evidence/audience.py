"""Whom each arm was shown to."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from .cells import Cells
from .signals import FURTHER, REWARDS

_MISFIT = 0.2  # the share by which a modelled difference between audiences may be wrong


def row_of(signal: int) -> int:
    """Its place among those that can be posted."""
    return [*REWARDS, *FURTHER].index(signal)


class Audience(NamedTuple):
    """How much better each arm did with the visitors that it got than it would have with all of them."""

    by_context: Floats  # (signals, steps, arms)
    by_offer: Floats  # the same, among the pulls whose offer has no levels of its own
    variance: Floats  # (signals, arms): of the logarithm of both together
    common_offers: Ints | None = None  # the sets of arms that have levels of their own; None if all can

    def by_cell(self, signal: int, cells: Cells, is_mixed: Bools) -> Floats:
        """(cells, 1). Steps that are newer than the estimate are taken to be like its last."""
        if (row := row_of(signal)) >= len(self.variance):  # it is newer than the estimate
            return np.ones((len(is_mixed), 1))
        step = np.minimum(cells.period_steps[cells.period], self.by_context.shape[1] - 1)
        factor = self.by_context[row, step.clip(0), cells.arm] * np.where(
            is_mixed, self.by_offer[row, step.clip(0), cells.arm], 1
        )
        return np.where(step < 0, 1, factor)[:, None]  # a history has been adjusted for its own audiences

    def variance_of(self, signal: int) -> Floats:
        return np.asarray(self.variance[min(row_of(signal), len(self.variance) - 1)])

    def variance_over_time(self) -> Floats:
        """(arms,): of the logarithm of an arm's audience at one time over that at another."""
        moved = np.ptp(np.log(self.by_context * self.by_offer), axis=1)
        return np.asarray((self.variance + (_MISFIT * moved) ** 2).max(axis=0))

    def of_arms(self, arms: Ints) -> "Audience":
        """An arm that is newer than the estimate has had an average audience."""
        known = arms < self.variance.shape[-1]
        by_context, by_offer, variance = (
            np.where(known, part[..., arms * known], none) for part, none in zip(self[:3], (1, 1, 0), strict=True)
        )
        return Audience(by_context, by_offer, variance, self.common_offers)
