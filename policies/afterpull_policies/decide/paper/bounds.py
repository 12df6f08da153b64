"""The confidence bounds that Sawwan and Wu's three algorithms share (lines 6 to 9 of Algorithm 2)."""

from typing import NamedTuple

import numpy as np

from ...arrays import Floats, ratio, total
from ...evidence.evidence import Evidence
from ..policy import Policy, State


class Bounds(NamedTuple):
    n: Floats
    mean: Floats
    radius: Floats
    pulls: Floats
    answered: Floats
    log_horizon: Floats  # (runs, 1)

    @classmethod
    def of(cls, evidence: Evidence, n: Floats, rewards: Floats) -> "Bounds":
        pulls = evidence.totals.pulls
        log_horizon = np.log(np.maximum(total(pulls), max(evidence.rules.horizon, 2)))
        with np.errstate(divide="ignore"):
            radius = np.sqrt(2 * log_horizon / n)
        return cls(n, ratio(rewards, n), radius, pulls, n, log_horizon)

    @property
    def upper(self) -> Floats:
        return self.mean + self.radius

    @property
    def lower(self) -> Floats:
        return self.mean - self.radius


class BoundedPolicy(Policy[Bounds]):
    """As printed, a short reward waits for its long one. Pooled, each counts at once as half a pull."""

    def __init__(self, pooled: bool = False) -> None:
        self.pooled = pooled

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Bounds:
        if evidence.rules.kappa == 0:
            return Bounds.of(evidence, *evidence.final_long())
        if self.pooled:
            (shorts, short_sum), (longs, long_sum) = evidence.known_short(), evidence.final_long()
            return Bounds.of(evidence, (shorts + longs) / 2, short_sum + long_sum)
        n, short_sum, long_sum = evidence.final_pairs()
        return Bounds.of(evidence, n, short_sum + long_sum)

    def observed(self, assessment: Bounds) -> Floats:
        return assessment.answered

    def index(self, assessment: Bounds, state: State) -> dict[str, Floats]:
        mean = np.where(assessment.n > 0, assessment.mean, np.nan)
        return {"n": assessment.n, "mean": mean, "lower": assessment.lower, "upper": assessment.upper}
