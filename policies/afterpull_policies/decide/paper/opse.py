"""Optimistic-pessimistic successive elimination, from Lancewicki, Segal, Koren and Mansour, "Stochastic
Multi-Armed Bandits with Unrestricted Delay Distributions" (ICML 2021)."""

import numpy as np

from ...arrays import ratio
from ...evidence.evidence import Evidence
from .bounds import Bounds
from .se import SE


class OPSE(SE):
    """Count a missing reward as 0 in the lower bound and 1 in the upper, so no delay can bias either.

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("opse", means=[0.2, 0.8, 0.5])
    1
    """

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Bounds:
        totals, kappa = evidence.totals, evidence.rules.kappa
        shorts, short_sum = evidence.known_short()
        unknown = evidence.unknown_long()
        doubt = (unknown + kappa * (totals.pulls - shorts)) / 2
        midway = Bounds.of(evidence, totals.pulls, totals.long_sum + kappa * short_sum + doubt)
        return midway._replace(radius=midway.radius + ratio(doubt, totals.pulls), answered=totals.pulls - unknown)
