"""The events that may come later than any pull is old. No data speak of them, so this is all extrapolation."""

from typing import NamedTuple

import numpy as np
from scipy.special import expit, exprel

from ..arrays import TINY, Floats, ratio, total
from .delay import Delay

_WITNESS_EVENTS, _WITNESS_SHARE = 20.0, 0.25  # an age is seen once pulls worth these events, or this share, have it
_VERY_LAST, _LAST, _EARLIER, _QUIET = 0.125, 0.5, 3.0, 4.0  # stretches of age, in doublings
_SMALL_SHARE = 0.02  # per doubling; below it, a rise is noise
_LIKELY_GROWTH, _LEAST_GROWTH, _STEADY_GROWTH = 0.5, 0.7, 2.0  # of the share, from one doubling of age to the next
_ANY_DELAY = 0.015  # the chance that an arm which is slower has a delay unlike any that has been seen


class Tail(NamedTuple):
    factor: Floats  # (runs, 1): all events over those at the ages seen; an estimate
    most: Floats  # (runs, 1): a bound on that
    slower: Floats  # (runs, arms): the chance, by its timing alone, that most of an arm's events are still to come
    age: Floats  # (runs, 1): the oldest that has been seen

    @classmethod
    def of(cls, delay: Delay, *, may_be_late: bool) -> "Tail":
        """The share of each doubling of age is taken to grow or fall as it lately has.

        If the signal `may_be_late`, its events may also go on at their present pace until the horizon.
        """
        triangle, age = delay.triangle, _age_seen(delay)
        doublings = np.log2(np.maximum(triangle.horizon / age, 1))

        def beyond(mass: Floats, back: float) -> Floats:
            width = triangle.upper - triangle.lower + TINY
            return total(mass * np.clip((triangle.upper - age[..., None] * 2**-back) / width, 0, 1))[:, 0]

        events = triangle.by_delay.sum(axis=1, keepdims=True)
        share, count = beyond(delay.shared_curve, _LAST), beyond(events, _LAST)
        earlier = (beyond(delay.shared_curve, _LAST + _EARLIER) - share) / _EARLIER + _SMALL_SHARE
        growth = (share / _LAST / earlier) ** (2 / (_LAST + _EARLIER))
        # One more event could have come by chance, unless there has long been none.
        one_event = _LAST / (total(events)[:, 0] * (1 - 2**-_LAST) / 2 + 1) * np.minimum(beyond(events, _QUIET), 1)
        generous = share * (1 + 2 / np.sqrt(count + TINY)).clip(max=3) + one_event
        latest = np.minimum(share / _LAST, 2 * beyond(delay.shared_curve, _VERY_LAST) / _VERY_LAST)  # 0 after a spike
        least_growth = _STEADY_GROWTH if may_be_late else _LEAST_GROWTH
        return cls(
            factor=1 + latest * _sum_of_growth(np.minimum(growth, _LIKELY_GROWTH), doublings) * ~delay.is_backlog,
            most=1 + generous / _LAST * _sum_of_growth(np.maximum(growth, least_growth), doublings),
            slower=_slower(delay, age, may_be_late) * (doublings > 0),
            age=age,
        )


def _age_seen(delay: Delay) -> Floats:
    """A few early pulls, made to try the service out, say nothing of long delays."""
    triangle = delay.triangle
    pulls = (triangle.pulls.sum(axis=1) * (triangle.time <= delay.until[:, None])).cumsum(axis=-1)
    needed = pulls[:, -1:] * np.minimum(ratio(np.array(_WITNESS_EVENTS), total(delay.events[..., 0])), _WITNESS_SHARE)
    period = ((pulls >= needed) & triangle.is_used).argmax(axis=-1)
    age = np.where(triangle.is_final[period], np.inf, delay.until - triangle.time[period])
    return np.asarray(age.clip(triangle.horizon * 1e-9, triangle.horizon)[:, None])


def _sum_of_growth(growth: Floats, doublings: Floats) -> Floats:
    """The integral of growthˣ over that many doublings."""
    return np.asarray(doublings * exprel(doublings * np.log(growth + TINY)))


def _slower(delay: Delay, age: Floats, may_be_late: bool) -> Floats:
    """An own curve is taken to be the one seen, shifted by a logistic number of doublings but within the horizon."""
    triangle = delay.triangle
    log_delay = np.log2(triangle.upper + TINY)
    seen, allowed = (expit(np.log2(it) - log_delay) for it in (age[..., None], triangle.horizon))
    later = total(delay.curve * np.maximum(1 - ratio(seen, allowed), 0))
    return np.asarray((delay.own * (later + may_be_late * _ANY_DELAY * np.exp(-delay.events)))[..., 0])
