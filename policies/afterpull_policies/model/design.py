"""The design of the regression: which cells share a level.

An *epoch* is a run of periods. Epochs are short in the newest traffic and in the oldest, where the losers were
measured. A *block* is one stratum in one epoch, and has a level of its own.
"""

from copy import copy
from functools import cached_property

import numpy as np

from ..arrays import Bools, Floats, Grouping, Ints, ratio, sums_by, total
from ..evidence.cells import Cells
from ..evidence.entries import ALL_ARMS, MIXED_OFFERS, set_of_arms
from ..evidence.evidence import Evidence

_STEPS_PER_EPOCH = 2  # counted back from now, so each epoch has about a quarter of the pulls that have followed it
_MOST_ENTRIES = 1_000_000  # blocks × arms × signals
_CERTAIN = 1.001  # the mean weight of pulls whose propensities are 1
_FEWEST_OFFER_PULLS = 10
_LEVEL_PRIOR, _STRATA_WITH_PRIOR = 2.0, 3  # events for a stratum: its level is within a factor of about two


class Design:
    """Takes values by cell, shaped (cells, runs), to values by period or by block, shaped (runs, arms, those)."""

    def __init__(self, evidence: Evidence) -> None:
        cells = self.cells = evidence.table.cells
        self.runs, self.arms = evidence.table.shape
        self._by_period = Grouping(cells.arm * len(cells.periods) + cells.period, self.arms * len(cells.periods))
        self.pulls = self.by_period(cells.sums.pulls)

        offers = np.where(_is_common(evidence), cells.stratum_offers, MIXED_OFFERS)
        (self.stratum_offers, self.stratum_slots), stratum = _distinct(offers, cells.stratum_slots)
        self.period_epoch = _epochs(evidence, self.pulls.sum(axis=(0, 1)) / self.runs, stratum[cells.stratum])
        (self.block_epoch, self.block_stratum), self.cell_block = _distinct(
            self.period_epoch[cells.period], stratum[cells.stratum]
        )
        self.blocks, self.epochs = len(self.block_epoch), int(self.period_epoch[-1]) + 1
        self._by_block = Grouping(cells.arm * self.blocks + self.cell_block, self.arms * self.blocks)

    def with_pulls(self, cells: Cells) -> "Design":
        """The same blocks, for cells that have only some of the pulls."""
        if cells is self.cells:
            return self
        design = copy(self)
        design.cells, design.pulls = cells, self.by_period(cells.sums.pulls)
        return design

    @cached_property
    def epoch_starts(self) -> Ints:
        """Each one's first period."""
        return np.flatnonzero(np.diff(self.period_epoch, prepend=-1))

    @cached_property
    def epoch_shares(self) -> Floats:
        """Of all pulls."""
        pulls = sums_by(self.period_epoch, self.pulls.sum(axis=(0, 1)))
        return np.asarray(pulls / max(pulls.sum(), 1))

    @cached_property
    def took_turns(self) -> Bools:
        """(runs, 1, epochs): where several arms were pulled, but not at random. `ucb` plays each for a long run."""
        epoch = Grouping(self.period_epoch[self.cells.period], self.epochs)
        pulls, weight = (epoch.sum(it).T[:, None] for it in self.cells.sums[:2])
        most = np.add.reduceat(self.pulls, self.epoch_starts, axis=-1).max(axis=1, keepdims=True)
        return np.asarray((weight < _CERTAIN * pulls) & (most < pulls))

    @property
    def is_mixed(self) -> Bools:
        """The blocks whose pulls had many different offers."""
        return np.asarray(self.stratum_offers[self.block_stratum] == MIXED_OFFERS)

    def by_period(self, by_cell: Floats) -> Floats:
        return self._by_arm(self._by_period.sum(by_cell))

    def by_block(self, by_cell: Floats) -> Floats:
        return self._by_arm(self._by_block.sum(by_cell))

    def by_cell(self, by_period: Floats) -> Floats:
        return by_period.reshape(self.runs, -1).T[self._by_period.group]

    def by_epoch(self, by_block: Floats) -> Floats:
        """Adds up along the last axis."""
        if self.blocks == self.epochs:
            return by_block
        return np.add.reduceat(by_block, np.flatnonzero(np.diff(self.block_epoch, prepend=-1)), axis=-1)

    def stratum_totals(self, by_block: Floats) -> Floats:
        """For values shaped (runs, 1, blocks): the sum over each block's whole stratum."""
        if len(self.stratum_offers) == 1:
            return total(by_block)
        sums = Grouping(self.block_stratum, len(self.stratum_offers)).sum(by_block[:, 0].T)
        return sums[self.block_stratum].T[:, None]

    def level_priors(self, traffic: Floats) -> Floats:
        """The weight of each block's prior, in events. It alone links arms that have strata to themselves.

        Many strata together must not outweigh the comparisons within them, so the others share a fixed weight.
        """
        shown = np.unique(self.block_stratum[self.cell_block] * self.arms + self.cells.arm) // self.arms
        is_alone = np.bincount(shown)[self.block_stratum] == 1
        weight = np.where(is_alone, 1, min(_STRATA_WITH_PRIOR / len(self.stratum_offers), 1))
        return np.asarray(_LEVEL_PRIOR * weight * ratio(traffic, self.stratum_totals(traffic)) + 1e-9)

    def _by_arm(self, sums: Floats) -> Floats:
        return np.ascontiguousarray(sums.T).reshape(self.runs, self.arms, -1)


def _is_common(evidence: Evidence) -> Bools:
    """The strata whose offer has enough pulls for levels of its own, as far as there is room."""
    cells, audience = evidence.table.cells, evidence.audience
    if audience and audience.common_offers is not None:
        return np.isin(set_of_arms(cells.stratum_offers), audience.common_offers)
    offers, offer = np.unique(cells.stratum_offers, return_inverse=True)
    pulls = sums_by(offer[cells.stratum], cells.sums.pulls.mean(axis=1), len(offers))
    order = np.argsort(-pulls, kind="stable")
    has_room = (np.bincount(offer)[order].cumsum() <= _most_blocks(evidence))[order.argsort()]
    return np.asarray((((pulls >= _FEWEST_OFFER_PULLS) & has_room) | (offers == ALL_ARMS))[offer])


def _epochs(evidence: Evidence, pulls: Floats, stratum: Ints) -> Ints:
    """Each period's, given its pulls and each cell's stratum. Epochs are longer where blocks would be too many."""
    cells = evidence.table.cells
    age = evidence.rules.step(pulls[::-1].cumsum()[::-1]) // _STEPS_PER_EPOCH
    is_first = (np.diff(cells.period_steps) != 0) | (np.diff(age) != 0)
    epoch = np.r_[0, (is_first & (pulls[1:] > 0) & (pulls.cumsum()[:-1] > 0)).cumsum()]
    while epoch[-1] and len(cells.keys) > _most_blocks(evidence):
        if len(_distinct(epoch[cells.period], stratum)[0][0]) <= _most_blocks(evidence):
            break
        epoch = epoch[-1] // 2 - (epoch[-1] - epoch) // 2
    return np.asarray(epoch)


def _most_blocks(evidence: Evidence) -> float:
    return _MOST_ENTRIES / evidence.table.cells.arms / len(evidence.rules.names)


def _distinct(first: Ints, second: Ints) -> tuple[tuple[Ints, Ints], Ints]:
    """The distinct pairs in order, and each pair's position among them."""
    size = int(second.max()) + 1
    pairs, position = np.unique(first * size + second, return_inverse=True)
    return np.divmod(pairs, size), position
