"""Whether one arm has won, by a test that may be looked at after every pull."""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints, ratio, total
from ..evidence.totals import Evidence
from ..models.delay import project
from ..models.sample import Sample, dispersion, short_sample
from .summary import Band, extremes_under_ignore

ERROR_RATE = 0.05
_TIGHTEST_AT = 10.0  # the mixture's scale, in rewards


class Verdict(NamedTuple):
    """Arrays with an entry a run."""

    leader: Ints
    rival: Ints  # the arm that the leader is furthest from beating
    decided: Bools


def judge(evidence: Evidence) -> Verdict:
    """The leader at its worst must beat each other arm at its best."""
    short = _always_valid(short_sample(evidence))
    least, most = (long.plus(evidence.rules.kappa, short) for long in _long_extremes(evidence))
    leader = least.lower.argmax(axis=-1)
    runs = np.arange(len(leader))
    margin = Band(*(field[runs, leader, None] for field in least)).minus(most).lower
    margin[runs, leader] = np.inf
    return Verdict(leader, margin.argmin(axis=-1), (margin.min(axis=-1) > 0) & (margin.shape[-1] > 1))


def _always_valid(sample: Sample) -> Band:
    """Robbins's normal-mixture boundary, with the error rate split among the arms that could win."""
    shared = ratio(total(sample.size * sample.mean), total(sample.size))  # what equal arms would all have
    information = sample.size * shared * (1 - shared)
    growth = 1 + information / _TIGHTEST_AT
    early = 1 + _TIGHTEST_AT / np.maximum(information, _TIGHTEST_AT)
    return Band.of(sample, np.sqrt(early * (2 * np.log(sample.mean.shape[-1] / ERROR_RATE) + np.log(growth))))


def _long_extremes(evidence: Evidence) -> tuple[Band, Band]:
    totals = evidence.totals
    if evidence.rules.unreported == "ignore":
        least, most = map(_always_valid, extremes_under_ignore(evidence, project(evidence).long))
        return least, most

    # No delay model here: use closed pulls alone, or all pulls with the pending ones at their extremes.
    spread = dispersion(totals.pulls, totals.long_sum, totals.long_squares)

    def band(sums: Floats, count: Floats) -> Band:
        return _always_valid(Sample(np.clip(ratio(sums, count), 0, 1), count / spread))

    closed = band(totals.closed_long_sum, totals.closed_pulls)
    least, most = band(totals.long_sum, totals.pulls), band(totals.long_sum + totals.pending, totals.pulls)
    tighter_below, tighter_above = closed.lower > least.lower, closed.upper < most.upper
    return Band(*np.where(tighter_below, closed, least)), Band(*np.where(tighter_above, closed, most))
