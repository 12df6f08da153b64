"""Turning the evidence that format 1 stored into format 2's. No record is read or rewritten.

Totals carry over as they are. Format 1 knew when each arm was pulled, but not which of those pulls earned its
rewards. So its pulls all go into one step, and each arm's rewards are spread over them by the delay curve.
"""

import numpy as np

from afterpull_policies.arrays import Floats, ratio
from afterpull_policies.evidence.periods import ALL_ARMS, NO_SLOT, UNTIMED_STEP, Blocks, Periods, Sums
from afterpull_policies.evidence.rules import DELAY_BINS

from . import format1, journal
from .experiment import Experiment
from .interface import Cells, Change, Wanted
from .keys import DELAYS, JOURNAL, PERIODS, TOTALS, sum_cell
from .sums import SumTable, TotalsTable

WANTED: Wanted = {TOTALS: None, DELAYS: None, format1.TIMELINE: None}

_FORMAT1_DELAYS = ("posted_count", "posted_sum", "occurred_count")
_LEAST_ARRIVED = 1e-6  # so that an arm's rewards always have some pulls to be spread over


def migrating(experiment: Experiment, found: dict[str, Cells], now_ms: int) -> Change:
    columns = len(experiment.columns)
    delays = SumTable(_FORMAT1_DELAYS, (columns, DELAY_BINS), found[DELAYS])
    change = journal.folding(_periods(experiment, found, delays, now_ms), {PERIODS: {}, JOURNAL: {}})
    change.drop += [format1.TIMELINE, DELAYS]
    for field, values in (("occurred_count", delays["occurred_count"]), ("occurred_sum", _occurred_sums(delays))):
        for column, delay_bin in np.argwhere(values).tolist():
            change.add[DELAYS][sum_cell(field, column, delay_bin)] = float(values[column, delay_bin])
    return change


def _occurred_sums(delays: SumTable) -> Floats:
    """Amounts were kept by when they were posted. That is when they occurred, unless the counts say otherwise."""
    posted, sums, occurred = (delays[field] for field in _FORMAT1_DELAYS)
    spread = occurred * ratio(sums.sum(axis=1, keepdims=True), occurred.sum(axis=1, keepdims=True))
    return np.where((posted == occurred).all(axis=1, keepdims=True), sums, spread)


def _periods(experiment: Experiment, found: dict[str, Cells], delays: SumTable, now_ms: int) -> Periods:
    columns, now, rules = np.arange(len(experiment.columns)), experiment.age(now_ms), experiment.rules
    totals = TotalsTable(len(columns), found[TOTALS]).of(columns)
    served_time = SumTable(["served_time"], (len(columns),), found[TOTALS]).values.sum()
    spells = format1.spells(found[format1.TIMELINE], totals.served[0], float(served_time), now)

    by_delay = delays["posted_count"].sum(axis=0).cumsum()
    arrived = np.maximum(by_delay[rules.delay_bin(now - spells.mean_times)], _LEAST_ARRIVED)[:, None]
    of_pulls, of_longs = (ratio(it, it.sum(axis=0)) for it in (spells.pulls, spells.pulls * arrived))
    pulls = of_pulls * totals.pulls
    short_count, short_sum = of_pulls * totals.short_count, of_pulls * totals.short_sum
    long_count, long_sum = of_longs * totals.long_count, of_longs * totals.long_sum
    sums = Sums(
        pulls=pulls,
        time_sum=pulls * spells.mean_times[:, None],
        short_count=short_count,
        short_sum=short_sum,
        long_count=long_count,
        long_sum=long_sum,
        weight=pulls,
        weight_squares=pulls,
        short_weight=short_count,
        short_weighted=short_sum,
        long_weight=long_count,
        long_weighted=long_sum,
    )

    periods, used = Periods.empty(1, len(columns)), spells.pulls.any(axis=1)
    periods.merge(rules.cohort(now))
    times = spells.mean_times[used]
    block = periods.locate(Blocks.of(rules, np.array(UNTIMED_STEP), times, ALL_ARMS, NO_SLOT), times)
    terms = {field: values[used].ravel() for field, values in sums._asdict().items()}
    periods.add(block.repeat(len(columns)), np.tile(columns, len(block)), terms)
    periods.arrivals.short[:] = periods.arrivals.prompt[:] = now
    return periods
