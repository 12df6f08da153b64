"""The usual ways to run Thompson sampling on late rewards, for comparison. They are offline only."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..algorithms.catalog import POLICIES
from ..algorithms.policy import Policy
from ..algorithms.thompson import Beliefs, SamplingPolicy
from ..arrays import Floats
from ..evidence.totals import Evidence, long_evidence, paired_evidence, short_evidence

_DRAWS = 128


class BetaThompson(SamplingPolicy):
    """A Beta(1, 1) prior on a reward in [0, 1], refreshed every max(10, t / 50) rounds."""

    def __init__(self, count: Callable[[Evidence], tuple[Floats, Floats]]) -> None:
        self._count = count

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Beliefs:
        n, rewards = self._count(evidence)
        return Beliefs(rng.beta(1 + rewards[..., None], 1 + (n - rewards)[..., None], (*n.shape, _DRAWS)), n)

    def patience(self, pulls: float, arms: int) -> int:
        return max(10, int(pulls / 50))


def _final_pulls(evidence: Evidence) -> tuple[Floats, Floats]:
    kappa = evidence.rules.kappa
    if kappa == 0:
        return long_evidence(evidence)
    n, short, long = paired_evidence(evidence)
    return n, (long + kappa * short) / (1 + kappa)


def _all_pulls(evidence: Evidence) -> tuple[Floats, Floats]:
    totals, kappa = evidence.totals, evidence.rules.kappa
    return totals.pulls, (totals.long_sum + kappa * totals.short_sum) / (1 + kappa)


BASELINES: dict[str, Policy[Any]] = {
    "wait": BetaThompson(_final_pulls),
    "eager": BetaThompson(_all_pulls),
    "short-only": BetaThompson(short_evidence),
}

OFFLINE_POLICIES = POLICIES | BASELINES
