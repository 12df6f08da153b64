"""An arm's rate under conditions that it did not meet, for one run.

That rate rests on a chain of comparisons: with the arms beside it, of those with the arms beside them, and so on.
The policy's quick fit barely crosses a thin link of the chain, and takes the other arms' effects as known. That costs
it little, since a thin link carries little traffic. Stats rank all arms, so they finish the fit and count every link.
"""

import numpy as np
from scipy.optimize import Bounds, minimize

from ..arrays import TINY, Floats, ratio
from ..model.level import LEVEL_PRECISION, Adjustment, Counts, Fit, adjustment
from ..model.rates import Rate

_LARGEST_LOG_MOVE = 10.0


def to_lifetime(rate: Rate) -> Adjustment:
    return _linked(rate.plain_counts, rate.counts, rate.fit)


def to_present(rate: Rate) -> Adjustment:
    return rate.allowing_for_changes(_linked(rate.plain_counts, rate.course.counts, rate.course.fit))


def _linked(lifetime: Counts, counts: Counts, quick: Fit) -> Adjustment:
    fitted = _finished(counts, quick)
    mean, size = adjustment(lifetime, counts, fitted)
    events = lifetime.events.sum(axis=0) * mean * size  # as many as the arm's interval would rest on
    return Adjustment(mean, size / np.maximum(events * _relative_variance(counts, fitted), 1))


def _finished(counts: Counts, quick: Fit) -> Fit:
    """The likeliest effects. Where no comparison speaks, a weak prior keeps them at the quick fit's."""
    share, observed, won = quick.share[:, 0], quick.observed[:, 0, 0], counts.events[:, 0].sum(axis=0)
    scale = np.sqrt(observed @ (share * (1 - share)) + LEVEL_PRECISION)  # so that all arms converge alike

    def loss_and_slope(scaled: Floats) -> tuple[float, Floats]:
        move = scaled / scale
        expected = share @ np.exp(move) + TINY
        loss = observed @ np.log(expected) - won @ move + LEVEL_PRECISION / 2 * move @ move
        return loss, ((observed / expected) @ share * np.exp(move) - won + LEVEL_PRECISION * move) / scale

    bounds = Bounds(-_LARGEST_LOG_MOVE * scale, _LARGEST_LOG_MOVE * scale)
    found = minimize(loss_and_slope, np.zeros_like(scale), jac=True, method="L-BFGS-B", bounds=bounds)
    return Fit.of(quick.effect * np.exp(found.x / scale), counts.exposure, quick.observed)


def _relative_variance(counts: Counts, fitted: Fit) -> Floats:
    """Of each arm's rate at the blocks' mean level, by the delta method: its effect's against the mix of all."""
    share, observed = fitted.share[:, 0], fitted.observed[:, 0, 0]
    weight = observed / fitted.expected[:, 0, 0] * counts.exposure[:, 0].sum(axis=1)
    weight = ratio(weight, weight.sum())  # each block's part of the mean level
    mix, own = weight @ share, observed @ share + LEVEL_PRECISION
    if_levels_were_known = (1 - 2 * mix) / own + (mix**2 / own).sum()

    # The effects' information is diag(own) − root.T @ root. Woodbury's identity inverts that in the size of `root`,
    # which has as many rows as there are blocks or arms, whichever are fewer.
    root = np.asarray(np.linalg.qr(share * np.sqrt(observed)[:, None], mode="r"))
    scaled = root / own
    contrast = scaled - (scaled @ mix)[:, None]
    from_levels = (contrast * np.linalg.solve(np.eye(len(root)) - scaled @ root.T, contrast)).sum(axis=0)
    return np.asarray(if_levels_were_known + from_levels + ratio(weight**2, observed).sum())
