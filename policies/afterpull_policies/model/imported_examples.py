"""How imported logs teach the models of features: their examples join the experiment's own, for one fit at a time.

They are thinned as the experiment's own rewards disagree with them or outnumber them, so in the end none is left.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio, sums_by
from ..evidence.arm_sums import ArmSums
from ..evidence.examples import Examples
from ..evidence.features import ARM_NAME, Feature, codes_of
from ..evidence.history import time_of_history
from ..evidence.signals import LONG, PULL
from .features.model import FeatureModel
from .features.offsets import timeless_factors
from .features.screening import SLOT, is_timeless
from .features.terms import Rows, is_of_arms
from .features.training import Training
from .posterior import Posterior
from .warm_start import DRIFT, WarmStart, trust_from

ROOM = 0.3  # for all logs' examples, as a share of that for the experiment's own
_GONE_AT = 2.0  # times as many own rewards as the logs' sample has
_FULL_TRUST, _LEAST_SHARE = 0.5, 0.02
# The slope of the experiment's own log rates on those that a log predicts, as a mean and a deviation.
_IF_IT_HOLDS, _IF_CHANGED = (1.0, 0.35), (0.0, 0.5)


class ImportedSample(NamedTuple):
    examples: Examples
    features: FeatureModel | None  # fitted to these alone, if they had candidates


def with_imported(
    own: Examples, cold: Posterior, imported: Sequence[ImportedSample], previous: FeatureModel | None
) -> tuple[Examples, Posterior]:
    """What to fit to. `previous` is the model that `own.arms` was last rescaled by."""
    if not imported:
        return own, cold
    warm, arms, parts = WarmStart(cold), cold.design.arms, []
    for examples, features in imported:
        trust = _trust_of_features(features, own, cold) if features else warm.trust.item()
        if (share := min(trust / _FULL_TRUST, 1)) >= _LEAST_SHARE:
            parts.append(_thinned(examples, share, arms))
    if not parts or (share := _share_not_outnumbered(old := reduce(_merged, parts), cold)) < _LEAST_SHARE:
        return own, cold
    old = _thinned(old, share, arms)
    old.rows["time"] = time = time_of_history(cold.evidence.rules)
    sums = own.arms.after(_as_sums_of(previous, old, time, len(cold.exposures)))
    taught = replace(_joined(own, old), arms=sums, thresholds=own.thresholds_for(arms))
    return replace(taught, imported_thresholds=old.thresholds), warm.posterior


def _merged(first: Examples, second: Examples) -> Examples:
    both = _below(_joined(first, second), np.minimum(first.thresholds, second.thresholds))
    both.limit(ROOM)
    return replace(both, arms=second.arms.after(first.arms))


def _joined(first: Examples, second: Examples) -> Examples:
    rows = second.rows.copy()
    rows["context"] += len(first.table.keys)
    return replace(first, rows=np.concatenate([first.rows, rows]), table=first.table.joined(second.table))


def _thinned(examples: Examples, share: float, arms: int) -> Examples:
    return replace(_below(examples, examples.thresholds_for(arms) * share), arms=_weighed(examples.arms, share))


def _weighed(sums: ArmSums, weight: Floats | float) -> ArmSums:
    return replace(sums, amount=sums.amount * weight, square=sums.square * weight, expected=sums.expected * weight)


def _below(examples: Examples, thresholds: Floats) -> Examples:
    rows = examples.rows
    return replace(examples, rows=rows[rows["draw"] < thresholds[rows["kind"], rows["arm"]]], thresholds=thresholds)


def _share_not_outnumbered(old: Examples, cold: Posterior) -> float:
    """By the long reward, since it comes last, or else by the commonest signal."""
    hits = np.bincount(old.rows["kind"], old.rows["amount"] > 0, LONG + 1)
    signal = LONG if hits[LONG] else int(hits.argmax())
    if signal == PULL:
        return 0.0
    moments = cold.exposures[signal].moments
    return float(np.clip(_GONE_AT - moments.amount.sum() / moments.typical.item() / hits[signal], 0, 1))


def _trust_of_features(model: FeatureModel, own: Examples, cold: Posterior) -> float:
    """As `WarmStart.trust`, by whether the candidates that the log favours have done better than the others."""
    agreements = {signal: np.zeros((1, 1)) for signal in cold.exposures}
    if not (own.arms.names and own.has_candidate(own.rows).any()):
        return float(trust_from(agreements).item())
    training = Training(own, cold)
    rows = Rows(model.design.scales, len(training.rows), training.values_of)
    of_arms, whole = (model.design.logs(model.weights, rows, it) for it in (is_of_arms, is_timeless))
    effects = model.effects[:, np.r_[model.numbers(own.arms.names), -1][training.arm_in_sums]]
    for signal, predicted, of_visitors in zip(cold.exposures, of_arms + effects, whole - of_arms, strict=False):
        _, events, exposure = training.counts(signal, None)
        due = exposure * np.exp(of_visitors)
        due *= ratio(events.sum(), due.sum())
        lever = predicted - ratio(due @ predicted, due.sum())
        score, information = (events - due) @ lever, due @ lever**2
        holds, changed = (_log_evidence(score, information, *it) for it in (_IF_IT_HOLDS, _IF_CHANGED))
        agreements[signal] += holds - changed
    return float(trust_from(agreements).item())


def _log_evidence(score: float, information: float, mean: float, deviation: float) -> float:
    """Of a slope with this normal prior, against a slope of 0."""
    growth, surprise = 1 + information * deviation**2, score - information * mean
    return float(mean * score - information * mean**2 / 2 + ((surprise * deviation) ** 2 / growth - np.log(growth)) / 2)


def _as_sums_of(model: FeatureModel | None, old: Examples, time: float, signals: int) -> ArmSums:
    """The logs' sums, with what the model's features expect of each arm, as its pulls in the sample show it."""
    sums = old.arms.with_signals(signals)
    if not sums.names:
        return sums
    factors = np.ones((signals, len(sums.names)))
    if model and len(pulls := old.rows[(old.rows["kind"] == PULL) & old.has_candidate(old.rows)]):

        def values(feature: Feature) -> Floats:
            return np.asarray(pulls["slot"] if feature == SLOT else old.table.column(feature)[pulls["context"]], float)

        codes, arm = np.unique(np.r_[codes_of(sums.names), values(ARM_NAME)], return_inverse=True)
        of_sums, of_pulls = arm[: len(sums.names)], arm[len(sums.names) :]
        count = np.bincount(of_pulls, minlength=len(codes))[of_sums]
        for row, its in zip(factors, timeless_factors(model, len(pulls), values), strict=False):
            row[:] = np.where(count > 0, ratio(sums_by(of_pulls, its, len(codes))[of_sums], count), its.mean())
    sums = _weighed(sums, 1 / (1 + DRIFT**2 * ratio(sums.amount**2, sums.square)))
    times = np.array([np.ones_like(sums.pulls), np.ones_like(sums.pulls), sums.pulls]) * time
    return replace(sums.rescaled(factors), times=times)
