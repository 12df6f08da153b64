"""A reward model's result: joint draws of what the arms are worth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..arrays import Bools, Floats, total
from ..evidence.evidence import Evidence

_SMALLEST = 1e-30
_OFFERED_ARMS_AT_ONCE = 200  # their draws fit in the processor's cache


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


def share_of_wins_among(draws: Floats, eligible: Bools) -> Floats:
    """For one offer in each run, or for several offers in one run. Only the draws of offered arms are looked at."""
    wins, sizes = np.zeros((max(len(draws), len(eligible)), eligible.shape[1])), eligible.sum(axis=-1)
    if len(eligible) == 1:
        wins[:, eligible[0]] = share_of_wins(draws[:, eligible[0]])
        return wins
    for size in set(sizes.tolist()):
        alike = np.flatnonzero(sizes == size)
        for start in range(0, len(alike), at_once := _OFFERED_ARMS_AT_ONCE // size + 1):
            offers = alike[start : start + at_once]
            arms = eligible[offers].nonzero()[1].reshape(-1, size)
            wins[offers[:, None], arms] = share_of_wins(draws[0, arms])
    return wins
