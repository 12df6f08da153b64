"""How often the interval of a holdout's total gain holds the truth: `python -m studies.gain`."""

from typing import NamedTuple

import numpy as np

from afterpull_policies.evidence.rules import Rules
from afterpull_policies.evidence.signals import LONG, REFUND, excess_of
from afterpull_policies.inference.gain import Gains
from afterpull_policies.model.design import Design

from .histories import History, Posted
from .markdown import print_table
from .parallel import in_parallel

EXPERIMENTS, PULLS = 300, 20_000
_SALES = np.array([0.04, 0.05])  # of the control side and the treated one
_ORDER, _CAP = 40.0, 100.0
_USERS = 3_000


class Case(NamedTuple):
    sigma: float = 0.5  # of the logarithm of an order
    order: float = 1  # the treated side's mean, over the control's
    has_users: bool = False
    refunded: tuple[float, float] = (0, 0)
    shares: tuple[float, ...] = (0.1,)  # each for an equal time. Sales double from one to the next
    delay: float = 0  # the median, in pulls


CASES = {
    "ordinary orders": Case(),
    "heavy-tailed orders": Case(sigma=2),
    "more sales, but far smaller ones": Case(sigma=1.5, order=0.4),
    "repeat users, a few of them very busy": Case(has_users=True),
    "refunds, mostly on the treated side": Case(refunded=(0.05, 0.4)),
    "a share of 50%, then 5% while sales double": Case(shares=(0.5, 0.05)),
    "late orders": Case(delay=2_000),
    "all of these at once": Case(1.5, 0.8, True, (0.05, 0.4), (0.5, 0.05), 1_000),
}


def coverage(case: Case, runs: int = EXPERIMENTS) -> tuple[float, float, float]:
    """Of the total and of the gain per pull; and the total's median width, over the treated side's revenue.

    The truth is what such pulls earn on average, net of all refunds. For the total, only orders so far count.
    """
    rng, shape, run = np.random.default_rng(0), (PULLS, runs), np.arange(runs)
    stage = (np.arange(PULLS) * len(case.shares) // PULLS)[:, None]
    users, luck, keenness = None, rng.random(shape), 2.0**stage
    if case.has_users:
        activity = 1 / np.arange(5, _USERS + 5)
        users = rng.choice(_USERS, shape, p=activity / activity.sum())
        luck, keenness = rng.random((_USERS, runs))[users, run], keenness * rng.gamma(1, 1, (_USERS, runs))[users, run]
    side = (luck >= np.take(case.shares, stage)).astype(int)
    orders = _ORDER / _CAP * np.array([1, case.order])
    amount = (rng.random(shape) < _SALES[side] * keenness) * orders[side]
    amount *= rng.lognormal(-(case.sigma**2) / 2, case.sigma, shape)
    delay = case.delay * rng.lognormal(0, 0.7, shape)
    is_refunded, refund_delay = rng.random(shape) < np.take(case.refunded, side), delay + rng.uniform(2e3, 6e3, shape)

    has_come = np.arange(PULLS)[:, None] + delay < PULLS
    is_whole = ~(is_refunded & (np.arange(PULLS)[:, None] + refund_delay < PULLS))
    capped, excess = np.minimum(amount, 1), np.maximum(amount - 1, 0) * is_whole
    posted = [Posted(LONG, capped, delay), Posted(REFUND, capped * is_refunded, refund_delay)]
    posted.append(Posted(excess_of(LONG), excess, delay, amount**2 - 1))
    rules = Rules(unreported="zero", window=PULLS, refundable_for=2 * PULLS, step_scale=200)
    evidence = History(rules, 2 * stage + side, users, posted).at(PULLS)
    _, per_pull, _, total = Gains(evidence, Design(evidence), LONG).over()

    control, treated = _SALES * orders * np.subtract(1, case.refunded)
    so_far, ever = ((keenness * side * it).sum(axis=0)[:, None] for it in (has_come, 1))
    truths = so_far * (treated - control), ever * (treated - control) / side.sum(axis=0)[:, None]
    of_total, of_pull = (
        float(np.mean((band.lower <= truth) & (truth <= band.upper)))
        for band, truth in zip((total, per_pull), truths, strict=True)
    )
    return of_total, of_pull, float(np.median((total.upper - total.lower) / (so_far * treated)))


if __name__ == "__main__":
    found = in_parallel(coverage, CASES.values())
    rows = ([name, *(f"{it:.0%}" for it in row)] for name, row in zip(CASES, found, strict=True))
    print_table(["traffic", "total", "per pull", "width ÷ revenue"], rows)
