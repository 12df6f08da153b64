"""Draws of the index that predicts a signal from the earlier ones.

What holds within pulls need not hold between arms: an arm may fill carts that nobody buys. So each earlier signal
alone competes with the funnel's index, by how well it has predicted the arms' rates.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import softmax

from ..arrays import TINY, Floats
from .funnel import Funnel
from .link import LINES, Draws, choose, log_evidence
from .regression import Rates

_NEGLIGIBLE = 0.002


def draw_index(
    funnel: Funnel, signal: int, rates: Rates, slower: Floats, earlier: Mapping[int, Draws], rng: np.random.Generator
) -> Floats | None:
    """(runs, arms, draws), relative to the pooled rates. `earlier` has the draws of all signals before, in order."""
    draws = [it.relative for it in earlier.values()]
    if len(draws) < 2:
        return _weighed(draws, funnel.index(signal)[:, None]) if draws else None
    prior = funnel.candidates(signal)
    alone = np.eye(len(draws)) * (prior[:, 1:, None] > 0)
    candidates = np.concatenate([funnel.index(signal)[:, None], alone], axis=1)
    log_weight = np.log(prior + TINY) - 1e3 * (prior.max(axis=0) < _NEGLIGIBLE)
    for at in np.flatnonzero(prior.max(axis=0) >= _NEGLIGIBLE).tolist():
        log_weight[:, at] += log_evidence(rates, slower, _weighed(draws, candidates[:, [at]]))
    chosen = choose(softmax(log_weight, axis=-1), rng)
    by_line = np.take_along_axis(candidates, chosen[..., None], axis=1)
    return _weighed(draws, np.tile(by_line, (1, draws[0].shape[-1] // LINES, 1)))


def _weighed(draws: list[Floats], weights: Floats) -> Floats:
    """`weights` has the shape (runs, draws or 1, signals)."""
    weights = weights.astype(np.float32)[:, None]
    if len(draws) == 1 and (weights == 1).all():
        return draws[0]
    return sum((it * weights[..., at] for at, it in enumerate(draws) if weights[..., at].any()), 0 * draws[0])
