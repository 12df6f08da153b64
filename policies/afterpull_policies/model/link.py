"""Beliefs about all arms at once: how far short rewards predict long ones, and what follows for each arm.

An arm's long mean is a point on a line through the short means, plus a deviation of its own:

    long = level + slope · (short − centre) + deviation

How large deviations are, and whether the line is proportional, are weighed over a small grid of
hypotheses. Any one arm may be an exception with a far larger deviation. docs/thompson.md explains it.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints, logistic, ratio, total
from .sample import Sample

LINES = 32  # draws of the line and the deviations' scale
DRAWS_PER_LINE = 16

# Scales are relative to the pooled long mean, and slopes to the proportional one.
_DEVIATIONS = np.array([0.02, 0.06, 0.15, 0.35, 0.8])
_PROPORTIONAL = np.array([0.25, 0.2, 0.12, 0.06, 0.02])
_FREE = np.array([0.03, 0.05, 0.08, 0.12, 0.07])
_PRIOR = np.concatenate([_PROPORTIONAL, _FREE])[:, None]
_DEVIATION = np.tile(_DEVIATIONS, 2)[:, None]
_SLOPE = np.repeat([1.0, 0.0], len(_DEVIATIONS))[:, None]
_SLOPE_SPREAD = np.repeat([0.15, 1.0], len(_DEVIATIONS))[:, None]
_EXCEPTION_RATE = 0.05
_EXCEPTION_DEVIATION = 0.7
_FITTING_STEPS = 3


class Posterior(NamedTuple):
    objective: Floats  # (runs, arms, draws) of long + κ · short
    long: Floats  # the mean
    slope: Floats  # (runs, lines)


class _Arms(NamedTuple):
    """Gaussian summaries of each arm, shaped (runs, 1, arms) to broadcast over hypotheses."""

    short: Floats  # measured from the centre
    short_variance: Floats
    long: Floats
    long_variance: Floats
    centre: Floats
    level: Floats
    scale: Floats


class _Lines(NamedTuple):
    """One fitted line a hypothesis, shaped (runs, hypotheses, 1). It passes through (pivot, height)."""

    pivot: Floats
    height: Floats
    height_variance: Floats
    slope: Floats
    slope_variance: Floats
    log_weight: Floats


def posterior(short: Sample, long: Sample, kappa: float, rng: np.random.Generator) -> Posterior:
    arms = _summarise(short, long)
    lines = _fit(arms)
    chosen = _choose_hypotheses(lines.log_weight[..., 0], rng)
    line = _Lines(*(np.take_along_axis(field, chosen[..., None], axis=1) for field in lines))
    slope = line.slope + np.sqrt(line.slope_variance) * rng.standard_normal((LINES, 1))
    height = line.height + np.sqrt(line.height_variance) * rng.standard_normal((LINES, 1))
    predicted = height + slope * (arms.short - line.pivot)

    residual = arms.long - predicted
    ordinary, exceptional = _deviation_variances(_DEVIATION[chosen], arms.scale)
    noise = arms.long_variance + slope**2 * arms.short_variance
    is_exception = rng.random(predicted.shape[1:]) < _weigh(residual, ordinary + noise, exceptional + noise)[0]
    deviation = np.where(is_exception, exceptional, ordinary)

    # Given the line, an arm's objective and its observed long mean are jointly Gaussian.
    variance = (slope + kappa) ** 2 * arms.short_variance + deviation
    covariance = (slope + kappa) * slope * arms.short_variance + deviation
    surprise = residual / (deviation + noise)
    mean = predicted + kappa * (arms.centre + arms.short) + covariance * surprise
    spread = np.sqrt(np.maximum(variance - covariance**2 / (deviation + noise), 0))
    long_mean = (predicted + (slope**2 * arms.short_variance + deviation) * surprise).mean(axis=1)
    return Posterior(_scatter(mean, spread, rng), np.clip(long_mean, 0, 1), slope[..., 0])


def _summarise(short: Sample, long: Sample) -> _Arms:
    centre = _pooled(short, np.full_like(total(short.size), 0.5))
    # Half a reward's worth of the pooled rate keeps an arm without clicks uncertain, not hopeless.
    prior = 1 / np.minimum(centre, 1 - centre)
    short_mean = (short.mean * short.size + centre * prior) / (short.size + prior)
    short_variance = short_mean * (1 - short_mean) / (short.size + prior + 1)

    level = _pooled(long, centre)
    prior = 1 / np.minimum(level, 1 - level)
    likely = (long.mean * long.size + level * prior) / (long.size + prior)
    long_variance = likely * (1 - likely) / (long.size + 1e-6)

    # The line is anchored where the long rewards were seen, so level / centre is the pooled ratio.
    weight = long.size + 1 / level / long.size.shape[-1]
    centre = total(weight * short_mean) / total(weight)
    scale = level * np.sqrt(1 - level)
    fields = (short_mean - centre, short_variance, long.mean, long_variance, centre, level, scale)
    return _Arms(*(field[:, None, :] for field in fields))


def _pooled(sample: Sample, guess: Floats) -> Floats:
    return ratio(total(sample.mean * sample.size) + 0.5, total(sample.size) + 0.5 / guess)


def _fit(arms: _Arms) -> _Lines:
    """Robust weighted least squares under each hypothesis, weighed by Laplace's approximation."""
    proportional = arms.level / arms.centre
    prior_slope, prior_precision = _SLOPE * proportional, 1 / (_SLOPE_SPREAD * proportional) ** 2
    level_precision = 1 / arms.level**2
    ordinary, exceptional = _deviation_variances(_DEVIATION, arms.scale)
    slope, exception = prior_slope, np.full_like(arms.long, _EXCEPTION_RATE)
    for _ in range(_FITTING_STEPS):
        noise = arms.long_variance + slope**2 * arms.short_variance
        weight = (1 - exception) / (ordinary + noise) + exception / (exceptional + noise)
        precision = total(weight) + level_precision
        pivot = total(weight * arms.short) / precision
        height = (total(weight * arms.long) + level_precision * arms.level) / precision
        lever = arms.short - pivot
        slope_precision = total(weight * lever**2) + prior_precision
        slope = (total(weight * lever * (arms.long - height)) + prior_precision * prior_slope) / slope_precision
        exception, log_density = _weigh(arms.long - height - slope * lever, ordinary + noise, exceptional + noise)
    occam = np.log(prior_precision / slope_precision / precision) - prior_precision * (slope - prior_slope) ** 2
    log_weight = np.log(_PRIOR) + total(log_density) + occam / 2
    return _Lines(pivot, height, 1 / precision, slope, 1 / slope_precision, log_weight)


def _deviation_variances(relative: Floats, scale: Floats) -> tuple[Floats, Floats]:
    return (relative * scale) ** 2, (relative**2 + _EXCEPTION_DEVIATION**2) * scale**2


def _weigh(residual: Floats, ordinary: Floats, exceptional: Floats) -> tuple[Floats, Floats]:
    """The probability that each arm is an exception, and its residual's log density."""
    squared = residual**2
    as_exception = np.log(_EXCEPTION_RATE) - (squared / exceptional + np.log(exceptional)) / 2
    as_ordinary = np.log(1 - _EXCEPTION_RATE) - (squared / ordinary + np.log(ordinary)) / 2
    exception = logistic(as_exception - as_ordinary)
    return exception, np.maximum(as_exception, as_ordinary) - np.log(np.maximum(exception, 1 - exception))


def _choose_hypotheses(log_weight: Floats, rng: np.random.Generator) -> Ints:
    """(runs, lines): hypotheses in proportion to their weight, by systematic sampling."""
    weight = np.exp(log_weight - log_weight.max(axis=-1, keepdims=True))
    cumulative = (weight / total(weight)).cumsum(axis=-1)
    spots = (np.arange(LINES) + rng.random()) / LINES
    chosen: Ints = (cumulative[:, None, :-1] < spots[:, None]).sum(axis=-1)
    return chosen


def _scatter(mean: Floats, spread: Floats, rng: np.random.Generator) -> Floats:
    runs, _, arms = mean.shape
    noise = rng.standard_normal((arms, 1, DRAWS_PER_LINE, LINES), dtype=np.float32)
    # Single precision, with each arm's draws together in memory: this array is most of a decision's cost.
    draws = spread.transpose(2, 0, 1).astype(np.float32, order="C")[:, :, None] * noise
    draws += mean.transpose(2, 0, 1).astype(np.float32, order="C")[:, :, None]
    return draws.reshape(arms, runs, -1).swapaxes(0, 1)
