"""What the treated side of a holdout earns beyond the control side."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..evidence.evidence import Evidence
from ..model.posterior import Posterior
from .band import Band
from .summary import Estimates, Summary


class Lift(NamedTuple):
    sides: Band  # the objectives of a holdout's control side and its treated side
    difference: Band  # the second less the first
    kept: Floats  # as `Posterior.kept`

    @classmethod
    def of(cls, sides: Evidence) -> "Lift":
        """The sides split every kind of traffic in one fixed ratio, so their plain means are under like conditions.

        They also share what is still to come, which scales their difference and cannot turn it round.
        """
        summary = Summary(posterior := Posterior(replace(sides, audience=None)))
        seen = {signal: summary.as_seen(signal, posterior.plain(signal)) for signal in posterior.exposures}
        differences = {}
        for signal, exposure in posterior.exposures.items():
            band, tail = summary.of_own(signal, seen[signal]), exposure.tail
            value, lower, upper = band.arm(1).minus(band.arm(0))
            lower, upper = np.minimum(lower, lower * tail.most), np.maximum(upper, upper * tail.most)
            ends = np.clip(value * tail.factor, lower, upper), lower, upper
            differences[signal] = Band(*(it.clip(-1, 1) for it in ends))
        return cls(summary.estimates(seen).objective, Estimates.of(differences, sides.rules).objective, posterior.kept)
