"""The terms of an experiment that the mathematics depends on."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

import numpy as np

from ..arrays import Floats

Unreported: TypeAlias = Literal["zero", "ignore"]

# Stored totals are keyed by these bins and cohorts: changing them changes the stored format.
DELAY_BINS = 64
BINS_PER_DOUBLING = 3
COHORTS_PER_WINDOW = 64
SHORTEST_COHORT = 0.5


@dataclass(frozen=True)
class Rules:
    """Times are seconds in the service, and rounds or rows offline."""

    kappa: float = 0.0
    unreported: Unreported = "ignore"
    horizon: int = 1_000_000
    window: float = 604_800.0
    grace: float = 0.0
    short_max: float = 1.0
    long_max: float = 1.0
    explore_floor: float = 0.0

    @cached_property
    def open_for(self) -> float:
        return self.window + self.grace

    @cached_property
    def cohort_width(self) -> float:
        """Pulls close a cohort at a time, so closing costs the same at any rate of traffic."""
        return max(SHORTEST_COHORT, self.window / COHORTS_PER_WINDOW)

    def cohort(self, time: float) -> int:
        return math.floor(time / self.cohort_width)

    def first_open_cohort(self, now: float) -> int:
        return self.cohort(now - self.open_for)

    @cached_property
    def delay_edges(self) -> Floats:
        """The upper edge of each delay bin: geometric, and ending where the pull closes."""
        return self.open_for * 2.0 ** (np.arange(1 - DELAY_BINS, 1) / BINS_PER_DOUBLING)
