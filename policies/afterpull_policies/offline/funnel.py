"""Scenarios with any signals, each of which may follow from another. docs/offline.md has the format."""

from functools import cached_property
from typing import Self

import numpy as np
from pydantic import Field, model_validator

from ..arrays import Floats, Ints
from ..evidence.signals import FURTHER, REWARDS, Signal
from .delays import Delay, Strict
from .environment import Rewards, Visits
from .world import Share, World


class NamedArm(Strict):
    name: str


class Step(Strict):
    """One signal, which is 0 or 1."""

    name: str
    chance: tuple[Share, ...]
    after: str | None = None
    otherwise: Share | tuple[Share, ...] = 0.0
    delay: Delay
    value: float = 0.0
    at_most: Share | None = None
    at_least: Share | None = None
    posted: bool = True

    @property
    def terms(self) -> Signal:
        return Signal(self.name, value=self.value, at_most=self.at_most, at_least=self.at_least)


class FunnelScenario(World):
    arms: tuple[NamedArm, ...] = Field(min_length=1, max_length=1000)
    signals: tuple[Step, ...] = Field(max_length=len(REWARDS) + len(FURTHER))

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        names = self._signal_names
        if len(set(names)) < len(names) or not set(REWARDS.values()) <= set(names):
            raise ValueError("signals must have distinct names, two of which are 'short' and 'long'")
        for at, step in enumerate(self.signals):
            if step.after not in (None, *names[:at]):
                raise ValueError(
                    f"{step.name!r} is after {step.after!r}, which must be a signal that is listed before it"
                )
            if any(isinstance(it, tuple) and len(it) != len(self.arms) for it in (step.chance, step.otherwise)):
                raise ValueError(f"{step.name!r} needs a chance for each of the {len(self.arms)} arms")
            if step.name in REWARDS.values() and (step.terms != Signal(step.name) or not step.posted):
                raise ValueError(f"{step.name!r} takes none of value, at_most, at_least and posted")
        if max(self.slots, default=0) > 1:
            raise ValueError("with signals, a slot's factor is at most 1")
        return self

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def further_signals(self) -> list[Signal]:
        return [step.terms for step in self.signals if step.posted and step.name not in REWARDS.values()]

    @property
    def short_means(self) -> Floats:
        return self._means(self._chances[None])["short"].ravel()

    @property
    def long_means(self) -> Floats:
        return self._means(self._chances[None])["long"].ravel()

    @property
    def long_delays(self) -> list[Delay]:
        return [self.signals[self._signal_names.index("long")].delay] * len(self.arms)

    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        return self._drawn(self._of_pulls(visits, arms), arms, rng)

    def _drawn(self, chances: list[Floats], arms: Ints, rng: np.random.Generator) -> Rewards:
        """From each signal's chance on each pull."""
        is_seen = rng.random(arms.shape) < np.resize(self.slots, (len(arms), 1)) if self.slots else True
        drawn: dict[str, tuple[Floats, Floats]] = {}
        for step, chance, otherwise in zip(self.signals, chances, self._otherwise, strict=True):
            delay = np.floor(step.delay.draw(arms.size, rng)).reshape(arms.shape)
            if step.after:
                happened, earlier_delay = drawn[step.after]
                chance, delay = np.where(happened, chance, otherwise[arms]), np.maximum(delay, earlier_delay * happened)
            drawn[step.name] = ((rng.random(arms.shape) < chance) & is_seen) * 1.0, delay
        (short, short_delay), (long, delay) = drawn.pop("short"), drawn.pop("long")
        return Rewards(short, long, delay, short_delay, signals=drawn)

    @property
    def _signal_names(self) -> list[str]:
        return [step.name for step in self.signals]

    @property
    def _chances(self) -> Floats:
        return np.array([step.chance for step in self.signals])

    def _values(self, chances: Floats) -> Floats:
        """An arm that breaks a guardrail is worth no more than the best that keeps them all."""
        values = self._objective(self._means(chances))
        return np.asarray(np.minimum(values, values[:, self._sound_arms].max(axis=1, keepdims=True)))

    def _objective(self, means: dict[str, Floats]) -> Floats:
        return means["long"] + self.kappa * means["short"] + sum(it.value * means[it.name] for it in self.signals)

    def _means(self, chances: Floats, arms: Ints | slice = slice(None)) -> dict[str, Floats]:
        means: dict[str, Floats] = {}
        for step, chance, otherwise in zip(self.signals, chances.swapaxes(0, 1), self._otherwise, strict=True):
            means[step.name] = (
                otherwise[arms] + means[step.after] * (chance - otherwise[arms]) if step.after else chance
            )
        return means

    @cached_property
    def _otherwise(self) -> list[Floats]:
        return [np.broadcast_to(step.otherwise, len(self.arms)) for step in self.signals]

    @cached_property
    def _sound_arms(self) -> Ints:
        """Those that keep the guardrails before any drift or context; or all, if none does."""
        means, is_sound = self._means(self._chances[None]), np.ones(len(self.arms), bool)
        for step in self.signals:
            mean = means[step.name][0]
            is_sound &= (mean >= (step.at_least or 0)) & (step.at_most is None or mean <= step.at_most)
        return np.flatnonzero(is_sound | ~is_sound.any())
