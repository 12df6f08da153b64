"""From what the posterior knows of each period, for all arms together, to the spans of single arms."""

import numpy as np

from ...arrays import Floats, ratio
from ..exposure import Exposure

_INSTANT = 1e-4


def arrived_by_period(exposure: Exposure) -> Floats:
    """The share of the events, where silence is 0."""
    return ratio(exposure.by_period[0].sum(axis=0), exposure.design.pulls[0].sum(axis=0))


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
