"""Algorithm 2 of Sawwan and Wu: successive elimination."""

import numpy as np

from ...arrays import Bools, Floats, evenly, highest
from ..policy import State
from .bounds import BoundedPolicy, Bounds


def survivors(bounds: Bounds, active: Bools) -> Bools:
    """The active arms whose upper bound no active arm's lower bound exceeds."""
    bar: Floats = np.where(active, bounds.lower, -np.inf).max(axis=-1, keepdims=True)
    return active & (bounds.upper >= bar)


class SE(BoundedPolicy):
    """Sweep the active arms, and after each sweep drop those that are clearly beaten.

    With `pooled`, a short reward does not wait for its long one.

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("se", means=[0.2, 0.8, 0.5])
    1
    """

    sweeps = True

    def advance(self, assessment: Bounds, state: State, eligible: Bools | None) -> State:
        active = survivors(assessment, state.active)
        return state if (active == state.active).all() else State(active, state.phase)

    def probabilities(self, assessment: Bounds, state: State, eligible: Bools | None) -> Floats:
        if eligible is None:
            return evenly(state.active)
        offered = state.active & eligible
        any_left = offered.any(axis=-1, keepdims=True)
        return evenly(offered if any_left.all() else np.where(any_left, offered, highest(assessment.mean, eligible)))
