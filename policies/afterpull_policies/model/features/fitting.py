"""One signal's regression, together with the choice of its terms and the sizes of their weights."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array, hstack

from ...arrays import TINY, Floats, ratio, sums_by
from ...evidence.candidates import median_of
from ...evidence.features import Feature
from .regression import Counts, regress
from .screening import LEAST_LOG_ODDS, SLOT, Terms
from .shrinkage import shape_of_effects, shrinkage_of
from .terms import Part, Rows, SparseDesign

FIRST_VARIANCE, FIRST_SHAPE = 0.15**2, 12.0
_SLOT_VARIANCE = 1.0
_SLOPE_VARIANCE = 0.3**2
_MOST_ROUNDS = 4
_SETTLED, _SETTLED_SHARE = 3.0, 0.02  # squared standard errors by which new variances would still move the weights


class SignalFit(NamedTuple):
    """What a signal has beyond its index of earlier ones. Arrays are by column, but `is_on` is by term."""

    design: SparseDesign
    weights: Floats
    variance: Floats  # the prior one
    slope: float  # how much more than its index it varies between arms
    shape: float
    information: Floats
    is_on: np.ndarray


def fit_signal(
    start: SignalFit,
    terms: Terms,
    values_of: Callable[[Feature], Floats],
    counts: Counts,
    guide: Floats,
    rng: np.random.Generator,
) -> SignalFit:
    """`guide` is the index's part that differs between arms. The exposure already has all of the index.

    New terms come after those of `start`.
    """
    used = np.flatnonzero(counts.events + counts.exposure)
    counts, fit = Counts(counts.arm[used], counts.events[used], counts.exposure[used]), start
    rows = Rows(start.design.scales, len(used), lambda feature: values_of(feature)[used])
    centre = guide[used] @ counts.exposure / counts.exposure.sum()
    guided, rate = csr_array(guide[used, None] - centre), counts.events.sum() / counts.exposure.sum()
    counts, matrix = counts._replace(exposure=counts.exposure * rate), None
    for round_number in range(_MOST_ROUNDS):
        design = fit.design
        matrix = hstack([design.matrix(rows), guided], "csr") if matrix is None else matrix
        found = regress(matrix, counts, np.r_[fit.variance, _SLOPE_VARIANCE], fit.shape, np.r_[fit.weights, fit.slope])
        weights, slope, information = found.weights[:-1], float(found.weights[-1]), found.information[:-1]
        information = information * _apart_from_medians(design, rows, found.expected)
        weights = _centred(weights, fit.variance, design, np.ones(rows.count) @ matrix, rows.count)
        score = weights * (information + 1 / fit.variance)
        learned = [shrinkage_of(score[it], information[it], terms.chances[term]) for term, it in design.columns.items()]
        variance = np.concatenate([it.variance for it in learned])
        variance[design.columns[Part(SLOT),]] = _SLOT_VARIANCE
        by_arm = sums_by(counts.arm, counts.events), sums_by(counts.arm, found.expected)
        is_on = np.array([it.log_odds > LEAST_LOG_ODDS for it in learned])
        fit = SignalFit(design, weights, variance, slope, shape_of_effects(*by_arm), information, is_on)
        if round_number == _MOST_ROUNDS - 1:
            break
        moved = information @ (score / (information + 1 / variance) - weights) ** 2
        expected = found.expected * ratio(*(fit.shape + it for it in by_arm))[counts.arm]
        is_new = round_number == 0 or design is not start.design
        if added := is_new and terms.worth_adding(rows, design.terms, counts.events - expected, expected, rng):
            wider, matrix = SparseDesign(design.scales, [*design.terms, *added]), None
            weights, variance = np.pad(weights, (0, wider.width - design.width)), np.r_[variance, *added.values()]
            fit = fit._replace(design=wider, weights=weights, variance=variance)
        elif moved < _SETTLED + _SETTLED_SHARE * (information @ weights**2) ** 0.5:
            break
    return fit


def _apart_from_medians(design: SparseDesign, rows: Rows, expected: Floats) -> Floats:
    """By column, the share of its information that is its own.

    Where scores differ more between requests than within them, a score and its median are nearly the same column.
    """
    shares = np.ones(design.width)
    for (part, *crossed), columns in design.columns.items():
        median = Part(median_of(part.feature.name), is_line=True)
        if part.is_line and part.feature.side == "arm" and not crossed and (median,) in design.columns:
            (own, both), (_, other) = np.cov(rows.of(part), rows.of(median), aweights=expected + TINY, ddof=0)
            shares[columns] = shares[design.columns[median,]] = max(1 - both**2 / (own * other + TINY), 0)
    return shares


def _centred(weights: Floats, variance: Floats, design: SparseDesign, column_sums: Floats, rows: int) -> Floats:
    """Where every row has a level, the constant can take over what all levels share, and only the prior says how much.

    An optimiser hardly feels so weak a pull, so that part of the mode is worked out.
    """
    weights = weights.copy()
    for term, columns in design.columns.items():
        if not any(part.is_line for part in term) and column_sums[columns].sum() == rows:
            seen = columns.start + np.flatnonzero(column_sums[columns])
            weights[seen] -= np.average(weights[seen], weights=1 / variance[seen])
    return weights
