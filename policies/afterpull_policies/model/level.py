"""What all arms share: rate = the block's level × the arm's effect.

Every block has a level of its own, so a sale, a season, a poorer segment or a worse slot moves no arm's effect.
Arms are compared only where they were pulled side by side.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, ratio, total
from .sample import Sample

_FITTING_STEPS = 6
_SMOOTHING = 0.5  # events; keeps a step finite where an arm has won or lost none
LEVEL_PRECISION = 2.0  # a prior: blocks' levels differ by a factor of about two, which is all that links lone arms
_LEAST_VARIANCE = 0.05  # relative to a Poisson count's, at rates near 1
_ENOUGH_EVENTS = 30.0  # to show how much an arm's rewards vary
_SMALLEST = 1e-12


class Counts(NamedTuple):
    """One kind of reward by block, as Poisson counts. Each has the shape (blocks, runs, arms)."""

    events: Floats
    exposure: Floats

    @classmethod
    def of(cls, events: Floats, exposure: Floats) -> "Counts":
        precision = np.float32 if events.shape[1] > 1 else np.float64  # for many runs at once, that halves the cost
        return cls(events.astype(precision), exposure.astype(precision))

    def times(self, weight: Floats | Bools) -> "Counts":
        return Counts(self.events * weight, self.exposure * weight)


def events_per_reward(sums: Floats, sample: Sample) -> Floats:
    """(runs, 1): the unit in which the rewards in `sums`, as Poisson counts, tell as much as their `sample`.

    A comparison is as noisy as its smaller arm, so arms count alike here. Else a leader whose reward hardly
    varies would make the noise of all others pass for change.
    """
    events = sample.mean * sample.size / np.maximum(1 - sample.mean, _LEAST_VARIANCE)
    weight = 1 / (events + _ENOUGH_EVENTS)
    return ratio(total(weight * events), np.maximum(total(weight * sums.sum(axis=0)), _SMALLEST))


class Fit(NamedTuple):
    effect: Floats  # (runs, arms)
    share: Floats  # (blocks, runs, arms): each arm's expected part of the block's events
    observed: Floats  # (blocks, runs, 1): the block's events
    expected: Floats  # the same, at a level of 1

    @classmethod
    def of(cls, effect: Floats, exposure: Floats, observed: Floats) -> "Fit":
        fitted = exposure * effect
        expected = total(fitted) + _SMALLEST
        return cls(effect, fitted / expected, observed, expected)


def fit(counts: Counts, start: Floats | None = None) -> Fit:
    """Maximum likelihood, by Mantel-Haenszel steps.

    Fitting levels and effects in turn has the same end, but barely moves where one arm has most of the traffic.
    """
    events, exposure = counts
    observed, by_arm = total(events), events.sum(axis=0)
    if start is None:
        pooled = (total(by_arm) + _SMOOTHING) / (total(exposure.sum(axis=0)) + 1)
        start = (by_arm + _SMOOTHING) / (exposure.sum(axis=0) + _SMOOTHING / pooled)
    effect, own = start, events * exposure
    for _ in range(_FITTING_STEPS):
        per_expected = 1 / (np.einsum("bra,ra->br", exposure, effect) + _SMALLEST)
        from_itself = effect * np.einsum("bra,br->ra", own, per_expected)
        predicted = effect * np.einsum("bra,br->ra", exposure, observed[..., 0] * per_expected)
        won, lost = np.maximum(by_arm - from_itself, 0), np.maximum(predicted - from_itself, 0)
        effect = effect * np.sqrt((won + _SMOOTHING) / (lost + _SMOOTHING))  # a half step, as all arms move at once
    return Fit.of(effect, exposure, observed)


class Adjustment(NamedTuple):
    """From an arm's lifetime sample to one that is comparable with the other arms'."""

    mean: Floats
    size: Floats

    def of(self, sample: Sample) -> Sample:
        return Sample(np.clip(sample.mean * self.mean, 0, 1), sample.size * self.size)


def adjustment(lifetime: Counts, counts: Counts, fitted: Fit) -> Adjustment:
    """To the mean level of the blocks. `counts` is `lifetime`, or that with old evidence discounted."""
    level = (fitted.observed / fitted.expected).astype(float)
    traffic = total(counts.exposure).astype(float)
    mean_level = ratio((level * traffic).sum(axis=0), traffic.sum(axis=0))
    exposure = (counts.exposure * np.where(mean_level > 0, ratio(level, mean_level), 1)).sum(axis=0)
    kept = ratio(exposure, lifetime.exposure.sum(axis=0, dtype=float))
    mean = ratio(ratio(counts.events.sum(axis=0, dtype=float), lifetime.events.sum(axis=0, dtype=float)), kept)

    # The variance of an arm's rate at the mean level is 1 / all events + (1 − its share)² / its information,
    # and it has information only as far as other arms were pulled beside it.
    share = counts.exposure / (total(counts.exposure) + _SMALLEST)
    predicted = fitted.observed * share
    own = predicted.sum(axis=0, dtype=float)
    rest = 1 - ratio(own, total(own))
    beside = (predicted * (1 - share)).sum(axis=0, dtype=float)
    unmatched = np.maximum(own * rest - beside, 0)
    information = beside + unmatched * LEVEL_PRECISION / (LEVEL_PRECISION + unmatched)
    inflation = np.maximum(1 - rest + ratio(rest**2 * own, information + _SMALLEST), 1)
    return Adjustment(np.where(mean > 0, mean, 1), kept / inflation)
