"""A Poisson regression on two factors, by Newton's method, with Laplace's approximation for its errors.

    events of a row in a block ~ Poisson(exposure × the block's level × the row's effect)

A row is an arm, or an arm as it was before a change. Every block has a level of its own, so a sale, a season, a poorer
segment or a worse slot moves no effect, and rows are compared only where they were pulled side by side. Both priors
are Gamma, about the pooled rate, and weak.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import TINY, Floats, ratio, total
from .sample import LEAST_VARIANCE, Sample

EFFECT_PRIOR = 0.1  # events
_TOLERANCE, _MOST_ITERATIONS = 0.05, 30  # in standard errors
_LONGEST_STEP = 1.5


class Counts(NamedTuple):
    """The first two are weighted, and have the shape (runs, rows, blocks). The others have one row."""

    events: Floats
    exposure: Floats
    traffic: Floats  # how much each block counts in the mean level
    shared_error: Floats  # the relative standard error of the exposure that all rows share


class Rates(NamedTuple):
    """Each arm's rate at the blocks' mean level."""

    mean: Floats  # it can pass 1, in an arm that did well at lower levels
    size: Floats  # as in `Sample`, were the levels known
    level_errors: Floats  # (runs, arms, any): a root of the covariance that the levels' errors add to the logarithms
    shared_variance: Floats  # (runs, 1): what the exposure's error adds to all logarithms alike

    @property
    def sample(self) -> Sample:
        return Sample(np.minimum(self.mean, 1), self.size)

    @property
    def level_variance(self) -> Floats:
        return np.asarray(np.einsum("rak,rak->ra", self.level_errors, self.level_errors))


class Fit(NamedTuple):
    counts: Counts
    effect: Floats  # (runs, rows, 1)
    level: Floats  # (runs, 1, blocks)
    expected: Floats  # (runs, rows, blocks): events
    row_precision: Floats  # the diagonals of the precision of the logarithms; `expected` is the rest of it
    level_precision: Floats

    def rates(self, arms: int) -> Rates:
        """Of the first rows."""
        events, exposure, traffic, shared_error = self.counts
        mean_level = ratio(total(traffic * self.level), total(traffic))
        met = exposure[:, :arms] * self.level
        at_mean_level = ratio(total(met), mean_level)[..., 0]
        mean = ratio(events[:, :arms].sum(axis=-1), at_mean_level)
        of_level = ratio(traffic * self.level, mean_level * total(traffic))
        contrasts = (of_level - ratio(met, total(met))) * (total(met) > 0)
        size = at_mean_level * np.maximum(1 - mean, LEAST_VARIANCE)
        return Rates(mean, size, self._root(contrasts), ratio(total(traffic * shared_error), total(traffic))[:, 0] ** 2)

    def _root(self, contrasts: Floats) -> Floats:
        """Of the covariance of these linear functions of the log levels."""
        if contrasts.shape[1] > contrasts.shape[2]:
            precision = _schur(self.level_precision.mT, self.expected.mT, self.row_precision.mT)
            return np.linalg.solve(np.linalg.cholesky(precision), contrasts.mT).mT
        scaled = contrasts / self.level_precision
        through_rows = scaled @ self.expected.mT
        precision = _schur(self.row_precision, self.expected, self.level_precision)
        covariance = scaled @ contrasts.mT + through_rows @ np.linalg.solve(precision, through_rows.mT)
        jitter = 1e-9 * np.trace(covariance, axis1=1, axis2=2)[:, None, None] + TINY
        return np.asarray(np.linalg.cholesky(covariance + jitter * np.eye(contrasts.shape[1])))


def regress(counts: Counts, level_prior: Floats, start: Floats | None = None) -> Fit:
    """`level_prior` (runs, 1, blocks) is in events. `start` is a guess at the effects."""
    by_row, by_block = total(counts.events) + EFFECT_PRIOR, counts.events.sum(axis=1, keepdims=True) + level_prior
    pooled = total(by_block) / (total(counts.exposure).sum(axis=1, keepdims=True) + 1)
    exposure = counts.exposure * pooled
    effect = by_row / (total(exposure) + EFFECT_PRIOR) if start is None else start
    for _ in range(_MOST_ITERATIONS):
        level = by_block / (effect.mT @ exposure + level_prior)  # the likeliest, given the effects
        expected = exposure * level * effect
        precision = total(expected) + EFFECT_PRIOR * effect
        gradient = by_row - precision
        step = _solve(precision, expected, by_block, gradient)
        if (step * gradient).sum(axis=1).max() < _TOLERANCE**2 * effect.shape[1]:
            break
        effect = effect * np.exp(step / np.maximum(np.abs(step).max(axis=1, keepdims=True) / _LONGEST_STEP, 1))
    return Fit(counts, effect, level * pooled, expected, precision, by_block)


def _solve(rows: Floats, cross: Floats, blocks: Floats, gradient: Floats) -> Floats:
    """Newton's step for the effects. Both diagonals are cheap to invert, so the longer one is eliminated."""
    if cross.shape[1] <= cross.shape[2]:
        return np.linalg.solve(_schur(rows, cross, blocks), gradient)
    alone = gradient / rows
    return alone + cross @ np.linalg.solve(_schur(blocks.mT, cross.mT, rows.mT), cross.mT @ alone) / rows


def _schur(kept: Floats, cross: Floats, eliminated: Floats) -> Floats:
    return np.asarray(kept * (1 + 1e-12) * np.eye(cross.shape[1]) - (cross / eliminated) @ cross.mT)
