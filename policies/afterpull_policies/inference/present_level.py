"""Where the level that all arms share stands now. It moves no decision, but people want today's rates."""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln, softmax

from ..arrays import Floats, ratio
from ..model.drift import Timeline
from ..model.level import Fit

# The variance that the level's logarithm gains over the experiment's life, and a prior for each.
_PACES = np.array([0.0, 0.02, 0.15, 1.0, 8.0, 60.0])[:, None, None]
_PACE_PRIOR = np.log([0.5, 0.15, 0.15, 0.1, 0.06, 0.04])[:, None, None]
_VAGUE = 0.5  # events


class Level(NamedTuple):
    """Each has the shape (runs, 1)."""

    factor: Floats  # relative to the mean level
    variance: Floats  # of its logarithm, beyond that of the mean level


def present_level(fitted: Fit, timeline: Timeline, baseline: Floats | float = 1.0) -> Level:
    """A Gamma-Poisson filter for each pace at which the level may wander, weighed by how well it has predicted.

    With a `baseline` (periods, runs, 1), the result is the factor by which the level differs from that.
    """
    observed, expected = (timeline.by_period(part).astype(float) for part in (fitted.observed, fitted.expected))
    events = observed.sum(axis=0)
    expected = expected * ratio(events, expected.sum(axis=0)) * baseline + 1e-12
    shape, rate = np.full((2, len(_PACES), *events.shape), _VAGUE)
    log_weight = np.zeros_like(shape) + _PACE_PRIOR
    # The last gap leads from the middle of the newest period to its end.
    gaps = np.convolve(timeline.pulls, [0.5, 0.5])[1:]
    for seen, due, gap in zip(observed, expected, gaps, strict=True):
        log_weight += (
            gammaln(shape + seen) - gammaln(shape) + shape * np.log(rate) - (shape + seen) * np.log(rate + due)
        )
        kept = 1 / (1 + _PACES * gap * (shape + seen))
        kept = np.maximum(kept, _VAGUE / (shape + seen))
        shape, rate = (shape + seen) * kept, (rate + due) * kept
    weight, log_level = softmax(log_weight, axis=0), np.log(shape / rate)
    mean = (weight * log_level).sum(axis=0)
    variance = (weight * (1 / shape + (log_level - mean) ** 2)).sum(axis=0) - 1 / (events + _VAGUE)
    return Level(np.exp(mean), np.maximum(variance, 0))
