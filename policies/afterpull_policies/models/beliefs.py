"""A reward model's result: joint draws of what the arms are worth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..arrays import Floats, total
from ..evidence.evidence import Evidence

_SMALLEST = 1e-30


@dataclass(frozen=True)
class Beliefs:
    draws: Floats  # (runs, arms, draws) of the objective, or of anything that ranks the arms alike
    observed: Floats  # how many pulls' worth of evidence each arm has
    check_share: Floats | None = None  # (runs, 1): the least traffic that would show an arm's change in good time
    slot_draws: Floats | None = None  # (runs, slots, draws) of the effects of the slots that have been seen

    @cached_property
    def probability_best(self) -> Floats:
        return share_of_wins(self.draws)

    def for_visitors(self, log_appeal: Floats) -> "Beliefs":
        """One run's beliefs, with visitors in the place of runs. `log_appeal` is used up."""
        if self.draws.shape[-1] == 1:
            return replace(self, draws=log_appeal[..., :1] * 0)
        log_appeal += self._log_draws[..., : log_appeal.shape[-1]]
        return replace(self, draws=log_appeal)

    @cached_property
    def _log_draws(self) -> Floats:
        return np.log(np.maximum(self.draws, _SMALLEST))


RewardModel: TypeAlias = Callable[[Evidence, np.random.Generator], Beliefs]


def share_of_wins(draws: Floats) -> Floats:
    wins: Floats = (draws == draws.max(axis=1, keepdims=True)).sum(axis=-1, dtype=np.uint16).astype(float)
    return wins / total(wins)
