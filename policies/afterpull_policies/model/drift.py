"""How each arm's own effect has moved, apart from what all arms share.

Every boundary between periods is a moment at which an arm may have changed. The evidence for each is how the arm
did against the others, before and after. What came before a likely change is rescaled to the present, and counts
for less the less is known of the change. With no sign of one, all evidence counts.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, total
from ..evidence.periods import Periods, distinct
from .level import Counts, Fit, fit

CHANGES_PER_LIFE = 0.05  # the prior for one arm over the experiment so far; each change that is found raises it
_CHANGE_VARIANCE = 0.5**2  # of the logarithm of the factor by which an arm changes
_JUMPS_PER_LIFE = 0.5
_OWN_JUMP_ODDS = 0.5  # that a jump in the busiest arm's rate is its own, and not the level's
_LEVEL_WOBBLE = 0.03**2  # a variance; the level moves this much without anything having happened
_LOOK_BACK = 3.0  # a rate after a moment is compared with this many times as many pulls before it
_SAME_JUMP = 5  # boundaries this close together are rival dates for one jump
_SMOOTHING = 0.25  # events
_REMOTE = 0.2
_DISCOUNT = 0.95  # where nothing has been seen, smoothing must not pass for evidence
_CAUTION = 1.3  # the normal approximation is too sure of itself far out, most of all at high rates
_LIKELY = 0.8
_SEARCHES = 4
_SEARCHES_FOR_ONE_ARM = 2
_LARGEST_LOG = 60.0
_USUAL_EVENTS = 10.0  # a stratum with fewer is mostly taken to be like the rest


class Timeline(NamedTuple):
    """The periods of some blocks, and the boundaries between them."""

    starts: Ints  # each period's first block
    period_of: Ints  # each block's period
    pulls: Floats  # each period's share of them
    hazard: Floats  # (boundaries, 1, 1): the share of the experiment's life that each stands for
    look_back: Ints  # for each boundary, the first period that counts as just before it
    stratum_of: Ints  # each block's stratum

    @classmethod
    def of(cls, periods: Periods) -> "Timeline":
        starts, by_block = periods.period_starts(), periods.sums.pulls.sum(axis=(1, 2))
        period_of = starts.searchsorted(np.arange(len(by_block)), side="right") - 1
        pulls = np.bincount(period_of, by_block) / max(by_block.sum(), 1)
        before = pulls.cumsum()[:-1]
        hazard = ((pulls[:-1] + pulls[1:]) / 2).astype(np.float32)[:, None, None]
        look_back = np.minimum(before.searchsorted(before - _LOOK_BACK * (1 - before)), np.arange(len(before)))
        return cls(starts, period_of, pulls, hazard, look_back, _strata(periods))

    def by_period(self, by_block: Floats) -> Floats:
        return by_block if len(self.starts) == len(by_block) else np.add.reduceat(by_block, self.starts)

    def by_block(self, by_period: Floats) -> Floats:
        return by_period if len(self.starts) == len(self.period_of) else by_period[self.period_of]


class Course(NamedTuple):
    """How the arms came to be as they are now. The first three have the shape (periods, runs, arms)."""

    trend: Floats  # the logarithm of an arm's effect then, less its effect now
    variance: Floats  # of that
    change: Floats  # the probability that the arm changed as the period ended
    counts: Counts  # rescaled to the present, and discounted
    fit: Fit


def follow(counts: Counts, fitted: Fit, timeline: Timeline, doubt: Floats, search: int = 0) -> Course:
    """`doubt` (periods, runs, 1) is how far each period's exposure may be wrong, as a relative variance.

    One arm's change makes all others seem to change the other way, so the first searches blame a single arm.
    Runs in which a change is found are searched again, with that change allowed for.
    """
    change, size, variance = _changes(counts, fitted, timeline, doubt, search)
    trend = -_from_here_on(change * size)
    variance = np.maximum(_from_here_on(change * (size**2 + variance)) - trend**2, 0)
    counts = carried(counts, fitted, timeline, trend, variance)
    fitted = fit(counts, fitted.effect * np.exp(-(timeline.by_period(fitted.share) * trend).mean(axis=0)))
    course = Course(trend, variance, _padded(change), counts, fitted)

    again = np.flatnonzero(
        (change.sum(axis=0) if search >= _SEARCHES_FOR_ONE_ARM else total(change.sum(axis=0))).max(axis=-1) > _LIKELY
    )
    if len(again) and search + 1 < _SEARCHES:
        some = Counts(*(part[:, again] for part in counts)), Fit(*(part[..., again, :] for part in fitted))
        further = follow(*some, timeline, doubt[:, again], search + 1)
        for whole, part in zip(course[:3], further[:3], strict=True):
            whole[:, again] += part
        for whole, part in zip((*counts, *fitted), (*further.counts, *further.fit), strict=True):
            whole[..., again, :] = part
    return course


def carried(counts: Counts, fitted: Fit, timeline: Timeline, trend: Floats, variance: Floats) -> Counts:
    """Old evidence as it bears on the present: information I before a change of variance v is worth I / (1 + vI)."""
    information = timeline.by_period(fitted.observed * fitted.share * (1 - fitted.share)).cumsum(axis=0)
    loss = _from_here_on((variance[:-1] - variance[1:]) * information[:-1])
    kept = timeline.by_block(1 / (1 + np.maximum(loss, 0)))
    return Counts(counts.events * kept, counts.exposure * kept * timeline.by_block(np.exp(trend)))


def _changes(
    counts: Counts, fitted: Fit, timeline: Timeline, doubt: Floats, search: int
) -> tuple[Floats, Floats, Floats]:
    """At each boundary, the probability that each arm changed, and the mean and variance of the change if so."""
    from_itself = counts.events * fitted.share
    predicted = fitted.observed * fitted.share
    won_before, won_after = _either_side(timeline.by_period(counts.events - from_itself))
    lost_before, lost_after = _either_side(timeline.by_period(predicted - from_itself))
    before, before_variance = _log_ratio(won_before, lost_before)
    after, after_variance = _log_ratio(won_after, lost_after)
    seen, noise = after - before, before_variance + after_variance

    # An arm with all the traffic has no rival to be measured against. Its change shows only as a jump in its own rate,
    # which may just as well be one in the level.
    traffic = timeline.by_period(fitted.expected * fitted.share)
    then, since = (part / (total(part) + 1e-12) for part in (traffic[:-1], _from_here_on(traffic[1:])[:-1]))
    busiest = then.argmax(axis=-1, keepdims=True)
    jumped, jump, jump_variance = _jumps(_in_any_stratum(counts, fitted, timeline), busiest, timeline, doubt)
    suspicion = _OWN_JUMP_ODDS * jumped * then**2 * (np.arange(then.shape[-1]) == busiest)
    odds = CHANGES_PER_LIFE * 3**search * timeline.hazard * np.maximum(1 - since, 0) + suspicion + 1e-20
    suspected = suspicion / odds
    prior = suspected * jump
    prior_variance = suspected * (jump_variance + jump**2) + (1 - suspected) * _CHANGE_VARIANCE - prior**2

    spread = noise + prior_variance
    log_odds = np.log(odds) + (np.log(noise / spread) + seen**2 / noise - (seen - prior) ** 2 / spread) / 2
    rivals = (0, 2) if search < _SEARCHES_FOR_ONE_ARM else (0,)
    highest = log_odds.max(axis=rivals, keepdims=True, initial=0)
    weight = np.exp(np.maximum(log_odds - highest, -_LARGEST_LOG))
    change = weight / (weight.sum(axis=rivals, keepdims=True) + np.exp(-np.minimum(highest, _LARGEST_LOG)))
    # A remote chance of a large change is no reason to doubt an arm a little; checking takes care of it.
    changed = change.sum(axis=0)
    change *= changed**2 * (1 + _REMOTE**2) / (changed**2 + _REMOTE**2)
    size = prior + prior_variance / spread * (seen - prior)
    if search >= _SEARCHES_FOR_ONE_ARM:
        size *= 1 - 1 / size.shape[-1]
    return change, size, prior_variance * noise / spread


def _strata(periods: Periods) -> Ints:
    blocks = periods.blocks
    return distinct(np.array([blocks.offer, blocks.slot]))[1]


def _in_any_stratum(counts: Counts, fitted: Fit, timeline: Timeline) -> Counts:
    """Allow for each stratum's usual level, so that a burst of poorer visitors is no jump in their arm's rate."""
    if not timeline.stratum_of.any():
        return counts
    observed, expected = np.zeros((2, timeline.stratum_of.max() + 1, *fitted.observed.shape[1:]), counts.events.dtype)
    np.add.at(observed, timeline.stratum_of, fitted.observed)
    np.add.at(expected, timeline.stratum_of, fitted.expected)
    expected *= observed.sum(axis=0) / expected.sum(axis=0)
    level = (observed + _USUAL_EVENTS) / (expected + _USUAL_EVENTS)
    return counts._replace(exposure=counts.exposure * level[timeline.stratum_of])


def _jumps(counts: Counts, arm: Ints, timeline: Timeline, doubt: Floats) -> tuple[Floats, Floats, Floats]:
    """At each boundary, the probability that the plain rate of its `arm` jumped, and the jump's mean and variance."""
    boundary, run = np.arange(len(arm))[:, None, None], np.arange(arm.shape[1])[:, None]

    def either_side(by_period: Floats) -> tuple[Floats, Floats]:
        running = _padded(by_period[::-1].cumsum(axis=0, dtype=float)[::-1])
        after = running[boundary + 1, run, arm]
        return running[timeline.look_back[:, None, None], run, arm] - after, after

    events, exposure = map(timeline.by_period, counts)
    (seen_before, seen_after), (due_before, due_after) = either_side(events), either_side(exposure)
    doubt_after = _from_here_on((total(exposure) * doubt)[1:])[:-1] / (_from_here_on(total(exposure)[1:])[:-1] + 1e-12)
    rate = (seen_before + seen_after + _SMOOTHING) / (due_before + due_after + _SMOOTHING)
    before, before_variance = _log_ratio(seen_before, due_before * rate)
    after, after_variance = _log_ratio(seen_after, due_after * rate)
    seen = after - before
    noise = before_variance + after_variance + _LEVEL_WOBBLE + doubt_after
    shrink = _CHANGE_VARIANCE / (_CHANGE_VARIANCE + noise)
    log_factor = (np.log(1 - shrink) + shrink * seen**2 / noise) / 2
    odds = _JUMPS_PER_LIFE * timeline.hazard * np.exp(np.minimum(log_factor, 10 * _LARGEST_LOG))
    rivals = np.tensordot(np.abs(boundary[..., 0] - boundary[:, 0, 0]) <= _SAME_JUMP, odds, 1)
    jumped, jump, variance = (part.astype(np.float32) for part in (odds / (1 + rivals), shrink * seen, shrink * noise))
    return np.where(jumped > 1e-12, jumped, 0), jump, variance


def _log_ratio(observed: Floats, expected: Floats) -> tuple[Floats, Floats]:
    """With its variance, which is taken between the two counts so that it holds for small ones."""
    observed, expected = np.maximum(observed, 0) + _SMOOTHING, np.maximum(expected, 0) + _SMOOTHING
    information = np.sqrt(observed * expected) - _SMOOTHING**2 / (observed + expected - _SMOOTHING) * _DISCOUNT
    return np.log(observed / expected), _CAUTION / information


def _either_side(by_period: Floats) -> tuple[Floats, Floats]:
    """The sums before and after each boundary."""
    return by_period[:-1].cumsum(axis=0), by_period[:0:-1].cumsum(axis=0)[::-1]


def _from_here_on(by_boundary: Floats) -> Floats:
    """For each period, the sum over the boundaries that follow it."""
    return _padded(by_boundary[::-1].cumsum(axis=0)[::-1])


def _padded(by_boundary: Floats) -> Floats:
    return np.concatenate([by_boundary, np.zeros_like(by_boundary, shape=(1, *by_boundary.shape[1:]))])
