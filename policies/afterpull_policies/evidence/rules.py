"""The terms of an experiment that the mathematics depends on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from ..arrays import Floats, Ints
from .signals import FURTHER, LONG, REWARDS, SHORT, Signal

Unreported: TypeAlias = Literal["zero", "ignore"]

# Stored sums are keyed by these bins, cohorts and steps: changing them changes the stored format.
COHORTS_PER_WINDOW = 64
SHORTEST_COHORT = 0.5
STEPS_PER_DOUBLING = 6
STEP_SCALE_PER_ARM = 100  # pulls; the first step then has about twelve for each arm
# The upper edges of the delay bins, in windows. No bin within the window is wider than a cohort.
_DELAY_EDGES = np.r_[0, 2.0 ** (np.arange(-66, 0) / 3) / 16, np.arange(4, 65) / 64, 2.0 ** (np.arange(1, 145) / 6)]

_PROMPT_SHARE_OF_COHORT = 1 / 8


def silence_is_zero(unreported: Unreported | None) -> bool:
    """Whether a reward that was never posted counts as 0. Otherwise it is unknown."""
    return unreported == "zero"


@dataclass(frozen=True)
class Rules:
    """Times are seconds in the service, and rounds or rows offline."""

    kappa: float = 0.0
    unreported: Unreported = "ignore"
    horizon: int = 1_000_000
    window: float = 604_800.0
    grace: float = 0.0
    refundable_for: float = 0.0  # the longest time from a pull to a refund
    short_max: float = 1.0
    long_max: float = 1.0
    explore_floor: float = 0.0
    step_scale: int = 10 * STEP_SCALE_PER_ARM  # fixed at the first pull, so that stored steps keep their meaning
    signals: tuple[Signal, ...] = ()
    unimported: frozenset[int] = frozenset()  # the signals that imported pulls lack, where the evidence has such pulls

    @cached_property
    def further(self) -> dict[int, Signal]:
        return dict(zip(FURTHER, self.signals, strict=False))

    @cached_property
    def names(self) -> dict[int, str]:
        """Of all the signals that can be posted."""
        return REWARDS | {signal: it.name for signal, it in self.further.items()}

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: signal for signal, name in self.names.items()}

    @cached_property
    def maxima(self) -> dict[int, float]:
        return {SHORT: self.short_max, LONG: self.long_max} | {signal: it.max for signal, it in self.further.items()}

    @cached_property
    def weights(self) -> dict[int, float]:
        """The objective is the long reward plus these times their signals, each of them scaled to [0, 1]."""
        weights = {signal: it.value * it.max / self.long_max for signal, it in self.further.items()}
        return {signal: weight for signal, weight in ({SHORT: self.kappa} | weights).items() if weight}

    @cached_property
    def objective(self) -> dict[int, float]:
        """The `weights`, with the long reward's."""
        return {LONG: 1.0} | self.weights

    def since(self, signal: int) -> float:
        """Earlier pulls cannot have it."""
        since = self.further[signal].since if signal in self.further else None
        return (0.0 if signal in self.unimported else -math.inf) if since is None else since

    @cached_property
    def guardrails(self) -> dict[int, Signal]:
        return {signal: it for signal, it in self.further.items() if it.is_guarded}

    @cached_property
    def silence_is_zero(self) -> bool:
        return silence_is_zero(self.unreported)

    @cached_property
    def open_for(self) -> float:
        return self.window + self.grace

    @cached_property
    def cohort_width(self) -> float:
        """Pulls close a cohort at a time, so closing costs the same at any rate of traffic."""
        return max(SHORTEST_COHORT, self.window / COHORTS_PER_WINDOW)

    @cached_property
    def prompt_lag(self) -> float:
        """A reward that is posted longer than this after it occurred counts as uploaded."""
        return self.cohort_width * _PROMPT_SHARE_OF_COHORT

    def cohort(self, time: float) -> int:
        return math.floor(time / self.cohort_width)

    def first_open_cohort(self, now: float) -> int:
        return self.cohort(now - self.open_for)

    def step(self, served: float | Floats | Ints) -> Ints:
        """The step of a pull that follows `served` others. Each step is 12% longer than the one before."""
        return np.asarray(1 + STEPS_PER_DOUBLING * np.log2(1 + served / self.step_scale), np.int64)

    def step_after(self, served: float) -> int:
        """As `step`, for one number."""
        return int(1 + STEPS_PER_DOUBLING * math.log2(1 + served / self.step_scale))

    @cached_property
    def delay_edges(self) -> Floats:
        """The upper edge of each delay bin. The first bin is for no delay at all."""
        return np.asarray(self.window * _DELAY_EDGES)

    def delay_bin(self, delay: float | Floats) -> Ints:
        return np.asarray(self.delay_edges[:-1].searchsorted(delay))
