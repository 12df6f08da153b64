"""Each arm's lifetime sums, net of refunds, and what one pull adds to them. The paper's policies read these alone.

Rewards are scaled to [0, 1] here. The `*_terms` functions take floats or arrays, so the service and the
offline tools count with the same code.
"""

from typing import NamedTuple, TypeAlias, TypeVar

import numpy as np

from ..arrays import Floats
from .signals import FURTHER

Value = TypeVar("Value", float, Floats)
Terms: TypeAlias = dict[str, Value | float]


class Totals(NamedTuple):
    """Sums over all of an arm's pulls. Each has the shape (runs, arms)."""

    served: Floats  # counts voided pulls too, so it never falls
    pulls: Floats
    short_count: Floats
    short_sum: Floats
    short_squares: Floats
    long_count: Floats
    long_sum: Floats
    long_squares: Floats
    long_hits: Floats  # long rewards above 0
    long_late: Floats  # refused, because they fell outside the window
    long_capped: Floats  # above the maximum, and learned as that
    long_excess: Floats  # the amounts that capping cut off
    pair_count: Floats  # pulls with both rewards posted
    pair_short: Floats
    pair_long: Floats
    closed_pulls: Floats
    closed_short_sum: Floats
    closed_long_count: Floats
    closed_long_sum: Floats
    closed_long_excess: Floats
    further_count: Floats  # all of `SIGNAL_COUNTS` together

    @classmethod
    def zeros(cls, runs: int, arms: int) -> "Totals":
        """Each arm's runs lie together in memory: numpy then compares arms several times faster."""
        return cls(*np.zeros((len(cls._fields), arms, runs)).mT)

    @property
    def posted(self) -> Floats:
        """Of all signals."""
        return self.short_count + self.long_count + self.further_count

    @property
    def pending(self) -> Floats:
        """Open pulls with no long reward."""
        return (self.pulls - self.closed_pulls) - (self.long_count - self.closed_long_count)


# What a cohort hands to the closed totals when its last pull closes.
ON_CLOSE = {name: f"closed_{name}" for name in ("pulls", "short_sum", "long_count", "long_sum", "long_excess")}

SERVE_TERMS = {"served": 1.0, "pulls": 1.0}
# The pulls that have had each further signal, even those from before it was added. All else of it is in the table.
SIGNAL_COUNTS = {signal: f"count{signal}" for signal in FURTHER}


def short_terms(short: Value) -> Terms[Value]:
    return {"short_count": 1.0, "short_sum": short, "short_squares": short * short}


def long_terms(long: Value) -> Terms[Value]:
    return {"long_count": 1.0, "long_sum": long, "long_squares": long * long, "long_hits": (long > 0) * 1.0}


def pair_terms(short: Value, long: Value) -> Terms[Value]:
    return {"pair_count": 1.0, "pair_short": short, "pair_long": long}
