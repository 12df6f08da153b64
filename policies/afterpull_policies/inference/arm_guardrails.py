"""The test of `guardrails` for a catalogue's arms, with their spans in the place of periods."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Floats, ratio
from ..evidence.arm_sums import ArmSums
from ..evidence.audience import row_of
from ..evidence.rules import Rules
from ..evidence.signals import Signal
from ..model.posterior import Posterior
from .guardrails import LIFTED_BELOW, Amounts, log_evidence_of_breach, share_surely_due

_ARMS_AT_ONCE = 2_000


class Stops(NamedTuple):
    arms: Mapping[str, int] = {}  # those that have broken a guardrail, each with its signal
    limits: Mapping[int, Signal] = {}  # the terms that they were judged by

    def under(self, rules: Rules) -> Mapping[str, int]:
        """A guardrail that has been loosened since is judged anew."""
        loosened = {signal for signal, terms in self.limits.items() if rules.further[signal].is_looser_than(terms)}
        return {arm: signal for arm, signal in self.arms.items() if signal not in loosened} if loosened else self.arms

    def renewed(self, sums: ArmSums, posterior: Posterior) -> "Stops":
        """Arms that are stopped stay so on less evidence."""
        rules = posterior.evidence.rules
        before, after = self.under(rules), dict[str, int]()
        for signal in rules.guardrails if sums.names else ():
            found = _breaches(sums, posterior, signal)
            for arm in np.flatnonzero(found > LIFTED_BELOW).tolist():
                if before.get(name := sums.names[arm]) == signal or (found[arm] > 0 and name not in after):
                    after[name] = signal
        return Stops(after, rules.guardrails)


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
