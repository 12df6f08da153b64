"""The prior that ties arms and signals together, and draws from the posterior.

An arm's rate is a point on a line through its index of the earlier signals, plus a deviation of its own:

    rate = height + slope · (earlier rate − pivot) + deviation

Rates are relative to their pooled means. How large deviations are, and whether the line is proportional, are weighed
over a small grid of hypotheses. Any one arm may be an *exception*, with a far larger deviation, or *censored*: slower
than the others, so that what it has shown is only a lower bound.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, logsumexp, softmax

from ..arrays import TINY, Floats, Ints, total
from .regression import Rates
from .sample import LEAST_VARIANCE

LINES = 32  # draws of the line and the deviations' scale. Any multiple of this many draws is a fair sample

_DEVIATIONS = np.array([0.02, 0.06, 0.15, 0.35, 0.8])
_PROPORTIONAL = np.array([0.3, 0.22, 0.13, 0.07, 0.02])
_FREE = np.array([0.01, 0.03, 0.06, 0.1, 0.06])
_UNRELATED = np.array([0.01, 0.03, 0.16, 0.4, 0.4])  # where there is no earlier signal
_DEVIATION = np.tile(_DEVIATIONS, 2)[:, None]
_SLOPE = np.repeat([1.0, 0.0], len(_DEVIATIONS))[:, None]
_SLOPE_VARIANCE = np.repeat([0.15, 1.0], len(_DEVIATIONS))[:, None] ** 2
_EXCEPTIONS, _EXCEPTION_RATES = 0.5, (0.05, 0.2)  # a prior for their number, and the range of their share
_EXCEPTION_DEVIATION = 0.7  # or as far as the arm is surely above the pooled rate
_SURELY = 3.0  # standard errors
_LEAST_SCALE = 0.25**2
_HIGHEST_MEAN = 2.0
_NOTHING_YET = 20.0  # the most that silence favours a slower arm over one that earns next to nothing
_TOLERANCE, _MOST_ITERATIONS = 0.05, 10


class Draws(NamedTuple):
    """Of one signal's rates."""

    pooled: Floats  # (runs, 1)
    relative: Floats  # (runs, arms, draws): to the pooled rate
    censored: Floats  # (runs, arms): the probability
    feedback: Floats | float  # (runs, arms, draws): what this signal's evidence adds to the draws of the index


class _Arms(NamedTuple):
    """Gaussian summaries of each arm, shaped (runs, 1, arms) to broadcast over hypotheses."""

    earlier: Floats
    earlier_variance: Floats
    seen: Floats
    noise: Floats  # its variance
    if_censored: Floats  # the prior odds of that, times the density of what was seen
    scale: Floats  # for variances: there is less room for rates to differ near 1
    exception_variance: Floats  # before that scale

    @property
    def exception_rate(self) -> float:
        return min(max(_EXCEPTIONS / self.seen.shape[-1], _EXCEPTION_RATES[0]), _EXCEPTION_RATES[1])


class _Lines(NamedTuple):
    """One fitted line for each hypothesis, shaped (runs, hypotheses, 1)."""

    pivot: Floats
    height: Floats
    height_variance: Floats
    slope: Floats
    slope_variance: Floats
    log_evidence: Floats


def draw_rates(rates: Rates, slower: Floats, earlier: Floats | None, count: int, rng: np.random.Generator) -> Draws:
    """Draw from the prior, and move each draw by Kalman's gain towards a perturbed observation: Matheron's rule.

    `earlier` has the relative draws of the index, which are 0 in runs that have had no earlier signal.
    """
    runs, arm_count = rates.mean.shape
    pooled, arms, centre = _summarise(rates, slower, earlier)
    lines = _fit(arms)
    chosen = choose(softmax(_log_weights(lines, centre), axis=-1), rng)
    line = _Lines(*(np.take_along_axis(field, chosen[..., None], axis=1) for field in lines))
    slope = line.slope + np.sqrt(line.slope_variance) * rng.standard_normal((LINES, 1))
    intercept = line.height + np.sqrt(line.height_variance) * rng.standard_normal((LINES, 1)) - slope * line.pivot

    inherited = slope**2 * arms.earlier_variance
    predicted = intercept + slope * arms.earlier
    scale = _scale(arms, _SLOPE[chosen])
    exception, censored, _ = _components(arms, predicted, _DEVIATION[chosen] ** 2 * scale + inherited, scale)
    luck = rng.random((LINES, arm_count))
    deviation = (_DEVIATION[chosen] ** 2 + arms.exception_variance * (luck < exception)) * scale
    per_surprise = 1 / (inherited + deviation + arms.noise)

    def by_draw(by_line: Floats) -> Floats:
        return np.ascontiguousarray(by_line.mT, np.float32)[:, :, None]

    shape = (arm_count, count // LINES, LINES)
    own, noise = rng.standard_normal((2, *shape), np.float32)
    draws = by_draw(np.sqrt(deviation)) * own
    draws += by_draw(intercept)
    if earlier is not None:
        per_earlier = slope / (centre[..., None] + TINY) * (centre[..., None] > 0)
        draws += by_draw(per_earlier) * earlier.reshape(runs, *shape)
    surprise = rates.level_errors.astype(np.float32) @ rng.standard_normal(
        (rates.level_errors.shape[-1], count), np.float32
    )
    surprise = np.exp(surprise.clip(-5, 5, out=surprise), out=surprise).reshape(runs, *shape)
    surprise *= by_draw(arms.seen)
    surprise += by_draw(np.sqrt(arms.noise)) * noise
    surprise -= draws
    if (is_censored := luck > 1 - censored).any():
        np.maximum(surprise, by_draw(np.where(is_censored, 0, -np.inf)), out=surprise)
    draws += by_draw((inherited + deviation) * per_surprise) * surprise
    feedback: Floats | float = 0.0
    if earlier is not None:
        surprise *= by_draw(slope * arms.earlier_variance * per_surprise * centre[..., None])
        feedback = surprise.reshape(earlier.shape)
    return Draws(pooled, draws.reshape(runs, arm_count, count), censored.mean(axis=1), feedback)


def log_evidence(rates: Rates, slower: Floats, earlier: Floats) -> Floats:
    """(runs,): how well this index predicts the arms' rates."""
    _, arms, centre = _summarise(rates, slower, earlier)
    return np.asarray(logsumexp(_log_weights(_fit(arms), centre), axis=-1))


def _log_weights(lines: _Lines, centre: Floats) -> Floats:
    prior = np.where(centre > 0, np.r_[_PROPORTIONAL, _FREE], np.tile(_UNRELATED, 2))
    return np.asarray(np.log(prior) + lines.log_evidence[..., 0])


def _summarise(rates: Rates, slower: Floats, earlier: Floats | None) -> tuple[Floats, _Arms, Floats]:
    """Also the pooled rate, and the earlier signal's relative rate among the pulls that it rests on."""
    events = rates.sample.mean * rates.size
    pooled = (total(events) + 0.5) / (total(rates.size) + 1)
    size = rates.size * (total(events) > 0)  # until some arm has had an event, nothing tells arms apart
    # One event's worth of the pooled rate keeps an arm without any uncertain, not hopeless.
    prior = 1 / np.minimum(pooled, 1 - pooled)
    likely = (events + pooled * prior) / (size + prior)
    noise = likely * (1 - likely) / (size + 1e-6) / pooled**2
    if_censored = slower * (1 + np.minimum(size * pooled, _NOTHING_YET) * np.exp(-events))

    mean, variance, centre = np.zeros_like(size), np.zeros_like(size), np.zeros_like(pooled)
    if earlier is not None:
        mean = earlier.mean(axis=-1)
        variance = np.maximum(np.einsum("rad,rad->ra", earlier, earlier) / earlier.shape[-1] - mean**2, 0)
        weight = size + 1 / pooled / size.shape[-1]
        centre = np.maximum(total(weight * mean) / total(weight), 0)
        mean, variance = (it * (centre > 0) for it in (mean / (centre + TINY), variance / (centre**2 + TINY)))
    seen, scale = np.minimum(rates.mean, _HIGHEST_MEAN) / pooled, np.maximum(1 - pooled, LEAST_VARIANCE)
    least = np.maximum(np.sqrt(events) - _SURELY / 2, 0) ** 2 / (size + 1e-6) / pooled  # a count's root varies by 1/2
    fields = mean, variance, seen, noise, if_censored, scale, np.maximum(least - 1, _EXCEPTION_DEVIATION) ** 2
    return pooled, _Arms(*(field[:, None] for field in fields)), centre


def _fit(arms: _Arms) -> _Lines:
    """Robust weighted least squares under each hypothesis, by EM, weighed by Laplace's approximation."""
    slope, exception, censored = _SLOPE, np.full_like(arms.seen, arms.exception_rate), np.zeros_like(arms.seen)
    scale = _scale(arms, _SLOPE)
    deviation = _DEVIATION**2 * scale
    for _ in range(_MOST_ITERATIONS):
        variance = deviation + arms.noise + slope**2 * arms.earlier_variance
        weight = (1 - exception - censored) / variance + exception / (variance + arms.exception_variance * scale)
        precision = total(weight) + 1  # the height's prior is 1, give or take 1
        pivot = (total(weight * arms.earlier) + arms.earlier.any(axis=-1, keepdims=True)) / precision
        height = (total(weight * arms.seen) + 1) / precision
        lever = arms.earlier - pivot
        slope_precision = total(weight * lever**2) + 1 / _SLOPE_VARIANCE
        slope = (total(weight * lever * (arms.seen - height)) + _SLOPE / _SLOPE_VARIANCE) / slope_precision
        before, inherited = exception, slope**2 * arms.earlier_variance
        exception, censored, density = _components(arms, height + slope * lever, deviation + inherited, scale)
        if np.abs(exception - before).mean() < _TOLERANCE:
            break
    occam = -np.log(_SLOPE_VARIANCE * slope_precision * precision) - (slope - _SLOPE) ** 2 / _SLOPE_VARIANCE
    return _Lines(pivot, height, 1 / precision, slope, 1 / slope_precision, total(np.log(density)) + occam / 2)


def _scale(arms: _Arms, is_proportional: Floats) -> Floats:
    """Of the variances of deviations. On a proportional line they are proportional too: they are in sales per click."""
    square = np.maximum(arms.earlier**2 + arms.earlier_variance, _LEAST_SCALE)
    return np.asarray(arms.scale * np.where(is_proportional * arms.earlier.any(axis=-1, keepdims=True), square, 1))


def _components(arms: _Arms, predicted: Floats, variance: Floats, scale: Floats) -> tuple[Floats, Floats, Floats]:
    """The probabilities that each arm is an exception and that it is censored, and the density of what it showed."""
    residual, ordinary = arms.seen - predicted, variance + arms.noise
    exceptional = ordinary + arms.exception_variance * scale
    as_ordinary = (1 - arms.exception_rate) * _normal_density(residual, ordinary)
    as_exception = arms.exception_rate * _normal_density(residual, exceptional)
    as_censored = arms.if_censored * expit(-residual / np.sqrt(ordinary)) / np.sqrt(1 + 2 * np.pi * arms.noise)
    density = as_ordinary + as_exception + as_censored
    return as_exception / density, as_censored / density, density


def _normal_density(residual: Floats, variance: Floats) -> Floats:
    return np.asarray(np.exp(np.maximum(-(residual**2) / (2 * variance), -200)) / np.sqrt(2 * np.pi * variance))


def choose(weight: Floats, rng: np.random.Generator) -> Ints:
    """(runs, lines): hypotheses in proportion to their weight, by systematic sampling."""
    spots = (rng.permutation(LINES) + rng.random()) / LINES
    chosen: Ints = (weight.cumsum(axis=-1)[:, None, :-1] < spots[:, None]).sum(axis=-1)
    return chosen
