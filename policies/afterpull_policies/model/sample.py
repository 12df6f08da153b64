"""An arm's rewards, summed up as the coin flips that would tell as much."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio, total
from ..evidence.evidence import Evidence

Z95 = 1.959964
_POOLED_REWARDS = 3  # an arm's own spread counts once it has seen about this many rewards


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


def typical_reward(sums: Floats, squares: Floats) -> Floats:
    """(runs, 1): the size of a reward that is not 0, weighted by size. It is 1 for clicks, and with no data."""
    return np.where(total(sums) > 1e-12, np.clip(ratio(total(squares), total(sums)), 1e-12, 1), 1.0)


def dispersion(count: Floats, sums: Floats, squares: Floats) -> Floats:
    """Each arm's variance, relative to that of 0-or-1 rewards with the same mean.

    Revenue far below its maximum has a small one, so it is learned as fast as the purchases behind it.
    """
    explained = sums * np.clip(ratio(sums, count), 0, 1)
    spread, binary = np.maximum(squares - explained, 0), np.maximum(sums - explained, 0)
    typical = typical_reward(sums, squares)
    pooled = (total(spread) + typical**2) / (total(binary) + typical**2)
    prior = _POOLED_REWARDS * typical
    return (spread + prior * pooled) / (binary + prior)


def short_sample(evidence: Evidence) -> Sample:
    count, sums = evidence.known_short()
    return Sample(np.clip(ratio(sums, count), 0, 1), count / dispersion(count, sums, evidence.totals.short_squares))
