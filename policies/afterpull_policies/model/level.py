"""The level that all arms share, over time. It moves no decision, but people want today's rates."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from ..arrays import Floats, ratio, total
from .design import Design
from .regression import Fit

_USUAL_EVENTS = 10.0  # a stratum or an epoch with fewer is mostly taken to be like the rest
# The variance that the level's logarithm gains over the experiment's life, and a prior for each.
_PACES = np.array([0.0, 0.02, 0.15, 1.0, 8.0, 60.0])[:, None, None]
_PACE_PRIOR = np.log([0.5, 0.15, 0.15, 0.1, 0.06, 0.04])[:, None, None]
_VAGUE = 0.5  # events


def at_usual_levels(fit: Fit, design: Design) -> Floats:
    """The events expected at each stratum's usual level, so that a burst of poorer visitors is no fall."""
    events, expected = fit.counts.events.sum(axis=1, keepdims=True), fit.effect.mT @ fit.counts.exposure
    mean_level = ratio(total(events), total(expected))
    seen, due = (design.stratum_totals(it) + _USUAL_EVENTS for it in (events, expected * mean_level))
    return np.asarray(fit.counts.exposure * fit.effect * (mean_level * seen / due))


class Level(NamedTuple):
    """Each has the shape (runs, 1)."""

    factor: Floats  # relative to the mean level
    variance: Floats  # of its logarithm, beyond that of the mean level


class Levels(NamedTuple):
    """All arms' events by epoch. Each has the shape (runs, 1, epochs)."""

    events: Floats
    expected: Floats  # at the usual levels
    error: Floats  # the standard error of that

    @classmethod
    def of(cls, fit: Fit, design: Design) -> "Levels":
        events = fit.counts.events.sum(axis=1, keepdims=True)
        expected = at_usual_levels(fit, design).sum(axis=1, keepdims=True)
        # Rates are given at the mean level of the traffic, so levels are relative to that.
        expected *= ratio(total(fit.counts.traffic * ratio(events, expected)), total(fit.counts.traffic))
        return cls(*map(design.by_epoch, (events, expected, expected * fit.counts.shared_error)))

    @property
    def factors(self) -> Floats:
        """Each epoch's level relative to the mean."""
        return (self.events + _USUAL_EVENTS) / (self.expected + _USUAL_EVENTS)

    def present(self, design: Design, baseline: Floats | float = 1.0) -> Level:
        """A Gamma-Poisson filter for each pace at which the level may wander, weighed by how well it has predicted.

        With a `baseline` by epoch, the result is the factor by which the level differs from that.
        """
        weight = 1 / (1 + ratio(self.error**2, self.expected))
        events, expected = (it.transpose(2, 0, 1) for it in (self.events * weight, self.expected * weight * baseline))
        shape, rate = np.full((2, len(_PACES), *events.shape[1:]), _VAGUE)
        log_weight = np.zeros_like(shape) + _PACE_PRIOR
        # The last gap leads from the middle of the newest epoch to its end.
        gaps = np.convolve(design.epoch_shares, [0.5, 0.5])[1:]
        for seen, due, gap in zip(events, expected, gaps, strict=True):
            log_weight += gammaln(shape + seen) - gammaln(shape) + shape * np.log(rate)
            shape, rate = shape + seen, rate + due
            log_weight -= shape * np.log(rate)
            kept = np.maximum(1 / (1 + _PACES * gap * shape), _VAGUE / shape)
            shape, rate = shape * kept, rate * kept
        share, log_level = softmax(log_weight, axis=0), np.log(shape / rate)
        mean = (share * log_level).sum(axis=0)
        variance = (share * (1 / shape + (log_level - mean) ** 2)).sum(axis=0) - 1 / (events.sum(axis=0) + _VAGUE)
        return Level(np.exp(mean), np.maximum(variance, 0))
