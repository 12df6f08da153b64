"""A Poisson regression on a sparse design, in which every arm has an effect of its own.

    events ~ Poisson(exposure × exp(design · weights) × the arm's effect)

The effects have a Gamma prior, so they can be integrated out exactly. What remains is a negative binomial likelihood
of the weights alone, and 100,000 arms cost no more than their rows.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array

from ...arrays import TINY, Floats, Ints, sums_by
from .terms import LARGEST_LOG

_TOLERANCE, _MOST_ITERATIONS = 0.15, 100  # in standard errors
_CONSTANT_VARIANCE = 100.0


class Counts(NamedTuple):
    """By row."""

    arm: Ints
    events: Floats
    exposure: Floats


class Fit(NamedTuple):
    constant: float
    weights: Floats
    information: Floats  # about each weight, were the others known but not the constant nor the arms' effects
    expected: Floats  # each row's events, before its arm's effect


def regress(
    design: csr_array, counts: Counts, variance: Floats, shape: float, start: Floats, tolerance: float = _TOLERANCE
) -> Fit:
    """The mode of the posterior. `variance` is each weight's prior one, and `shape` that of the effects' prior."""
    arm, events, exposure = counts
    by_arm, seen, transposed = shape + sums_by(arm, events), np.r_[events.sum(), events @ design], design.T
    precision = 1 / np.r_[_CONSTANT_VARIANCE, variance]

    def expected_at(weights: Floats) -> Floats:
        return np.asarray(exposure * np.exp((design @ weights[1:] + weights[0]).clip(-LARGEST_LOG, LARGEST_LOG)))

    def loss_and_slope(step: Floats) -> tuple[float, Floats]:
        weights = first + step / scale
        expected = expected_at(weights)
        due = shape + sums_by(arm, expected)
        expected *= (by_arm / due)[arm]
        slope = np.r_[expected.sum(), transposed @ expected] - seen + precision * weights
        return by_arm @ np.log(due) - seen @ weights + precision @ weights**2 / 2, slope / scale

    first = np.r_[0, start]
    first[0] = np.log((events.sum() + TINY) / (expected_at(first).sum() + TINY))
    expected = expected_at(first)
    information = _information(design, arm, expected, shape, by_arm)
    due = sums_by(arm, expected)
    scale = np.sqrt(precision + np.r_[(shape * due / (shape + due)).sum(), information[0]])  # so all converge alike
    options: Any = {"gtol": tolerance, "ftol": 0, "maxiter": _MOST_ITERATIONS}
    found = first + minimize(loss_and_slope, 0 * first, jac=True, method="L-BFGS-B", options=options).x / scale
    return Fit(float(found[0]), found[1:], information[1], expected_at(found))


def _information(design: csr_array, arm: Ints, expected: Floats, shape: float, by_arm: Floats) -> tuple[Floats, Floats]:
    """The diagonal of the Schur complement of the arms' effects; and the same once the constant is unknown too."""
    due = sums_by(arm, expected)
    expected = expected * (by_arm / (shape + due))[arm]
    within = csr_array((expected, (arm, np.arange(len(arm)))), (len(due), len(arm))) @ design
    squared = csr_array((design.data**2, design.indices, design.indptr), design.shape)
    diagonal = (expected @ squared - (1 / by_arm) @ within.power(2)).clip(0)
    left = shape / (shape + due)  # the share of an arm's events that its own effect does not take up
    with_constant = (left @ within) ** 2 / (left @ sums_by(arm, expected) + TINY)
    return diagonal, (diagonal - with_constant).clip(0)
