"""Who is held out."""

import hashlib

import numpy as np

from afterpull_policies.arrays import Bools

from ..storage.experiment import Experiment

_DRAW_BYTES = 6


def held_out(experiment: Experiment, share: float, unit: str | None, count: int, rng: np.random.Generator) -> Bools:
    """A unit's draw from [0, 1) never changes, so a larger share keeps those who are already held out."""
    if unit is None:
        return rng.random(count) < share
    digest = hashlib.blake2b(unit.encode(), key=experiment.salt.encode(), digest_size=_DRAW_BYTES).digest()
    return np.full(count, int.from_bytes(digest) / 256**_DRAW_BYTES < share)
