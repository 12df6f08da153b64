"""Means with 95% intervals, and the points at which curves report them."""

import math
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints
from ..model.sample import Z95

CURVE_POINTS = 100
_FEW_RUNS_T = {1: 12.706, 2: 4.303, 3: 3.182}


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


def curve_ends(length: int) -> Ints:
    return np.unique(np.linspace(0, length, CURVE_POINTS + 1).round().astype(np.int64))[1:]


def mean_of_runs(values: Floats) -> Estimate:
    """The mean and Student's interval. One run has no spread, so its interval is a point."""
    mean, freedom = float(values.mean()), len(values) - 1
    if not freedom:
        return Estimate(mean, (mean, mean))
    t = _FEW_RUNS_T.get(freedom, Z95 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3)
    reach = t * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(mean, (max(mean - reach, 0.0), mean + reach))
