"""Scenarios with a short and a long reward. docs/offline.md has the format."""

from functools import cached_property
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from ..arrays import Floats, Ints
from .delays import Delay, DelayTable, Positive, Strict
from .environment import Rewards, Visits
from .world import Share, World


class Beta(Strict):
    """A reward that is 0, except with probability `chance`, when it is drawn from Beta(a, b)."""

    kind: Literal["beta"]
    a: Positive
    b: Positive
    chance: Share = 1.0


class Refund(Strict):
    """With this chance, a long reward is taken back in full, that long after it."""

    chance: Share
    delay: Delay


class Arm(Strict):
    name: str
    short: Share | Beta
    long: Share | Beta
    delay: Delay
    zero_delay: Delay | None = None
    lost: Share = 0.0
    short_delay: Delay | None = None
    refund: Refund | None = None


class _Reward:
    """One kind of reward of all the arms, as arrays."""

    def __init__(self, rewards: list[float | Beta]) -> None:
        rows = [(r.chance, r.a, r.b) if isinstance(r, Beta) else (r, 1.0, 0.0) for r in rewards]
        self.chance, self._a, self._b = np.array(rows).T
        self.amount: Floats = self._a / (self._a + self._b)
        self.mean: Floats = self.chance * self.amount
        self._any_beta = bool(self._b.any())

    def amounts(self, hit: np.ndarray, arms: Ints, rng: np.random.Generator) -> Floats:
        amounts = hit.astype(float)
        if self._any_beta:
            sized = hit & (self._b[arms] > 0)
            amounts[sized] = rng.beta(self._a[arms[sized]], self._b[arms[sized]])
        return amounts


class Scenario(World):
    link: Literal["independent", "funnel"] = "independent"
    arms: tuple[Arm, ...] = Field(min_length=1, max_length=1000)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        for arm, short, long in zip(self.arms, self._short.chance, self._long.chance, strict=True):
            if self.link == "funnel" and long > short:
                raise ValueError(f"in a funnel, {arm.name!r} cannot have long rewards more often than short ones")
        return self

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def short_means(self) -> Floats:
        return self._short.mean

    @property
    def long_means(self) -> Floats:
        return self._long.mean * (1 - self._refunded)

    @property
    def long_delays(self) -> list[Delay]:
        return [arm.delay for arm in self.arms]

    def chances(self, rounds: Ints, segments: Ints) -> Floats:
        chances = super().chances(rounds, segments)
        if self.link == "funnel":
            np.minimum(chances[:, 1], chances[:, 0], out=chances[:, 1])
        return chances

    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        short, long = self._of_pulls(visits, arms)
        if self.slots:
            short, long = (it * np.resize(self.slots, (len(arms), 1)) for it in (short, long))
        luck = rng.random(arms.shape)
        clicked = luck < short
        converted = (luck if self.link == "funnel" else rng.random(arms.shape)) < long
        delay, short_delay, refund_delay = self._delays.draw(converted.view(np.int8), arms, rng), None, None
        if self._lost is not None:
            delay[rng.random(arms.shape) < self._lost[arms]] = np.inf
        if self._short_delays:
            short_delay = self._short_delays.draw(0, arms, rng)
            delay = np.maximum(delay, short_delay * converted) if self.link == "funnel" else delay
        if self._refund_delays:
            is_refunded = converted & (rng.random(arms.shape) < self._refunded[arms])
            refund_delay = np.where(is_refunded, self._refund_delays.draw(0, arms, rng), np.inf)
        amounts = self._short.amounts(clicked, arms, rng), self._long.amounts(converted, arms, rng)
        return Rewards(*amounts, delay, short_delay, refund_delay)

    @property
    def _signal_names(self) -> list[str]:
        return ["short", "long"]

    @property
    def _chances(self) -> Floats:
        return np.array([self._short.chance, self._long.chance])

    def _values(self, chances: Floats) -> Floats:
        long, short = self._long.amount * (1 - self._refunded), self.kappa * self._short.amount
        return np.asarray(chances[:, 1] * long + chances[:, 0] * short)

    @cached_property
    def _short(self) -> _Reward:
        return _Reward([arm.short for arm in self.arms])

    @cached_property
    def _long(self) -> _Reward:
        return _Reward([arm.long for arm in self.arms])

    @cached_property
    def _lost(self) -> Floats | None:
        return np.array([arm.lost for arm in self.arms]) if any(arm.lost for arm in self.arms) else None

    @cached_property
    def _refunded(self) -> Floats:
        return np.array([arm.refund.chance if arm.refund else 0 for arm in self.arms])

    @cached_property
    def _delays(self) -> DelayTable:
        """Of long rewards of 0, and of the others."""
        return DelayTable([(arm.zero_delay or arm.delay, arm.delay) for arm in self.arms])

    @cached_property
    def _short_delays(self) -> DelayTable | None:
        return DelayTable.if_any([arm.short_delay for arm in self.arms])

    @cached_property
    def _refund_delays(self) -> DelayTable | None:
        return DelayTable.if_any([arm.refund.delay if arm.refund else None for arm in self.arms])
