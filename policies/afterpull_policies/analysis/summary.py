"""What the evidence of one run says, whatever policy gathered it. All values are on the [0, 1] scale."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..algorithms.thompson import share_of_wins
from ..arrays import Floats, ratio
from ..evidence.totals import Evidence
from ..models.delay import Projection, project
from ..models.link import posterior
from ..models.sample import Sample, short_sample
from .delay_curve import DelayCurve

_POSTERIOR_REPEATS = 8


class Band(NamedTuple):
    """A value and its 95% interval."""

    value: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, sample: Sample, z: float | Floats | None = None) -> "Band":
        return cls(sample.mean, *(sample.interval() if z is None else sample.interval(z)))

    def spanning(self, least: Sample, most: Sample) -> "Band":
        return Band(self.value, np.minimum(least.interval()[0], self.value), np.maximum(most.interval()[1], self.value))

    def plus(self, weight: float, other: "Band") -> "Band":
        """Interval ends add, which holds however the two rewards are correlated."""
        return Band(*(mine + weight * theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Band") -> "Band":
        """The difference of independent estimates, by Newcombe's method."""
        difference = self.value - other.value
        below = np.hypot(self.value - self.lower, other.upper - other.value)
        above = np.hypot(self.upper - self.value, other.value - other.lower)
        return Band(difference, difference - below, difference + above)

    def arm(self, arm: int) -> "Band":
        return Band(*(field[..., arm : arm + 1] for field in self))


@dataclass(frozen=True)
class Summary:
    short: Band
    long: Band
    objective: Band
    probability_best: Floats
    projection: Projection
    delays: DelayCurve
    long_per_short: float | None
    slope: float | None  # how much the long mean rises with the short one, across arms


def summarise(evidence: Evidence, contenders: int | None = None) -> Summary:
    """Only the first `contenders` arms can be best; the rest have been removed, and are evidence alone."""
    rules, totals = evidence.rules, evidence.totals
    short, projection, delays = short_sample(evidence), project(evidence), DelayCurve.of(evidence)
    rng = np.random.default_rng(0)  # the same evidence always reads the same
    repeats = _POSTERIOR_REPEATS if totals.pulls.size <= 100 else 1
    beliefs = [posterior(short, projection.long, rules.kappa, rng) for _ in range(repeats)]
    draws = np.concatenate([belief.objective for belief in beliefs], axis=-1)
    if not (totals.short_count.any() or totals.long_count.any()):
        draws = np.zeros_like(draws)

    long = Band.of(projection.long)
    believed = np.mean([belief.long for belief in beliefs], axis=0).clip(long.lower, long.upper)
    long = long._replace(value=np.where(projection.exposure >= 1, long.value, believed))
    if rules.unreported == "zero":
        long = _with_unseen_tail(long.spanning(*_extremes_within_bins(evidence, projection.long)), evidence, delays)
    else:
        long = long.spanning(*extremes_under_ignore(evidence, projection.long))

    weight = projection.exposure * (short.size > 0)
    short_weight = float((weight * short.mean).sum())
    related = short_weight > 0 and totals.long_count.any()
    return Summary(
        short=Band.of(short),
        long=long,
        objective=long.plus(rules.kappa, Band.of(short)),
        probability_best=share_of_wins(draws[:, :contenders]),
        projection=projection,
        delays=delays,
        long_per_short=float((weight * long.value).sum()) / short_weight if related else None,
        slope=float(np.mean([belief.slope for belief in beliefs])) if related else None,
    )


def _with_unseen_tail(long: Band, evidence: Evidence, delays: DelayCurve) -> Band:
    guess, bound = delays.still_to_come(evidence.rules.window)
    totals = evidence.totals
    if_all_convert = np.minimum((totals.long_sum + totals.pending) / np.maximum(totals.pulls, 1), 1)
    ceiling = np.maximum(Sample(if_all_convert, totals.pulls).interval()[1], long.upper)
    value = np.minimum(long.value * (1 + guess), np.maximum(if_all_convert, long.value))
    return Band(value, long.lower, np.maximum(np.minimum(long.upper * (1 + bound), ceiling), value))


def _extremes_within_bins(evidence: Evidence, long: Sample) -> tuple[Sample, Sample]:
    """Where delays lie within their bin is unknown, and matters while a surge of pulls is passing through it."""
    least, most = long, long
    for other in (project(evidence, place).long for place in (0, 1)):
        least = Sample(*np.where(other.interval()[0] < least.interval()[0], other, least))
        most = Sample(*np.where(other.interval()[1] > most.interval()[1], other, most))
    return least, most


def extremes_under_ignore(evidence: Evidence, long: Sample) -> tuple[Sample, Sample]:
    """The least and the most that each arm's long mean may be, given its projection.

    While its rewards are all alike, another kind may just be slower, so its pending pulls may be anything.
    """
    least, most = _extremes_within_bins(evidence, long)
    totals = evidence.totals
    sums, size = totals.long_sum, totals.long_count + totals.pending
    alike = (totals.pending > 0) & (totals.long_squares * totals.long_count <= sums**2 * (1 + 1e-9))
    none, every = (Sample(ratio(end, size).clip(0, 1), size) for end in (sums, sums + totals.pending))
    return Sample(*np.where(alike, none, least)), Sample(*np.where(alike, every, most))


def lift(groups: Evidence) -> tuple[Band, Band]:
    """The objectives of a control group and a treated one, in that order, and the second less the first."""
    objective = summarise(groups).objective
    return objective, objective.arm(1).minus(objective.arm(0))
