"""Whether one arm has won, by a test that may be looked at after every pull.

Two arms are compared within each stratum of each step, on pulls weighted by their propensities, and the differences
are pooled. Nothing that all arms share can then pass for a difference, however traffic moved between them.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.periods import MIXED_OFFERS, Sums, distinct
from ..models.rates import Rates
from ..models.sample import dispersion
from .changes import latest_changes
from .extremes import long_extremes

ERROR_RATE = 0.05
_TIGHTEST_AT = 10.0  # the mixture's scale, in rewards
_FAR_OUT = 2.0  # sigmas
_ORDINARY_SCATTER = 1.3  # differences may vary this much more than chance before that widens the boundary


class Verdict(NamedTuple):
    """Arrays with an entry per run."""

    leader: Ints
    rival: Ints  # the arm that the leader is furthest from beating
    decided: Bools
    since: Ints  # the first period that was looked at; above 0 if an arm has changed


class _Means(NamedTuple):
    """One kind of reward, shaped (strata of steps, runs, arms)."""

    mean: Floats
    size: Floats

    @classmethod
    def of(cls, sums: Sums, weighted: Floats, weight: Floats) -> "_Means":
        """Kish's effective size, for the part of the pulls that `weight` covers."""
        return cls(np.clip(ratio(weighted, weight), 0, 1), ratio(sums.weight * weight, sums.weight_squares))


def judge(evidence: Evidence, rates: Rates) -> Verdict:
    """The leader at its worst must beat each other arm at its best, since the latest change in either."""
    kappa, present = evidence.rules.kappa, rates.long.present
    worth = present.interval()[0] + kappa * rates.short.present.interval()[0]
    leader, runs = worth.argmax(axis=-1), np.arange(len(worth))
    changed = np.maximum(*(changes.period for changes in latest_changes(rates).values()))
    since = np.maximum(changed, changed[runs, leader, None])

    margin = np.full(worth.shape, -np.inf)
    for run_since in _starts(since):
        margin = np.where(since == run_since, _margins(evidence, rates, leader, run_since), margin)
    margin[runs, leader] = np.inf
    decided = (margin.min(axis=-1) > 0) & (margin.shape[-1] > 1)
    return Verdict(leader, margin.argmin(axis=-1), decided, since.max(axis=-1))


def _starts(since: Ints) -> list[Ints]:
    """Each run's distinct values in turn, shaped (runs, 1). Most runs have one."""
    starts = [since.min(axis=-1, keepdims=True)]
    while (later := since > starts[-1]).any():
        starts.append(np.where(later, since, since.max(axis=-1, keepdims=True)).min(axis=-1, keepdims=True))
    return starts


def _margins(evidence: Evidence, rates: Rates, leader: Ints, since: Ints) -> Floats:
    """(runs, arms): how far the leader's objective is sure to be above each arm's."""
    rules, totals, periods = evidence.rules, evidence.totals, evidence.over_time()[1]
    step, offer = periods.blocks.step[:, None, None], periods.blocks.offer[:, None, None]
    # The step in which an arm changed holds pulls from both sides of the change, so it is left out too.
    last_left_out = np.where(since > 0, periods.blocks.step[rates.timeline.starts[since]], -1)
    comparable = (step > last_left_out) & (offer != MIXED_OFFERS)
    sums, (count, _) = _by_step(evidence, comparable), evidence.known_short()
    short = _Means.of(sums, sums.short_weighted, sums.weight if rules.silence_is_zero else sums.short_weight)
    spread = dispersion(count, totals.short_sum, totals.short_squares)
    of_short = rules.kappa * _lead(short, short, leader, spread) if rules.kappa else 0.0

    if not rules.silence_is_zero:
        long = _Means.of(sums, sums.long_weighted, sums.long_weight)
        spread = dispersion(totals.long_count, totals.long_sum, totals.long_squares)
        # The rewards that have come may not be like those to come. That can count against the leader, never for it.
        plain, (least, most) = ratio(totals.long_sum, totals.long_count), long_extremes(evidence, rates.long.plain)
        bias = np.take_along_axis(least.mean - plain, leader[:, None], axis=-1) - (most.mean - plain)
        return of_short + _lead(long, long, leader, spread) + np.minimum(bias, 0)

    # No delay model here: use closed pulls alone, or all pulls with the open ones at their extremes.
    closed = _by_step(evidence, comparable & evidence.closed_blocks()[:, None, None])
    unanswered = (sums.weight - closed.weight) - (sums.long_weight - closed.long_weight)
    final = _Means.of(closed, closed.long_weighted, closed.weight)
    worst, best = (_Means.of(sums, sums.long_weighted + extra, sums.weight) for extra in (0, unanswered))
    spread = dispersion(totals.pulls, totals.long_sum, totals.long_squares)
    return of_short + np.maximum(_lead(final, final, leader, spread), _lead(worst, best, leader, spread))


def _by_step(evidence: Evidence, counted: Bools) -> Sums:
    periods = evidence.over_time()[1]
    blocks = periods.blocks
    _, into = distinct(np.array([blocks.step, blocks.offer, blocks.slot]))
    order = into.argsort(kind="stable")
    firsts = np.flatnonzero(np.diff(into[order], prepend=-1))
    return Sums(*(np.add.reduceat((field * counted)[order], firsts) for field in periods.sums))


def _lead(worst: _Means, best: _Means, leader: Ints, spread: Floats) -> Floats:
    """The lower end of a Mantel-Haenszel difference, by Robbins's normal-mixture boundary.

    The error rate is split among the arms that could win, each of which can err on one side only.
    `spread` is each arm's dispersion.
    """
    mine = _Means(*(np.take_along_axis(field, leader[None, :, None], axis=-1) for field in worst))
    both = mine.size + best.size
    weight, difference = ratio(mine.size * best.size, both), mine.mean - best.mean
    shared = ratio(mine.size * mine.mean + best.size * best.mean, both)  # what equal arms would both have
    my_spread = np.take_along_axis(spread, leader[:, None], axis=-1)
    unit = np.maximum(spread, my_spread)
    variances = weight * shared * (1 - shared) * both / np.maximum(both - 1, 1) * unit
    pooled = ratio((weight * difference).sum(axis=0), weight.sum(axis=0))
    # One step that is far out, as when rates jump under a policy that plays arms in long runs, must not decide alone.
    residuals = weight * (difference - pooled)
    outlying = np.maximum(residuals - _FAR_OUT * np.sqrt(variances) - unit, 0).sum(axis=0)
    variance = np.maximum(variances.sum(axis=0), (residuals**2).sum(axis=0) / _ORDINARY_SCATTER)
    scale = _TIGHTEST_AT * unit**2
    arms = total(np.ones_like(spread))
    boundary = np.sqrt(
        (variance + scale) * (2 * np.log(np.maximum(arms, 2) / (2 * ERROR_RATE)) + np.log1p(variance / scale))
    )
    return np.maximum(pooled - ratio(boundary + outlying, weight.sum(axis=0)), -1)
