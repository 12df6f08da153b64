"""Filling several slots with distinct arms.

Each posterior draw gives one slate: its best arm in its best slot, and so on down. A slate is one of those, or now
and then a random one. The probability of an arm in a slot is thus a count, and exact.
"""

from typing import NamedTuple

import numpy as np

from ..arrays import Bools, Floats, Ints
from ..model.beliefs import Beliefs
from ..model.context.model import DRAWS
from .decision import Decision
from .measuring import least_share

BLIND_DEVIATION = 0.3  # of the logarithm of an arm's worth, while nothing is known of any
_SLOTS_PER_NEW_ARM = 4
_UNSEEN_SLOT = 100.0


class Slates(NamedTuple):
    """What can be shown to each of some visitors, or in each of some runs."""

    drawn: Ints  # (rows, draws, slots)
    offered: Ints  # the arms
    random_share: Floats  # (rows or 1, 1)

    def sample_arms(self, count: int, rng: np.random.Generator) -> Ints:
        """(rows, count, slots)"""
        rows, draws, slots = self.drawn.shape
        draw, luck = rng.random((2, rows, count))
        arms = self.drawn[np.arange(rows)[:, None], (draw * draws).astype(np.intp)]
        if (at_random := luck < self.random_share).any():
            shuffled = rng.random((at_random.sum(), len(self.offered))).argsort(axis=-1)
            arms[at_random] = self.offered[shuffled[:, :slots]]
        return np.asarray(arms)

    def sample(self, count: int, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """The arms, and their propensities."""
        arms, (rows, draws, slots) = self.sample_arms(count, rng), self.drawn.shape
        row = np.arange(rows)[:, None]
        if count > slots:
            return arms, self.probabilities(self.offered[-1] + 1)[row[..., None], np.arange(slots), arms]
        return arms, self._mixed((self.drawn[:, None] == arms[:, :, None]).sum(axis=2) / draws)

    def probabilities(self, arms: int) -> Floats:
        """(rows, slots, arms)"""
        rows, draws, slots = self.drawn.shape
        place = (np.arange(rows)[:, None, None] * slots + np.arange(slots)) * arms + self.drawn
        wins = np.bincount(place.ravel(), minlength=rows * slots * arms).reshape(rows, slots, arms)
        return self._mixed(wins / draws) * np.isin(np.arange(arms), self.offered)

    def _mixed(self, share_of_draws: Floats) -> Floats:
        random_share = self.random_share[..., None]
        return (1 - random_share) * share_of_draws + random_share / len(self.offered)


def slates_of(
    beliefs: Beliefs | None, offered: Ints, decision: Decision, unproven: Bools | None, floor: float, runs: int
) -> Slates:
    """`unproven` marks, among all arms, the new ones that have too little evidence yet."""
    slots = min(decision.slots or 1, len(offered))
    if beliefs is None or beliefs.draws.shape[-1] == 1:
        return Slates(
            np.tile(offered[:slots], (runs if beliefs is None else len(beliefs.draws), 1, 1)), offered, np.ones((1, 1))
        )
    scores = np.ascontiguousarray(beliefs.draws[:, offered, :DRAWS].mT)
    slot_scores = slot_scores_of(beliefs.slot_draws, slots, decision.taken)
    positions = ranked(scores, slot_scores, None if unproven is None else unproven[offered])
    return Slates(offered[positions], offered, floor + (1 - floor) * np.minimum(least_share(beliefs) * len(offered), 1))


def slot_scores_of(slot_draws: Floats | None, slots: int, taken: int) -> Floats:
    """(runs or 1, draws, slots). Until a slot has been seen, it is taken to be worse than those before it."""
    scores = np.tile(-_UNSEEN_SLOT - np.arange(slots), (1 if slot_draws is None else len(slot_draws), DRAWS, 1))
    if slot_draws is not None:
        seen = slot_draws[:, taken : taken + slots, :DRAWS].mT
        scores[..., : seen.shape[-1]] = seen
    return scores


def ranked(scores: Floats, slot_scores: Floats, unproven: Bools | None) -> Ints:
    """(rows, draws, slots) of positions, from `scores` (rows, draws, arms) and `slot_scores` (rows or 1, draws, slots).

    A quarter of the slots, and at least one, may go to `unproven` arms while there are enough others.
    """
    slots = slot_scores.shape[-1]
    if unproven is not None and (new := np.flatnonzero(unproven)).size:
        allowed = max(slots // _SLOTS_PER_NEW_ARM, 1, slots - (len(unproven) - len(new)))
        surplus = new[np.argsort(-scores[..., new], axis=-1)[..., allowed:]]
        scores = scores.copy()
        np.put_along_axis(scores, surplus, -np.inf, axis=-1)
    if slots == 1:
        return np.asarray(scores.argmax(axis=-1)[..., None])
    best = np.argsort(-scores, axis=-1)[..., :slots]
    place_of_slot = np.argsort(-slot_scores, axis=-1).argsort(axis=-1)
    return np.take_along_axis(best, place_of_slot, axis=-1)
