"""Each slot's effect, from how the same arm did in different slots during the same period."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.evidence import Evidence
from ..evidence.periods import NO_SLOT
from .level import Counts, adjustment, fit
from .rates import Rates

_SMOOTHING = 0.5  # events


class SlotEffects(NamedTuple):
    """Each has the shape (runs, slots + 1). Entry `NO_SLOT` is for single selects. Nothing says that they must fall."""

    log_factor: Floats  # relative to the mean
    variance: Floats  # of that
    pulls: Floats


def slot_effects(evidence: Evidence, rates: Rates) -> SlotEffects | None:
    """None if there has been no slate. A slot is taken to scale both rewards alike, so the commoner one measures it."""
    periods = evidence.over_time()[1]
    slot, timeline = periods.blocks.slot, rates.timeline
    if (slot == NO_SLOT).all():
        return None
    commoner = max(rates.short.counts, rates.long.counts, key=lambda counts: float(counts.events.sum()))

    def by_slot(by_block: Floats) -> Floats:
        """Slots take the place of arms, and each arm in each period that of a block."""
        sums = np.zeros((len(timeline.starts), slot.max() + 1, *by_block.shape[1:]), by_block.dtype)
        for block, place in enumerate(zip(timeline.period_of.tolist(), slot.tolist(), strict=True)):
            sums[place] += by_block[block]
        return sums.transpose(0, 3, 2, 1).reshape(-1, by_block.shape[1], slot.max() + 1)

    counts = Counts(*map(by_slot, commoner))
    events, exposure = (part.sum(axis=0, dtype=float) for part in counts)
    adjusted = adjustment(counts, counts, fit(counts))
    pooled = (events.sum(axis=-1, keepdims=True) + _SMOOTHING) / (exposure.sum(axis=-1, keepdims=True) + 1)
    expected = pooled * exposure * adjusted.size
    seen = ratio(events, pooled * exposure) * adjusted.mean * expected
    pulls = np.array([periods.sums.pulls[slot == at].sum(axis=(0, 2)) for at in range(slot.max() + 1)]).T
    return SlotEffects(np.log((seen + _SMOOTHING) / (expected + _SMOOTHING)), 1 / (seen + _SMOOTHING), pulls)


def slot_factors(evidence: Evidence, rates: Rates) -> Floats:
    """Of the first run, by a block's `slot`."""
    effects = slot_effects(evidence, rates)
    return np.ones(1) if effects is None else np.exp(effects.log_factor[0])
