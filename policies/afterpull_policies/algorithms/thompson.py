"""Thompson sampling that leans on short rewards as far as they have predicted long ones."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ..arrays import Bools, Floats, total
from ..evidence.timeline import stride
from ..evidence.totals import Evidence
from ..models.delay import project
from ..models.link import posterior
from ..models.sample import Sample, short_sample
from .policy import Policy, State

_PATIENT_CLICKS = 100  # an arm; after this many, half of the draws follow the short reward alone


@dataclass(frozen=True)
class Beliefs:
    draws: Floats  # (runs, arms, draws) of the objective
    observed: Floats

    @cached_property
    def probability_best(self) -> Floats:
        return share_of_wins(self.draws)


def share_of_wins(draws: Floats) -> Floats:
    wins: Floats = (draws == draws.max(axis=1, keepdims=True)).sum(axis=-1, dtype=np.uint16).astype(float)
    return wins / total(wins)


class SamplingPolicy(Policy[Beliefs]):
    """Pull each arm with the share of posterior draws that it wins. That share is the exact propensity."""

    def probabilities(self, assessment: Beliefs, state: State, eligible: Bools | None) -> Floats:
        if eligible is None:
            return assessment.probability_best
        return share_of_wins(np.where(eligible[..., None], assessment.draws, -np.inf))

    def observed(self, assessment: Beliefs) -> Floats:
        return assessment.observed

    def patience(self, pulls: float, arms: int) -> int:
        return stride(pulls, arms)


def _follow_short(draws: Floats, short: Sample, runs: Bools, rng: np.random.Generator) -> None:
    """While no long reward has ever come, hedging against it fades: none may come, and enough pulls await one."""
    _, arms, count = draws.shape
    clicks = total(short.mean * short.size)
    following = np.arange(count) < count * runs * clicks / (clicks + _PATIENT_CLICKS * arms)
    mean = (short.mean * short.size + 0.5) / (short.size + 1)
    spread = np.sqrt(mean * (1 - mean) / (short.size + 1))
    noise = rng.standard_normal((arms, count))
    most = following.sum(axis=-1).max()
    alone = mean[..., None] + spread[..., None] * noise[:, :most]
    np.copyto(draws[..., :most], alone, where=following[:, None, :most])


class Thompson(SamplingPolicy):
    models_delay = True

    def assess(self, evidence: Evidence, rng: np.random.Generator) -> Beliefs:
        totals = evidence.totals
        if not (totals.short_count.any() or totals.long_count.any()):
            return Beliefs(np.zeros((*totals.pulls.shape, 1)), totals.closed_pulls.copy())
        short, projection = short_sample(evidence), project(evidence)
        draws = posterior(short, projection.long, evidence.rules.kappa, rng).objective
        only_short = total(totals.long_count) == 0
        if only_short.any():
            _follow_short(draws, short, only_short, rng)
        return Beliefs(draws, np.where(only_short, short.size, projection.exposure))

    def index(self, assessment: Beliefs, state: State) -> dict[str, Floats]:
        return {"n": assessment.observed, "mean": assessment.draws.mean(-1), "sd": assessment.draws.std(-1)}
