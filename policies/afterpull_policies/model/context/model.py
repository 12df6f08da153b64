"""The fitted context model: all that a worker needs in order to decide."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import orjson

from ...arrays import Floats, Ints
from ...evidence.audience import Audience
from ...evidence.contexts import Context, ContextTable
from ...evidence.features import Feature, table_of
from ..link import LINES
from .offers import OfferWeights
from .regression import Variances
from .screening import Flaw
from .terms import FeatureDesign

DRAWS = 4 * LINES
# With many weights, full posterior draws explore far more than pays: visitors who differ already try arms that differ.
_TEMPERING = 0.4


@dataclass(frozen=True)
class ContextModel:
    """The weights of the features: how far each arm's worth for one visitor is above or below its worth for all.

    What an arm is worth for all, now, comes from the exact sums, so these can be refitted seldom.
    """

    features: list[Feature]
    design: FeatureDesign
    draws: Floats  # (columns, arms, DRAWS): weights for the logarithm of that factor
    level: Floats  # (columns,): weights for the logarithm of what a visitor is worth to any arm
    audience: Audience
    flaws: list[Flaw]
    costs: Floats | None  # (columns, arms): for the logarithm of the costs' factor, over that of `level`
    # The next fit starts from these.
    weights: Floats  # (signals, columns, arms): for the whole log rate
    variances: list[Variances]
    offer_weights: list[OfferWeights]
    untaught: int = 0  # so many of the first draws are of a model that no imported log has taught

    def design_in(self, table: ContextTable) -> Floats:
        padded = np.column_stack([table.values, np.full(len(table.values), np.nan)])
        return self.design.of(
            padded[:, [table.features.index(it) if it in table.features else -1 for it in self.features]]
        )

    def design_of(self, contexts: Sequence[Context]) -> Floats:
        return self.design.of(table_of({"visitor": list(map(orjson.loads, contexts))}, self.features))

    def log_effects(self, design: Floats) -> Floats:
        """(contexts, arms, DRAWS), to decide by."""
        return (design @ self._tempered_draws).reshape(len(design), -1, DRAWS)

    def cost_factors(self, design: Floats) -> Floats | None:
        """(contexts, arms)"""
        return None if self.costs is None else np.exp(design @ self.costs)

    def of_arms(self, arms: Ints) -> "ContextModel":
        """For deciding among these arms. One that is newer than the model is alike for all."""
        known = arms < self.draws.shape[1]
        draws, costs = self.draws[:, arms * known] * known[:, None], self.costs
        costs = None if costs is None else costs[:, arms * known] * known
        return replace(self, draws=draws, costs=costs, audience=self.audience.of_arms(arms))

    @cached_property
    def _tempered_draws(self) -> Floats:
        parts = [it.astype(np.float32) for it in np.split(self.draws, [self.untaught], axis=-1) if it.shape[-1]]
        tempered = [_TEMPERING * it + (1 - _TEMPERING) * it.mean(axis=-1, keepdims=True) for it in parts]
        return np.concatenate(tempered, axis=-1).reshape(len(self.draws), -1)
