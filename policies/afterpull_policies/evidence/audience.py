"""Whom each arm was shown to."""

from typing import NamedTuple

import numpy as np

from ..arrays import Floats, Ints


class Audience(NamedTuple):
    """How much better each arm did with the visitors that it got than it would have with all of them."""

    factor: Floats  # (short and long, steps, arms)
    variance: Floats  # (short and long, arms): of the logarithm of that

    def by_block(self, step: Ints) -> Floats:
        """(short and long, blocks, 1, arms). Steps that are newer than the estimate are taken to be like its last."""
        return self.factor[:, np.minimum(step, self.factor.shape[1] - 1), None]

    def of_arms(self, arms: Ints) -> "Audience":
        """An arm that is newer than the estimate has had an average audience."""
        known = arms < self.factor.shape[-1]
        return Audience(
            *(np.where(known, part[..., arms * known], none) for part, none in zip(self, (1, 0), strict=True))
        )
