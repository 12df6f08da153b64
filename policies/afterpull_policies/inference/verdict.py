"""Whether one arm has won, by a test that may be looked at after every pull.

Two arms are compared within each stratum of each step, on pulls weighted by their propensities, and the differences
are pooled. Nothing that all arms share can then pass for a difference, however traffic moved between them.
"""

from typing import Literal, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ..arrays import Bools, Floats, Ints, ratio, total
from ..evidence.evidence import Evidence
from ..evidence.periods import MIXED_OFFERS, Sums, distinct, is_personalised
from ..model.rates import Rates
from ..model.sample import dispersion
from .changes import latest_changes
from .clustering import design_effect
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
    size: Floats  # how much it counts
    noise: Floats  # its variance, relative to that of one pull


class _Strata(NamedTuple):
    """The blocks of each stratum of each step, added up."""

    sums: Sums
    personalised: Bools  # (strata of steps, 1, 1)

    def means(self, weighted: Floats, weight: Floats) -> _Means:
        """`weight` is that of the pulls whose rewards are in `weighted`."""
        sums = self.sums
        mean, size = ratio(weighted, weight), ratio(sums.weight * weight, sums.weight_squares)  # Kish's size
        noise = ratio(size, size**2)
        if self.personalised.any():
            # An arm may not have met, in one step, the visitors that it is seldom shown to. Dividing by its own
            # weights would judge it on the others alone, so divide by all pulls, and let earlier steps set the size.
            pulls, usual = total(sums.pulls), ratio(total(weighted), total(weight))
            due = pulls * ratio(total(weight), total(sums.weight))
            squares = sums.weight_squares * ratio(weight, sums.weight)
            before, pulls_before = ((it * self.personalised).cumsum(axis=0) - it for it in (sums.weight_squares, pulls))
            per_pull = np.where(before > 0, ratio(before, pulls_before), ratio(sums.weight_squares, pulls))
            mean = np.where(self.personalised, usual + ratio(weighted - usual * weight, due), mean)
            size = np.where(self.personalised, ratio(due, np.maximum(per_pull, 1)) * (sums.pulls > 0), size)
            noise = np.where(self.personalised, ratio(squares, due**2), noise)
        return _Means(mean, size, noise)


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
    strata, (count, _) = _by_step(evidence, comparable), evidence.known_short()
    sums, of_short = strata.sums, np.zeros_like(count)

    def lead(worst: _Means, best: _Means, kind: Literal["short", "long"], count: Floats) -> Floats:
        spread = dispersion(count, getattr(totals, f"{kind}_sum"), getattr(totals, f"{kind}_squares"))
        return _lead(worst, best, leader, spread, design_effect(evidence, kind, versus=leader))

    if rules.kappa:
        short = strata.means(sums.short_weighted, sums.weight if rules.silence_is_zero else sums.short_weight)
        of_short = rules.kappa * lead(short, short, "short", count)

    if not rules.silence_is_zero:
        long = strata.means(sums.long_weighted, sums.long_weight)
        # The rewards that have come may not be like those to come. That can count against the leader, never for it.
        plain, (least, most) = ratio(totals.long_sum, totals.long_count), long_extremes(evidence, rates.long.plain)
        bias = np.take_along_axis(least.mean - plain, leader[:, None], axis=-1) - (most.mean - plain)
        return np.asarray(of_short + lead(long, long, "long", totals.long_count) + np.minimum(bias, 0))

    # No delay model here: use closed pulls alone, or all pulls with the open ones at their extremes.
    closed = _by_step(evidence, comparable & evidence.closed_blocks()[:, None, None])
    unanswered = (sums.weight - closed.sums.weight) - (sums.long_weight - closed.sums.long_weight)
    final = closed.means(closed.sums.long_weighted, closed.sums.weight)
    worst, best = (strata.means(sums.long_weighted + extra, sums.weight) for extra in (0, unanswered))
    return np.asarray(
        of_short + np.maximum(lead(final, final, "long", totals.pulls), lead(worst, best, "long", totals.pulls))
    )


def _by_step(evidence: Evidence, counted: Bools) -> _Strata:
    periods = evidence.over_time()[1]
    (_, offer, _), into = distinct(np.array([periods.blocks.step, periods.blocks.offer, periods.blocks.slot]))
    adding = csr_array((np.ones(len(into)), (into, np.arange(len(into)))))
    fields = [
        (adding @ (field * counted.mT).reshape(len(into), -1)).reshape(-1, *field.shape[1:]).mT
        for field in periods.table
    ]
    return _Strata(Sums(*fields), is_personalised(offer)[:, None, None])


def _lead(worst: _Means, best: _Means, leader: Ints, spread: Floats, design_effect: Floats) -> Floats:
    """The lower end of a Mantel-Haenszel difference, by Robbins's normal-mixture boundary.

    The error rate is split among the arms that could win, each of which can err on one side only. `spread` is each
    arm's dispersion.
    """
    mine = _Means(*(np.take_along_axis(field, leader[None, :, None], axis=-1) for field in worst))
    both = mine.size + best.size
    weight, difference = ratio(mine.size * best.size, both), mine.mean - best.mean
    shared = np.clip(ratio(mine.size * mine.mean + best.size * best.mean, both), 0, 1)  # what equal arms would have
    unit = np.maximum(spread, np.take_along_axis(spread, leader[:, None], axis=-1))
    per_pull = shared * (1 - shared) * both / np.maximum(both - 1, 1) * unit * design_effect
    variances, weights = weight**2 * (mine.noise + best.noise) * per_pull, weight.sum(axis=0)
    pooled = ratio((weight * difference).sum(axis=0), weights)
    # One step that is far out, as when rates jump under a policy that plays arms in long runs, must not decide alone.
    residuals = weight * (difference - pooled)
    outlying = np.maximum(residuals - _FAR_OUT * np.sqrt(variances) - unit, 0).sum(axis=0)
    variance = np.maximum(variances.sum(axis=0), (residuals**2).sum(axis=0) / _ORDINARY_SCATTER)
    scale, surprise = _TIGHTEST_AT * unit**2, 2 * np.log(max(spread.shape[-1], 2) / (2 * ERROR_RATE))
    boundary = np.sqrt((variance + scale) * (surprise + np.log1p(variance / scale)))
    return np.maximum(pooled - ratio(boundary + outlying, weights), -1)
