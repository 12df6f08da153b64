"""A reward model's result: joint draws of what the arms are worth."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..arrays import Floats, total
from ..evidence.evidence import Evidence


@dataclass(frozen=True)
class Beliefs:
    draws: Floats  # (runs, arms, draws) of the objective
    observed: Floats  # how many pulls' worth of evidence each arm has
    check_share: Floats | None = None  # (runs, 1): the least traffic that would show an arm's change in good time

    @cached_property
    def probability_best(self) -> Floats:
        return share_of_wins(self.draws)


RewardModel: TypeAlias = Callable[[Evidence, np.random.Generator], Beliefs]


def share_of_wins(draws: Floats) -> Floats:
    wins: Floats = (draws == draws.max(axis=1, keepdims=True)).sum(axis=-1, dtype=np.uint16).astype(float)
    return wins / total(wins)
