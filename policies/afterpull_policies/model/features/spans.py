"""From what the posterior knows of each period, for all arms together, to the spans of single arms."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, Ints, ratio
from ...evidence.signals import LONG
from ..exposure import Exposure
from ..posterior import Posterior

_INSTANT = 1e-4
_MOST_REFUNDED = 0.95


class Arrival(NamedTuple):
    """How far a signal has been heard, as in `Exposure`: any arm's pulls and postings count for this many pulls."""

    per_pull: Floats  # by period
    per_posting: float
    staying: Floats  # by period: the share of what is in the sums now that will not be refunded

    @classmethod
    def of(cls, posterior: Posterior, signal: int) -> "Arrival":
        exposure = posterior.exposures[signal]
        per_posting = 0.0 if posterior.evidence.rules.silence_is_zero else 1 - float(exposure.dependence.max())
        heard, posted, pulls = (
            it[0].sum(axis=0) for it in (exposure.by_period, exposure.posted, exposure.design.pulls)
        )
        staying = np.ones(len(pulls))
        if signal == LONG and (refunds := posterior.refunds):
            share, arrived = refunded_share(posterior), refunds.arrived[0].mean(axis=0) / refunds.tail.factor.item()
            staying = (1 - share) / (1 - share * arrived)
        return cls(ratio(heard - per_posting * posted, pulls).clip(0), per_posting, staying)


def refunded_share(posterior: Posterior) -> float:
    """Of all arms' long rewards, in the end."""
    if (refunds := posterior.refunds) is None:
        return 0.0
    amounts = posterior.exposures[LONG].moments.amount[0]
    seen = float(ratio(refunds.rates.mean[0] @ amounts, amounts.sum()))
    return min(seen * float(refunds.tail.factor.item()), _MOST_REFUNDED)


def pooled_mean(exposure: Exposure) -> float:
    """The amount per pull, once all has come."""
    seen = ratio(exposure.moments.amount.sum(), exposure.by_period.sum())
    return min(float(seen), 1) * float(exposure.tail.factor.item())


def mean_over(exposure: Exposure, by_period: Floats, start: Floats, end: Floats) -> Floats:
    """Over all the traffic from each `start` to its `end`."""
    cells, pulls = exposure.design.cells, exposure.design.pulls[0].sum(axis=0)
    if not len(used := _in_order(exposure)):
        return np.zeros(len(start))
    weight, summed = (_within(exposure, it, start, end) for it in (pulls, pulls * by_period))
    return np.where(weight > 1e-6, ratio(summed, weight), np.interp(start, cells.mean_times()[used], by_period[used]))


def traffic_since(exposure: Exposure, start: Floats) -> Floats:
    return _within(exposure, exposure.design.pulls[0].sum(axis=0), start, np.full(len(start), np.inf))


def _within(exposure: Exposure, by_period: Floats, start: Floats, end: Floats) -> Floats:
    """A period's sum is taken to be spread evenly over its time."""
    (first, last, _), used = exposure.design.cells.times, _in_order(exposure)
    edges = np.column_stack([first[used] - _INSTANT, last[used] + _INSTANT]).ravel()
    times = np.maximum.accumulate(np.r_[first.min(initial=0) - 1, edges])
    running = np.r_[0, 0, by_period[used].cumsum().repeat(2)][: len(times)]
    return np.asarray(np.interp(end + _INSTANT, times, running) - np.interp(start - _INSTANT, times, running))


def _in_order(exposure: Exposure) -> Ints:
    """The periods that have pulls."""
    used = np.flatnonzero(exposure.design.pulls[0].sum(axis=0) > 0)
    return used[np.argsort(exposure.design.cells.times[0][used], kind="stable")]
