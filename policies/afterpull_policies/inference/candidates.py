"""One fit to the examples that had candidates: the feature model, what it has found, and the arms to stop."""

from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from ..evidence.evidence import Evidence
from ..evidence.examples import Examples
from ..evidence.rules import Rules
from ..evidence.signals import PULL
from ..model.features.learning import learn_features
from ..model.features.model import FeatureModel
from ..model.posterior import Posterior
from .arm_guardrails import stopped_arms
from .importance import Importance, importance_of

Limits: TypeAlias = tuple[float | None, float | None]  # a guardrail's `at_most` and `at_least`

_LEAST_IDLE = 30 * 86_400  # before an arm is forgotten


class CandidateFit(NamedTuple):
    model: FeatureModel
    importance: list[Importance]
    stopped: dict[str, int]  # a catalogue's arms that have broken a guardrail, each with its signal
    limits: dict[int, Limits]  # those that they were judged by

    def stopped_under(self, rules: Rules) -> dict[str, int]:
        """A guardrail that has been loosened since is judged anew."""
        holding = {
            signal
            for signal, (at_most, at_least) in self.limits.items()
            if not rules.further[signal].is_looser_than(
                rules.further[signal]._replace(at_most=at_most, at_least=at_least)
            )
        }
        if len(holding) == len(self.limits):
            return self.stopped
        return {arm: signal for arm, signal in self.stopped.items() if signal in holding}


def fit_candidates(
    examples: Examples, evidence: Evidence, previous: CandidateFit | None, *, is_catalog: bool
) -> CandidateFit | None:
    """None while no pull has had candidates. The arms' sums in `examples` are left as the new model reads them."""
    rules, rows, sums = evidence.rules, examples.rows, examples.arms
    if not (sums.pulls.any() and examples.has_candidate(rows[rows["kind"] == PULL]).any()):
        return None
    stopped = previous.stopped_under(rules) if previous else {}
    idle_since = evidence.now - max(_LEAST_IDLE, rules.refundable_for)
    kept = sums.without_idle(idle_since if is_catalog else -np.inf, np.array([it in stopped for it in sums.names]))
    examples.arms, posterior = kept if kept.names else sums, Posterior(replace(evidence, audience=None))
    model, sums = learn_features(examples, posterior, previous.model if previous else None)
    if not (np.isfinite(model.weights).all() and np.isfinite(model.effects).all()):
        raise FloatingPointError("The fit did not converge.")
    limits = {signal: (it.at_most, it.at_least) for signal, it in rules.guardrails.items()}
    fit = CandidateFit(
        model, importance_of(model, examples), stopped_arms(sums, posterior, stopped) if is_catalog else {}, limits
    )
    examples.arms = sums
    return fit
