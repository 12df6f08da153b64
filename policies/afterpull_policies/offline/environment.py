"""What the simulator needs of a world."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats, Ints
from ..evidence.rules import Rules, Unreported


class Rewards(NamedTuple):
    """Rewards in [0, 1] and the long one's delay in rounds, each shaped like the pulls.

    A reward that never comes is NaN; for the long one, an infinite delay says the same.
    """

    short: Floats
    long: Floats
    delay: Floats

    def as_posted(self, rules: Rules) -> "Rewards":
        """What a backend would send: nothing past the window, and under `zero` no zeros."""
        short, arrives = self.short, self.delay <= rules.window
        if rules.unreported == "zero":
            short, arrives = np.where(short > 0, short, np.nan), arrives & (self.long > 0)
        return Rewards(short, np.where(arrives, self.long, np.nan), self.delay)


class Environment(Protocol):
    """Any object with these members can be simulated."""

    @property
    def arm_names(self) -> Sequence[str]: ...

    @property
    def values(self) -> Floats:
        """Each arm's expected long + κ · short, from which regret is counted."""

    @property
    def rounds(self) -> int: ...

    @property
    def kappa(self) -> float: ...

    @property
    def window(self) -> float | None: ...

    @property
    def unreported(self) -> Unreported: ...

    def pull(self, first_round: int, arms: Ints, rng: np.random.Generator) -> Rewards:
        """The rewards of `arms`, whose rows are consecutive rounds and whose columns are independent runs."""
