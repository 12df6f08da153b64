"""The distributions of delays that a scenario may name."""

from collections.abc import Sequence
from functools import cached_property
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from ..arrays import Floats, Ints

Positive: TypeAlias = Annotated[float, Field(gt=0)]
Rounds: TypeAlias = Annotated[float, Field(ge=0)]


class Strict(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Fixed(Strict):
    kind: Literal["fixed"]
    rounds: Rounds

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return np.full(count, self.rounds)


class Lognormal(Strict):
    kind: Literal["lognormal"]
    median: Positive
    sigma: Rounds

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.median * rng.lognormal(0, self.sigma, count)


class Pareto(Strict):
    kind: Literal["pareto"]
    alpha: Positive
    scale: Positive

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self.scale * rng.pareto(self.alpha, count)


class Geometric(Strict):
    kind: Literal["geometric"]
    mean: Rounds

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return rng.geometric(1 / (1 + self.mean), count) - 1.0


class Observed(Strict):
    kind: Literal["observed"]
    rounds: tuple[Rounds, ...] = Field(min_length=1)

    @cached_property
    def _delays(self) -> Floats:
        return np.array(self.rounds)

    def draw(self, count: int, rng: np.random.Generator) -> Floats:
        return self._delays[rng.integers(len(self.rounds), size=count)]


Delay: TypeAlias = Annotated[Fixed | Lognormal | Pareto | Geometric | Observed, Field(discriminator="kind")]


class DelayTable:
    """Some delays for each arm. Those that arms share are drawn in one call."""

    def __init__(self, by_arm: Sequence[Sequence[Delay]]) -> None:
        self._distinct = list(dict.fromkeys(delay for delays in by_arm for delay in reversed(delays)))
        number = {delay: position for position, delay in enumerate(self._distinct)}
        self._number = np.array([[number[delay] for delay in delays] for delays in by_arm]).T

    @classmethod
    def if_any(cls, by_arm: Sequence[Delay | None]) -> "DelayTable | None":
        return cls([[it or Fixed(kind="fixed", rounds=0)] for it in by_arm]) if any(by_arm) else None

    def draw(self, which: Ints | int, arms: Ints, rng: np.random.Generator) -> Floats:
        numbers = self._number[which, arms]
        delay = self._distinct[0].draw(numbers.size, rng).reshape(numbers.shape)
        for number, distribution in enumerate(self._distinct[1:], start=1):
            here = numbers == number
            delay[here] = distribution.draw(int(here.sum()), rng)
        return np.asarray(np.floor(delay))
