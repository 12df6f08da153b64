"""The least traffic that a loser keeps, so that it can still be measured: for the verdict, and in each context."""

import numpy as np

from ..arrays import Floats
from ..model.beliefs import Beliefs

_SCALE = 0.5


def least_share(beliefs: Beliefs) -> Floats:
    """(runs, 1), for each arm. It costs in proportion to the share, and what it misses in inverse proportion."""
    arms = beliefs.own_draws.shape[1]
    if beliefs.events is None:
        return np.zeros((1, 1))
    return np.asarray(_SCALE / np.sqrt(beliefs.events + arms) / max(arms - 1, 1))
