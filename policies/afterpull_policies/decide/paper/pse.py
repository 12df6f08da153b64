"""Algorithm 3 of Sawwan and Wu: phased successive elimination."""

import numpy as np

from ...arrays import Bools, Floats, evenly
from ..policy import State
from .bounds import Bounds
from .se import SE, survivors


def quota(bounds: Bounds, state: State) -> Floats:
    """The observations that the current phase needs of each arm: log T · 2^(2ℓ+4)."""
    return np.ldexp(bounds.log_horizon, 2 * state.phase + 4)


class PSE(SE):
    """Sweep only the arms that still lack the phase's quota, and eliminate when the phase ends.

    With `pooled`, a short reward does not wait for its long one.

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("pse", means=[0.2, 0.8, 0.5])
    1
    """

    def advance(self, assessment: Bounds, state: State, eligible: Bools | None) -> State:
        while True:
            # Only arms on offer can hold a phase open, or one that is never eligible would stall it.
            offered = state.active if eligible is None else state.active & eligible
            lacking = offered & (assessment.n < quota(assessment, state))
            ended = ~lacking.any(axis=-1, keepdims=True)
            if eligible is not None:
                ended &= offered.any(axis=-1, keepdims=True)
            if not ended.any():
                return state
            state = State(np.where(ended, survivors(assessment, state.active), state.active), state.phase + ended)

    def probabilities(self, assessment: Bounds, state: State, eligible: Bools | None) -> Floats:
        if eligible is None:
            return evenly(state.active & (assessment.n < quota(assessment, state)))
        return super().probabilities(assessment, state, eligible)

    def index(self, assessment: Bounds, state: State) -> dict[str, Floats]:
        each_arm = np.ones_like(assessment.n)
        phase = {"phase": each_arm * state.phase, "quota": each_arm * quota(assessment, state)}
        return super().index(assessment, state) | phase
