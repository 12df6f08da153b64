"""What the simulator needs of a world."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ..arrays import Floats, Ints
from ..rules import Unreported


class Rewards(NamedTuple):
    """Rewards in [0, 1] and the long one's delay in rounds, each shaped like the pulls.

    A reward that never comes is NaN; for the long one, an infinite delay says the same.
    """

    short: Floats
    long: Floats
    delay: Floats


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
