"""A Poisson regression with weights that all arms share and weights of each arm's own, by Laplace's approximation.

    log rate = offset + design · (shared weights + the arm's own)

How large each term's weights are is learned. Most terms are switched off, and any one arm may be an exception.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ...arrays import Floats, Ints
from .screening import Pairs

_SIZES = np.array([0.003, 0.05, 0.12, 0.25, 0.5, 0.9])  # standard deviations; the first stands for "off"
_SIZE_PRIOR = np.array([0.25, 0.3, 0.25, 0.15, 0.05])  # of a term that is on
_TERMS_ON = 1.0  # how many are expected to be, beforehand
_PRIOR_STRENGTH = 6.0  # terms
_EXCEPTIONS = 0.5  # how many are expected, over all terms and arms
_EXCEPTION_SIZE = -1  # an entry of `_SIZES`
_ARM_VARIANCE = 0.5**2
_FIRST_VARIANCE = 0.05**2
_SLOPE_VARIANCE = 0.25**2
_VAGUE, _NONE = 4.0, 1e-6  # variances
_DAMPING = 0.7  # how far a variance moves in one step, on the logarithmic scale
_LARGEST_LOG = 4.0


class Variances(NamedTuple):
    shared: Floats  # (terms,)
    own: Floats  # (arms, terms)

    @classmethod
    def initial(cls, arms: int, terms: int) -> "Variances":
        return cls(np.full(terms, _FIRST_VARIANCE), np.full((arms, terms), _FIRST_VARIANCE))


class Weights(NamedTuple):
    """The last column is the slope on the `guide`."""

    shared: Floats  # (columns,)
    own: Floats  # (arms, columns)
    shared_covariance: Floats
    own_covariance: Floats  # (arms, columns, columns), given the shared weights
    coupling: Floats  # how far an arm's own weights fall as the shared ones rise
    centre: Floats  # (arms, columns): the mean design among an arm's events

    def own_noise(self, draws: int, rng: np.random.Generator) -> Floats:
        """(arms, columns, draws): draws of the arms' own weights, less their means."""
        arms, columns = self.own.shape
        shared = np.linalg.cholesky(self.shared_covariance) @ rng.standard_normal((columns, draws))
        return (
            np.linalg.cholesky(self.own_covariance) @ rng.standard_normal((arms, columns, draws))
            - self.coupling @ shared
        )


def regress(
    design: Floats, bounds: Ints, pairs: Pairs, guide: Floats, start: Floats, variances: Variances, steps: int
) -> tuple[Weights, Variances]:
    """`bounds` divide the design's columns into terms. `guide` and `start` have an entry for each of the `pairs`.

    The guide is a log rate that this one is expected to follow. `start` is a guess at the result, without the guide.
    """
    arms, widths = len(variances.own), np.diff(bounds)
    ends = pairs.arm.searchsorted(np.arange(arms + 1))
    rows = np.column_stack([design[pairs.context], guide.astype(np.float32)])
    by_arm = [slice(*pair) for pair in pairwise(ends)]
    exposure, fitted = pairs.exposure * np.exp(guide), start
    for _ in range(steps):
        # Starting from a shrunken mean of the data keeps a step from a poor guess from overshooting.
        scale = (pairs.events.sum() + 1) / (exposure @ np.exp(fitted) + 1)
        fitted = fitted + np.log(scale)
        expected = exposure * np.exp(fitted)
        weighted = rows * np.sqrt(expected, dtype=np.float32)[:, None]
        response = (expected * fitted + pairs.events - expected).astype(np.float32)
        hessians = np.array([weighted[part].T @ weighted[part] for part in by_arm], float)
        scores = np.array([response[part] @ rows[part] for part in by_arm], float)

        shared = np.r_[_VAGUE, variances.shared.repeat(widths), _SLOPE_VARIANCE]
        own = np.column_stack(
            [np.full(arms, _ARM_VARIANCE), variances.own.repeat(widths, axis=1), np.full(arms, _NONE)]
        )
        posterior = _solve(hessians, scores, shared, own)
        weights = (posterior.shared + posterior.own).astype(np.float32)
        fitted = np.concatenate([rows[part] @ weights[arm] for arm, part in enumerate(by_arm)]).astype(float)
        fitted = fitted.clip(-_LARGEST_LOG, _LARGEST_LOG)
        variances = _relearned(posterior, variances, bounds)
    return posterior, variances


def _solve(hessians: Floats, scores: Floats, shared: Floats, own: Floats) -> Weights:
    """One Newton step. Arms meet only in the shared weights, so the cost is linear in their number."""
    identity = np.eye(len(shared))
    ridge = 1e-5 * np.einsum("aii->ai", hessians)[:, None] * identity  # the sums were made in single precision
    covariance = np.linalg.inv(hessians + ridge + identity / own[:, None])
    coupling = identity - covariance / own[:, None]
    alone = (covariance @ scores[..., None])[..., 0]
    shared_covariance = np.linalg.inv(np.diag(1 / shared) + (coupling / own[..., None]).sum(axis=0))
    mean = shared_covariance @ (alone / own).sum(axis=0)
    centre = (hessians[:, 0] + hessians[:, 0].sum(axis=0) / (hessians[:, 0, 0].sum() + 1)) / (hessians[:, :1, 0] + 1)
    return Weights(
        mean, alone - coupling @ mean, (shared_covariance + shared_covariance.T) / 2, covariance, coupling, centre
    )


def _relearned(posterior: Weights, variances: Variances, bounds: Ints) -> Variances:
    """Weigh each size of each term by its marginal likelihood, with all other terms as they are."""
    arms, terms = variances.own.shape
    if not terms:
        return variances
    marginal = posterior.own_covariance + posterior.coupling @ posterior.shared_covariance @ posterior.coupling.mT
    own = _log_likelihoods(posterior.own, marginal, variances.own, bounds)
    shared = _log_likelihoods(posterior.shared[None], posterior.shared_covariance[None], variances.shared[None], bounds)

    rate = min(_EXCEPTIONS / (arms * terms), 0.05)
    as_exception = np.log(rate) + own[..., _EXCEPTION_SIZE, None]
    either = np.logaddexp(np.log1p(-rate) + own, as_exception)
    exception = np.exp(as_exception - either)
    by_size = exception * _SIZES[_EXCEPTION_SIZE] ** 2 + (1 - exception) * _SIZES**2
    learned = Variances(
        _size_weights(shared[0]) @ _SIZES**2, (_size_weights(either.sum(axis=0)) * by_size).sum(axis=-1)
    )
    return Variances(*(old ** (1 - _DAMPING) * new**_DAMPING for old, new in zip(variances, learned, strict=True)))


def _log_likelihoods(mean: Floats, covariance: Floats, prior: Floats, bounds: Ints) -> Floats:
    """(arms, terms, sizes). Taking a term's own prior out of its posterior leaves what the data say of it."""
    widths, found = np.diff(bounds), np.empty((*prior.shape, len(_SIZES)))
    for width in np.unique(widths).tolist():
        terms = np.flatnonzero(widths == width)
        columns = bounds[terms, None] + np.arange(width)
        spread, axes = np.linalg.eigh(covariance[:, columns[..., None], columns[:, None]])
        precision = np.maximum(1 / spread - 1 / prior[:, terms, None], 0)[..., None]
        score = (np.einsum("atij,ati->atj", axes, mean[:, columns]) / spread)[..., None]
        growth = 1 + precision * _SIZES**2
        found[:, terms] = (score**2 * _SIZES**2 / growth - np.log(growth)).sum(axis=-2) / 2
    return found


def _size_weights(log_likelihood: Floats) -> Floats:
    """(terms, sizes). Where many terms turn out to matter, the others are given more credit too."""
    on = min(_TERMS_ON / len(log_likelihood), 0.3)
    prior = first = np.r_[1 - on, on * _SIZE_PRIOR]
    for _ in range(3):
        weights = softmax(log_likelihood + np.log(prior), axis=-1)
        prior = weights.sum(axis=0) + _PRIOR_STRENGTH * first
    return np.asarray(weights)
