"""The test for a sample ratio mismatch: whether voids have left an arm fewer pulls than its propensities promised.

Each arm's voids are compared with the others' in the same block, weighted by the propensities. If the visitors that
an arm loses would not have bought, those that it keeps make it look better than it is.
"""

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.evidence import Evidence
from ..evidence.signals import PULL, VOID
from .boundary import mixture_boundary
from .design import Design
from .dispersion import Moments

_ERROR_RATE = 0.002
_TIGHTEST_AT = 10.0  # voids


def kept_share(evidence: Evidence, design: Design) -> Floats:
    """(runs, arms): the share of its pulls that an arm keeps, over the others'. It is 1 unless shown to be less."""
    cells = design.cells
    if VOID not in cells.event_sums:
        return np.ones((design.runs, design.arms))
    pulls, weight, squares = map(design.by_block, cells.sums)
    voids, void_weight = map(design.by_block, (cells.of(VOID).pulls, cells.of(VOID).weight))
    size = (pulls + voids) * np.where(pulls > 0.5, ratio(weight**2, pulls * squares), 1) * ~design.is_mixed  # Kish's
    kept = size * ratio(weight, weight + void_weight)
    all_size, all_kept = size.sum(axis=1, keepdims=True), kept.sum(axis=1, keepdims=True)
    share, rate = ratio(size, all_size), ratio(all_kept, all_size)
    own, others = (kept * (1 - share)).sum(axis=-1), ((all_kept - kept) * share).sum(axis=-1)
    variance = (size * (1 - share) * rate * (1 - rate)).sum(axis=-1) * _design_effect(evidence)
    is_shown = others - own > mixture_boundary(variance, _TIGHTEST_AT, _ERROR_RATE / design.arms)
    return np.where(is_shown, ratio(own, others), 1.0)


def _design_effect(evidence: Evidence) -> Floats:
    """A bot that is voided takes many pulls with it, perhaps all from one arm."""
    voids, clusters = Moments.of(evidence, VOID, silence_is_zero=True), evidence.table.clusters
    if VOID in clusters:
        voids = voids._replace(clusters=np.array([clusters[PULL][0] + clusters[VOID][0], clusters[VOID][0]]))
    return np.asarray(voids._replace(pulls=voids.pulls + voids.amount).design_effect().max(axis=-1, keepdims=True))
