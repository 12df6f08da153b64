"""How a backend's bids and pacing change what candidates are worth, for one request."""

from collections.abc import Sequence

import numpy as np

from ..arrays import Floats

_LEAST_LOG = -70.0  # draws have single precision


def log_boosts(boosts: Sequence[float]) -> Floats:
    """Only their ratios matter."""
    logs = np.log(boosts)
    return np.asarray(logs - logs.max(), np.float32)


def boosted(worth: Floats, logs: Floats) -> Floats:
    """A worth below 0 is divided instead, so that a higher boost always helps."""
    return np.asarray(worth * np.exp(np.sign(worth) * logs[..., None].clip(_LEAST_LOG)))
