"""Whether an arm has broken a guardrail, by a test that may be looked at after every pull.

An arm's pulls are taken in the order in which they were made. While its mean keeps to the limit, the product of

    (1 + stake · the pull's amount) / (1 + stake · the limit)

ever passes 1 / α with a probability of at most α: Ville's inequality. So does a mixture over stakes. That holds at
every pull, so the test may look at the oldest ones alone, whose events have come. What is still to come is taken in
the arm's favour, so no forecast can stop an arm.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from ..arrays import Bools, Floats, ratio, total
from ..evidence.evidence import Evidence
from ..model.design import Design
from ..model.exposure import Exposure
from ..model.sample import Sample

ERROR_RATE = 0.05
_OF_LATER_STARTS = 0.1  # the share of it for an arm that was sound at first
_MOST_STEPS = 200  # that share is split among this many starts, which no experiment's steps reach
# For events of 1, the product is the likelihood ratio of a worse mean. These are its odds over the limit's.
_ODDS = np.array([1.03, 1.1, 1.25, 1.5, 2, 3, 5, 12])
_PRIOR = np.array([0.03, 0.04, 0.06, 0.1, 0.2, 0.35, 0.15, 0.07])
_OF_SMALL_AMOUNTS, _STAKE_GROWTH = 0.25, 2.5  # smaller events need higher stakes, which get this share of the prior
_SLOWER = 8.0  # an arm is not stopped for too few events while it may just be this many times slower than the others
LIFTED_BELOW = np.log(0.1)  # a stop whose evidence has shrunk to this, as by voids or by late events, is lifted
_TINY_LIMIT = 1e-9


class Amounts(NamedTuple):
    """Each arm's, in the order of their pulls. The first two have the shape (runs, arms, periods)."""

    amount: Floats
    pulls: Floats
    design_effect: Floats  # (runs, arms)
    ends_step: Bools | np.bool_  # by period: whether a later test may start after it


def stopped_after(evidence: Evidence, stopped: Mapping[int, int]) -> dict[int, int]:
    """In the first run: the arms to stop, each with its signal. Those that are `stopped` come first, then the worst."""
    found = {signal: it[0] for signal, it in breaches(evidence).items()}
    after = {arm: signal for arm, signal in stopped.items() if signal in found and found[signal][arm] > LIFTED_BELOW}
    new = [(it, arm, signal) for signal in found for arm, it in enumerate(found[signal].tolist()) if it > 0]
    for _, arm, signal in sorted(new, reverse=True):
        after.setdefault(arm, signal)
    return after


def breaches(evidence: Evidence) -> dict[int, Floats]:
    """(runs, arms) for each guarded signal: the logarithm of the evidence over what it takes. Above 0 is a breach."""
    design, found = Design(evidence), {}
    for signal, terms in evidence.rules.guardrails.items():
        exposure, tests = Exposure(evidence, design, signal), []
        # Under `ignore`, a closed pull that was never answered is no evidence.
        pulls = np.where(evidence.closed_periods(), exposure.by_period, exposure.design.pulls)
        if terms.at_most is not None:
            known = np.where(exposure.has_zeros[..., None], pulls, exposure.design.pulls)
            _, amount, square, _ = exposure.moments
            tests.append(_test(exposure, exposure.amount, known, terms.at_most / terms.max, ratio(square, amount)))
        if terms.at_least is not None:
            due = exposure.posted
            if evidence.rules.silence_is_zero:
                due = pulls = exposure.design.pulls * share_surely_due(evidence, exposure, by_others=True)
            tests.append(_test(exposure, due - exposure.amount, pulls, 1 - terms.at_least / terms.max, np.ones(1)))
        found[signal] = np.max(tests, axis=0) - np.log(len(tests))
    return found


def share_surely_due(evidence: Evidence, exposure: Exposure, *, by_others: bool) -> Floats:
    """By period: the share of the pulls whose events would have come by now.

    A delay curve cannot show that, since a second wave may be to come, or reporting may lag. The other arms can: they
    have had at least as large a share of their events as they have of the most that they could get.
    """
    delay, is_closed, pulls = exposure.delay, evidence.closed_periods(), exposure.design.pulls
    closed_amount, closed = (total(it * is_closed) for it in (exposure.amount, pulls))
    most = pulls * Sample(ratio(closed_amount, closed).clip(0, 1), closed).interval()[1]
    arrived = ratio(*(np.maximum(it.sum(axis=1, keepdims=True) - it * by_others, 0) for it in (exposure.amount, most)))
    slower = delay.triangle._replace(lower=delay.triangle.lower * _SLOWER, upper=delay.triangle.upper * _SLOWER)
    if_slower = delay.shared_curve @ slower.older(np.array([evidence.now]), place=1).mT
    return np.asarray(np.where(is_closed, 1, np.minimum(arrived, 1) * if_slower))


def _test(exposure: Exposure, amount: Floats, pulls: Floats, limit: float, size: Floats) -> Floats:
    ends_step = np.diff(exposure.design.cells.period_steps, append=-1) != 0
    return log_evidence_of_breach(Amounts(amount, pulls, exposure.moments.design_effect(), ends_step), limit, size)


def log_evidence_of_breach(amounts: Amounts, limit: float, size: Floats) -> Floats:
    """Over what it takes. It is of the mean amount, which is in [0, 1] for each pull, against an upper `limit`.

    `size` is at least the sum of the amounts' squares over their sum. By Jensen's inequality, the product is then at
    least what events of that one size would give.
    """
    (amount, pulls, design_effect, ends_step), size = amounts, np.where(size > 0, size, 1).clip(_TINY_LIMIT, 1)
    if limit < _TINY_LIMIT:
        return np.where(amount.sum(axis=-1) > _TINY_LIMIT, np.inf, -np.inf)
    stakes, prior = (it[:, None, None, None] for it in _stakes(limit))
    by_period = amount * (np.log1p(stakes * size[..., None]) / size[..., None]) - pulls * np.log1p(
        stakes * min(limit, 1)
    )
    log_ratio = by_period.cumsum(axis=-1) / design_effect[..., None]
    from_the_start = logsumexp(log_ratio, axis=0, b=prior).max(axis=-1) + np.log(ERROR_RATE * (1 - _OF_LATER_STARTS))
    # The same from the start of any later step, so that a long good past does not hide a bad present. For each
    # stake, the best such start is where the product was lowest.
    lowest = np.minimum.accumulate(np.where(ends_step, log_ratio, 0), axis=-1)
    error_rate = ERROR_RATE * _OF_LATER_STARTS / _MOST_STEPS
    from_later = (log_ratio - lowest + np.log(prior * error_rate)).max(axis=(0, -1))
    return np.asarray(np.maximum(from_the_start, from_later))


def _stakes(limit: float) -> tuple[Floats, Floats]:
    """With their prior. They are fixed beforehand: choosing them by the amounts seen would stop too many arms."""
    higher = _ODDS[-1] * _STAKE_GROWTH ** np.arange(1, 1 - np.log(limit * _ODDS[-1]) / np.log(_STAKE_GROWTH))
    if not len(higher):
        return _ODDS - 1, _PRIOR
    of_higher = np.full(len(higher), _OF_SMALL_AMOUNTS / len(higher))
    return np.r_[_ODDS - 1, higher], np.r_[_PRIOR * (1 - _OF_SMALL_AMOUNTS), of_higher]
