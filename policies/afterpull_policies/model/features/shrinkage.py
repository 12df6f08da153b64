"""How large each term's weights are, and the arms' own effects, by empirical Bayes."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, logsumexp, softmax

from ...arrays import Floats

_SIZES = np.array([0.005, 0.04, 0.08, 0.14, 0.22, 0.35, 0.55, 0.9])  # standard deviations; the first stands for "off"
_SIZE_PRIOR = np.array([0.14, 0.2, 0.22, 0.2, 0.13, 0.08, 0.03])  # of a term that is on
_EXCEPTIONS, _EXCEPTION_SIZE = np.array([0.0, 0.08]), -2  # in some terms, this share of the weights is larger
_HAS_EXCEPTIONS = 0.25

_SHAPES = 1 / np.array([0.05, 0.08, 0.12, 0.17, 0.23, 0.3, 0.4, 0.55, 0.75, 1.0]) ** 2
_SHAPE_PRIOR = np.array([0.04, 0.06, 0.1, 0.14, 0.17, 0.17, 0.14, 0.1, 0.05, 0.03])
_MOST_ARMS_WEIGHED = 20_000


class Shrinkage(NamedTuple):
    variance: Floats  # each weight's prior one
    log_odds: float  # that the term matters at all


def shrinkage_of(score: Floats, information: Floats, chance_on: float) -> Shrinkage:
    """Of one term. The data alone say that each weight is `score / information`, with that precision.

    The prior is a mixture over sizes. The variances are those of the normal priors that give the same posterior means.
    """
    is_seen = information > 0
    growth = 1 + information[is_seen, None] * _SIZES**2
    of_size = (score[is_seen, None] ** 2 * _SIZES**2 / growth - np.log(growth)) / 2
    likelihood = np.exp(of_size - of_size.max(axis=1, keepdims=True)) + 1e-300
    share = _EXCEPTIONS[:, None, None]
    as_exception = share * likelihood[:, _EXCEPTION_SIZE, None]
    either = (1 - share) * likelihood + as_exception
    prior = chance_on * np.array([[1 - _HAS_EXCEPTIONS], [_HAS_EXCEPTIONS / 2]]) * np.r_[0, _SIZE_PRIOR]
    prior[:, 0] = 1 - chance_on, chance_on * _HAS_EXCEPTIONS / 2
    log_weight = np.log(either).sum(axis=1) + np.log(prior)
    weight = softmax(log_weight)[:, None]

    def mean_of(by_size: Floats, exception: Floats) -> Floats:
        return np.asarray((weight * (by_size + exception * (by_size[:, [_EXCEPTION_SIZE]] - by_size))).sum(axis=(0, 2)))

    variance = np.full(len(score), mean_of(_SIZES[None] ** 2, share).item())
    remaining = mean_of(_SIZES**2 / growth, as_exception / either)
    variance[is_seen] = remaining / np.maximum(1 - information[is_seen] * remaining, 1e-12)
    return Shrinkage(
        variance.clip(_SIZES[0] ** 2, _SIZES[-1] ** 2), np.logaddexp.reduce(log_weight.flat[1:]) - log_weight[0, 0]
    )


def log_evidence(events: Floats, expected: Floats, shape: Floats | float) -> Floats:
    """The negative binomial's, for an effect with a Gamma prior of mean 1. What no prior changes is left out."""
    return np.asarray(
        gammaln(shape + events) - gammaln(shape) + shape * np.log(shape) - (shape + events) * np.log(shape + expected)
    )


def shape_of_effects(events: Floats, expected: Floats) -> float:
    """Of the Gamma prior of the arms' own effects: 1 over their variance."""
    if len(expected) > _MOST_ARMS_WEIGHED:  # those with the most pulls say nearly all
        busiest = np.argpartition(-expected, _MOST_ARMS_WEIGHED)[:_MOST_ARMS_WEIGHED]
        events, expected = events[busiest], expected[busiest]
    log_weight = log_evidence(events, expected, _SHAPES[:, None]).sum(axis=1) + np.log(_SHAPE_PRIOR)
    return float(np.exp(logsumexp(log_weight) - logsumexp(log_weight, b=1 / _SHAPES)))
