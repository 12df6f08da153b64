"""The share of a signal's events that have arrived, by period: the chain ladder. It assumes no shape.

    events by arm, period and delay ~ Poisson(pulls that are old enough × arm's rate × period's level × delay's share)

All arms share one curve of delays, unless an arm's events come sooner or later than that curve predicts.
"""

from functools import cached_property

import numpy as np
from scipy.special import expit, logit

from ..arrays import TINY, Bools, Floats, ratio, total
from .reporting import Reporting
from .triangle import Triangle

LEVEL_EVENTS = 20.0  # a prior: a period with fewer expected events is mostly taken to have the usual level
_TOLERANCE, _OWN_TOLERANCE, _MOST_ITERATIONS = 0.005, 0.25, 20
_OWN_CURVES, _OWN_CURVES_WEIGHT = 0.05, 4.0  # a prior for the share of arms that have one, and its weight in arms
_SHIFT_VARIANCE = 0.5  # of an own curve's mean log delay, relative to the variance of one event's
_BIN_VARIANCE = 0.01  # of a log delay within its bin
_POOLED_EVENTS = 0.5  # an arm's own curve starts as this many events from the shared one
_UNEVEN_TIMING = 0.1  # how far arms' pulls differ in time within a period, as a share of the most that they could
_EXTREME_PLACES = (-0.5, 1.5)  # in a bin: a batch of events may all come a little sooner or later than the others
_NEARLY_ALL = 0.02
_AT_ONCE, _BACKLOG_ODDS = 0.6, 20.0  # the first is the events' mean delay over their pulls' mean age
_CHANCE = 3.0  # standard errors
_MISSED_EVENTS = 30.0  # if so many were due and none came, reporting has stopped


class Delay:
    """Unless they say otherwise, arrays by bin or by period have the shape (runs, arms or 1, those)."""

    def __init__(self, triangle: Triangle, reporting: Reporting, has_stopped: Bools) -> None:
        self.triangle, self.reporting = triangle, reporting
        self.streams = reporting.streams(has_stopped)
        self.events: Floats = total(triangle.by_delay)  # (runs, arms, 1)
        self.any_events: Bools = self.events.sum(axis=1, keepdims=True) > 0
        self._reach = triangle.reach(self.streams)
        self.shared_curve, self._shared_arrived, level = _chain_ladder(triangle, self._reach)
        self.own: Floats = _has_own_curve(triangle, self._reach, self.shared_curve, self._shared_arrived)
        self._exposed = (triangle.pulls * level) @ self._reach
        own_curve, self._own_inflation = _own_curve(triangle, self._exposed, self.shared_curve)
        self._own_exposure = ratio(*(total(self._exposed * it) + 1 for it in (own_curve, self.shared_curve)))
        self.curve: Floats = self.shared_curve + self.own * (own_curve - self.shared_curve)
        self.arrived: Floats = np.where(self.any_events, self.curve @ self._reach.mT, triangle.is_final)
        self.is_backlog = _is_backlog(triangle, reporting.latest, self.arrived)
        if self.is_backlog.any():
            self.arrived = np.where(self.is_backlog[..., None], triangle.made_by(reporting.latest), self.arrived)

    @classmethod
    def fit(cls, triangle: Triangle, reporting: Reporting) -> "Delay":
        """If all arms' events stop at once, it is the reporting that has stopped: until those pulls close."""
        delay = cls(triangle, reporting, np.zeros(len(triangle.pulls), bool))
        has_stopped = delay.has_been_silent(patience=0)
        return cls(triangle, reporting, has_stopped) if has_stopped.any() else delay

    @property
    def until(self) -> Floats:
        return np.asarray(sum(share * until for share, until in self.streams))

    @cached_property
    def shared_error(self) -> Floats:
        """(runs, 1, periods): the standard error of `arrived` that all arms share, relative to it.

        It comes from not knowing where in their bins the delays lie, and from the curve's own noise.
        """
        soonest, latest = (self.shared_curve @ it.mT for it in self._extreme_reaches)
        arrived, events = np.maximum(self._shared_arrived, TINY), self.events.sum(axis=1, keepdims=True)
        variance = (soonest - latest) ** 2 / 16 + arrived * np.maximum(1 - arrived, 0) / (events + 1)
        return np.asarray(np.minimum(np.sqrt(variance) / arrived, 1))

    @cached_property
    def shared_variance(self) -> Floats:
        """(runs, 1): of the logarithm of all arms' rates, from the long delays that few pulls have had time to show."""
        exposed = np.maximum(self._exposed.sum(axis=1, keepdims=True), TINY)
        inflation = total(self.shared_curve * exposed) * total(self.shared_curve / exposed)
        return np.asarray((np.maximum(inflation - 1, 0) / (self.events.sum(axis=1, keepdims=True) + 1))[..., 0])

    @property
    def own_variance(self) -> Floats:
        """(runs, arms): of the logarithm of an arm's rate, from the curve that may be its own, and its bins."""
        soonest, latest = (total((self.triangle.pulls @ it) * self.curve) for it in self._extreme_reaches)
        of_bins = ratio(soonest - latest, 2 * (soonest + latest)) ** 2
        return np.asarray((self.own * ((1 - self.own) * np.log(self._own_exposure) ** 2 + of_bins))[..., 0])

    def overdispersion(self, expected: Floats) -> Floats:
        """How much more the events of each arm and period vary for the errors in `arrived` that are the arm's own.

        Its pulls may lie earlier or later in the period than the others', and a curve of its own rests on few events.
        """
        passing = self.shared_curve @ np.mean([np.sqrt(it * (1 - it)) for it in self._extreme_reaches], axis=0).mT
        timing = _UNEVEN_TIMING * np.minimum(ratio(passing, self._shared_arrived), 1) ** 2
        to_come, exposure = np.maximum(1 - self.arrived, 0), self.triangle.pulls * self.arrived
        usually_to_come = ratio(total(exposure * to_come), total(exposure)) + _NEARLY_ALL
        of_own_curve = expected * self.shared_error**2 + to_come * (self._own_inflation / usually_to_come)
        return np.asarray(1 + expected * timing + self.own * of_own_curve)

    @cached_property
    def _extreme_reaches(self) -> list[Floats]:
        return [self.triangle.reach(self.streams, place) for place in _EXTREME_PLACES]

    def has_been_silent(self, patience: float) -> Bools:
        """(runs,): whether many more events were due, that long ago, than had come. Each period's are counted apart.

        A period that has had its events misses none, even if they came sooner than the curve says.
        """
        missed, runs = np.zeros(len(self.curve)), np.flatnonzero(self.reporting.is_quiet)
        if len(runs):
            before, by_now = (
                self.triangle.pulls[runs] * (self.curve[runs] @ self.triangle.older(until[runs], place).mT)
                for until, place in ((self.reporting.latest, 0), (self.reporting.due_by - patience, 1))
            )
            rate, least_rate = (self.events[runs] / np.maximum(total(it), 1) for it in (before, by_now))
            seen = self.triangle.by_period[runs].sum(axis=1)
            lacking = (least_rate * by_now).sum(axis=1) - seen - _CHANCE * np.sqrt(seen)
            missed[runs] = np.minimum((rate * (by_now - before)).sum(axis=1), np.maximum(lacking, 0)).sum(axis=-1)
        return missed > _MISSED_EVENTS


def _chain_ladder(triangle: Triangle, reach: Floats) -> tuple[Floats, Floats, Floats]:
    """The likeliest curve, and each period's arrived share and level, by iterative proportional fitting."""
    by_delay, by_period = (it.sum(axis=1, keepdims=True) for it in (triangle.by_delay, triangle.by_period))
    by_arm, pulls = total(triangle.by_period), triangle.pulls
    final = pulls.sum(axis=1, keepdims=True)
    arrived, level = np.zeros_like(final), np.ones_like(final)
    for _ in range(_MOST_ITERATIONS):
        curve = _shares(ratio(by_delay, final @ reach))
        arrived, before = curve @ reach.mT, arrived
        usual = ratio(by_arm, pulls @ (arrived * level).mT + 1e-3).mT @ pulls
        level = (by_period + LEVEL_EVENTS) / (usual * arrived + LEVEL_EVENTS)
        final = usual * level
        if np.abs(arrived - before).max() < _TOLERANCE:
            break
    return curve, arrived, level


def _is_backlog(triangle: Triangle, latest: Floats, arrived: Floats) -> Bools:
    """(runs, 1): whether the events were posted together and undated, so that their delays are just their pulls' ages.

    A curve would take the young pulls' events for the first of very many. But they are as common as the old pulls'.
    """
    by_period = triangle.by_period.sum(axis=1)
    delays = triangle.by_delay.sum(axis=1) @ (triangle.lower + triangle.upper) / 2
    came_together = delays > _AT_ONCE * (by_period * (latest[:, None] - triangle.time)).sum(axis=-1)
    if not came_together.any():
        return np.zeros((len(by_period), 1), bool)

    def log_likelihood(share: Floats) -> Floats:
        exposure = triangle.pulls * share + TINY
        due = (exposure * ratio(total(triangle.by_period), total(exposure))).sum(axis=1) + TINY
        return total(by_period * np.log(due) - (by_period + LEVEL_EVENTS) * np.log(due + LEVEL_EVENTS))

    log_odds = log_likelihood(triangle.made_by(latest)) - log_likelihood(arrived)
    return np.asarray(came_together[:, None] & (log_odds > np.log(_BACKLOG_ODDS)))


def _has_own_curve(triangle: Triangle, reach: Floats, curve: Floats, arrived: Floats) -> Floats:
    """(runs, arms, 1): the probability, from the mean log delay of the arm's events, given their periods."""
    log_delay = np.log2(triangle.upper + triangle.horizon * 1e-9)
    mean, square = (ratio((curve * it) @ reach.mT, arrived) for it in (log_delay, log_delay**2))
    events = total(triangle.by_delay)
    per_event = ratio(triangle.by_period, total(triangle.by_period))
    shift = ratio(triangle.by_delay @ log_delay[:, None], events) - per_event @ mean.mT
    variance = per_event @ np.maximum(square - mean**2, 0).mT + _BIN_VARIANCE
    signal = events * _SHIFT_VARIANCE
    log_factor = (events * shift**2 / variance * signal / (1 + signal) - np.log1p(signal)) / 2
    found = expit(logit(_OWN_CURVES) + log_factor).sum(axis=1, keepdims=True)
    prior = (found + _OWN_CURVES * _OWN_CURVES_WEIGHT) / (events.shape[1] + _OWN_CURVES_WEIGHT)
    return np.asarray(expit(logit(prior) + log_factor))


def _own_curve(triangle: Triangle, exposed: Floats, shared: Floats) -> tuple[Floats, Floats]:
    """Each arm's curve if it is its own, and the factor by which that inflates the variance of its rate."""
    events, prior = total(triangle.by_delay) + 1, _POOLED_EVENTS * shared
    exposure = total(exposed * shared)
    for _ in range(_MOST_ITERATIONS):
        padded = exposed + _POOLED_EVENTS * (exposure + 1) / events
        curve = _shares((triangle.by_delay + prior) / padded)
        exposure, before = total(exposed * curve), exposure
        if (np.abs(exposure - before) <= _OWN_TOLERANCE * before).all():
            break
    return curve, total(curve * padded) * total(curve / padded)


def _shares(mass: Floats) -> Floats:
    return ratio(mass, total(mass))
