"""Each slot's effect, from how the same arm did in different slots during the same epoch."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Grouping, ratio, total
from .design import Design
from .regression import Counts, regress

_SMOOTHING = 0.5  # events
_LEVEL_PRIOR = 0.5  # events


class SlotEffects(NamedTuple):
    """Each has the shape (runs, slots + 1). Entry `NO_SLOT` is for single selects. Nothing says that they must fall."""

    log_factor: Floats  # relative to the mean
    variance: Floats  # of that
    pulls: Floats

    @classmethod
    def of(cls, counts: Counts, design: Design) -> "SlotEffects":
        """The regression again, with slots as its rows and each arm in each epoch as a block."""
        slot = design.stratum_slots[design.block_stratum]
        slots = int(slot.max()) + 1
        grouping = Grouping(slot * design.epochs + design.block_epoch, slots * design.epochs)

        def by_slot(by_block: Floats) -> Floats:
            sums = grouping.sum(by_block.reshape(-1, design.blocks).T).reshape(slots, design.epochs, design.runs, -1)
            return sums.transpose(2, 0, 1, 3).reshape(design.runs, slots, -1)

        events, exposure = by_slot(counts.events), by_slot(counts.exposure)
        traffic = exposure.sum(axis=1, keepdims=True)
        prior = _LEVEL_PRIOR * design.arms * ratio(traffic, total(traffic)) + 1e-9
        fit = regress(Counts(events, exposure, traffic, np.zeros_like(traffic)), prior)
        rates, seen = fit.rates(slots), events.sum(axis=-1)
        due = ratio(exposure @ fit.level.mT, ratio(total(traffic * fit.level), total(traffic)))[..., 0]
        due *= ratio(total(seen), total(due))
        pulls = by_slot(design.by_block(design.cells.sums.pulls)).sum(axis=-1)
        return cls(
            np.log((seen + _SMOOTHING) / (due + _SMOOTHING)), 1 / (seen + _SMOOTHING) + rates.level_variance, pulls
        )
