"""An estimate with its interval."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats
from ..model.sample import Z95, Sample


class Band(NamedTuple):
    """A value and its 95% interval."""

    value: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, sample: Sample, z: float | Floats = Z95) -> "Band":
        return cls(sample.mean, *sample.interval(z))

    def spanning(self, least: Sample, most: Sample) -> "Band":
        return Band(self.value, np.minimum(least.interval()[0], self.value), np.maximum(most.interval()[1], self.value))

    def plus(self, weight: float, other: "Band") -> "Band":
        """Interval ends add, which holds however the two rewards are correlated."""
        return Band(*(mine + weight * theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Band") -> "Band":
        """The difference of independent estimates, by Newcombe's method."""
        difference = self.value - other.value
        below = np.hypot(self.value - self.lower, other.upper - other.value)
        above = np.hypot(self.upper - self.value, other.value - other.lower)
        return Band(difference, difference - below, difference + above)

    def times(self, factor: Floats, variance: Floats) -> "Band":
        """Multiplied by an independent factor, whose logarithm has this variance."""
        reach = np.expm1(Z95 * np.sqrt(variance))
        below = np.hypot(self.value - self.lower, self.value * reach / (1 + reach))
        above = np.hypot(self.upper - self.value, self.value * reach)
        return Band(*(np.clip(end * factor, 0, 1) for end in (self.value, self.value - below, self.value + above)))

    def arm(self, arm: int) -> "Band":
        return Band(*(field[..., arm : arm + 1] for field in self))
