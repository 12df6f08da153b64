"""From what the posterior knows of each period, for all arms together, to the spans of single arms."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, ratio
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
    first, last, _ = cells.times
    used = np.flatnonzero(pulls > 0)[np.argsort(first[pulls > 0], kind="stable")]
    if not len(used):
        return np.zeros(len(start))
    times = np.maximum.accumulate(np.column_stack([first[used] - _INSTANT, last[used] + _INSTANT]).ravel())

    def within(values: Floats) -> Floats:
        running = np.r_[0, values[used].cumsum().repeat(2)[:-1]]
        return np.asarray(np.interp(end + _INSTANT, times, running) - np.interp(start - _INSTANT, times, running))

    weight, nearest = within(pulls), np.interp(start, cells.mean_times()[used], by_period[used])
    return np.where(weight > 1e-6, ratio(within(pulls * by_period), weight), nearest)
