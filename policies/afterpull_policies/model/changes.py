"""Change points. An arm that has changed is a new arm: what it did before becomes a row of its own in the regression.

Every boundary between epochs is a moment at which one arm may have changed, in one signal and what follows it.
A score test gives each such hypothesis its odds. Once they are overwhelming together, the likeliest is accepted and the
search starts again. Those that remain are part of the posterior, so an arm that may have risen gets more traffic.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..arrays import TINY, Floats, Ints
from ..evidence.signals import LONG
from .change_odds import Noise, weigh_changes
from .design import Design
from .level import Levels
from .regression import Counts, Fit, Rates, regress

_ACCEPTED_ODDS = 100.0
_MOST_CHANGES = 8
_CLEAR_EPOCHS = 3


class Suspected(NamedTuple):
    """The changes that may have happened. Each has the shape (runs, kinds, arms, boundaries)."""

    probability: Floats
    mean: Floats  # of the logarithm of the arm's rate now over its fitted one
    deviation: Floats


class Accepted(NamedTuple):
    """Each arm's latest change."""

    epoch: Ints  # the first after it; 0 if there was none
    log_factor: Floats
    kind: Ints


class Present(NamedTuple):
    """The arms as they are now."""

    rates: dict[int, Rates]
    levels: dict[int, Levels]
    suspected: Suspected
    accepted: Accepted


def find_changes(fits: Mapping[int, Fit], design: Design, level_priors: Mapping[int, Floats], noise: Noise) -> Present:
    runs, arms = len(fits[LONG].effect), design.arms
    levels = {signal: Levels.of(fit, design) for signal, fit in fits.items()}
    rates, found = {signal: fit.rates(arms) for signal, fit in fits.items()}, fits[LONG].effect.shape[1] - arms
    hypotheses = weigh_changes(fits, rates, design, noise)

    highest = hypotheses.log_odds.max(axis=(1, 2, 3), keepdims=True, initial=0)
    odds = np.exp(np.maximum(hypotheses.log_odds - highest, -50))
    probability = odds / (odds.sum(axis=(1, 2, 3), keepdims=True) + np.exp(-highest))
    none = np.zeros((runs, arms), np.int64)
    present = Present(
        rates,
        levels,
        Suspected(*(it[:, :, :arms] for it in (probability, hypotheses.mean, hypotheses.deviation))),
        Accepted(none, none * 0.0, none.copy()),
    )
    # Only comparisons can show a change. The level's jumps just help to tell whose it was.
    sure = np.flatnonzero(np.exp(hypotheses.log_odds_by_comparison.clip(-50, 50)).sum(axis=(1, 2, 3)) > _ACCEPTED_ODDS)
    if len(sure) and found < _MOST_CHANGES:
        kind, row, boundary = np.unravel_index(odds[sure].reshape(len(sure), -1).argmax(axis=1), odds.shape[1:])
        priors = {signal: it[sure] for signal, it in level_priors.items()}
        refits = {signal: _split(fit, sure, row, boundary + 1, design, priors[signal]) for signal, fit in fits.items()}
        _put(present, sure, find_changes(refits, design, priors, noise.of_runs(sure)))
        is_latest = (row < arms) & (present.accepted.epoch[sure, row % arms] <= boundary)
        latest = boundary + 1, hypotheses.log_factor[sure, kind, row, boundary], np.take(list(fits), kind)
        for field, values in zip(present.accepted, latest, strict=True):
            field[sure[is_latest], row[is_latest]] = values[is_latest]
    return present


def _split(fit: Fit, runs: Ints, row: Ints, epoch: Ints, design: Design, level_prior: Floats) -> Fit:
    """Refit some runs with a new last row for what each one's `row` did before its `epoch`.

    The change lies somewhere in the two epochs at the boundary, so they are left out if there are enough others.
    """
    run, first = np.arange(len(runs)), epoch[:, None]
    is_old = design.block_epoch < first - (first > _CLEAR_EPOCHS)
    is_new = design.block_epoch >= first + (design.epochs - first > _CLEAR_EPOCHS)

    def split(by_row: Floats) -> Floats:
        by_row = np.concatenate([by_row[runs], (by_row[runs, row] * is_old)[:, None]], axis=1)
        by_row[run, row] *= is_new
        return by_row

    events, exposure, traffic, shared_error = fit.counts
    start = np.concatenate([fit.effect[runs], fit.effect[runs, row, None]], axis=1) + TINY
    return regress(Counts(split(events), split(exposure), traffic[runs], shared_error[runs]), level_prior, start)


def _put(whole: Any, runs: Ints, part: Any) -> None:
    """Replace some runs throughout nested tuples and dictionaries of arrays."""
    if isinstance(whole, np.ndarray):
        whole[runs] = part
    else:
        for key in whole if isinstance(whole, dict) else range(len(whole)):
            _put(whole[key], runs, part[key])
