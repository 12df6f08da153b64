"""One fit to the examples that had candidates: the feature model, and what it has found."""

from collections.abc import Container
from typing import NamedTuple

import numpy as np

from ..evidence.arm_sums import ArmSums
from ..evidence.evidence import Evidence
from ..evidence.examples import Examples
from ..evidence.signals import PULL
from ..model.features.learning import learn_features
from ..model.features.model import FeatureModel
from ..model.posterior import Posterior
from .importance import Importance, importance_of

_LEAST_IDLE = 30 * 86_400  # before an arm is forgotten


class CandidateFit(NamedTuple):
    model: FeatureModel
    importance: list[Importance]


def in_use(sums: ArmSums, evidence: Evidence, stopped: Container[str]) -> ArmSums:
    """Without the arms that a catalogue forgets. If all are idle it has only paused, so they stay."""
    idle_since = evidence.now - max(_LEAST_IDLE, evidence.rules.refundable_for)
    kept = sums.without_idle(idle_since, np.array([it in stopped for it in sums.names], bool))
    return kept if kept.names else sums


def fit_candidates(
    examples: Examples, posterior: Posterior, previous: FeatureModel | None
) -> tuple[CandidateFit | None, ArmSums]:
    """None while no pull has had candidates. The arms' sums are as the new model reads them, less any imported."""
    rows = examples.rows
    if not (examples.arms.pulls.any() and examples.has_candidate(rows[rows["kind"] == PULL]).any()):
        return None, examples.arms.since(0)
    model, sums = learn_features(examples, posterior, previous)
    if not (np.isfinite(model.weights).all() and np.isfinite(model.effects).all()):
        raise FloatingPointError("The fit did not converge.")
    return CandidateFit(model, importance_of(model, examples)), sums.since(0)
