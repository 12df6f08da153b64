"""A reward model's result: joint draws of what the arms are worth."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from ..arrays import Bools, Floats, total
from ..evidence.evidence import Evidence

_SMALLEST, _LEAST_SHARE = 1e-30, 0.01  # of the mean draw
_OFFERED_ARMS_AT_ONCE = 200  # their draws fit in the processor's cache


@dataclass(frozen=True)
class Beliefs:
    own_draws: Floats  # (runs, arms, draws) of the objective before any costs, as known for the arm's own visitors
    observed: Floats  # how many pulls' worth of evidence each arm has
    events: Floats | None = None  # (runs, 1): of the commonest signal, in all
    slot_draws: Floats | None = None  # (runs, slots, draws) of the effects of the slots that have been seen
    audience_errors: Floats | None = None  # factors: an arm may have met few users, or only some kinds of visitor
    costs: Floats | None = None  # draws of what signals with a negative value take away

    @cached_property
    def draws(self) -> Floats:
        """For all visitors together."""
        gains = self.own_draws if self.audience_errors is None else self.own_draws * self.audience_errors
        return gains if self.costs is None else gains - self.costs

    @cached_property
    def probability_best(self) -> Floats:
        return share_of_wins(self.draws)

    def of_arms(self, arms: Bools) -> "Beliefs":
        errors, costs = (None if it is None else it[:, arms] for it in (self.audience_errors, self.costs))
        own_draws, observed = self.own_draws[:, arms], self.observed[:, arms]
        return replace(self, own_draws=own_draws, observed=observed, audience_errors=errors, costs=costs)

    def for_visitors(self, log_effects: Floats, cost_factors: Floats | None) -> "Beliefs":
        """One run's beliefs, with visitors in the place of runs. `log_effects`, those of their contexts, is used up."""
        if self.own_draws.shape[-1] == 1:
            return replace(self, own_draws=log_effects[..., :1] * 0)
        log_effects += self._log_draws[..., : log_effects.shape[-1]]
        if self.costs is None:
            return replace(self, own_draws=log_effects, audience_errors=None)
        costs = self.costs[..., : log_effects.shape[-1]] * (1 if cost_factors is None else cost_factors[..., None])
        return replace(self, own_draws=np.exp(log_effects), audience_errors=None, costs=costs)

    @cached_property
    def _log_draws(self) -> Floats:
        """A thin arm's draws may fall below 0, where no factor could lift them."""
        return np.asarray(np.log(np.maximum(self.own_draws, max(_LEAST_SHARE * self.own_draws.mean(), _SMALLEST))))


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
