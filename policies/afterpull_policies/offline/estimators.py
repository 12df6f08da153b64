"""Means with 95% intervals: over simulated runs, and from a log that another policy wrote."""

import math
from typing import NamedTuple

from ..arrays import Floats
from ..sample import Z95

_FEW_RUNS_T = {1: 12.706, 2: 4.303, 3: 3.182}


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


def mean_of_runs(values: Floats) -> Estimate:
    """The mean and Student's interval. One run has no spread, so its interval is a point."""
    mean, freedom = float(values.mean()), len(values) - 1
    if not freedom:
        return Estimate(mean, (mean, mean))
    t = _FEW_RUNS_T.get(freedom, Z95 + 2.372 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3)
    reach = t * float(values.std(ddof=1)) / math.sqrt(len(values))
    return Estimate(mean, (max(mean - reach, 0.0), mean + reach))
