"""Signs, in the evidence of one run, that an experiment is set up wrongly or is being misled."""

import numpy as np

from ..evidence.totals import Evidence
from ..models.sample import short_sample
from .summary import Band, Summary

_ENOUGH_REWARDS = 20
_CLEARLY = 2.6  # a z-score


def misleading_arm(evidence: Evidence, summary: Summary) -> tuple[int, int] | None:
    """The arm with the best short reward, and one that is clearly behind it there yet ahead in the long one."""
    short, long = Band.of(short_sample(evidence), _CLEARLY), Band.of(summary.projection.long, _CLEARLY)
    favourite = int(short.lower.argmax())
    overtaking = long.minus(long.arm(favourite)).lower
    overtaking[short.arm(favourite).minus(short).lower <= 0] = 0
    return (favourite, int(overtaking.argmax())) if overtaking.max() > 0 else None


def window_is_short(evidence: Evidence, summary: Summary) -> bool:
    """A tenth of the long rewards were refused as late, or they still come thick as the window ends."""
    late, delays = evidence.totals.long_late.sum(), summary.delays
    if late >= _ENOUGH_REWARDS / 2 and late > 0.1 * (late + delays.rewards):
        return True
    at_the_end = 1 - delays.share_by(0.8 * evidence.rules.window)
    return at_the_end > 0.05 and at_the_end * delays.rewards >= _ENOUGH_REWARDS / 4


def zeros_are_missing(evidence: Evidence, summary: Summary) -> bool:
    """Under `ignore`, every posted reward of a kind is above 0, though many pulls have had time and got none."""
    totals, delays = evidence.totals, summary.delays
    if evidence.rules.unreported == "zero":
        return False
    longs, shorts = totals.long_count.sum(), totals.short_count.sum()
    overdue = np.interp(delays.quantile(0.95), delays.edges, delays.exposed)
    only_purchases = _ENOUGH_REWARDS <= longs == totals.long_hits.sum() and longs < 0.85 * overdue
    only_clicks = _ENOUGH_REWARDS <= shorts == totals.short_sum.sum() and shorts < 0.85 * totals.pulls.sum()
    return bool(only_purchases or only_clicks)
