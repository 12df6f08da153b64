"""Robbins's normal-mixture boundary, for tests that may be looked at after every pull."""

import numpy as np

from ..arrays import Floats


def mixture_boundary(variance: Floats, scale: Floats | float, error_rate: float) -> Floats:
    """A sum with mean 0 and this variance ever passes it, on one side, with at most that probability."""
    return np.asarray(np.sqrt((variance + scale) * (np.log1p(variance / scale) - 2 * np.log(2 * error_rate))))
