"""Scenarios: worlds described by data. docs/offline.md has the format."""

from functools import cached_property
from itertools import pairwise
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt, model_validator

from ..arrays import Bools, Floats, Ints
from ..evidence.rules import Unreported
from .delays import Delay, DelayTable, Positive, Strict
from .environment import Rewards, Visits

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Factor: TypeAlias = Annotated[float, Field(ge=0)]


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


class _Factors(Strict):
    """What multiplies each arm's chance of each reward. Where one is left out, it is 1."""

    short: tuple[Factor, ...] | None = None
    long: tuple[Factor, ...] | None = None

    def table(self, arms: int) -> Floats:
        return np.array([self.short or [1.0] * arms, self.long or [1.0] * arms])


class Drift(_Factors):
    round: int = Field(ge=0)


class Segment(_Factors):
    weight: Positive = 1.0
    context: dict[str, StrictBool | StrictInt | StrictFloat | str | None] = Field({}, max_length=100)
    eligible: tuple[str, ...] | None = Field(None, min_length=1)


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


class Scenario(Strict):
    rounds: int = Field(ge=1, le=100_000_000)
    kappa: Share = 0.0
    window: Positive | None = None
    unreported: Unreported = "ignore"
    link: Literal["independent", "funnel"] = "independent"
    arms: tuple[Arm, ...] = Field(min_length=1, max_length=1000)
    drift: tuple[Drift, ...] = ()
    contexts: tuple[Segment, ...] = ()
    slots: tuple[Factor, ...] = Field((), max_length=50)
    upload_every: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _is_coherent(self) -> Self:
        if len(set(self.arm_names)) < len(self.arms):
            raise ValueError("arms must have distinct names")
        for arm, short, long in zip(self.arms, self._short.chance, self._long.chance, strict=True):
            if self.link == "funnel" and long > short:
                raise ValueError(f"in a funnel, {arm.name!r} cannot have long rewards more often than short ones")
        for name, entries in (("drift", self.drift), ("contexts", self.contexts)):
            if any(
                len(factors) != len(self.arms)
                for it in entries
                for factors in (it.short, it.long)
                if factors is not None
            ):
                raise ValueError(f"each list of factors in {name} needs one for each of the {len(self.arms)} arms")
        if any(before.round >= after.round for before, after in pairwise(self.drift)):
            raise ValueError("the entries of drift must be in order of their rounds")
        if unknown := {arm for segment in self.contexts for arm in segment.eligible or ()} - set(self.arm_names):
            raise ValueError(f"eligible names {min(unknown)!r}, which is not an arm")
        if len(self.slots) > min([len(self.arms), *(len(set(it.eligible)) for it in self.contexts if it.eligible)]):
            raise ValueError("there are more slots than arms to fill them")
        return self

    @property
    def arm_names(self) -> list[str]:
        return [arm.name for arm in self.arms]

    @property
    def short_means(self) -> Floats:
        return self._short.mean

    @property
    def long_means(self) -> Floats:
        """Net of refunds."""
        return self._long.mean * (1 - self._refunded)

    @property
    def values(self) -> Floats:
        return self.long_means + self.kappa * self.short_means

    def chances(self, rounds: Ints, segments: Ints) -> Floats:
        """(rounds, 2, arms): each arm's chance of a short and of a long reward."""
        starts, by_time = self._drift
        chances: Floats = by_time[starts.searchsorted(rounds, side="right") - 1]
        if self.contexts:
            chances *= self._segment_factors[segments]
        np.minimum(chances, 1, out=chances)
        if self.link == "funnel":
            np.minimum(chances[:, 1], chances[:, 0], out=chances[:, 1])
        return chances

    def visits(self, first_round: int, count: int, rng: np.random.Generator) -> Visits:
        segments = self._segment_ends.searchsorted(rng.random(count)) if self.contexts else np.zeros(count, int)
        chances = self.chances(np.arange(first_round, first_round + count), segments)
        values = chances[:, 1] * (self._long.amount * (1 - self._refunded)) + chances[:, 0] * (
            self.kappa * self._short.amount
        )
        eligible = None if self._eligible is None else self._eligible[segments]
        contexts = [self.contexts[at].context for at in segments.tolist()] if self._has_features else None
        return Visits(values, eligible, contexts, state=chances)

    def pull(self, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        return self.pull_for(self.visits(first_round, len(arms), rng), first_round, arms, rng)

    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        cells = arms + visits.state[0].size * (np.arange(len(arms))[:, None] // max(len(self.slots), 1))
        short, long = visits.state.take(cells), visits.state.take(cells + len(self.arms))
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

    @cached_property
    def _short(self) -> _Reward:
        return _Reward([arm.short for arm in self.arms])

    @cached_property
    def _long(self) -> _Reward:
        return _Reward([arm.long for arm in self.arms])

    @cached_property
    def _drift(self) -> tuple[Ints, Floats]:
        """From which round each table of chances holds, and the tables."""
        entries = [Drift(round=0), *self.drift]
        factors = np.array([entry.table(len(self.arms)) for entry in entries])
        return np.array([entry.round for entry in entries]), factors * [self._short.chance, self._long.chance]

    @cached_property
    def _segment_factors(self) -> Floats:
        return np.array([segment.table(len(self.arms)) for segment in self.contexts])

    @cached_property
    def _segment_ends(self) -> Floats:
        ends = np.cumsum([segment.weight for segment in self.contexts])
        return np.asarray(ends / ends[-1])

    @cached_property
    def _has_features(self) -> bool:
        return any(segment.context for segment in self.contexts)

    @cached_property
    def _eligible(self) -> Bools | None:
        if not any(segment.eligible for segment in self.contexts):
            return None
        return np.array([np.isin(self.arm_names, it.eligible or self.arm_names) for it in self.contexts])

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
