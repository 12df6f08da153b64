"""Algorithm 1 of Sawwan and Wu, "A New Framework: Short-Term and Long-Term Returns in Stochastic
Multi-Armed Bandit"."""

import numpy as np

from ...arrays import Bools, Floats, evenly, highest
from ..policy import State
from .bounds import BoundedPolicy, Bounds

_UNSEEN = 2.0**52  # above any real bound, and still exact after a count is subtracted


class UCB(BoundedPolicy):
    """Pull the arm with the highest upper bound. Among arms with no evidence, take the least pulled.

    With `pooled`, a short reward does not wait for its long one.

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("ucb", means=[0.2, 0.8, 0.5])
    1
    """

    def probabilities(self, assessment: Bounds, state: State, eligible: Bools | None) -> Floats:
        return evenly(highest(np.minimum(assessment.upper, _UNSEEN - assessment.pulls), eligible))

    def rounds(self, assessment: Bounds, eligible: Bools | None, count: int) -> list[tuple[Bools, int]]:
        unseen = assessment.n == 0 if eligible is None else (assessment.n == 0) & eligible
        pulls = np.where(unseen, assessment.pulls, np.inf)
        levels = np.unique(pulls[unseen]).tolist()
        rounds = []
        for level, following in zip(levels, [*levels[1:], np.inf], strict=False):
            behind = pulls <= level
            taken = int(min(count, behind.sum() * (following - level)))
            rounds.append((behind, taken))
            count -= taken
            if not count:
                break
        return rounds
