"""What each arm earns now beyond what its features predict, from its exact sums.

An effect has a Gamma prior whose spread is learned. Any arm may be an exception to that, and any may have changed at
the start of one of its spans, as an ad does that wears out. The posterior weighs all of these. An arm that has
nearly all the traffic sets the level too, so a fall of the level may be its own.
"""

from typing import NamedTuple

import numpy as np

from ...arrays import TINY, Floats, ratio
from ...evidence.arm_sums import ArmSums
from .shrinkage import log_evidence, shape_of_effects

_WIDE = 1.5  # the shape of the prior of an exception, and of an effect after a change
_EXCEPTIONS = 0.01
_CHANGES, _CHANGES_WEIGHT = 0.005, 20.0  # a prior for the chance of one before a span, and its weight in spans
_OWN_FALLS = 0.5  # the chance that a fall which one arm alone has seen is that arm's
_LATEST_SPANS = 2  # the last may have only a pull or two


class OwnEffects(NamedTuple):
    """Factors. Each has the shape (arms,)."""

    now: Floats
    variance: Floats  # of the logarithm of that
    lifetime: Floats  # with no regard to changes
    shape: float


def own_effects(sums: ArmSums, events: Floats, expected: Floats) -> OwnEffects:
    """From each span's `events`, and those that its features and its age lead one to expect."""
    arm, firsts = sums.arm, sums.firsts
    whole = sums.by_arm(np.array([events, expected]))
    shape = shape_of_effects(*whole)
    before = np.cumsum([events, expected], axis=1) - [events, expected]
    before = (before - before[:, firsts][:, arm]).clip(0)
    seen, due = (whole[:, arm] - before).clip(0)

    def of_either(events: Floats, expected: Floats) -> tuple[Floats, Floats]:
        usual, wide = (log_evidence(events, expected, it) for it in (shape, min(_WIDE, shape)))
        either = np.logaddexp(usual + np.log1p(-_EXCEPTIONS), wide + np.log(_EXCEPTIONS))
        return either, np.exp(wide + np.log(_EXCEPTIONS) - either)

    unchanged, is_exception = of_either(*whole)
    log_odds = of_either(*before)[0] + log_evidence(seen, due, _WIDE) - unchanged[arm]
    odds = np.exp(log_odds.clip(max=200))
    odds[firsts] = 0

    def changes_at(chance: float) -> Floats:
        return np.asarray(chance * odds / (1 + chance * sums.by_arm(odds))[arm])

    chance = _CHANGES
    for _ in range(3):
        chance = (changes_at(chance).sum() + _CHANGES * _CHANGES_WEIGHT) / (len(arm) - len(firsts) + _CHANGES_WEIGHT)
    changed = changes_at(chance)
    usual, wide = (_moments(whole[0], whole[1], it) for it in (shape, min(_WIDE, shape)))
    lifetime = usual + is_exception * (wide - usual)
    mean, square = (1 - sums.by_arm(changed)) * lifetime + sums.by_arm(changed * _moments(seen, due, _WIDE))
    return OwnEffects(mean, np.log(square / mean**2).clip(0), lifetime[0], shape)


def doubting_falls(own: OwnEffects, sums: ArmSums, level: Floats, traffic_since: Floats) -> OwnEffects:
    """Each has an entry for every span: the level during it, and all arms' pulls since it began.

    The doubt sends visitors to other arms, whose rewards then tell the two causes apart.
    """
    ends = np.r_[sums.firsts[1:], len(sums.arm)]
    latest = np.maximum(ends - _LATEST_SPANS, sums.firsts)
    lately = sums.pulls * (np.arange(len(sums.arm)) >= latest[sums.arm])
    usual, present = (ratio(sums.by_arm(it * level), sums.by_arm(it)) + TINY for it in (sums.pulls, lately))
    share = (sums.by_arm(lately) / (traffic_since[latest] + 1)).clip(max=1)
    fall = np.log(usual / present).clip(0) * share**2
    variance = own.variance + _OWN_FALLS * (1 - _OWN_FALLS) * fall**2
    return own._replace(now=own.now * np.exp(-_OWN_FALLS * fall), variance=variance)


def _moments(events: Floats, expected: Floats, shape: float) -> Floats:
    """The first two of the Gamma posterior."""
    mean = (shape + events) / (shape + expected)
    return np.array([mean, mean * (shape + events + 1) / (shape + expected)])
