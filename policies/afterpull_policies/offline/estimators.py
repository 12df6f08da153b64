"""Means with 95% intervals, and the points at which curves report them."""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from ..arrays import Floats, Ints

CURVE_POINTS = 100


class Estimate(NamedTuple):
    value: float
    interval: tuple[float, float]


def curve_ends(length: int) -> Ints:
    return np.unique(np.linspace(0, length, CURVE_POINTS + 1).round().astype(np.int64))[1:]


def mean_with_interval(values: Floats) -> Estimate:
    """Student's interval. One value has no spread, so its interval is a point."""
    mean, freedom = float(values.mean()), len(values) - 1
    reach = float(stdtrit(freedom, 0.975) * values.std(ddof=1)) / math.sqrt(len(values)) if freedom else 0.0
    return Estimate(mean, (mean - reach, mean + reach))


def mean_of_runs(regrets: Floats) -> Estimate:
    """A regret is never below 0."""
    mean, (lower, upper) = mean_with_interval(regrets)
    return Estimate(mean, (max(lower, 0.0), upper))
