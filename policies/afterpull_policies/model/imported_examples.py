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
from .context.model import ContextModel
from .features.model import FeatureModel
from .features.offsets import timeless_factors
from .features.screening import SLOT
from .imported_trust import trust_of
from .posterior import Posterior
from .warm_start import DRIFT, WarmStart

ROOM = 0.3  # for all logs' examples, as a share of that for the experiment's own
_GONE_AT = 2.0  # times as many own rewards as the logs' sample has
_FULL_TRUST, _LEAST_TRUST = 0.5, 0.01


class ImportedSample(NamedTuple):
    examples: Examples
    model: FeatureModel | ContextModel | None  # fitted to these alone


class Taught(NamedTuple):
    """What to fit to."""

    examples: Examples
    posterior: Posterior
    trust: float | None = None  # the least in any log that is among the examples; None if none is


def with_imported(
    own: Examples, cold: Posterior, imported: Sequence[ImportedSample], previous: FeatureModel | None
) -> Taught:
    """`previous` is the model that `own.arms` was last rescaled by."""
    trusts = [trust_of(model, own, cold) if model else 1.0 for _, model in imported]
    kept = [(it.examples, trust) for it, trust in zip(imported, trusts, strict=True) if trust >= _LEAST_TRUST]
    if not kept:
        return Taught(own, cold)
    arms = cold.design.arms
    old = reduce(_merged, (_thinned(examples, min(trust / _FULL_TRUST, 1), arms) for examples, trust in kept))
    if not (share := _share_not_outnumbered(old, cold)):
        return Taught(own, cold)
    old = _thinned(old, share, arms)
    old.rows["time"] = time = time_of_history(cold.evidence.rules)
    sums = own.arms.after(_as_sums_of(previous, old, time, len(cold.exposures)))
    both = replace(
        _joined(own, old), arms=sums, thresholds=own.thresholds_for(arms), imported_thresholds=old.thresholds
    )
    return Taught(both, WarmStart(cold).posterior, min(trust for _, trust in kept))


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
        count = np.bincount(of_pulls, minlength=len(codes))[of_sums].astype(float)
        for row, its in zip(factors, timeless_factors(model, len(pulls), values), strict=False):
            row[:] = np.where(count > 0, ratio(sums_by(of_pulls, its, len(codes))[of_sums], count), its.mean())
    sums = _weighed(sums, 1 / (1 + DRIFT**2 * ratio(sums.amount**2, sums.square)))
    times = np.array([np.ones_like(sums.pulls), np.ones_like(sums.pulls), sums.pulls]) * time
    return replace(sums.rescaled(factors), times=times)
