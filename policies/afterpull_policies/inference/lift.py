"""What the treated side of a holdout earns beyond the control side."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..evidence.evidence import Evidence
from ..evidence.signals import REWARDS
from ..model.posterior import Posterior
from .band import Band
from .summary import Summary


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
        seen = {signal: summary.as_seen(signal, posterior.plain(signal)) for signal in REWARDS}
        differences = []
        for signal in REWARDS:
            band = summary.of_own(signal, seen[signal])
            tail = posterior.exposures[signal].tail
            value, lower, upper = band.arm(1).minus(band.arm(0))
            lower, upper = np.minimum(lower, lower * tail.most), np.maximum(upper, upper * tail.most)
            differences.append(
                Band(*(it.clip(-1, 1) for it in (np.clip(value * tail.factor, lower, upper), lower, upper)))
            )
        short, long = differences
        return cls(summary.estimates(seen).objective, long.plus(sides.rules.kappa, short), posterior.kept)
