"""Signs, in the evidence of one run, that an experiment is set up wrongly or is being misled."""

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.evidence import Evidence
from ..evidence.periods import MIXED_OFFERS
from ..model.rates import Rates
from .band import Band
from .summary import Summary

_ENOUGH_REWARDS = 20
_CLEARLY = 2.6  # a z-score
_LATE_SHARE = 0.1
_END_OF_WINDOW = 0.8
_SHARE_AT_THE_END = 0.05
_ANSWERED_SHARE = 0.85
_MISSED_REWARDS = 15.0  # so many were due, and none came
_LONGEST_UPLOAD_GAP = 3.0  # mean lags: an upload lags by half its interval on average, so this is one and a half
_MIXED_SHARE = 0.5


def misleading_arm(rates: Rates) -> tuple[int, int] | None:
    """The arm with the best short reward, and one that is clearly behind it there yet ahead in the long one."""
    short, long = (Band.of(rate.present, _CLEARLY) for rate in (rates.short, rates.long))
    favourite = int(short.lower.argmax())
    overtaking = long.minus(long.arm(favourite)).lower
    overtaking[short.arm(favourite).minus(short).lower <= 0] = 0
    return (favourite, int(overtaking.argmax())) if overtaking.max() > 0 else None


def window_is_short(evidence: Evidence, summary: Summary) -> bool:
    """A tenth of the long rewards were refused as late, or they still come thick as the window ends."""
    late, delays = evidence.totals.long_late.sum(), summary.delays
    if late >= _ENOUGH_REWARDS / 2 and late > _LATE_SHARE * (late + delays.rewards):
        return True
    at_the_end = 1 - delays.share_by(_END_OF_WINDOW * evidence.rules.window)
    return at_the_end > _SHARE_AT_THE_END and at_the_end * delays.rewards >= _ENOUGH_REWARDS / 4


def zeros_are_missing(evidence: Evidence, summary: Summary) -> bool:
    """Silence is taken as unknown, yet every posted reward of a kind is above 0, and many pulls got none in time."""
    totals, delays = evidence.totals, summary.delays
    if evidence.rules.silence_is_zero:
        return False
    longs, shorts = totals.long_count.sum(), totals.short_count.sum()
    overdue = np.interp(delays.quantile(0.95), delays.edges, delays.exposed)
    only_purchases = _ENOUGH_REWARDS <= longs == totals.long_hits.sum() and longs < _ANSWERED_SHARE * overdue
    only_clicks = _ENOUGH_REWARDS <= shorts == totals.short_sum.sum() and shorts < _ANSWERED_SHARE * totals.pulls.sum()
    return bool(only_purchases or only_clicks)


def zeros_may_be_missing(evidence: Evidence) -> bool:
    """The same for long rewards, before there are enough of them or their delays are known."""
    totals = evidence.totals
    longs = totals.long_count.sum()
    only_purchases = longs == totals.long_hits.sum() and longs < _ANSWERED_SHARE * totals.pulls.sum()
    return bool(only_purchases and not evidence.rules.silence_is_zero)


def stopped_rewards(evidence: Evidence, summary: Summary) -> dict[str, float]:
    """Each kind of reward that has stopped arriving for all arms, and when the last one occurred."""
    totals, periods = evidence.totals, evidence.over_time()[1]
    arrivals, stopped = periods.arrivals, {}
    pulls = periods.sums.pulls.sum(axis=(1, 2))
    since = pulls[periods.spans[0] > arrivals.short[0] + evidence.rules.prompt_lag].sum()
    if totals.short_count.sum() * since / max(pulls.sum() - since, 1) > _MISSED_REWARDS:
        stopped["short"] = float(arrivals.short[0])

    # Count what the delay curve would have brought by a while ago: a whole interval, where rewards are uploaded.
    latest, rewards = float(max(arrivals.prompt[0], arrivals.uploaded[0])), totals.long_count.sum()
    uploaded = totals.long_uploaded.sum()
    patience = _LONGEST_UPLOAD_GAP * totals.upload_lag.sum() / uploaded if uploaded > rewards / 2 else 0.0
    moment, delays, times = evidence.now - patience, summary.delays, periods.mean_times()

    def due_by(time: float) -> float:
        """Each delay is taken at the start of its bin, so that a fixed one is not thought to be still due."""
        ages = time - times
        return float(pulls @ np.where(ages >= 0, delays.cumulative[evidence.rules.delay_bin(ages)], 0))

    missed = rewards * (due_by(moment) / max(due_by(latest), 1) - 1)
    if moment - latest > evidence.rules.cohort_width and missed > _MISSED_REWARDS:
        stopped["long"] = latest
    return stopped


def uncapped(evidence: Evidence, long: Floats) -> Floats:
    """What these long means would be, had no reward been capped."""
    return long * (1 + ratio(evidence.totals.long_excess, evidence.totals.long_sum))


def leader_without_cap(evidence: Evidence, summary: Summary, contenders: int) -> tuple[int, int] | None:
    """The leader, and the arm that would lead if rewards were not capped, if that is another."""
    objective, long = summary.lifetime.objective.value, summary.lifetime.long.value
    leader, other = (
        int(it[0, :contenders].argmax()) for it in (objective, objective - long + uncapped(evidence, long))
    )
    return None if leader == other else (leader, other)


def offers_are_mixed(evidence: Evidence) -> bool:
    """Most pulls had one of too many different sets of eligible arms for each to get a level of its own."""
    periods = evidence.over_time()[1]
    pulls = periods.sums.pulls.sum(axis=(1, 2))
    return bool(pulls[periods.blocks.offer == MIXED_OFFERS].sum() > _MIXED_SHARE * pulls.sum())
