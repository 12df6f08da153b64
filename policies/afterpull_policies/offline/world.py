"""What all scenarios share: their arms' names, drift, kinds of visitor and slots."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Self, TypeAlias

import numpy as np
from pydantic import Field, StrictBool, StrictFloat, StrictInt, model_validator

from ..arrays import Bools, Floats, Ints
from ..evidence.rules import Unreported
from .delays import Delay, Positive, Strict
from .environment import Rewards, Visits

Share: TypeAlias = Annotated[float, Field(ge=0, le=1)]
Factor: TypeAlias = Annotated[float, Field(ge=0)]
FeatureValues: TypeAlias = dict[str, StrictBool | StrictInt | StrictFloat | str | None]


class _Factors(Strict):
    """What multiplies each arm's chance of each signal. Where one is left out, it is 1."""

    short: tuple[Factor, ...] | None = None
    long: tuple[Factor, ...] | None = None
    signals: dict[str, tuple[Factor, ...]] = Field({})

    @property
    def by_name(self) -> dict[str, tuple[float, ...]]:
        return {name: it for name, it in (("short", self.short), ("long", self.long)) if it is not None} | self.signals

    def table(self, signals: Sequence[str], arms: int) -> Floats:
        return np.array([self.by_name.get(name, [1.0] * arms) for name in signals])


class Drift(_Factors):
    round: int = Field(ge=0)


class Segment(_Factors):
    weight: Positive = 1.0
    context: FeatureValues = Field({}, max_length=100)
    eligible: tuple[str, ...] | None = Field(None, min_length=1)


class World(Strict):
    rounds: int = Field(ge=1, le=100_000_000)
    kappa: Share = 0.0
    window: Positive | None = None
    unreported: Unreported = "ignore"
    drift: tuple[Drift, ...] = ()
    contexts: tuple[Segment, ...] = ()
    slots: tuple[Factor, ...] = Field((), max_length=50)
    upload_every: int | None = Field(None, ge=1)

    @model_validator(mode="after")
    def _fits_its_arms(self) -> Self:
        arms = len(self.arm_names)
        if len(set(self.arm_names)) < arms:
            raise ValueError("arms must have distinct names")
        for name, entries in (("drift", self.drift), ("contexts", self.contexts)):
            if any(len(factors) != arms for it in entries for factors in it.by_name.values()):
                raise ValueError(f"each list of factors in {name} needs one for each of the {arms} arms")
            if unknown := {signal for it in entries for signal in it.signals} - set(self._signal_names):
                raise ValueError(f"{name} has factors for {min(unknown)!r}, which is not a signal")
        if any(before.round >= after.round for before, after in pairwise(self.drift)):
            raise ValueError("the entries of drift must be in order of their rounds")
        if unknown := {arm for segment in self.contexts for arm in segment.eligible or ()} - set(self.arm_names):
            raise ValueError(f"eligible names {min(unknown)!r}, which is not an arm")
        if len(self.slots) > min([arms, *(len(set(it.eligible)) for it in self.contexts if it.eligible)]):
            raise ValueError("there are more slots than arms to fill them")
        return self

    @property
    @abstractmethod
    def arm_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def short_means(self) -> Floats: ...

    @property
    @abstractmethod
    def long_means(self) -> Floats:
        """Net of refunds."""

    @property
    @abstractmethod
    def long_delays(self) -> list[Delay]: ...

    @property
    def values(self) -> Floats:
        return self._values(self._chances[None]).ravel()

    def chances(self, rounds: Ints, segments: Ints) -> Floats:
        """(rounds, signals, arms)"""
        starts, by_time = self._drift
        chances: Floats = by_time[starts.searchsorted(rounds, side="right") - 1]
        if self.contexts:
            chances *= self._segment_factors[segments]
        np.minimum(chances, 1, out=chances)
        return chances

    def visits(self, first_round: int, count: int, rng: np.random.Generator) -> Visits:
        segments = self._segments(count, rng)
        chances = self.chances(np.arange(first_round, first_round + count), segments)
        eligible = None if self._eligible is None else self._eligible[segments]
        contexts = [self.contexts[at].context for at in segments.tolist()] if self._has_features else None
        return Visits(self._values(chances), eligible, contexts, state=chances)

    def pull(self, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        return self.pull_for(self.visits(first_round, len(arms), rng), first_round, arms, rng)

    @abstractmethod
    def pull_for(self, visits: Visits, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards: ...

    @property
    @abstractmethod
    def _signal_names(self) -> list[str]: ...

    @property
    @abstractmethod
    def _chances(self) -> Floats:
        """(signals, arms), before any drift or context."""

    @abstractmethod
    def _values(self, chances: Floats) -> Floats:
        """(rounds, arms), from a result of `chances`."""

    def _segments(self, count: int, rng: np.random.Generator) -> Ints:
        return self._segment_ends.searchsorted(rng.random(count)) if self.contexts else np.zeros(count, int)

    def _of_pulls(self, visits: Visits, arms: Ints) -> list[Floats]:
        """Each signal's chance on each pull, whatever its slot."""
        cells = arms + visits.state[0].size * (np.arange(len(arms))[:, None] // max(len(self.slots), 1))
        return [visits.state.take(cells + start) for start in range(0, visits.state[0].size, visits.state.shape[-1])]

    @cached_property
    def _drift(self) -> tuple[Ints, Floats]:
        """From which round each table of chances holds, and the tables."""
        entries = [Drift(round=0), *self.drift]
        factors = np.array([entry.table(self._signal_names, len(self.arm_names)) for entry in entries])
        return np.array([entry.round for entry in entries]), factors * self._chances

    @cached_property
    def _segment_factors(self) -> Floats:
        return np.array([segment.table(self._signal_names, len(self.arm_names)) for segment in self.contexts])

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
