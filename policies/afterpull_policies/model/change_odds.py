"""The odds that a row of the regression changed at a boundary between epochs, by score tests.

A change's *kind* is a signal, in the order of the fits. It moves that signal and what follows from it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.ndimage import maximum_filter1d

from ..arrays import Bools, Floats, Ints, ratio, total
from ..evidence.signals import LONG, SHORT
from .design import Design
from .level import at_usual_levels
from .regression import EFFECT_PRIOR, Fit, Rates

_CHANGES_PER_LIFE = 0.15  # the prior for each kind, of an arm with all the traffic; each that is found raises it
_ANY_ARM = 0.125  # relative to that, of all arms, shown or not: for the first kind
_ANY_ARM_LATER = 0.025  # and for the others
_LEVEL_JUMPS_PER_LIFE = 0.5
_CHANGE_DEVIATION = 0.75  # of the log odds
_WIDEST_GAP = 2.0
_HIGHEST_RATE = 0.7
_SMOOTHING = 0.5  # events
_WINDOW = 6  # epochs on either side of a boundary, between which the level is compared
_LEAST_WOBBLE = 0.015**2  # a variance; the level moves this much without anything having happened
_MISSED_SHARE = 0.5  # of the level's move: how far the levels of arms that take turns typically differ
_STEADY_EVENTS = 10.0  # an epoch with fewer is mostly taken to have the usual level
_MEDIAN_SQUARE = 0.455  # of a standard normal


class Noise(NamedTuple):
    """What moves an arm's rate, beyond chance, although the arm is the same."""

    design_effects: dict[int, Floats]  # by signal
    audience_variance: Floats  # (arms,)
    matters: dict[int, Floats]  # as `Funnel.matters`. A change in any other signal is not looked for
    took_turns: Bools  # as in `Design`

    def of_runs(self, runs: Ints) -> "Noise":
        effects, matters = (
            {signal: it[runs] for signal, it in of.items()} for of in (self.design_effects, self.matters)
        )
        return self._replace(design_effects=effects, matters=matters, took_turns=self.took_turns[runs])


class Hypotheses(NamedTuple):
    """Each has the shape (runs, kinds, rows, boundaries)."""

    log_odds: Floats
    log_odds_by_comparison: Floats  # without the level's jumps
    log_factor: Floats  # as it was seen
    mean: Floats  # of the logarithm of the row's rate now over its fitted one
    deviation: Floats


class _Scores(NamedTuple):
    """Each row against the others, by epoch. `won` and `lost` are Mantel and Haenszel's sums."""

    won: Floats
    lost: Floats
    events: Floats
    usual: Floats  # the events expected, were the level steady
    usual_error: Floats  # one row: what all rows' sum of that may be wrong by


def weigh_changes(fits: Mapping[int, Fit], rates: Mapping[int, Rates], design: Design, noise: Noise) -> Hypotheses:
    own = {it: _scores(fit, design, noise.design_effects[it], noise.matters[it]) for it, fit in fits.items()}
    if noise.took_turns.any():
        own = {signal: _allowing_for_turns(it, noise.took_turns) for signal, it in own.items()}
    own[SHORT] = _combined(own[SHORT], own[LONG])
    scores = _Scores(*(np.stack(kinds, axis=1) for kinds in zip(*own.values(), strict=True)))
    found = scores.won.shape[2] - design.arms
    mean_rates = np.stack([rates[it].mean.mean(axis=-1) for it in fits], axis=1)
    highest_rate = np.maximum(mean_rates, rates[LONG].mean.mean(axis=-1, keepdims=True)).clip(max=_HIGHEST_RATE)
    variance = ((_CHANGE_DEVIATION * (1 - highest_rate)) ** 2).astype(np.float32)[..., None, None]
    return _weigh(scores, design, (1 + found) * _CHANGES_PER_LIFE, variance, _gaps(fits[LONG]), noise)


def _scores(fit: Fit, design: Design, design_effect: Floats, matters: Floats) -> _Scores:
    events, usual = fit.counts.events, at_usual_levels(fit, design)
    share = ratio(fit.expected, fit.expected.sum(axis=1, keepdims=True))
    from_itself, predicted = events * share, events.sum(axis=1, keepdims=True) * share
    # Users come and go, so where a few of them make an arm's pulls, or its rivals', its rate moves more.
    by_arm = total(events[:, : design.arms])
    typical = ratio(design_effect[:, None] @ by_arm, by_arm.sum(axis=1, keepdims=True)).clip(1)
    by_row_effect = np.pad(design_effect, [(0, 0), (0, events.shape[1] - design.arms)])[..., None]
    weight = matters[..., None] / np.maximum(by_row_effect, typical)
    by_row = [it * weight for it in (events - from_itself, predicted - from_itself, events, usual)]
    error = by_row[-1].sum(axis=1, keepdims=True) * fit.counts.shared_error
    return _Scores(*(design.by_epoch(it).astype(np.float32) for it in (*by_row, error)))


def _allowing_for_turns(scores: _Scores, took_turns: Bools) -> _Scores:
    """Arms that take turns meet different levels within an epoch, so it counts for less where the level moved."""
    seen, due = (it.sum(axis=1, keepdims=True) + _STEADY_EVENTS for it in (scores.events, scores.usual))
    steps = np.abs(np.diff(np.log(seen / due)))
    moved = np.pad(steps, [(0, 0), (0, 0), (1, 0)]) + np.pad(steps, [(0, 0), (0, 0), (0, 1)])
    weight = 1 / (1 + (scores.won + scores.lost) / 2 * (took_turns * _MISSED_SHARE * moved) ** 2)
    return scores._replace(won=scores.won * weight, lost=scores.lost * weight)


def _gaps(fit: Fit) -> Floats:
    """(runs, 1, rows, 1): the logarithm of how far each row is behind the rows that earn the rewards."""
    events = total(fit.counts.events) + 1
    log_effect = np.log(fit.effect * events / (events - 1 + EFFECT_PRIOR))  # one more event, so that none is hopeless
    ahead = (log_effect * events).sum(axis=1, keepdims=True) / events.sum(axis=1, keepdims=True)
    return np.asarray((ahead - log_effect).clip(0, _WIDEST_GAP)[:, None], np.float32)


def _combined(short: _Scores, long: _Scores) -> _Scores:
    """Every long reward may also be a short one, so together they count for less than their sum."""
    events = [it.events.sum(axis=(1, 2), keepdims=True) for it in (short, long)]
    weight = (sum(events) + 1) / (sum(events) + 2 * np.minimum(*events) + 1)
    return _Scores(*(weight * (first + second) for first, second in zip(short, long, strict=True)))


def _weigh(
    scores: _Scores, design: Design, per_life: float, level_variance: Floats, gap: Floats, noise: Noise
) -> Hypotheses:
    """The prior is `per_life` for the number of changes, and `level_variance` for their logarithms."""
    variance = level_variance + gap**2  # however far behind an arm is, a change may put it ahead
    (won_before, won_after), (lost_before, lost_after) = map(_either_side, (scores.won, scores.lost))
    usual_before, usual_after = _either_side(scores.usual)
    before = _information(won_before, lost_before, usual_before)
    after = _information(won_after, lost_after, usual_after)
    old_share = before / (before + after)
    score = (won_after - lost_after) * old_share - (won_before - lost_before) * (1 - old_share)
    information = after * old_share
    if noise.audience_variance.any():
        of_row = np.pad(noise.audience_variance, (0, information.shape[2] - design.arms), "maximum")[:, None]
        score, information = (it / (1 + information * of_row) for it in (score, information))
    size = np.log((won_after + _SMOOTHING) * (lost_before + _SMOOTHING))
    size -= np.log((lost_after + _SMOOTHING) * (won_before + _SMOOTHING))

    life = ((design.epoch_shares[:-1] + design.epoch_shares[1:]) / 2).astype(np.float32) + 1e-20
    jump, precision, share = _level_jumps(scores)
    # An arm that is shown more wears out sooner. A row that had no pulls before a boundary had nothing to change.
    any_arm = np.where(np.arange(share.shape[1]), _ANY_ARM_LATER, _ANY_ARM).astype(np.float32)[:, None, None]
    log_prior = np.log(per_life * life * (any_arm / design.arms + share) * (usual_before > 0) + 1e-30)
    by_comparison = log_prior + _log_bayes_factor(score, information, variance)

    # An arm with all the traffic has no rival to be measured against. Its change shows only as a jump in the level.
    of_level = np.log(_LEVEL_JUMPS_PER_LIFE * life) + _log_bayes_factor(jump * precision, precision, level_variance)
    of_level = maximum_filter1d(of_level, 2 * _WINDOW + 1) if of_level.size else of_level
    level_jumped, level_stayed = -np.logaddexp(0, -of_level), -np.logaddexp(0, of_level)
    joint_score, joint_information = score + share * (jump * precision), information + share**2 * precision
    with_level = log_prior + _log_bayes_factor(joint_score, joint_information, variance) + level_stayed
    without_level = by_comparison + level_jumped
    is_joint = with_level > without_level
    known = np.where(is_joint, joint_information, information) + 1 / variance
    return Hypotheses(
        log_odds=np.maximum(with_level, without_level),
        log_odds_by_comparison=by_comparison,
        log_factor=size,
        mean=old_share * np.where(is_joint, joint_score, score) / known,
        deviation=old_share / np.sqrt(known),
    )


def _information(won: Floats, lost: Floats, usual: Floats) -> Floats:
    """With Bernstein's term for skew, without which a rarely shown arm's few lucky pulls would count for too little."""
    share = usual / (usual.sum(axis=2, keepdims=True) + 1e-9)
    return np.asarray((won + lost) / 2 - (won - lost) * (1 - 2 * share) / 6 + 1e-6)


def _level_jumps(scores: _Scores) -> tuple[Floats, Floats, Floats]:
    """At each boundary: the jump in the rows' own log rates, pooled, its precision, and each row's share in it."""
    (seen_before, seen_after), (due_before, due_after) = map(_nearby, (scores.events, scores.usual))
    later = due_after / (due_before + due_after + 1e-9)
    won, lost = seen_after * (1 - later), seen_before * later
    information = (won + lost).sum(axis=2, keepdims=True) / 2 + 1e-6
    jump = (won - lost).sum(axis=2, keepdims=True) / information
    noise = 1 / information + (_nearby(scores.usual_error)[1] / (due_after.sum(axis=2, keepdims=True) + 1e-6)) ** 2
    wobble = np.median(jump**2 / _MEDIAN_SQUARE - noise, axis=-1, keepdims=True) if jump.size else 0
    return jump, 1 / (noise + np.maximum(wobble, _LEAST_WOBBLE)), (won + lost) / (2 * information)


def _log_bayes_factor(score: Floats, information: Floats, variance: Floats) -> Floats:
    """For a change whose logarithm has this variance, against none."""
    growth = 1 + variance * information
    return np.asarray((variance * score**2 / growth - np.log(growth)) / 2)


def _either_side(by_epoch: Floats, window: int | None = None) -> tuple[Floats, Floats]:
    """The sums before and after each boundary."""
    epochs = by_epoch.shape[-1]
    lead = np.arange(1, epochs) - np.arange(epochs)[:, None]
    before, after = (lead > 0) & (lead <= (window or epochs)), (lead <= 0) & (-lead < (window or epochs))
    flat, shape = by_epoch.reshape(-1, epochs), (*by_epoch.shape[:-1], epochs - 1)
    return (flat @ before.astype(flat.dtype)).reshape(shape), (flat @ after.astype(flat.dtype)).reshape(shape)


def _nearby(by_epoch: Floats) -> tuple[Floats, Floats]:
    return _either_side(by_epoch, _WINDOW)
