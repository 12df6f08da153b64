"""The kinds of event that follow a pull. Stored sums are keyed by these numbers."""

import math
from typing import NamedTuple

PULL = 0  # no signal, but it stands beside them where pulls are counted too
SHORT = 1
LONG = 2  # before any refund
REFUND = 3  # what has been taken back from a pull's long reward
VOID = 4
FURTHER = range(5, 13)  # those that the user names, in the order in which they were defined
_KINDS = 16

REWARDS = {SHORT: "short", LONG: "long"}  # the signals that every experiment has


class Signal(NamedTuple):
    """The terms of a further signal, in the user's units."""

    name: str
    max: float = 1.0
    value: float = 0.0  # of one unit, in the long reward's
    at_most: float | None = None
    at_least: float | None = None
    since: float | None = None  # when it was added, if there were pulls before

    @property
    def is_guarded(self) -> bool:
        return self.at_most is not None or self.at_least is not None

    def is_looser_than(self, other: "Signal") -> bool:
        highest, theirs = (math.inf if it.at_most is None else it.at_most for it in (self, other))
        return highest > theirs or (self.at_least or 0) < (other.at_least or 0)

    @property
    def is_unwanted(self) -> bool:
        return self.value < 0 or (self.at_most is not None and self.at_least is None and not self.value)


def excess_of(signal: int) -> int:
    """The kind for what the cap cuts off a pull's total of that signal."""
    return signal + _KINDS


def pulls_of(signal: int) -> int:
    """The kind for the pulls that were made since that signal was added."""
    return signal + 2 * _KINDS


def counts_pulls(kind: int) -> bool:
    return kind == PULL or kind >= pulls_of(PULL)
