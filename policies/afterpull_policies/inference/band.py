"""An estimate with its interval."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio
from ..model.sample import Z95, Sample


class Band(NamedTuple):
    """A value and its 95% interval."""

    value: Floats
    lower: Floats
    upper: Floats

    @classmethod
    def of(cls, sample: Sample, z: float | Floats = Z95) -> "Band":
        return cls(sample.mean, *sample.interval(z))

    def widened(self, factor: float) -> "Band":
        return Band(self.value, *(self.value + factor * (end - self.value) for end in (self.lower, self.upper)))

    def product(self, other: "Band") -> "Band":
        """Of independent estimates that are not negative, and whose ends' relative distances add in squares."""
        value = self.value * other.value
        below = np.hypot(1 - ratio(self.lower, self.value), 1 - ratio(other.lower, other.value))
        above = np.hypot((self.upper - self.value) * other.upper, (other.upper - other.value) * self.value)
        return Band(value, np.maximum(value * (1 - below), self.lower * other.lower), value + above)

    def plus(self, weight: float, other: "Band") -> "Band":
        """Interval ends add, which holds however the two signals are correlated."""
        other = other if weight >= 0 else Band(other.value, other.upper, other.lower)
        return Band(*(mine + weight * theirs for mine, theirs in zip(self, other, strict=True)))

    def minus(self, other: "Band") -> "Band":
        """The difference of independent estimates, by Newcombe's method."""
        difference = self.value - other.value
        below = np.hypot(self.value - self.lower, other.upper - other.value)
        above = np.hypot(self.upper - self.value, other.value - other.lower)
        return Band(difference, difference - below, difference + above)

    def times(self, factor: Floats, variance: Floats) -> "Band":
        """Multiplied by an independent factor, whose logarithm has this variance."""
        reach = np.expm1(Z95 * np.sqrt(variance).clip(max=10))
        below = np.hypot(self.value - self.lower, self.value * reach / (1 + reach))
        above = np.hypot(self.upper - self.value, self.value * reach)
        lower = np.maximum(self.value - below, self.lower / (1 + reach))  # at worst, both are at their lower ends
        return Band(*(np.clip(end * factor, 0, 1) for end in (self.value, lower, self.value + above)))

    def spanning(self, *others: "Band") -> "Band":
        """With an interval that holds theirs too."""
        bands = self, *others
        return Band(self.value, np.min([it.lower for it in bands], axis=0), np.max([it.upper for it in bands], axis=0))

    def arm(self, arm: int) -> "Band":
        return Band(*(field[..., arm : arm + 1] for field in self))
