"""A rate, summed up as the coin flips that would tell as much."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats

Z95 = 1.959964
LEAST_VARIANCE = 0.05  # stands for 1 − rate at rates near 1


class Sample(NamedTuple):
    """A mean in [0, 1] whose variance is mean · (1 − mean) / size."""

    mean: Floats
    size: Floats

    def interval(self, z: float | Floats = Z95) -> tuple[Floats, Floats]:
        """Wilson's score interval: [0, 1] with no data, and sound at rates near 0."""
        weight = self.size + z * z
        centre = (self.mean * self.size + z * z / 2) / weight
        reach = z * np.sqrt(self.size * self.mean * (1 - self.mean) + z * z / 4) / weight
        return np.clip(centre - reach, 0, self.mean), np.clip(centre + reach, self.mean, 1)
