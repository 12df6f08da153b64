"""What the arms on offer say of a request's level, where offers are too many for each to have levels of its own.

    log rate = offset + the shown arm's effect + the sum of the offered arms' weights

An ad that is only retrieved for poor queries gets a negative weight, learned from the requests on which it was offered
and another was shown. So it is not blamed for those queries.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax

from ...arrays import Floats
from .screening import Pairs

_VARIANCES = np.array([0.02, 0.1, 0.3, 1.0]) ** 2  # each weight has one of these
_VARIANCE_PRIOR = np.array([4.0, 1.0, 0.5, 0.5])  # in arms
_ARM_VARIANCE = 1.0
_TOLERANCE = 0.05  # in standard errors


class OfferWeights(NamedTuple):
    """Each has the shape (arms,)."""

    mean: Floats
    variance: Floats
    prior_variance: Floats

    @classmethod
    def initial(cls, arms: int) -> "OfferWeights":
        return cls(np.zeros(arms), np.zeros(arms), np.full(arms, _VARIANCES[-2]))

    def padded(self, arms: int) -> "OfferWeights":
        return OfferWeights(*(np.r_[old, new[len(old) :]] for old, new in zip(self, self.initial(arms), strict=True)))


def weigh_offers(offers: csr_array, pairs: Pairs, start: OfferWeights) -> OfferWeights:
    """`offers` marks the arms of each context's offer. The exposure of `pairs` allows for all else that is known."""
    offered, arms = offers[pairs.context], len(start.mean)
    if not (offered.nnz and pairs.events.any()):
        return start
    offered_events, shown_events = pairs.events @ offered, np.bincount(pairs.arm, pairs.events, arms)
    # The arm's own effect takes up what is seen while it is shown, and the constant what all offers share.
    usual = offered_events / pairs.events.sum()
    information = np.maximum(offered_events - shown_events, 0) * (1 - usual)
    precision = np.r_[1 / start.prior_variance, np.full(arms, 1 / _ARM_VARIANCE)]
    scale = np.sqrt(precision + np.r_[information, shown_events])  # so that all converge alike

    def expected(weights: Floats) -> Floats:
        mass = pairs.exposure * np.exp((offered @ weights[:arms] + weights[arms:][pairs.arm]).clip(-30, 30))
        return np.asarray(mass / mass.sum())

    def loss_and_slope(scaled: Floats) -> tuple[float, Floats]:
        weights = scaled / scale
        share = expected(weights)
        surplus = share * pairs.events.sum() - pairs.events
        slope = np.r_[surplus @ offered, np.bincount(pairs.arm, surplus, arms)] + precision * weights
        return weights @ (precision * weights) / 2 - pairs.events[is_seen] @ np.log(share[is_seen]), slope / scale

    is_seen = pairs.exposure > 0
    pairs = pairs._replace(events=pairs.events * is_seen)
    found = minimize(
        loss_and_slope,
        np.r_[start.mean, np.zeros(arms)] * scale,
        jac=True,
        method="L-BFGS-B",
        options={"gtol": _TOLERANCE},
    )
    mean = (found.x / scale)[:arms]
    return OfferWeights(
        mean, 1 / (information + precision[:arms]), _relearned(mean * (information + precision[:arms]), information)
    )


def _relearned(score: Floats, information: Floats) -> Floats:
    """Each weight's prior variance, by empirical Bayes."""
    growth = 1 + information[:, None] * _VARIANCES
    log_evidence = (score[:, None] ** 2 * _VARIANCES / growth - np.log(growth)) / 2
    counts = softmax(log_evidence + np.log(_VARIANCE_PRIOR), axis=1).sum(axis=0)
    return np.asarray(softmax(log_evidence + np.log(_VARIANCE_PRIOR + counts), axis=1) @ _VARIANCES)
