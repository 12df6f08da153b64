"""What is known about the arms: bounded totals, and what one pull adds to them.

Rewards are scaled to [0, 1] here. The `*_terms` functions take floats or arrays, so the service and the
offline tools count with the same code.
"""

from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from ..arrays import Floats
from .rules import DELAY_BINS, Rules

Value = TypeVar("Value", float, Floats)


class Totals(NamedTuple):
    served: Floats  # counts voided pulls too, so it never falls
    served_time: Floats
    pulls: Floats
    short_count: Floats
    short_sum: Floats
    short_squares: Floats
    long_count: Floats
    long_sum: Floats
    long_squares: Floats
    long_hits: Floats  # long rewards above 0
    long_late: Floats  # refused, because they fell outside the window
    pair_count: Floats  # pulls with both rewards posted
    pair_short: Floats
    pair_long: Floats
    closed_pulls: Floats
    closed_short_sum: Floats
    closed_long_count: Floats
    closed_long_sum: Floats

    @classmethod
    def zeros(cls, runs: int, arms: int) -> "Totals":
        """Each arm's runs lie together in memory: numpy then compares arms several times faster."""
        return cls(*np.zeros((len(cls._fields), arms, runs)).mT)

    @property
    def pending(self) -> Floats:
        """Open pulls with no long reward."""
        return (self.pulls - self.closed_pulls) - (self.long_count - self.closed_long_count)


class Delays(NamedTuple):
    """Long rewards by delay bin, each of shape (runs, arms, bins).

    A policy must reckon with when rewards are posted; people want to know when they occurred.
    """

    posted_count: Floats
    posted_sum: Floats
    occurred_count: Floats

    @classmethod
    def zeros(cls, runs: int, arms: int) -> "Delays":
        return cls(*np.zeros((len(cls._fields), runs, arms, DELAY_BINS)))


@dataclass(frozen=True, slots=True)
class History:
    """The part of the evidence that has a time axis. Only delay models read it."""

    delays: Delays
    cohort_times: Floats  # (cohorts,), when each age cohort was pulled
    cohort_sizes: Floats  # (runs, arms, cohorts)


@dataclass(frozen=True, slots=True)
class Evidence:
    rules: Rules
    totals: Totals
    now: float = 0.0
    history: History | None = None


# What a cohort hands to the closed totals when its last pull closes.
ON_CLOSE = {name: f"closed_{name}" for name in ("pulls", "short_sum", "long_count", "long_sum")}


def serve_terms(time: Value) -> dict[str, Value | float]:
    return {"served": 1.0, "served_time": time, "pulls": 1.0}


def short_terms(short: Value) -> dict[str, Value | float]:
    return {"short_count": 1.0, "short_sum": short, "short_squares": short * short}


def long_terms(long: Value) -> dict[str, Value | float]:
    return {"long_count": 1.0, "long_sum": long, "long_squares": long * long, "long_hits": (long > 0) * 1.0}


def pair_terms(short: Value, long: Value) -> dict[str, Value | float]:
    return {"pair_count": 1.0, "pair_short": short, "pair_long": long}


def delay_weight(long: Value, rules: Rules) -> Value | float:
    """Under `zero` a posted 0 is the same as silence, so it says nothing about delays."""
    return (long > 0) * 1.0 if rules.unreported == "zero" else 1.0


def short_evidence(evidence: Evidence) -> tuple[Floats, Floats]:
    """The count and the sum of the short rewards that are taken as known."""
    totals = evidence.totals
    return totals.pulls if evidence.rules.unreported == "zero" else totals.short_count, totals.short_sum


def long_evidence(evidence: Evidence) -> tuple[Floats, Floats]:
    """The count and the sum of the long rewards that are final."""
    totals = evidence.totals
    if evidence.rules.unreported == "zero":
        return totals.closed_pulls, totals.closed_long_sum
    return totals.long_count, totals.long_sum


def paired_evidence(evidence: Evidence) -> tuple[Floats, Floats, Floats]:
    """The count, short sum and long sum of the pulls whose two rewards are both final."""
    totals = evidence.totals
    if evidence.rules.unreported == "zero":
        return totals.closed_pulls, totals.closed_short_sum, totals.closed_long_sum
    return totals.pair_count, totals.pair_short, totals.pair_long
