"""The test of `guardrails` for a catalogue's arms, with their spans in the place of periods."""

from collections.abc import Mapping

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import row_of
from ..model.posterior import Posterior
from .guardrails import LIFTED_BELOW, Amounts, log_evidence_of_breach, share_surely_due

_ARMS_AT_ONCE = 2_000


def stopped_arms(sums: ArmSums, posterior: Posterior, stopped: Mapping[str, int]) -> dict[str, int]:
    """Each with its signal. Those that are `stopped` stay so on less evidence."""
    after: dict[str, int] = {}
    for signal in posterior.evidence.rules.guardrails:
        found = _breaches(sums, posterior, signal)
        for arm in np.flatnonzero(found > LIFTED_BELOW).tolist():
            if (was_stopped := stopped.get(name := sums.names[arm]) == signal) or (
                found[arm] > 0 and name not in after
            ):
                after[name] = signal if was_stopped else after.get(name, signal)
    return after


def _breaches(sums: ArmSums, posterior: Posterior, signal: int) -> Floats:
    evidence, exposure, at = posterior.evidence, posterior.exposures[signal], row_of(signal)
    rules, terms, (first, last, _) = evidence.rules, evidence.rules.further[signal], sums.times
    amount, posted, since = sums.amount[at], sums.posted[at], rules.since(signal)
    is_closed = last < rules.first_open_cohort(evidence.now) * rules.cohort_width
    # A span that began before the signal did may have had all of its pulls since, or none. The arm gets the benefit.
    most, surely = sums.pulls * (last >= since), sums.pulls * (first >= since)
    answered = most if rules.silence_is_zero else np.where(is_closed, posted, most)
    design_effect, tests = exposure.moments.design_effect().max(), []
    if terms.at_most is not None:
        size = ratio(*(sums.by_arm(it) for it in (sums.square[at], amount)))
        pulls = answered if exposure.has_zeros.item() else most
        tests.append(_test(sums, amount, pulls, terms.at_most / terms.max, size, design_effect))
    if terms.at_least is not None:
        due, pulls = posted, answered
        if rules.silence_is_zero:
            ends, share = exposure.design.cells.times[1], share_surely_due(evidence, exposure, by_others=False)[0, 0]
            share_by_then = share[np.minimum(np.maximum.accumulate(ends).searchsorted(last), len(ends) - 1)]
            due = pulls = surely * np.where(is_closed, 1, share_by_then)
        ones = np.ones(len(sums.names))
        tests.append(_test(sums, due - amount, pulls, 1 - terms.at_least / terms.max, ones, design_effect))
    return np.asarray(np.max(tests, axis=0) - np.log(len(tests)))


def _test(sums: ArmSums, amount: Floats, pulls: Floats, limit: float, size: Floats, design_effect: float) -> Floats:
    """Only an arm that has passed the limit in some span can have evidence against it."""
    found, firsts, counts = np.full(len(sums.names), -np.inf), sums.firsts, np.bincount(sums.arm)
    suspects = np.unique(sums.arm[amount > limit * pulls])
    for start in range(0, len(suspects), _ARMS_AT_ONCE):
        arms = suspects[start : start + _ARMS_AT_ONCE]
        is_span = np.arange(counts[arms].max()) < counts[arms, None]
        spans = (firsts[arms, None] + np.arange(is_span.shape[1])) * is_span
        amounts, of_pulls = ((it[spans] * is_span)[None] for it in (amount, pulls))
        in_order = Amounts(amounts, of_pulls, np.full((1, 1), design_effect), np.True_)
        found[arms] = log_evidence_of_breach(in_order, limit, size[None, arms])[0]
    return found
