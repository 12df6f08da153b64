"""What the evidence of one run says, whatever policy gathered it. All values are on the [0, 1] scale."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..evidence.evidence import Evidence
from ..model.beliefs import share_of_wins
from ..model.level import Adjustment
from ..model.link import posterior
from ..model.rates import Rate, Rates
from ..model.sample import Sample
from .band import Band
from .clustering import design_effect
from .delay_curve import DelayCurve
from .extremes import long_extremes
from .linking import to_lifetime, to_present
from .present_level import present_level

_POSTERIOR_REPEATS = 8
_SMALL_CHANGE = 0.04
_CHANGE_ERROR = 0.15
_MANY_ARMS = 100  # past this, the posterior is drawn once
_ROUNDING = 1e-9  # what sums are left with when all of their terms have been taken back


class Estimates(NamedTuple):
    short: Band
    long: Band
    objective: Band

    @classmethod
    def of(cls, short: Band, long: Band, kappa: float) -> "Estimates":
        return cls(short, long, long.plus(kappa, short))


@dataclass(frozen=True)
class Summary:
    plain: Estimates  # with no regard to conditions
    lifetime: Estimates  # as if every arm had met the same conditions: the experiment's average ones
    current: Estimates  # each arm as it is now, under today's conditions
    probability_best: Floats
    rates: Rates
    delays: DelayCurve
    long_per_short: float | None


def summarise(evidence: Evidence, contenders: int | None = None) -> Summary:
    """Only the first `contenders` arms can be best; the rest have been removed, and are evidence alone."""
    rules, totals = evidence.rules, evidence.totals
    rates, delays = Rates.of(evidence), DelayCurve.of(evidence)
    of_short, of_long = _certainty(evidence, rates)
    long_to_present = to_present(rates.long)
    short_now = of_short.of(to_present(rates.short).of(rates.short.plain))
    long_now = of_long.of(long_to_present.of(rates.long.plain))
    rng = np.random.default_rng(0)  # the same evidence always reads the same
    repeats = _POSTERIOR_REPEATS if totals.pulls.size <= _MANY_ARMS else 1
    beliefs = [posterior(short_now, long_now, rules.kappa, rng) for _ in range(repeats)]
    draws = np.concatenate([belief.objective for belief in beliefs], axis=-1)
    if not (totals.short_count.any() or totals.long_count.any()):
        draws = np.zeros_like(draws)
    believed = np.mean([belief.long for belief in beliefs], axis=0)
    extremes = long_extremes(evidence, rates.projection.long)

    def long_band(adjustment: Adjustment) -> Band:
        adjustment = adjustment._replace(size=adjustment.size * of_long.size)
        band = Band.of(adjustment.of(rates.projection.long))
        value = np.where(rates.projection.exposure >= 1, band.value, believed.clip(band.lower, band.upper))
        band = band._replace(value=value).spanning(*map(adjustment.of, extremes))
        return _with_unseen_tail(band, evidence, delays) if rules.silence_is_zero else band

    plain = Estimates.of(
        Band.of(of_short.of(rates.short.plain)), long_band(Adjustment(np.ones(1), np.ones(1))), rules.kappa
    )
    short_ever = of_short.of(to_lifetime(rates.short).of(rates.short.plain))
    lifetime = Estimates.of(Band.of(short_ever), long_band(to_lifetime(rates.long)), rules.kappa)
    short_level = present_level(rates.short.course.fit, rates.timeline)
    beyond_short = present_level(rates.long.course.fit, rates.timeline, rates.short_level)
    current = Estimates.of(
        Band.of(short_now).times(short_level.factor, short_level.variance + _unnoticed(rates.short)),
        long_band(long_to_present).times(
            short_level.factor * beyond_short.factor,
            short_level.variance + beyond_short.variance + _unnoticed(rates.short, rates.long),
        ),
        rules.kappa,
    )

    weight = rates.projection.exposure * (rates.short.plain.size > 0)
    short_sum, long_sum = (float((weight * band.value).sum()) for band in (lifetime.short, lifetime.long))
    related = short_sum > _ROUNDING and totals.long_count.any()
    probability_best = share_of_wins(draws[:, :contenders])
    return Summary(plain, lifetime, current, probability_best, rates, delays, long_sum / short_sum if related else None)


def _certainty(evidence: Evidence, rates: Rates) -> tuple[Adjustment, Adjustment]:
    """Samples count for less where users repeat, and where an arm is judged on visitors that it seldom got."""
    inflation = np.array([design_effect(evidence, "short"), design_effect(evidence, "long")])
    if evidence.audience is not None:
        events = np.array([rate.counts.events.sum(axis=0) for rate in (rates.short, rates.long)])
        inflation += events * evidence.audience.variance[:, None]
    return Adjustment(np.ones(1), 1 / inflation[0]), Adjustment(np.ones(1), 1 / inflation[1])


def _unnoticed(*kinds: Rate) -> Floats:
    """The variance of what the drift model may have missed: a small change, or the exact size of a large one."""
    moved: Floats = np.sum([np.abs(rate.course.trend).max(axis=0) for rate in kinds], axis=0)
    return _SMALL_CHANGE**2 + (_CHANGE_ERROR * moved) ** 2


def _with_unseen_tail(long: Band, evidence: Evidence, delays: DelayCurve) -> Band:
    guess, bound = delays.still_to_come(evidence.rules.window)
    totals = evidence.totals
    if_all_convert = np.minimum((totals.long_sum + totals.pending) / np.maximum(totals.pulls, 1), 1)
    ceiling = np.maximum(Sample(if_all_convert, totals.pulls).interval()[1], long.upper)
    value = np.minimum(long.value * (1 + guess), np.maximum(if_all_convert, long.value))
    return Band(value, long.lower, np.maximum(np.minimum(long.upper * (1 + bound), ceiling), value))


def lift(sides: Evidence) -> tuple[Band, Band]:
    """The objectives of a holdout's control side and its treated side, and the second less the first.

    The sides split every kind of traffic in one fixed ratio, so they have the same audience, and their plain means
    are already under like conditions.
    """
    objective = summarise(replace(sides, audience=None)).plain.objective
    return objective, objective.arm(1).minus(objective.arm(0))
