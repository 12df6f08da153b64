"""Each arm's two rates under like conditions: over its life, and now."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Floats, ratio, total
from ..evidence.evidence import Evidence
from .delay import Projection, project
from .drift import Course, Timeline, carried, follow
from .level import Adjustment, Counts, Fit, adjustment, events_per_reward, fit
from .sample import Sample, short_sample

_UNSURE_OF_DELAY = 0.15  # how wrong the exposure of the youngest pulls may be, as a share of it
_LOOSELY_FOLLOWS = 0.5  # a change in the short rate moves the long one as much, give or take this share of it
_STEADY_EVENTS = 10.0  # the short level of a period with fewer events than this is mostly taken as the usual one
_HIGH_RATE = 0.9
_LOWEST_LEVEL = 0.2
_IMPLAUSIBLE_SILENCE = 10.0  # expected events


@dataclass(frozen=True)
class Rate:
    """One kind of reward. `plain` takes no account of conditions."""

    plain: Sample
    events_per_reward: Floats
    plain_counts: Counts
    counts: Counts  # with each arm's audience allowed for
    fit: Fit
    course: Course
    change_variance: Floats  # (blocks, runs, arms): of the logarithm of the change since each block

    @cached_property
    def present(self) -> Sample:
        """The arm as it is now, at the experiment's mean level."""
        adjusted = adjustment(self.plain_counts, self.course.counts, self.course.fit)
        return self.allowing_for_changes(adjusted).of(self.plain)

    def allowing_for_changes(self, adjusted: Adjustment) -> Adjustment:
        """As far as an arm's evidence is from before a change, the arm is no better known than that change is."""
        exposure = self.course.counts.exposure
        variance = ratio((exposure * self.change_variance).sum(axis=0, dtype=float), exposure.sum(axis=0, dtype=float))
        mean, size = adjusted.of(self.plain)
        return adjusted._replace(size=adjusted.size / (1 + variance * size * mean / (1 - np.minimum(mean, _HIGH_RATE))))


@dataclass(frozen=True)
class Rates:
    short: Rate
    long: Rate
    projection: Projection
    timeline: Timeline
    short_level: Floats  # (periods, runs, 1), relative to its mean

    @classmethod
    def of(cls, evidence: Evidence) -> "Rates":
        periods = evidence.over_time()[1]
        timeline, projection = Timeline.of(periods), project(evidence)
        audiences = (1.0, 1.0) if evidence.audience is None else evidence.audience.by_block(periods.blocks.step)
        short = _short_rate(evidence, timeline, audiences[0])
        long = _long_rate(evidence, timeline, audiences[1], projection, short.course)
        return cls(short, long, projection, timeline, level_of(short.course.fit, timeline)[0])

    @property
    def changes(self) -> Floats:
        """(runs, 1): how many changes the arms are believed to have made."""
        return total((self.short.course.change + self.long.course.change).sum(axis=0))


def _short_rate(evidence: Evidence, timeline: Timeline, audience: Floats | float) -> Rate:
    sums, plain = evidence.over_time()[1].sums, short_sample(evidence)
    unit = events_per_reward(sums.short_sum, plain)
    plain_counts = Counts.of(sums.short_sum * unit, sums.pulls if evidence.rules.silence_is_zero else sums.short_count)
    counts = plain_counts._replace(exposure=plain_counts.exposure * audience)
    heard = _until_silence(counts, timeline, evidence)
    fitted, no_doubt = fit(heard), np.zeros((len(timeline.starts), len(plain.mean), 1))
    course = follow(heard, fitted, timeline, no_doubt)
    return Rate(plain, unit, plain_counts, counts, fitted, course, timeline.by_block(course.variance))


def _long_rate(
    evidence: Evidence, timeline: Timeline, audience: Floats | float, projection: Projection, short: Course
) -> Rate:
    """Long rewards are expected to move with short ones, so only what they do beyond that is a change of theirs."""
    sums = evidence.over_time()[1].sums
    unit = events_per_reward(sums.long_sum, projection.long)
    plain_counts = Counts.of(sums.long_sum * unit, projection.block_exposure)
    counts = plain_counts._replace(exposure=plain_counts.exposure * audience)
    fitted = fit(counts)
    reliable = _until_silence(counts, timeline, evidence).times(projection.reliability.astype(counts.events.dtype))
    following = carried(reliable, fitted, timeline, short.trend, short.variance + (_LOOSELY_FOLLOWS * short.trend) ** 2)

    level, level_doubt = level_of(short.fit, timeline)
    doubt = level_doubt + (_UNSURE_OF_DELAY * (1 - _arrived_share(plain_counts.exposure, sums.pulls, timeline))) ** 2
    level = timeline.by_block(level)
    scaled = following._replace(exposure=following.exposure * level)
    course = follow(scaled, fit(scaled, fitted.effect), timeline, doubt)
    course = course._replace(
        counts=course.counts._replace(exposure=course.counts.exposure / level),
        fit=course.fit._replace(expected=course.fit.expected / level),
    )
    return Rate(
        projection.long, unit, plain_counts, counts, fitted, course, timeline.by_block(course.variance + short.variance)
    )


def _until_silence(counts: Counts, timeline: Timeline, evidence: Evidence) -> Counts:
    """If every arm's rewards stop at once, it is the reporting that has stopped: until those pulls close."""
    events, exposure = total(counts.events), total(counts.exposure)
    silent = timeline.by_block(timeline.by_period(events)[::-1].cumsum(axis=0)[::-1]) == 0
    missed = (exposure * silent).sum(axis=0) * events.sum(axis=0) / ((exposure * ~silent).sum(axis=0) + 1)
    return counts.times(~(silent & (missed > _IMPLAUSIBLE_SILENCE)) | evidence.closed_blocks()[:, None, None])


def level_of(fitted: Fit, timeline: Timeline) -> tuple[Floats, Floats]:
    """Each period's level relative to the mean, and a relative variance that allows for its noise."""
    observed, expected = timeline.by_period(fitted.observed), timeline.by_period(fitted.expected)
    expected = expected * (observed.sum(axis=0) / expected.sum(axis=0))
    level = np.maximum((observed + _STEADY_EVENTS) / (expected + _STEADY_EVENTS), _LOWEST_LEVEL)
    since = expected[::-1].cumsum(axis=0)[::-1]
    return level, since / (since + _STEADY_EVENTS) ** 2


def _arrived_share(exposure: Floats, pulls: Floats, timeline: Timeline) -> Floats:
    share = ratio(timeline.by_period(total(exposure)).astype(float), timeline.by_period(total(pulls)))
    return ratio(share, share.max(axis=0))
