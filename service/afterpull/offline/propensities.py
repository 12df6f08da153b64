"""Whether a log's rows can have come from its propensities."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc, logsumexp

from afterpull_policies.arrays import Floats, Ints
from afterpull_policies.offline.log import Log

_FEWEST_ROWS = 100
_PARTS_OF_LOG, _BEYOND_CHANCE = 10, 1e-6
_FALSE_ALARMS = 1e-4
_ROUNDING = 1.02  # so that 0.33 may stand for a third
_STAKES = 0.5 ** np.arange(1, 15)


class Mismatch(NamedTuple):
    arm: str
    slot: int
    rows: int
    promised: float  # the rows that its propensities would have given it


def shares_drift(log: Log) -> bool:
    """Whether the arms' shares change in the course of the log, by Pearson's test."""
    if len(log) < _FEWEST_ROWS or len(log.arm_names) < 2:
        return False
    counts = np.array(
        [np.bincount(part, minlength=len(log.arm_names)) for part in np.array_split(log.arm, _PARTS_OF_LOG)]
    )
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(log)
    freedom = (_PARTS_OF_LOG - 1) * (len(log.arm_names) - 1)
    return bool(chdtrc(freedom, ((counts - expected) ** 2 / expected).sum()) < _BEYOND_CHANCE)


def sample_ratio_mismatch(log: Log) -> Mismatch | None:
    """The arm and slot whose number of rows most clearly contradicts its propensities, if any does.

    An arm's importance weight is 1 / propensity on its own rows and 0 on others. Whatever came before, its mean is 1,
    or 0 where the arm had no chance. So the product of 1 + stake · (weight - 1) is an e-value, and by Markov's
    inequality false alarms are bounded for any logging policy, however it adapts. Too few rows are evidence only in a
    fixed split, where every arm is known to have had its chance in every row.
    """
    arms = len(log.arm_names)
    cells, cell, rows = np.unique(log.slots.astype(np.int64) * arms + log.arm, return_inverse=True, return_counts=True)
    slot, offered = cells // arms, _rows_on_offer(log).ravel()[cells]
    weights = np.bincount(cell, 1 / log.propensity)
    is_excess = (weights > _ROUNDING * offered)[cell]
    log_e = _log_e_value(cell[is_excess], 1 / (_ROUNDING * log.propensity[is_excess]), offered - rows)

    share = rows / weights
    is_fixed = np.allclose(log.propensity, share[cell]) and np.allclose(np.bincount(slot, share)[slot], 1, atol=0.02)
    if is_fixed and log.subset is None:  # the same test, of all the other arms as one
        others = 1 / (1 - np.minimum(share, 1) / _ROUNDING)
        log_e = np.maximum(log_e, _log_e_value(np.arange(len(cells)), others, rows, repeats=offered - rows))

    if log_e[worst := int(log_e.argmax())] < np.log(2 * len(cells) / _FALSE_ALARMS):
        return None
    name, promised = log.arm_names[cells[worst] % arms], float(share[worst] * offered[worst])
    return Mismatch(name, int(slot[worst]), int(rows[worst]), promised)


def _log_e_value(cell: Ints, weights: Floats, zeros: Ints, repeats: Ints | int = 1) -> Floats:
    """For each cell, from its weights and its number of zeros, averaged over the stakes."""
    by_stake = [
        np.bincount(cell, repeats * np.log1p(stake * (weights - 1)), len(zeros)) + zeros * np.log1p(-stake)
        for stake in _STAKES
    ]
    return np.asarray(logsumexp(by_stake, axis=0, b=1 / len(_STAKES)))


def _rows_on_offer(log: Log) -> Ints:
    """(slots, arms)"""
    subsets = log.subsets or [None]
    pairs = log.slots if log.subset is None else log.subset * log.slot_count + log.slots
    counts = np.bincount(pairs, minlength=len(subsets) * log.slot_count).reshape(len(subsets), -1, 1)
    offered = np.zeros((log.slot_count, len(log.arm_names)), np.int64)
    for eligible, by_slot in zip(subsets, counts, strict=True):
        offered[:, slice(None) if eligible is None else eligible] += by_slot
    return offered
