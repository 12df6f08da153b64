"""An even split: the A/B test that bandits are measured against."""

import numpy as np

from ..arrays import Bools, Floats, evenly
from ..evidence.evidence import Evidence
from .policy import Policy, State, refit_interval


class Uniform(Policy[Floats]):
    """Give every eligible arm the same probability, whatever the rewards.

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("uniform", means=[0.2, 0.8, 0.5]) is None
    True
    """

    learns = False
    fills_slates = True

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Floats:
        return evidence.totals.pulls

    def probabilities(self, assessment: Floats, state: State, eligible: Bools | None) -> Floats:
        return evenly(state.active if eligible is None else state.active & eligible)

    def observed(self, assessment: Floats) -> Floats:
        return assessment

    def pulls_between_refits(self, pulls: float, arms: int) -> int:
        return refit_interval(pulls, arms)
