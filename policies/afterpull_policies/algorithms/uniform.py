"""An even split: the A/B test that bandits are measured against."""

import numpy as np

from ..arrays import Bools, Floats, evenly
from ..evidence.timeline import stride
from ..evidence.totals import Evidence
from .policy import Policy, State


class Uniform(Policy[Floats]):
    learns = False

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Floats:
        return evidence.totals.pulls

    def probabilities(self, assessment: Floats, state: State, eligible: Bools | None) -> Floats:
        return evenly(state.active if eligible is None else state.active & eligible)

    def observed(self, assessment: Floats) -> Floats:
        return assessment

    def patience(self, pulls: float, arms: int) -> int:
        return stride(pulls, arms)
