"""The usual ways to run Thompson sampling on late rewards, for comparison. They are offline only."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..arrays import Floats, ratio
from ..decide.policy import Policy
from ..decide.registry import POLICIES
from ..decide.thompson import Thompson
from ..evidence.evidence import Evidence
from ..evidence.signals import LONG
from ..model.beliefs import Beliefs
from ..model.design import Design
from ..model.exposure import Exposure

_DRAWS = 128

Count = Callable[[Evidence], tuple[Floats, Floats]]


class BetaThompson(Thompson):
    """A Beta(1, 1) prior on a reward in [0, 1], refreshed every max(10, t / 50) rounds."""

    reads_table = reads_context = False

    def __init__(self, count: Count) -> None:
        super().__init__(partial(_beta_beliefs, count))

    def pulls_between_refits(self, pulls: float, arms: int) -> int:
        return max(10, int(pulls / 50))


class DelayAwareThompson(BetaThompson):
    reads_table = True


def _beta_beliefs(count: Count, evidence: Evidence, rng: np.random.Generator) -> Beliefs:
    n, rewards = count(evidence)
    return Beliefs(rng.beta(1 + rewards[..., None], 1 + (n - rewards)[..., None], (*n.shape, _DRAWS)), n)


def _final_pulls(evidence: Evidence) -> tuple[Floats, Floats]:
    kappa = evidence.rules.kappa
    if kappa == 0:
        return evidence.final_long()
    n, short, long = evidence.final_pairs()
    return n, (long + kappa * short) / (1 + kappa)


def _all_pulls(evidence: Evidence) -> tuple[Floats, Floats]:
    totals, kappa = evidence.totals, evidence.rules.kappa
    return totals.pulls, (totals.long_sum + kappa * totals.short_sum) / (1 + kappa)


def _projected_pulls(evidence: Evidence) -> tuple[Floats, Floats]:
    """Corrected for delay and for the spread of revenue as `thompson` is. The short reward counts only through κ."""
    kappa, long = evidence.rules.kappa, Exposure(evidence, Design(evidence), LONG).plain
    shorts, short_sum = evidence.known_short()
    return long.size, long.size * (long.mean + kappa * ratio(short_sum, shorts)) / (1 + kappa)


BASELINES: dict[str, Policy[Any]] = {
    "wait": BetaThompson(_final_pulls),
    "eager": BetaThompson(_all_pulls),
    "short-only": BetaThompson(Evidence.known_short),
    "delay-only": DelayAwareThompson(_projected_pulls),
}

OFFLINE_POLICIES = POLICIES | BASELINES
