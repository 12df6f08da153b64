"""What each slot of a log is worth, apart from the arms that were put there."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from afterpull_policies.arrays import Floats, Ints, ratio
from afterpull_policies.evidence.entries import NO_SLOT
from afterpull_policies.model.sample import Z95
from afterpull_policies.offline.estimators import Estimate
from afterpull_policies.offline.log import Log

_WIDEST_ERROR = 0.5  # of a logarithm. Beyond it there are too few rewards for a normal interval


@dataclass(frozen=True)
class SlotValue:
    rows: int
    mean: float  # a plain one, on the scale of a policy's value
    effect: Estimate | None  # a factor against the first slot. None if there is too little data


class _ByArm(NamedTuple):
    """The mean rewards in one slot, weighted by inverse propensities."""

    mean: Floats
    variance: Floats  # of that mean
    effective_rows: Floats


def slot_values(log: Log, names: Sequence[str], rewards: Floats) -> dict[str, SlotValue]:
    """`names` are those of the slots, in order. Single selects are left out."""
    values, first = {}, None
    for slot, name in enumerate(names, NO_SLOT + 1):
        rows = np.flatnonzero(log.slots == slot)
        by_arm = _by_arm(log.arm[rows], rewards[rows], 1 / log.propensity[rows], len(log.arm_names))
        effect = Estimate(1.0, (1.0, 1.0)) if first is None else _rate_ratio(by_arm, first)
        values[name], first = SlotValue(len(rows), float(rewards[rows].mean()), effect), first or by_arm
    return values


def _by_arm(arm: Ints, rewards: Floats, weights: Floats, arms: int) -> _ByArm:
    def total(values: Floats) -> Floats:
        return np.bincount(arm, values, arms).astype(float)

    shares = weights / total(weights)[arm]
    mean, concentration = total(shares * rewards), total(shares**2)
    # An arm's few rows may all be alike by chance, so the slot's variance counts as one more row.
    effective_rows = ratio(np.ones(arms), concentration)
    variance = total((shares * (rewards - mean[arm])) ** 2) + rewards.var() * concentration**2
    return _ByArm(mean, variance, effective_rows)


def _rate_ratio(slot: _ByArm, first: _ByArm) -> Estimate | None:
    """Mantel and Haenszel's, with the arms as strata, so that each arm is compared only with itself."""
    weight = ratio(slot.effective_rows * first.effective_rows, slot.effective_rows + first.effective_rows)
    here, there = float(weight @ slot.mean), float(weight @ first.mean)
    if min(here, there) <= 0:
        return None
    error = math.sqrt(weight**2 @ (slot.variance / here**2 + first.variance / there**2))
    if error > _WIDEST_ERROR:
        return None
    factor, reach = here / there, math.exp(Z95 * error)
    return Estimate(factor, (factor / reach, factor * reach))
