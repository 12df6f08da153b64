"""The three regret bounds of Sawwan and Wu, and worlds that meet their assumptions. They give none for UCB."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from afterpull_policies.offline.scenario import Scenario

MEANS = (0.8, 0.6, 0.5, 0.4, 0.2)
_QUANTILES = np.linspace(0.001, 1, 1000)


class RegretBounds(NamedTuple):
    se_by_arm: float
    se_shared: float
    pse: float


def paper_world(
    rounds: int = 20_000, kappa: float = 0.5, delay: float = 500, lost: float = 0, means: Sequence[float] = MEANS
) -> Scenario:
    """Both rewards have the same mean, and a geometric delay is independent of them."""
    late = {"delay": {"kind": "geometric", "mean": delay}, "lost": lost}
    arms = [{"name": str(at), "short": mean, "long": mean, **late} for at, mean in enumerate(means)]
    return Scenario.model_validate({"rounds": rounds, "kappa": kappa, "arms": arms})


def bounds(world: Scenario) -> RegretBounds:
    """For a `paper_world`. One quantile q serves all arms; any choice gives a valid bound, and they share a delay."""
    gaps = world.long_means.max() - np.sort(world.long_means)[:-1]
    arms, log_t, first = len(world.arms), math.log(world.rounds), world.arms[0]
    q = _QUANTILES * (1 - first.lost)
    delay = _geometric_quantiles(first.delay.mean)
    sampling = log_t * (1 / gaps).sum() / q
    waiting = math.log(arms) * delay * gaps.max()
    short_term = world.kappa * math.sqrt(arms * world.rounds * log_t)
    each = (80 * sampling + 2 * waiting, 325 * sampling + 4 * delay, 290 * sampling + log_t * waiting)
    return RegretBounds(*(float(bound.min()) + short_term for bound in each))


def _geometric_quantiles(mean: float) -> np.ndarray:
    if not mean:
        return np.zeros_like(_QUANTILES)
    with np.errstate(divide="ignore"):
        return np.ceil(np.log1p(-_QUANTILES) / math.log(mean / (1 + mean))) - 1
