"""Signs in the posterior that an experiment is set up wrongly or is being misled. Most have an entry per run."""

import numpy as np

from ..arrays import Bools, Floats, ratio
from ..evidence.entries import MIXED_OFFERS
from ..evidence.evidence import Evidence
from ..evidence.signals import LONG, REWARDS, SHORT
from ..model.changes import Accepted
from ..model.posterior import Posterior
from .summary import Summary

_ENOUGH_REWARDS = 20
_CLEARLY = 1.3  # times the reach of a 95% interval
_LATE_SHARE = 0.1
_END_OF_WINDOW = np.linspace(0.75, 1, 5)
_SHARE_AT_THE_END = 0.025  # in each part of it
_ANSWERED_SHARE = 0.85
_MIXED_SHARE = 0.5
_NOTABLE = 0.1  # the logarithm of the factor by which an arm changed
_LEAST_PATIENCE = 1.0
_KEPT_ENOUGH = 0.99


def notable_changes(posterior: Posterior) -> Accepted:
    accepted = posterior.present.accepted
    return accepted._replace(epoch=accepted.epoch * (np.abs(accepted.log_factor) > _NOTABLE))


def has_lost_visitors(kept: Floats) -> Bools:
    return np.asarray(kept < _KEPT_ENOUGH)


def misleading_arm(summary: Summary) -> tuple[int, int] | None:
    """In the first run: the arm with the best short reward, and one clearly behind it there yet ahead in the long."""
    rates, contenders = summary.posterior.present.rates, summary.posterior.evidence.live_arms
    short, long = (summary.of_own(it, summary.as_seen(it, rates[it])).widened(_CLEARLY) for it in REWARDS)
    favourite = int(short.lower[0, :contenders].argmax())
    is_behind = short.arm(favourite).minus(short).lower > 0
    overtaking = (long.minus(long.arm(favourite)).lower * is_behind)[0, :contenders]
    return (favourite, int(overtaking.argmax())) if overtaking.max() > 0 else None


def has_stopped(posterior: Posterior, signal: int) -> Bools:
    """The model allows for a silence at once. A warning waits, since a batch of rewards may be just about to come."""
    return posterior.exposures[signal].delay.has_been_silent(max(posterior.evidence.rules.prompt_lag, _LEAST_PATIENCE))


def window_is_short(posterior: Posterior) -> Bools:
    """A tenth of the long rewards were refused as late, or they still come thick all through the end of the window."""
    evidence, delay = posterior.evidence, posterior.exposures[LONG].delay
    late, rewards = evidence.totals.long_late.sum(axis=-1), evidence.totals.long_count.sum(axis=-1)
    part = (_END_OF_WINDOW * evidence.rules.window).searchsorted(delay.triangle.upper)
    in_part = part[:, None] == np.arange(1, len(_END_OF_WINDOW))
    is_thick = (delay.shared_curve[:, 0] @ in_part > _SHARE_AT_THE_END) & (
        delay.triangle.by_delay.sum(axis=1) @ in_part >= _ENOUGH_REWARDS / 4
    )
    return np.asarray(((late >= _ENOUGH_REWARDS / 2) & (late > _LATE_SHARE * (late + rewards))) | is_thick.all(axis=-1))


def zeros_are_missing(posterior: Posterior) -> bool:
    """Silence is taken as unknown, yet every posted reward of a kind is above 0, and many pulls got none in time."""
    totals, rules = posterior.evidence.totals, posterior.evidence.rules
    if rules.silence_is_zero:
        return False
    due = {
        signal: _ANSWERED_SHARE * (it.delay.arrived * it.design.pulls).sum()
        for signal, it in posterior.exposures.items()
    }
    for signal in rules.further:
        exposure = posterior.exposures[signal]
        if _ENOUGH_REWARDS <= exposure.posted.sum() < due[signal] and not exposure.has_zeros.any():
            return True
    only_purchases = _ENOUGH_REWARDS <= totals.long_count.sum() == totals.long_hits.sum() < due[LONG]
    only_clicks = _ENOUGH_REWARDS <= totals.short_count.sum() == totals.short_sum.sum() < due[SHORT]
    return bool(only_purchases or only_clicks)


def zeros_may_be_missing(evidence: Evidence) -> bool:
    """The same for long rewards, before there are enough of them or their delays are known."""
    totals = evidence.totals
    longs = totals.long_count.sum()
    only_purchases = longs == totals.long_hits.sum() and longs < _ANSWERED_SHARE * totals.pulls.sum()
    return bool(only_purchases and not evidence.rules.silence_is_zero)


def uncapped(evidence: Evidence, long: Floats) -> Floats:
    """What these long means would be, had no reward been capped."""
    return long * (1 + ratio(evidence.totals.long_excess, evidence.totals.long_sum))


def leader_without_cap(summary: Summary) -> tuple[int, int] | None:
    """In the first run: the leader, and the arm that would lead if rewards were not capped, if that is another."""
    objective, long = summary.lifetime.objective.value, summary.lifetime.long.value
    whole = objective - long + uncapped(summary.posterior.evidence, long)
    leader, other = (int(it[0, : summary.posterior.evidence.live_arms].argmax()) for it in (objective, whole))
    return None if leader == other else (leader, other)


def offers_are_mixed(posterior: Posterior) -> bool:
    """Most pulls had one of too many different sets of eligible arms for the verdict to compare arms within each."""
    cells = posterior.design.cells
    pulls = cells.sums.pulls.sum(axis=1)
    return bool(pulls[cells.stratum_offers[cells.stratum] == MIXED_OFFERS].sum() > _MIXED_SHARE * pulls.sum())
