"""The least and the most that each arm's long mean may be, given what is not known of the delays."""

import numpy as np

from ..arrays import ratio
from ..evidence.evidence import Evidence
from ..model.delay import project
from ..model.sample import Sample

_ROUNDING = 1 + 1e-9


def long_extremes(evidence: Evidence, long: Sample) -> tuple[Sample, Sample]:
    """`long` is the projection."""
    least, most = _within_bins(evidence, long)
    if evidence.rules.silence_is_zero:
        return least, most
    # While an arm's rewards are all alike, another kind may just be slower, so its pending pulls may be anything.
    totals = evidence.totals
    sums, size = totals.long_sum, totals.long_count + totals.pending
    alike = (totals.pending > 0) & (totals.long_squares * totals.long_count <= sums**2 * _ROUNDING)
    none, every = (Sample(ratio(end, size).clip(0, 1), size) for end in (sums, sums + totals.pending))
    return Sample(*np.where(alike, none, least)), Sample(*np.where(alike, every, most))


def _within_bins(evidence: Evidence, long: Sample) -> tuple[Sample, Sample]:
    """Where delays lie within their bin is unknown, and matters while a surge of pulls is passing through it."""
    least, most = long, long
    for other in (project(evidence, place).long for place in (0, 1)):
        least = Sample(*np.where(other.interval()[0] < least.interval()[0], other, least))
        most = Sample(*np.where(other.interval()[1] > most.interval()[1], other, most))
    return least, most
