"""Each arm's two rates under like conditions: over its life, and now."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Floats, ratio, total
from ..evidence.evidence import Evidence
from .delay import Projection, project
from .drift import Course, Timeline, carried, follow
from .level import Adjustment, Counts, Fit, adjustment, fit
from .sample import Sample, short_sample

_UNSURE_OF_DELAY = 0.15  # how wrong the exposure of the youngest pulls may be, as a share of it
_LOOSELY_FOLLOWS = 0.5  # a change in the short rate moves the long one as much, give or take this share of it
_STEADY_EVENTS = 10.0  # the short level of a period with fewer events than this is mostly taken as the usual one
_LOWEST_LEVEL = 0.2
_IMPLAUSIBLE_SILENCE = 10.0  # expected events


@dataclass(frozen=True)
class Rate:
    """One kind of reward. `plain` takes no account of conditions."""

    plain: Sample
    counts: Counts
    fit: Fit
    course: Course

    @cached_property
    def to_lifetime(self) -> Adjustment:
        return adjustment(self.counts, self.counts, self.fit)

    @cached_property
    def to_present(self) -> Adjustment:
        """The arm as it is now, at the experiment's mean level."""
        return adjustment(self.counts, self.course.counts, self.course.fit)

    @property
    def lifetime(self) -> Sample:
        return self.to_lifetime.of(self.plain)

    @property
    def present(self) -> Sample:
        return self.to_present.of(self.plain)


@dataclass(frozen=True)
class Rates:
    short: Rate
    long: Rate
    projection: Projection
    timeline: Timeline
    short_level: Floats  # (periods, runs, 1), relative to its mean

    @classmethod
    def of(cls, evidence: Evidence) -> "Rates":
        _, periods = evidence.over_time()
        sums, timeline, plain = periods.sums, Timeline.of(periods), short_sample(evidence)
        counts = Counts.of(sums.short_sum, sums.pulls if evidence.rules.silence_is_zero else sums.short_count, plain)
        heard = _until_silence(counts, timeline, evidence)
        fitted = fit(heard)
        certain = np.zeros((len(timeline.starts), len(plain.mean), 1))
        short = Rate(plain, counts, fitted, follow(heard, fitted, timeline, certain))

        # Long rewards are expected to move with short ones, so only what they do beyond that is a change of theirs.
        projection, (level, level_doubt) = project(evidence), _level_of(short.course.fit, timeline)
        counts = Counts.of(sums.long_sum, projection.block_exposure, projection.long)
        fitted = fit(counts)
        trend, variance = short.course.trend, short.course.variance
        reliable = _until_silence(counts, timeline, evidence).times(projection.reliability.astype(counts.events.dtype))
        following = carried(reliable, fitted, timeline, trend, variance + (_LOOSELY_FOLLOWS * trend) ** 2)
        by_block = timeline.by_block(level)
        unarrived = 1 - _arrived_share(counts.exposure, sums.pulls, timeline)
        doubt = (_UNSURE_OF_DELAY * unarrived) ** 2 + level_doubt
        scaled = Counts(following.events, following.exposure * by_block)
        course = follow(scaled, fit(scaled, fitted.effect), timeline, doubt)
        unscaled = Counts(course.counts.events, course.counts.exposure / by_block)
        course = course._replace(counts=unscaled, fit=course.fit._replace(expected=course.fit.expected / by_block))
        return cls(short, Rate(projection.long, counts, fitted, course), projection, timeline, level)

    @property
    def changes(self) -> Floats:
        """(runs, 1): how many changes the arms are believed to have made."""
        return total((self.short.course.change + self.long.course.change).sum(axis=0))


def _until_silence(counts: Counts, timeline: Timeline, evidence: Evidence) -> Counts:
    """If every arm's rewards stop at once, it is the reporting that has stopped: until those pulls close."""
    events, exposure = total(counts.events), total(counts.exposure)
    silent = timeline.by_block(timeline.by_period(events)[::-1].cumsum(axis=0)[::-1]) == 0
    missed = (exposure * silent).sum(axis=0) * events.sum(axis=0) / ((exposure * ~silent).sum(axis=0) + 1)
    return counts.times(~(silent & (missed > _IMPLAUSIBLE_SILENCE)) | evidence.closed_blocks()[:, None, None])


def _level_of(fitted: Fit, timeline: Timeline) -> tuple[Floats, Floats]:
    """Each period's level relative to the mean, and a relative variance that allows for its noise."""
    observed, expected = timeline.by_period(fitted.observed), timeline.by_period(fitted.expected)
    expected = expected * (observed.sum(axis=0) / expected.sum(axis=0))
    level = np.maximum((observed + _STEADY_EVENTS) / (expected + _STEADY_EVENTS), _LOWEST_LEVEL)
    since = expected[::-1].cumsum(axis=0)[::-1]
    return level, since / (since + _STEADY_EVENTS) ** 2


def _arrived_share(exposure: Floats, pulls: Floats, timeline: Timeline) -> Floats:
    share = ratio(timeline.by_period(total(exposure)).astype(float), timeline.by_period(total(pulls)))
    return ratio(share, share.max(axis=0))
