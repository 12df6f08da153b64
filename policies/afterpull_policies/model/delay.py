"""What each arm's long rewards will come to, judged from the ones that have arrived and the pulls' ages."""

from typing import NamedTuple

import numpy as np

from ..arrays import TINY, Floats, logistic, ratio, total
from ..evidence.evidence import Evidence
from .reporting import reported_until
from .sample import Sample, dispersion, typical_reward

_FITTING_STEPS = 4
_SURPRISE = 9.0  # a squared z-score: past three sigmas, the simpler account of the delays is given up
_POOLED_REWARDS = 3.0  # an arm's own delay curve starts as this many rewards from the pooled one
_CERTAIN = 1.05  # stands for a rate of 1, and keeps a ratio finite there
_NEARLY_ALL = 0.95
_BIN_VARIANCE = 1 / 12  # of a delay's place within its bin


class Projection(NamedTuple):
    long: Sample
    exposure: Floats  # how many pulls' worth of long rewards have had time to arrive
    block_exposure: Floats  # (blocks, runs, arms): what each block's long rewards are to be divided by
    reliability: Floats  # of that, from 0 to 1


def reach(evidence: Evidence, place: float | None = None) -> Floats:
    """(runs, blocks, bins): the share of each block's pulls whose rewards in each delay bin have been reported.

    A bin's delays are taken to be spread evenly. As far as it towers over its neighbours they may instead be all
    alike, and `place` says where to suppose them: 0 is the bin's start, and 1 its end.
    """
    delays, periods = evidence.over_time()
    edges, times = evidence.rules.delay_edges, periods.mean_times()
    is_closed = evidence.closed_blocks()
    reached = np.zeros((1, len(times), len(edges)))
    for share, until in reported_until(evidence):
        ages = np.where(is_closed, np.inf, until[:, None] - times)
        progress = np.empty((*ages.shape, len(edges)))
        progress[..., 0] = np.where(ages >= 0, 1, -1)
        progress[..., 1:] = (ages[..., None] - edges[:-1]) / np.diff(edges)
        within = np.clip(progress, 0, 1)
        if place is not None:
            spike = _spike_weight(delays.occurred_count.sum(axis=1, keepdims=True))
            within = within + spike * ((progress >= place) - within)
        reached = reached + share[:, None, None] * within
    return reached


def exposure_by_bin(evidence: Evidence, reached: Floats) -> Floats:
    """(runs, arms, bins): how many pulls are old enough to have shown a delay in each bin."""
    return evidence.over_time()[1].sums.pulls.transpose(1, 2, 0) @ reached


def _spike_weight(counts: Floats) -> Floats:
    """1 for a bin between empty ones, and 0 along a smooth curve."""
    padded = np.pad(counts, [(0, 0), (0, 0), (1, 1)])
    return np.clip(ratio(counts - padded[..., :-2] - padded[..., 2:], counts), 0, 1)


def project(evidence: Evidence, place: float | None = None) -> Projection:
    delays, _ = evidence.over_time()
    # Bins in which nothing has arrived add nothing. The last stays, since closed pulls are evidence too.
    used = (delays.occurred_count + delays.occurred_sum).sum(axis=(0, 1)) > 0
    used[-1] = True
    position = np.flatnonzero(used).astype(float)
    reached = reach(evidence, place)[..., used]
    # What lies beyond the oldest pull's age is the unseen tail, even within a bin.
    reached = ratio(reached, reached.max(axis=1, keepdims=True, initial=0))
    sums = np.maximum(delays.occurred_sum[..., used], 0)
    if evidence.rules.silence_is_zero:
        return _silence_is_zero(evidence, reached, sums, position)
    return _silence_is_unknown(evidence, reached, delays.occurred_count[..., used], sums, position)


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


def _silence_is_zero(evidence: Evidence, reached: Floats, sums: Floats, position: Floats) -> Projection:
    totals, exposed = evidence.totals, exposure_by_bin(evidence, reached)
    arrived, reliability, size = _arrival(evidence, reached, exposed, sums, position)
    blocks = evidence.over_time()[1].sums
    by_block = np.maximum(blocks.pulls * arrived, blocks.long_count)
    answered = totals.pulls - totals.pending
    exposure = np.maximum(by_block.sum(axis=0), answered)
    size = np.maximum(size, answered)

    mean = np.clip(ratio(totals.long_sum, exposure), 0, 1)
    # At high rates a young pull tells less than its exposure suggests: its reward's timing is noise too.
    timing = (_CERTAIN - mean) / (_CERTAIN - mean * ratio(exposure, totals.pulls))
    spread = dispersion(totals.pulls, totals.long_sum, totals.long_squares)
    return Projection(Sample(mean, size * timing / spread), exposure, _scaled(by_block, exposure), reliability)


def _arrival(
    evidence: Evidence, reached: Floats, exposed: Floats, sums: Floats, position: Floats
) -> tuple[Floats, Floats, Floats]:
    """The share of each block's long rewards that have arrived, how reliable that is, and each arm's sample size.

    An arm has the pooled delay curve, unless its rewards come clearly sooner or later than that predicts. An error
    in the pooled curve hits all arms alike. One in an arm's own curve would make its young pulls look like a change.
    """
    rewards = sums / typical_reward(evidence.totals.long_sum, evidence.totals.long_squares)[..., None]
    curve = pooled_curve(exposed, rewards)
    expected = exposed * curve
    pooled = expected.sum(axis=-1)
    own_curve, own_size = _own_curve(exposed, rewards, curve, pooled)
    centre, spread = _moments(expected, position)
    z_squared = rewards.sum(axis=-1) * (_moments(rewards, position)[0] - centre) ** 2 / spread
    own = logistic((z_squared - _SURPRISE) / 2)
    arrived = (reached @ (curve + own[..., None] * (own_curve - curve)).mT).swapaxes(0, 1)
    reliability = 1 - own * (arrived < _NEARLY_ALL)
    return arrived, reliability, pooled + own * (own_size - pooled)


def _own_curve(exposed: Floats, rewards: Floats, curve: Floats, pooled: Floats) -> tuple[Floats, Floats]:
    """An arm's own delay curve, and the smaller sample size that is its price."""
    count = total(rewards)
    exposure = pooled[..., None]
    for _ in range(2):
        prior_pulls = _POOLED_REWARDS * (exposure + 1) / (count + 1)
        padded = exposed + prior_pulls
        own = (rewards + _POOLED_REWARDS * curve) / padded
        own /= total(own)
        exposure = total(exposed * own)
    return own, np.maximum(1 / total(own / padded) - prior_pulls, 0)[..., 0]


def _silence_is_unknown(
    evidence: Evidence, reached: Floats, counts: Floats, sums: Floats, position: Floats
) -> Projection:
    totals, exposed = evidence.totals, exposure_by_bin(evidence, reached)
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
    dependent = np.clip(0.5 + (strongest - _SURPRISE) / _SURPRISE, 0, 1)
    weight = 1 + dependent[..., None] * (totals.pulls[..., None] / np.maximum(np.maximum(exposed, counts), 1) - 1)
    weighted = (weight * counts).sum(axis=-1)
    mean = np.clip(ratio((weight * sums).sum(axis=-1), weighted), 0, 1)
    size = ratio(weighted**2, (weight**2 * counts).sum(axis=-1))

    blocks = evidence.over_time()[1].sums
    by_block, reliability = blocks.long_count, np.ones_like(count)
    if dependent.any():
        arrived, reliability, _ = _arrival(evidence, reached, exposed, sums, position)
        by_block = by_block + dependent * (_scaled(blocks.pulls * arrived, count) - by_block)
        reliability = 1 - dependent * (1 - reliability)
    divisor = np.where(mean > 0, ratio(totals.long_sum, mean), count)
    return Projection(Sample(mean, size / spread), count, _scaled(by_block, divisor), reliability)


def _scaled(by_block: Floats, whole: Floats) -> Floats:
    return by_block * ratio(whole, by_block.sum(axis=0))


def _moments(mass: Floats, position: Floats) -> tuple[Floats, Floats]:
    """The mean and variance of the bin number, which is the logarithm of the delay."""
    weight = mass.sum(axis=-1) + TINY
    mean = mass @ position / weight
    return mean, np.maximum(mass @ position**2 / weight - mean**2, 0) + _BIN_VARIANCE
