"""Thompson sampling: the rule that chooses, whatever model it is given."""

import numpy as np

from ..arrays import Bools, Floats, evenly, total
from ..evidence.evidence import Evidence
from ..model.beliefs import Beliefs, RewardModel, share_of_wins_among
from ..model.posterior import Posterior
from ..model.warm_start import warmed
from .measuring import least_share
from .policy import Policy, State, refit_interval


def posterior_beliefs(evidence: Evidence, rng: np.random.Generator) -> Beliefs:
    posterior = Posterior(evidence)
    return warmed(posterior, posterior.beliefs(rng), rng)


class Thompson(Policy[Beliefs]):
    """Pull each arm with the share of the model's draws that it wins. That share is the exact propensity.

    No arm falls below `least_share`. The default `model` is the one in docs/model.md.
    The rule is W. R. Thompson's (Biometrika, 1933).

    >>> from afterpull_policies.offline.example import favourite_arm
    >>> favourite_arm("thompson", means=[0.2, 0.8, 0.5])
    1
    """

    reads_table = reads_context = fills_slates = True

    def __init__(self, model: RewardModel = posterior_beliefs) -> None:
        self._model = model

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Beliefs:
        return self._model(evidence, rng)

    def probabilities(self, assessment: Beliefs, state: State, eligible: Bools | None) -> Floats:
        if eligible is None:
            offered, wins = state.active, assessment.probability_best
        else:
            offered, wins = eligible, share_of_wins_among(assessment.draws, eligible)
        if assessment.events is None:
            return wins
        shares: Floats = np.maximum(wins, np.minimum(least_share(assessment), evenly(offered)) * offered)
        return shares / total(shares)

    def beliefs(self, assessment: Beliefs) -> Beliefs:
        return assessment

    def observed(self, assessment: Beliefs) -> Floats:
        return assessment.observed

    def pulls_between_refits(self, pulls: float, arms: int) -> int:
        return refit_interval(pulls, arms)

    def index(self, assessment: Beliefs, state: State) -> dict[str, Floats]:
        return {"n": assessment.observed, "mean": assessment.draws.mean(-1), "sd": assessment.draws.std(-1)}
