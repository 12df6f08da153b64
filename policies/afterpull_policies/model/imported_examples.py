"""How imported logs teach the models of features: their examples join the experiment's own, for one fit at a time.

They are thinned as the experiment's own rewards disagree with them or outnumber them, so in the end none is left.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from ..arrays import Floats, ratio, sums_by
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import row_of
from ..evidence.examples import Examples
from ..evidence.features import ARM_NAME, Feature, codes_of
from ..evidence.history import time_of_history
from ..evidence.signals import LONG, PULL
from .features.model import FeatureModel
from .features.offsets import timeless_factors
from .features.screening import SLOT
from .features.spans import Arrival, mean_over
from .posterior import Posterior
from .warm_start import DRIFT, WarmStart, agreement, trust_from

ROOM = 0.3  # for all logs' examples, as a share of that for the experiment's own
_GONE_AT = 2.0  # times as many own rewards as the logs' sample has
_FULL_TRUST, _LEAST_SHARE = 0.5, 0.02
_AUDIENCE_DRIFT = 0.2  # an arm of a catalogue is shown to other visitors once it is ranked for them


def with_imported(
    own: Examples, cold: Posterior, imported: Sequence[Examples], previous: FeatureModel | None
) -> tuple[Examples, Posterior]:
    """What to fit to. `previous` is the model that `own.arms` was last rescaled by."""
    if not imported:
        return own, cold
    warm, old, arms = WarmStart(cold), reduce(_merged, imported), cold.design.arms
    trust = _trust_of_arms(own.arms, old.arms, cold) if old.arms.names else warm.trust.item()
    if (share := min(trust / _FULL_TRUST, 1) * _share_not_outnumbered(old, cold)) < _LEAST_SHARE:
        return own, cold
    old = _thinned(old, old.thresholds_for(arms) * share)
    old.rows["time"] = time = time_of_history(cold.evidence.rules)
    sums = _as_sums_of(previous, old, share, time, len(cold.evidence.rules.names))
    joined = _joined(own, old)
    thresholds = {"thresholds": own.thresholds_for(arms), "imported_thresholds": old.thresholds}
    return replace(joined, arms=own.arms.after(sums), **thresholds), warm.posterior  # type: ignore[arg-type]


def _merged(first: Examples, second: Examples) -> Examples:
    arms = max(it.thresholds.shape[1] for it in (first, second))
    both = _thinned(_joined(first, second), np.minimum(first.thresholds_for(arms), second.thresholds_for(arms)))
    both.limit(ROOM)
    return replace(both, arms=second.arms.after(first.arms))


def _joined(first: Examples, second: Examples) -> Examples:
    rows = second.rows.copy()
    rows["context"] += len(first.table.keys)
    return replace(first, rows=np.concatenate([first.rows, rows]), table=first.table.joined(second.table))


def _thinned(examples: Examples, thresholds: Floats) -> Examples:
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


def _trust_of_arms(own: ArmSums, old: ArmSums, cold: Posterior) -> float:
    """As `WarmStart.trust`, by the arms that have been candidates both then and now."""
    signals, position = len(cold.exposures), {name: at for at, name in enumerate(old.names)}
    own, old = own.with_signals(signals), old.with_signals(signals)
    then = np.array([position.get(name, -1) for name in own.names], np.intp)
    agreements = dict.fromkeys(cold.exposures, np.zeros((1, 1)))
    for signal, exposure in cold.exposures.items() if own.names else ():
        at, (per_pull, per_posting, _) = row_of(signal), Arrival.of(cold, signal)
        heard = own.pulls * mean_over(exposure, per_pull, *own.extents()) + own.posted[at] * per_posting
        was_heard = old.expected[at] if cold.evidence.rules.silence_is_zero else old.posted[at]
        before = old.by_arm(np.array([old.amount[at] * _events_per_amount(old, at), was_heard]))
        before = np.where(then >= 0, before[:, then] / (1 + _AUDIENCE_DRIFT**2 * before[0, then]), 0)
        now = own.by_arm(np.array([own.amount[at] * _events_per_amount(own, at), heard]))
        agreements[signal] = agreement(*before[:, None], *now[:, None])
    return float(trust_from(agreements).item())


def _events_per_amount(sums: ArmSums, at: int) -> float:
    return float(ratio(sums.amount[at].sum(), sums.square[at].sum()))


def _as_sums_of(model: FeatureModel | None, old: Examples, share: float, time: float, signals: int) -> ArmSums:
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
    kept = share / (1 + DRIFT**2 * ratio(sums.amount**2, sums.square))
    return replace(
        sums,
        times=np.array([[time], [time], [0]]) + np.array([[0], [0], [time]]) * sums.pulls,
        amount=sums.amount * kept,
        square=sums.square * kept,
        expected=sums.expected * kept * factors[:, sums.arm],
    )
