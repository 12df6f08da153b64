"""What each arm's long rewards will come to, judged from the ones that have arrived and the pulls' ages."""

from typing import NamedTuple

import numpy as np

from ..arrays import TINY, Floats, logistic, ratio, total
from ..evidence.totals import Evidence, History
from .sample import Sample, dispersion, typical_reward

_FITTING_STEPS = 4
_SURPRISE = 9.0  # a squared z-score: past three sigmas, the simpler account of the delays is given up
_POOLED_REWARDS = 3.0  # an arm's own delay curve starts as this many rewards from the pooled one


class Projection(NamedTuple):
    long: Sample
    exposure: Floats  # how many pulls' worth of long rewards have had time to arrive


def history_of(evidence: Evidence) -> History:
    if evidence.history is None:
        raise ValueError("A delay model needs the evidence's history.")
    return evidence.history


def exposure_by_bin(evidence: Evidence, place: float | None = None) -> Floats:
    """(runs, arms, bins): how many pulls are old enough to have shown a delay in each bin.

    A bin's delays are taken to be spread evenly. As far as it towers over its neighbours they may instead be all
    alike, and `place` says where to suppose them: 0 is the bin's start, and 1 its end.
    """
    totals, edges = evidence.totals, evidence.rules.delay_edges
    history = history_of(evidence)
    times, sizes = history.cohort_times, history.cohort_sizes
    reached = np.ones((len(times), len(edges)))
    reached[:, 1:] = (evidence.now - times[:, None] - edges[:-1]) / np.diff(edges)
    exposed = sizes @ np.clip(reached, 0, 1)
    if place is not None:
        exposed += _towering(history.delays.posted_count) * (sizes @ (reached >= place) - exposed)
    return exposed * ratio(totals.pulls, total(sizes)[..., 0])[..., None]


def _towering(counts: Floats) -> Floats:
    """1 for a bin between empty ones, and 0 along a smooth curve."""
    padded = np.pad(counts, [(0, 0), (0, 0), (1, 1)])
    return np.clip(ratio(counts - padded[..., :-2] - padded[..., 2:], counts), 0, 1)


def project(evidence: Evidence, place: float | None = None) -> Projection:
    delays = history_of(evidence).delays
    # Bins in which nothing has arrived add nothing. The last stays, since closed pulls are evidence too.
    used = (delays.posted_count + delays.posted_sum).sum(axis=(0, 1)) > 0
    used[-1] = True
    position = np.flatnonzero(used).astype(float)
    exposed = exposure_by_bin(evidence, place)[..., used]
    sums = np.maximum(delays.posted_sum[..., used], 0)
    if evidence.rules.unreported == "zero":
        return _silence_is_zero(evidence, exposed, sums, position)
    return _silence_is_unknown(evidence, exposed, delays.posted_count[..., used], sums, position)


def pooled_curve(exposed: Floats, rewards: Floats) -> Floats:
    """(runs, 1, bins): the share of rewards in each delay bin, among the ages seen so far.

    The maximum-likelihood fit of rewards ~ arm's rate × bin's share × pulls exposed to the bin. A plain
    histogram would favour short delays, since the long ones have not had time to show.
    """
    by_bin, by_arm = rewards.sum(axis=1, keepdims=True), total(rewards)
    curve: Floats = by_bin.copy()
    curve[..., -1] += 1e-9  # with no rewards at all, only closed pulls tell anything
    for _ in range(_FITTING_STEPS):
        curve /= total(curve)
        rate = by_arm / (exposed @ curve.mT + 1e-3)
        curve = by_bin / (rate.mT @ exposed + 1)  # the 1 keeps a barely exposed bin from exploding
        curve[..., -1] += 1e-9
    return curve / total(curve)


def _silence_is_zero(evidence: Evidence, exposed: Floats, sums: Floats, position: Floats) -> Projection:
    totals = evidence.totals
    rewards = sums / typical_reward(totals.long_sum, totals.long_squares)[..., None]
    curve = pooled_curve(exposed, rewards)
    expected = exposed * curve
    pooled = expected.sum(axis=-1)

    # An arm whose rewards come sooner or later than the pooled curve predicts gets a curve of its own.
    own_exposure, own_size = _own_curve(exposed, rewards, curve, pooled)
    count = rewards.sum(axis=-1)
    centre, spread = _moments(expected, position)
    own = logistic((count * (_moments(rewards, position)[0] - centre) ** 2 / spread - _SURPRISE) / 2)
    answered = totals.pulls - totals.pending
    exposure = np.maximum(pooled + own * (own_exposure - pooled), answered)
    size = np.maximum(pooled + own * (own_size - pooled), answered)

    mean = np.clip(ratio(totals.long_sum, exposure), 0, 1)
    # At high rates a young pull tells less than its exposure suggests: its reward's timing is noise too.
    timing = (1.05 - mean) / (1.05 - mean * ratio(exposure, totals.pulls))
    spread = dispersion(totals.pulls, totals.long_sum, totals.long_squares)
    return Projection(Sample(mean, size * timing / spread), exposure)


def _own_curve(exposed: Floats, rewards: Floats, curve: Floats, pooled: Floats) -> tuple[Floats, Floats]:
    """An arm's exposure under its own delay curve, and the smaller sample size that is the price."""
    count = total(rewards)
    exposure = pooled[..., None]
    for _ in range(2):
        prior_pulls = _POOLED_REWARDS * (exposure + 1) / (count + 1)
        padded = exposed + prior_pulls
        own = (rewards + _POOLED_REWARDS * curve) / padded
        own /= total(own)
        exposure = total(exposed * own)
    return exposure[..., 0], np.maximum(1 / total(own / padded) - prior_pulls, 0)[..., 0]


def _silence_is_unknown(
    evidence: Evidence, exposed: Floats, counts: Floats, sums: Floats, position: Floats
) -> Projection:
    totals = evidence.totals
    count = totals.long_count
    plain = ratio(totals.long_sum, count)
    spread = dispersion(count, totals.long_sum, totals.long_squares)

    # If delay depends on the reward, the early arrivals are a biased sample. The cure is to weigh each
    # reward by how few pulls are old enough to have shown its delay. That adds noise, so it is applied
    # only as far as reward and delay are seen to be correlated.
    centre, delay_variance = _moments(counts, position)
    covariance = sums @ position - totals.long_sum * centre
    z_squared = covariance**2 / (count * delay_variance * spread * plain * (1 - plain) + 1e-12)
    strongest = np.maximum(z_squared, z_squared.mean(axis=-1, keepdims=True))
    dependent = np.clip(0.5 + (strongest - _SURPRISE) / _SURPRISE, 0, 1)[..., None]
    weight = 1 + dependent * (totals.pulls[..., None] / np.maximum(np.maximum(exposed, counts), 1) - 1)
    weighted = (weight * counts).sum(axis=-1)
    mean = np.clip(ratio((weight * sums).sum(axis=-1), weighted), 0, 1)
    size = ratio(weighted**2, (weight**2 * counts).sum(axis=-1))
    return Projection(Sample(mean, size / spread), count)


def _moments(mass: Floats, position: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of the bin number, which is the logarithm of the delay."""
    weight = mass.sum(axis=-1) + TINY
    mean = mass @ position / weight
    return mean, np.maximum(mass @ position**2 / weight - mean**2, 0) + 1 / 12
