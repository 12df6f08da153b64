"""The fitted context model: all that a worker needs in order to decide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import orjson

from ...arrays import Floats, Ints
from ...evidence.audience import Audience
from ...evidence.contexts import Context, Feature, values_of
from .regression import Variances
from .screening import Flaw
from .terms import Design

DRAWS = 128
# With many weights, full posterior draws explore far more than pays: visitors who differ already try arms that differ.
_TEMPERING = 0.4


@dataclass(frozen=True)
class ContextModel:
    """How far each arm's worth for one visitor is above or below its worth for all: its *appeal*.

    What an arm is worth for all, now, is the business of the other models, so this one can be refitted seldom.
    """

    features: list[Feature]
    design: Design
    draws: Floats  # (columns, arms, DRAWS): weights for the logarithm of appeal
    level: Floats  # (columns,): weights for the logarithm of what a visitor is worth to any arm
    audience: Audience
    flaws: list[Flaw]
    # The next fit starts from these.
    weights: Floats  # (short and long, columns, arms): for the whole log rate
    variances: tuple[Variances, Variances]

    def design_of(self, contexts: Sequence[Context]) -> Floats:
        return self.design.of(values_of(list(map(orjson.loads, contexts)), self.features))

    def log_appeal(self, design: Floats) -> Floats:
        """(contexts, arms, DRAWS), to decide by."""
        return (design @ self._tempered_draws).reshape(len(design), -1, DRAWS)

    def of_arms(self, arms: Ints) -> "ContextModel":
        """For deciding among these arms. One that is newer than the model appeals to all alike."""
        known = arms < self.draws.shape[1]
        return replace(self, draws=self.draws[:, arms * known] * known[:, None], audience=self.audience.of_arms(arms))

    @cached_property
    def _tempered_draws(self) -> Floats:
        mean = self.draws.mean(axis=-1, keepdims=True, dtype=np.float32)
        return np.asarray(mean + _TEMPERING * (self.draws - mean)).reshape(len(self.draws), -1)
